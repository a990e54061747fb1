// A thread that blocks on a device so that no TBB worker has to.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace tandem::execute {

class Waiter {
 public:
  Waiter();
  ~Waiter();

  /// Jobs run in order, and must not throw.
  void post(std::function<void()> job);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> jobs_;
  std::thread thread_;
};

}  // namespace tandem::execute
