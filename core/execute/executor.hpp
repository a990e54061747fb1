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
  /// Keeps nothing of the graph, so its weights can go. Throws if a request cannot fit in memory.
  Executor(const graph::Graph& graph, partition::Schedule schedule,
           std::shared_ptr<backends::ThreadPool> threads);

  const partition::Schedule& schedule() const { return schedule_; }
  std::uint64_t bytes_copied() const { return bytes_copied_; }

  /// How many requests in flight keep all its devices busy.
  std::size_t useful_requests() const;
  /// Zeros for a graph input or output, in pinned memory if a device copies it.
  Tensor create_tensor(graph::ValueId value, DataType type, const Shape& shape) const;

  /// Each concurrent caller gets a request of its own.
  void run(std::span<const Binding> bindings, Timeline* timeline = nullptr,
           const std::stop_token& stop = {});

 private:
  std::unique_ptr<Request> make_request();

  std::shared_ptr<backends::ThreadPool> threads_;
  partition::Schedule schedule_;
  std::vector<backends::Owned<TandemProgram>> programs_;
  std::atomic<std::uint64_t> bytes_copied_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Request>> idle_;
};

}  // namespace tandem::execute
