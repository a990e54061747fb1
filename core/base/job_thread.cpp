#include "base/job_thread.hpp"

#include <chrono>

namespace tandem {
namespace {

// Longer than one branch of a block waits for another. Waking a core can take as long as a layer.
constexpr std::chrono::milliseconds kStayAwake{10};

}  // namespace

JobThread::JobThread(Cores own_cores)
    : own_cores_(std::move(own_cores)), thread_([this] {
        if (!own_cores_.empty()) bind_this_thread(own_cores_);
        while (const std::function<void()> job = next_job()) job();
      }) {}

JobThread::~JobThread() {
  post(nullptr);
  thread_.join();
}

void JobThread::post(std::function<void()> job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  // After the unlock, or a thread that is awake would go to sleep on the mutex.
  has_jobs_ = true;
  posted_.notify_one();
}

std::function<void()> JobThread::next_job() {
  if (!own_cores_.empty()) {
    const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
    while (!has_jobs_ && std::chrono::steady_clock::now() < bedtime) std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  posted_.wait(lock, [&] { return !jobs_.empty(); });
  std::function<void()> job = std::move(jobs_.front());
  jobs_.pop_front();
  has_jobs_ = !jobs_.empty();
  return job;
}

}  // namespace tandem
