// A thread that runs jobs in order: it waits for a device so that no TBB worker has to, or drives a
// group of cores.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/cores.hpp"

namespace tandem {

class JobThread {
 public:
  /// With cores of its own it stays on them.
  explicit JobThread(Cores own_cores = {});
  ~JobThread();

  /// A job must not throw. If `more_follows`, a thread with cores of its own stays awake for a
  /// moment after it.
  void post(std::function<void()> job, bool more_follows = false);

 private:
  struct Job {
    std::function<void()> run;
    bool more_follows = false;
  };

  Job next_job();
  void serve();

  const Cores own_cores_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Job> jobs_;
  std::atomic<bool> has_jobs_ = false;
  std::thread thread_;
};

}  // namespace tandem
