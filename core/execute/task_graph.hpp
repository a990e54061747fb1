// Tasks with dependencies, as a TBB flow graph that can be run again and again.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "backends/thread_pool.hpp"

namespace tandem::execute {

/// Either function may be empty, and neither may throw.
struct Task {
  std::vector<std::size_t> after;  ///< Earlier tasks.
  std::function<void()> start;
  /// Whether `start` computes, rather than just queueing work elsewhere.
  bool computes = false;
  /// Runs on `finisher` after `start`; the task is over when it returns.
  std::function<void()> finish;
  JobThread* finisher = nullptr;
};

/// If no task computes, each is started by the thread that ended the one before and the pool stays
/// asleep, which makes a hand-over several times quicker.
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
