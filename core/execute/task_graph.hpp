// Tasks with dependencies, as a TBB flow graph that can be run again and again.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "backends/thread_pool.hpp"

namespace tandem::execute {

class Waiter;

/// Neither function may throw.
struct Task {
  std::vector<std::size_t> after;  ///< Earlier tasks.
  std::function<void()> start;
  /// If set, the task is over only when this has returned, on `waiter`.
  std::function<void()> wait;
  Waiter* waiter = nullptr;
};

/// Destroy the waiters first: one may still be leaving the graph when `run` returns.
class TaskGraph {
 public:
  TaskGraph(std::vector<Task> tasks, backends::ThreadPool& threads);
  ~TaskGraph();

  void run();

 private:
  struct Flow;

  backends::ThreadPool& threads_;
  std::unique_ptr<Flow> flow_;
};

}  // namespace tandem::execute
