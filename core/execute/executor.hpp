// A schedule's compiled programs, and a pool of requests that run them.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "execute/device_memory.hpp"
#include "execute/memory_need.hpp"
#include "execute/request.hpp"

namespace tandem::execute {

class Executor {
 public:
  /// Keeps nothing of a fixed graph, so its weights can go. Throws if a request cannot fit in
  /// memory.
  Executor(const graph::Graph& graph, partition::Partitioning schedule,
           std::shared_ptr<backends::ThreadPool> threads);

  const partition::Partitioning& schedule() const { return schedule_; }
  /// One for each partition.
  const std::deque<Program>& programs() const { return programs_; }
  std::uint64_t bytes_copied() const { return bytes_copied_; }

  /// How many requests in flight keep all its devices busy.
  std::size_t useful_requests() const;
  /// Zeros for a graph input or output, in pinned memory if a device copies it.
  Tensor create_tensor(graph::ValueId value, DataType type, const Shape& shape) const;

  /// Each concurrent caller gets a request of its own. An open graph needs `sizes`, unless all its
  /// runs so far have been at its sample sizes. Throws ShapeRefused before anything has run.
  /// `busy_ns` gets the time of each partition.
  void run(std::span<const Binding> bindings, const graph::Sizes* sizes = nullptr,
           Timeline* timeline = nullptr, const std::stop_token& stop = {},
           std::vector<double>* busy_ns = nullptr);

 private:
  std::unique_ptr<Request> make_request();
  std::unique_ptr<Request> take_request(const graph::Sizes* sizes);
  void put_back(std::unique_ptr<Request> request);

  std::shared_ptr<backends::ThreadPool> threads_;
  partition::Partitioning schedule_;
  MemoryNeed memory_;
  DeviceMemory device_memory_;
  std::deque<Program> programs_;
  std::atomic<std::uint64_t> bytes_copied_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Request>> idle_;
};

/// Evaluates the sizes that these executors of the graph need. Those include the sizes and guards
/// of the layers that their devices took in parts.
std::unique_ptr<graph::SizeProgram> size_program(const graph::Graph& graph,
                                                 const std::vector<Executor*>& executors);

}  // namespace tandem::execute
