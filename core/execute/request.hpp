// All that one request in flight needs for itself: memory, instances, queues and a flow graph.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "base/job_thread.hpp"
#include "execute/program.hpp"
#include "execute/storage.hpp"
#include "execute/task_graph.hpp"

namespace tandem::execute {

struct PartitionTimes {
  double start_ns = 0;
  double end_ns = 0;
  std::optional<double> uploads_ns;       ///< As far as they were not over at the start.
  std::vector<backends::StepTime> steps;  ///< Node numbers count within the partition.
  std::optional<double> downloads_ns;
};

using Timeline = std::vector<PartitionTimes>;

/// After a failure it must be destroyed, which also stops its devices touching the caller's memory.
class Request {
 public:
  Request(const partition::Partitioning& schedule, std::deque<Program>& programs,
          backends::ThreadPool& threads, std::atomic<std::uint64_t>& bytes_copied);

  bool has(const graph::Sizes& sizes) const;
  /// Gives later runs these sizes. ShapeRefused leaves it fit for other sizes.
  void resize(const graph::Sizes& sizes, const std::stop_token& stop);
  /// With a timeline, each partition measures its steps, which makes the run a little slower.
  void run(std::span<const Binding> bindings, Timeline* timeline, const std::stop_token& stop);
  /// In the last run without a timeline, from a partition's start to the end of its downloads.
  double busy_ns(std::size_t partition) const { return running_[partition].busy_ns; }

 private:
  /// A queue, which the uploads and partitions of one device share so that neither waits for the
  /// other on the host.
  struct Lane {
    backends::Owned<TandemQueue> queue;
    std::mutex enqueueing;
    std::optional<JobThread> waiter;
  };

  struct Running {
    explicit Running(Program& program) : instance(program) {}

    Instance instance;
    std::vector<TandemBuffer*> inputs;
    std::vector<TandemBuffer*> outputs;
    std::uint64_t ticket = 0;
    double started_ns = 0;
    double busy_ns = 0;
  };

  void map_uploads();
  void resize_instances(const graph::Sizes& sizes, const std::stop_token& stop);
  std::vector<Task> make_tasks(bool in_flow_graph);
  Task partition_task(std::size_t index, bool in_flow_graph);
  std::function<void()> unless_failed(std::function<void()> step);
  void start_partition(std::size_t index);
  void time_partition(std::size_t index);

  const partition::Partitioning& schedule_;
  const backends::ThreadPool& threads_;  ///< The flow graph's.
  graph::Ints symbols_;                  ///< Of the last `resize`, if it succeeded.
  std::atomic_flag failed_;
  std::exception_ptr first_failure_;
  Timeline* timeline_ = nullptr;
  std::stop_token stop_;
  // Destroyed from the bottom up: waiters and queues go before what they use.
  Storage storage_;
  std::deque<Running> running_;
  std::vector<Task> tasks_;
  std::optional<TaskGraph> flow_;
  std::map<partition::DevicePtr, Lane> lanes_;
};

}  // namespace tandem::execute
