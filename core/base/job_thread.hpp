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
  /// With cores of its own it stays on them, and stays awake for a moment after each job.
  explicit JobThread(Cores own_cores = {});
  ~JobThread();

  /// A job must not throw.
  void post(std::function<void()> job);

 private:
  std::function<void()> next_job();

  const Cores own_cores_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> jobs_;
  std::atomic<bool> has_jobs_ = false;
  std::thread thread_;
};

}  // namespace tandem
