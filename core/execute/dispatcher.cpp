#include "execute/dispatcher.hpp"

#include <algorithm>

namespace tandem::execute {

Dispatcher::Dispatcher(std::size_t workers, std::size_t most_unfinished)
    : is_idle_(workers, true), room_(most_unfinished) {}

Dispatcher::~Dispatcher() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
  has_work_.notify_all();
}

bool Dispatcher::submit(Job job, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  // Only now, since most models are never submitted to.
  while (threads_.size() < is_idle_.size()) {
    threads_.emplace_back([this, worker = threads_.size()] { work(worker); });
  }
  if (!has_room_.wait(lock, stop, [&] { return room_ != 0; })) return false;
  waiting_.push_back(std::move(job));
  --room_;
  has_work_.notify_all();
  return true;
}

void Dispatcher::work(std::size_t worker) {
  const auto has_a_turn = [&] {
    return std::ssize(waiting_) > std::count(is_idle_.begin(), is_idle_.begin() + worker, true);
  };
  std::unique_lock lock(mutex_);
  for (;;) {
    has_work_.wait(lock, [&] { return has_a_turn() || is_closing_; });
    if (waiting_.empty()) return;
    Job job = std::move(waiting_.front());
    waiting_.pop_front();
    is_idle_[worker] = false;
    lock.unlock();
    job(worker);
    job = nullptr;
    lock.lock();
    is_idle_[worker] = true;
    ++room_;
    has_room_.notify_one();
  }
}

}  // namespace tandem::execute
