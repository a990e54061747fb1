// A schedule's compiled programs, and a pool of requests that run them.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "execute/request.hpp"

namespace tandem::execute {

class Executor {
 public:
  /// Keeps nothing of the graph, so its weights can go.
  Executor(const graph::Graph& graph, plan::Schedule schedule,
           std::shared_ptr<backends::ThreadPool> threads);

  const plan::Schedule& schedule() const { return schedule_; }
  std::uint64_t bytes_copied() const { return bytes_copied_; }

  /// Each concurrent caller gets a request of its own.
  void run(std::span<const Binding> bindings, StepTimes* times = nullptr);

 private:
  std::unique_ptr<Request> make_request();

  std::shared_ptr<backends::ThreadPool> threads_;
  plan::Schedule schedule_;
  std::vector<backends::Owned<TandemProgram>> programs_;
  std::atomic<std::uint64_t> bytes_copied_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Request>> idle_;
};

}  // namespace tandem::execute
