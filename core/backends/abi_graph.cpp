#include "backends/abi_graph.hpp"

#include <tandem/sdk/failure.hpp>

#include "base/fail.hpp"
#include "graph/operators.hpp"

namespace tandem::backends {
namespace {

static_assert(graph::kNoValue == TANDEM_NO_VALUE);

template <class Items>
std::uint32_t count_of(const Items& items) {
  return static_cast<std::uint32_t>(items.size());
}

TandemAttribute describe(const std::string& name, const graph::Attribute& content) {
  // The variant lists its types in the ABI's order.
  const auto type = static_cast<std::int32_t>(std::holds_alternative<graph::OpenInts>(content)
                                                  ? std::size_t{TANDEM_ATTRIBUTE_INTS}
                                                  : TANDEM_ATTRIBUTE_INT + content.index());
  return graph::visit_sample(
      [&]<class T>(const T& item) -> TandemAttribute {
        if constexpr (std::is_arithmetic_v<T>) {
          return {sizeof(TandemAttribute), type, name.c_str(), &item, 1};
        } else {
          return {sizeof(TandemAttribute), type, name.c_str(), item.data(), item.size()};
        }
      },
      content);
}

TandemStatus read_constant(const TandemGraph* abi, std::uint32_t index, void* destination,
                           TandemText* error) {
  return sdk::detail::guarded(error, [&] {
    const auto& values = static_cast<const graph::Graph*>(abi->host_data)->values;
    if (index >= values.size() || !values[index].constant) fail("value {} is no constant", index);
    values[index].constant->read_into(
        {static_cast<std::byte*>(destination), values[index].bytes()});
  });
}

/// The value of the hint "weights", or null. It comes last, since a plugin answers hints by number.
const char* stored_precision(const graph::Graph& graph, const graph::Node& node) {
  constexpr std::size_t kMostHints = 32;
  const bool is_product = node.is("Conv") || node.is("Gemm") || node.is("MatMul");
  if ((!is_product && !node.is("Gather")) || node.hints.size() >= kMostHints) return nullptr;
  const auto& weights = graph.values[node.inputs[is_product ? 1 : 0]].constant;
  if (!weights || weights->stored_type() == weights->type()) return nullptr;
  return weights->stored_type() == DataType::kFloat16 ? "f16" : "bf16";
}

}  // namespace

AbiGraph::AbiGraph(const graph::Graph& graph, const std::vector<graph::ValueId>& channels_last)
    : attributes_(graph.nodes.size()), hints_(graph.nodes.size()) {
  for (const graph::Value& value : graph.values) {
    values_.items.push_back({.size = sizeof(TandemValue),
                             .type = static_cast<std::int32_t>(value.type),
                             .name = value.name.c_str(),
                             .dims = value.shape.data(),
                             .rank = count_of(value.shape),
                             .layout = TANDEM_LAYOUT_DENSE,
                             .constant_id = value.constant ? value.constant->id() : 0});
  }
  for (const graph::ValueId id : channels_last) {
    values_.items[id].layout = TANDEM_LAYOUT_CHANNELS_LAST;
  }
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const graph::Node& node = graph.nodes[i];
    for (const auto& [name, content] : node.attributes) {
      attributes_[i].items.push_back(describe(name, content));
    }
    for (const auto& [name, wish] : node.hints) {
      hints_[i].items.push_back({sizeof(TandemOption), 0, name.c_str(), wish.c_str()});
    }
    if (const char* precision = stored_precision(graph, node))
      hints_[i].items.push_back({sizeof(TandemOption), 0, "weights", precision});
    nodes_.items.push_back({.size = sizeof(TandemNode),
                            .input_count = count_of(node.inputs),
                            .output_count = count_of(node.outputs),
                            .attribute_count = count_of(node.attributes),
                            .hint_count = count_of(hints_[i].items),
                            .name = node.name.c_str(),
                            .domain = node.domain.c_str(),
                            .op = node.op.c_str(),
                            .inputs = node.inputs.data(),
                            .outputs = node.outputs.data(),
                            .attributes = attributes_[i].link(),
                            .hints = hints_[i].link(),
                            .work = graph::estimate_work(graph, node)});
  }
  for (const graph::Port& port : graph.inputs) inputs_.push_back(port.value);
  for (const graph::Port& port : graph.outputs) outputs_.push_back(port.value);
  abi_ = {.size = sizeof(TandemGraph),
          .value_count = count_of(graph.values),
          .node_count = count_of(graph.nodes),
          .input_count = count_of(inputs_),
          .output_count = count_of(outputs_),
          .values = values_.link(),
          .nodes = nodes_.link(),
          .inputs = inputs_.data(),
          .outputs = outputs_.data(),
          .read_constant = read_constant,
          .host_data = const_cast<graph::Graph*>(&graph)};
}

}  // namespace tandem::backends
