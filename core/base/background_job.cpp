#include "base/background_job.hpp"

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/cancellation.hpp"
#include "base/process.hpp"

namespace tandem {
namespace {

struct JobCount {
  ProcessCheck process;
  std::stop_source exit;
  std::mutex mutex;
  std::condition_variable has_fallen;
  int unfinished = 0;
};

JobCount& job_count() {
  // Never destroyed, since threads may go on during exit.
  static JobCount& count = *new JobCount;
  return count;
}

/// A compiler must not be at work while its driver's statics are destroyed.
void end_jobs_at_exit() {
  if (job_count().process.in_forked_child()) return;
  job_count().exit.request_stop();
  wait_for_background_jobs();
}

}  // namespace

void BackgroundJobs::post(std::function<void()> job) {
  [[maybe_unused]] static const int registered = std::atexit(end_jobs_at_exit);
  JobCount& count = job_count();
  if (!thread_) thread_.emplace();
  if (const std::lock_guard lock(count.mutex); !count.exit.stop_requested()) {
    ++count.unfinished;
  } else {
    return;
  }
  thread_->post([&count, work = std::move(job), stop = stop_.get_token()]() mutable {
    const CancellationScope owner(stop);
    const CancellationScope process(count.exit.get_token());
    work();
    work = nullptr;
    const std::lock_guard lock(count.mutex);
    --count.unfinished;
    count.has_fallen.notify_all();
  });
}

void wait_for_background_jobs() {
  JobCount& count = job_count();
  std::unique_lock lock(count.mutex);
  count.has_fallen.wait(lock, [&] { return count.unfinished == 0; });
}

}  // namespace tandem
