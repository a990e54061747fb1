#include "execute/executor.hpp"

#include <algorithm>
#include <set>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "base/memory_limit.hpp"
#include "base/process.hpp"

namespace tandem::execute {
namespace {

backends::Owned<TandemProgram> compile(const graph::Graph& graph,
                                       const partition::Schedule& schedule,
                                       const partition::Partition& partition) {
  const partition::Edge& edge = partition.edge;
  const graph::Graph part = graph::extract(graph, partition.nodes, edge.inputs, edge.outputs);
  std::vector<graph::ValueId> channels_last;
  const auto note_layouts = [&](const auto& values, const std::vector<graph::Port>& ports) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (schedule.crossings.at(values[i]).channels_last) channels_last.push_back(ports[i].value);
    }
  };
  note_layouts(edge.inputs, part.inputs);
  note_layouts(edge.outputs, part.outputs);
  return partition.device->compile(backends::AbiGraph(part, channels_last));
}

/// A floor under the host memory that a run needs beside its inputs and outputs, known before a
/// plugin has spent time and memory on compiling. A plugin may fuse other layers away, or write a
/// result straight into an output, but it stores what a convolution or a product gives.
std::uint64_t least_working_bytes(const graph::Graph& graph, const partition::Schedule& schedule) {
  std::uint64_t largest = 0;
  for (const partition::Partition& partition : schedule.partitions) {
    if (partition.device->info().memory == TANDEM_MEMORY_DEVICE) continue;
    for (const graph::NodeId id : partition.nodes) {
      const graph::Node& node = graph.nodes[id];
      if (!node.is("Conv") && !node.is("ConvTranspose") && !node.is("MatMul")) continue;
      const graph::Value& result = graph.values[node.outputs[0]];
      if (result.type != DataType::kFloat32) continue;
      const std::size_t bytes = result.bytes() / (node.hints.contains("precision") ? 2 : 1);
      largest = std::max<std::uint64_t>(largest, bytes);
    }
  }
  for (const graph::Port& port : graph.outputs)
    largest -= std::min<std::uint64_t>(largest, graph.values[port.value].bytes());
  return largest;
}

/// Throws unless the process may have a request's inputs and outputs, and `working_bytes` more.
void require_memory_for_a_request(const graph::Graph& graph, std::uint64_t working_bytes) {
  std::uint64_t bytes = working_bytes;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const graph::Port& port : *ports) {
      const graph::Value& value = graph.values[port.value];
      bytes += byte_count(port.type, value.shape) + (port.type == value.type ? 0 : value.bytes());
    }
  }
  require_memory(bytes, working_bytes == 0 ? "the inputs and outputs of a request"
                                           : "the inputs, outputs and working memory of a request");
}

}  // namespace

Executor::Executor(const graph::Graph& graph, partition::Schedule schedule,
                   std::shared_ptr<backends::ThreadPool> threads)
    : threads_(std::move(threads)), schedule_(std::move(schedule)) {
  require_memory_for_a_request(graph, least_working_bytes(graph, schedule_));
  for (const partition::Partition& partition : schedule_.partitions) {
    throw_if_cancelled();
    programs_.push_back(compile(graph, schedule_, partition));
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
  require_memory_for_a_request(graph, std::min(growth, all_values));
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
  for (const partition::Residence& residence : crossing->second.residences) {
    if (residence.route != partition::Route::kCopy) continue;
    const std::size_t bytes = byte_count(type, shape);
    if (auto pinned = residence.device->allocate_pinned(bytes)) {
      const std::span memory(pinned.get(), bytes);
      std::ranges::fill(memory, std::byte{});
      return {type, shape, memory, abandon_at_exit(std::move(pinned))};
    }
  }
  return {type, shape};
}

void Executor::run(std::span<const Binding> bindings, Timeline* timeline,
                   const std::stop_token& stop) {
  std::unique_ptr<Request> request;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    request = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!request) request = make_request();
  request->run(bindings, timeline, stop);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(request));
}

}  // namespace tandem::execute
