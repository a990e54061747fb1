#include "execute/waiter.hpp"

namespace tandem::execute {

Waiter::Waiter() : thread_([this] { serve(); }) {}

Waiter::~Waiter() {
  post(nullptr);
  thread_.join();
}

void Waiter::post(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  posted_.notify_one();
}

void Waiter::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return !jobs_.empty(); });
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    if (!job) return;
    job();
  }
}

}  // namespace tandem::execute
