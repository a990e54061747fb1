// Long work beside the requests, which neither its owner's end nor the process's may overtake.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "base/job_thread.hpp"

namespace tandem {

class BackgroundJobs {
 public:
  BackgroundJobs() = default;
  BackgroundJobs(const BackgroundJobs&) = delete;
  BackgroundJobs& operator=(const BackgroundJobs&) = delete;
  /// Cancels the job that is running, and waits for it. So does `exit`.
  ~BackgroundJobs() { stop_.request_stop(); }

  /// From one thread at a time. The job runs in a CancellationScope, and must not throw.
  void post(std::function<void()> job);

 private:
  std::stop_source stop_;
  std::optional<JobThread> thread_;
};

/// Until no job is left in the process.
void wait_for_background_jobs();

}  // namespace tandem
