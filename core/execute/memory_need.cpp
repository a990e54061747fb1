#include "execute/memory_need.hpp"

#include <algorithm>
#include <set>

#include "backends/device.hpp"
#include "base/elements.hpp"
#include "base/memory_limit.hpp"

namespace tandem::execute {

MemoryNeed::MemoryNeed(const graph::Graph& graph, const partition::Partitioning& schedule) {
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const graph::Port& port : *ports) {
      const graph::Value& value = graph.values[port.value];
      const std::size_t converted = port.type == value.type ? 0 : element_size(value.type);
      ports_.push_back({value.dims(), element_size(port.type) + converted});
      if (ports == &graph.outputs) outputs_.push_back({value.dims(), element_size(value.type)});
    }
  }
  // Each new shape goes through the products, and most of them repeat a size.
  using Key = std::vector<std::pair<const graph::Expression*, std::int64_t>>;
  std::set<std::pair<Key, std::size_t>> seen;
  // A plugin may fuse other layers away, but it stores what a convolution or a product gives.
  for (const partition::Partition& partition : schedule.partitions) {
    if (partition.device->info().memory == TANDEM_MEMORY_DEVICE) continue;
    for (const graph::NodeId id : partition.nodes) {
      const graph::Node& node = graph.nodes[id];
      if (!node.is("Conv") && !node.is("ConvTranspose") && !node.is("MatMul")) continue;
      const graph::Value& result = graph.values[node.outputs[0]];
      if (result.type != DataType::kFloat32) continue;
      const Block block{result.dims(), node.hints.contains("precision") ? 2U : 4U};
      Key key;
      key.reserve(block.dims.size());
      for (const graph::Dim& dim : block.dims) key.emplace_back(dim.expression(), dim.sample());
      if (seen.emplace(std::move(key), block.element_bytes).second) products_.push_back(block);
    }
  }
}

std::uint64_t MemoryNeed::Block::bytes(const graph::Sizes* sizes) const {
  std::uint64_t total = element_bytes;
  for (const graph::Dim& dim : dims) total *= sizes != nullptr ? (*sizes)[dim] : dim.sample();
  return total;
}

void MemoryNeed::require(const graph::Sizes* sizes) {
  std::uint64_t largest = 0;
  for (const Block& product : products_) largest = std::max(largest, product.bytes(sizes));
  // A plugin may write a result straight into an output.
  for (const Block& output : outputs_) largest -= std::min(largest, output.bytes(sizes));
  require_with(sizes, largest);
}

void MemoryNeed::require_beside(std::uint64_t working_bytes) {
  require_with(nullptr, working_bytes);
}

void MemoryNeed::require_with(const graph::Sizes* sizes, std::uint64_t working_bytes) {
  std::uint64_t bytes = working_bytes;
  for (const Block& port : ports_) bytes += port.bytes(sizes);
  if (bytes <= granted_) return;
  require_memory(bytes, working_bytes == 0 ? "the inputs and outputs of a request"
                                           : "the inputs, outputs and working memory of a request");
  granted_ = bytes;
}

}  // namespace tandem::execute
