// Threads that run submitted requests, with a bound on how many are unfinished.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace tandem::execute {

class Dispatcher {
 public:
  /// Gets the number of the worker that runs it, and must not throw.
  using Job = std::function<void(std::size_t worker)>;

  /// A job goes to the idle worker with the lowest number, so put the fastest first.
  Dispatcher(std::size_t workers, std::size_t most_unfinished);
  /// Runs what was submitted.
  ~Dispatcher();

  /// Blocks while the bound is reached. False, and the job is dropped, if a stop ends that wait.
  bool submit(Job job, const std::stop_token& stop = {});

 private:
  void work(std::size_t worker);

  std::mutex mutex_;
  std::condition_variable_any has_room_;
  std::condition_variable has_work_;
  std::deque<Job> waiting_;
  std::vector<bool> is_idle_;
  std::size_t room_;
  bool is_closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tandem::execute
