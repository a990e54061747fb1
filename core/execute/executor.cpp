#include "execute/executor.hpp"

#include <algorithm>
#include <set>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "base/memory_limit.hpp"
#include "base/process.hpp"

namespace tandem::execute {

Executor::Executor(const graph::Graph& graph, partition::Partitioning schedule,
                   std::shared_ptr<backends::ThreadPool> threads)
    : threads_(std::move(threads)),
      schedule_(std::move(schedule)),
      memory_(graph, schedule_),
      device_memory_(graph, schedule_) {
  memory_.require(nullptr);
  for (const partition::Partition& partition : schedule_.partitions) {
    throw_if_cancelled();
    programs_.emplace_back(graph, schedule_, partition);
  }
  // So that a lack of memory shows at loading. Only a plugin knows how much it works in, and the
  // growth of the process tells. Other threads add to that, so the graph's values bound it.
  std::uint64_t all_values = 0;
  for (const graph::Value& value : graph.values) all_values += value.constant ? 0 : value.bytes();
  const bool is_large = all_values >= kLargeBytes;
  const std::uint64_t before = is_large ? allocated_bytes() : 0;
  idle_.push_back(make_request());
  if (!is_large) return;
  const std::uint64_t growth = std::max(allocated_bytes(), before) - before;
  memory_.require_beside(std::min(growth, all_values));
}

std::unique_ptr<Request> Executor::make_request() {
  return std::make_unique<Request>(schedule_, programs_, *threads_, bytes_copied_);
}

std::size_t Executor::useful_requests() const {
  std::set<std::string> hardware;
  std::size_t spare = 0;
  for (const partition::Partition& partition : schedule_.partitions) {
    const backends::Device& device = *partition.device;
    hardware.insert(device.hardware());
    spare = std::max<std::size_t>(spare, device.useful_requests() - 1);
  }
  return std::max<std::size_t>(hardware.size(), 1) + spare;
}

Tensor Executor::create_tensor(graph::ValueId value, DataType type, const Shape& shape) const {
  const auto crossing = schedule_.crossings.find(value);
  if (crossing == schedule_.crossings.end()) return {type, shape};
  if (const partition::DevicePtr device = crossing->second.pinning_device()) {
    const std::size_t bytes = byte_count(type, shape);
    if (auto pinned = device->allocate_pinned(bytes)) {
      const std::span memory(pinned.get(), bytes);
      std::ranges::fill(memory, std::byte{});
      return {type, shape, memory, abandon_at_exit(std::move(pinned))};
    }
  }
  return {type, shape};
}

std::unique_ptr<Request> Executor::take_request(const graph::Sizes* sizes) {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    // The last used has the warmest memory, but one that has the shape saves more.
    auto chosen = std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& request) {
      return sizes == nullptr || request->has(*sizes);
    });
    if (chosen == idle_.rend()) chosen = idle_.rbegin();
    std::unique_ptr<Request> request = std::move(*chosen);
    idle_.erase(std::next(chosen).base());
    return request;
  }
  return make_request();
}

void Executor::put_back(std::unique_ptr<Request> request) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(request));
}

void Executor::run(std::span<const Binding> bindings, const graph::Sizes* sizes, Timeline* timeline,
                   const std::stop_token& stop, std::vector<double>* busy_ns) {
  const DeviceMemory::Admission admission(device_memory_, sizes);
  std::unique_ptr<Request> request = take_request(sizes);
  if (sizes != nullptr && !request->has(*sizes)) {
    try {
      memory_.require(sizes);
      request->resize(*sizes, stop);
    } catch (const ShapeRefused&) {
      put_back(std::move(request));
      throw;
    }
  }
  request->run(bindings, timeline, stop);
  for (std::size_t i = 0; busy_ns != nullptr && i < programs_.size(); ++i)
    busy_ns->push_back(request->busy_ns(i));
  put_back(std::move(request));
}

std::unique_ptr<graph::SizeProgram> size_program(const graph::Graph& graph,
                                                 const std::vector<Executor*>& executors) {
  if (!graph.symbols) return std::make_unique<graph::SizeProgram>(graph);
  // No valid graph, but only its lists are read.
  graph::Graph all = graph;
  for (const Executor* executor : executors) {
    for (const Program& program : executor->programs()) {
      const graph::Graph& part = program.part();
      all.values.insert(all.values.end(), part.values.begin(), part.values.end());
      all.nodes.insert(all.nodes.end(), part.nodes.begin(), part.nodes.end());
    }
  }
  return std::make_unique<graph::SizeProgram>(all);
}

}  // namespace tandem::execute
