#include "base/job_thread.hpp"

#include <algorithm>

#include "base/clock.hpp"

namespace tandem {
namespace {

// Waking a core can take as long as a layer, so a thread spins for a job that is sure to come. It
// spins for about as long as it has worked, which bounds the waste: more would use up the share of
// the core that lets it go ahead of another process.
constexpr double kLeastAwakeNs = 50e3;
constexpr double kMostAwakeNs = 2e6;

}  // namespace

JobThread::JobThread(Cores own_cores)
    : own_cores_(std::move(own_cores)), thread_([this] {
        if (!own_cores_.empty()) bind_this_thread(own_cores_);
        serve();
      }) {}

JobThread::~JobThread() {
  post(nullptr);
  thread_.join();
}

void JobThread::post(std::function<void()> job, bool more_follows) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back({std::move(job), more_follows});
  }
  // After the unlock, or a thread that is awake would go to sleep on the mutex.
  has_jobs_ = true;
  posted_.notify_one();
}

void JobThread::serve() {
  for (double earned_ns = 0;;) {
    const Job job = next_job();
    if (!job.run) return;
    earned_ns += time_ns(job.run);
    if (!job.more_follows || own_cores_.empty()) {
      earned_ns = 0;
      continue;
    }
    // It never yields: that would hand a busy neighbour the core for a whole time slice.
    double now = now_ns();
    const double bedtime = now + std::clamp(earned_ns, kLeastAwakeNs, kMostAwakeNs);
    while (!has_jobs_ && now < bedtime) now = now_ns();
    earned_ns = std::max(bedtime - now - kLeastAwakeNs, 0.0);
  }
}

JobThread::Job JobThread::next_job() {
  std::unique_lock lock(mutex_);
  posted_.wait(lock, [&] { return !jobs_.empty(); });
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  has_jobs_ = !jobs_.empty();
  return job;
}

}  // namespace tandem
