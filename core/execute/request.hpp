// All that one request in flight needs for itself: memory, instances, queues and a flow graph.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "execute/storage.hpp"
#include "execute/task_graph.hpp"
#include "execute/waiter.hpp"

namespace tandem::execute {

/// The caller's memory for a graph input or output.
struct Binding {
  graph::ValueId value;
  void* address;
};

/// For each partition. Node numbers count within the partition.
using StepTimes = std::vector<std::vector<backends::StepTime>>;

/// After a failure it must be destroyed, which also stops its devices touching the caller's memory.
class Request {
 public:
  Request(const plan::Schedule& schedule, std::span<const backends::Owned<TandemProgram>> programs,
          backends::ThreadPool& threads, std::atomic<std::uint64_t>& bytes_copied);

  /// With `times`, runs one partition after another and measures each.
  void run(std::span<const Binding> bindings, StepTimes* times);

 private:
  /// A queue, which the uploads and partitions of one device share so that neither waits for the
  /// other on the host.
  struct Lane {
    backends::Owned<TandemQueue> queue;
    std::mutex enqueueing;
    std::optional<Waiter> waiter;
  };

  struct Running {
    backends::Owned<TandemInstance> instance;
    std::vector<TandemBuffer*> inputs;
    std::vector<TandemBuffer*> outputs;
    std::uint64_t ticket = 0;
  };

  void open_lane(const plan::DevicePtr& device);
  std::vector<Task> make_tasks(bool overlapping);
  std::function<void()> unless_failed(std::function<void()> step);
  void start_partition(std::size_t index);
  void time_partition(std::size_t index, TandemQueue* queue);

  const plan::Schedule& schedule_;
  std::atomic_flag failed_;
  std::exception_ptr first_failure_;
  StepTimes* times_ = nullptr;
  // Destroyed from the bottom up: waiters and queues go before what they use.
  Storage storage_;
  std::vector<Running> running_;
  std::vector<Task> tasks_;
  std::optional<TaskGraph> flow_;
  std::map<plan::DevicePtr, Lane> lanes_;
};

}  // namespace tandem::execute
