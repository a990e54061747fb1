#include "isolation/graph_message.hpp"

#include "base/elements.hpp"

namespace tandem::isolation {
namespace {

static_assert(sizeof(void*) != 8 || (sizeof(TandemGraph) == 72 && sizeof(TandemValue) == 40 &&
                                     sizeof(TandemNode) == 88 && sizeof(TandemAttribute) == 32 &&
                                     sizeof(TandemOption) == 24 && sizeof(TandemOpenShapes) == 32 &&
                                     sizeof(TandemOpenDimension) == 24),
              "a struct has grown: if by a pointer, what that points to must be sent too");

std::size_t bytes_of(const TandemAttribute& attribute) {
  switch (attribute.type) {
    case TANDEM_ATTRIBUTE_STRING: return attribute.count + 1;
    case TANDEM_ATTRIBUTE_FLOAT:
    case TANDEM_ATTRIBUTE_FLOATS: return attribute.count * sizeof(float);
    default: return attribute.count * sizeof(std::int64_t);
  }
}

void put_node(Message& message, const TandemNode& node) {
  message.put(node);
  for (const char* text : {node.name, node.domain, node.op}) message.put_text(text);
  message.put_array(node.inputs, node.input_count);
  message.put_array(node.outputs, node.output_count);
  for (const TandemAttribute* attribute : std::span(node.attributes, node.attribute_count)) {
    message.put(*attribute);
    message.put_text(attribute->name);
    message.put_array(static_cast<const std::byte*>(attribute->data), bytes_of(*attribute));
  }
  for (const TandemOption* hint : std::span(node.hints, node.hint_count)) {
    message.put(*hint);
    message.put_text(hint->name);
    message.put_text(hint->value);
  }
}

}  // namespace

std::size_t bytes_of(const TandemValue& value) {
  return byte_count(static_cast<DataType>(value.type), {value.dims, value.dims + value.rank});
}

void put_graph(Message& message, const TandemGraph& graph) {
  message.put(graph);
  message.put_array(graph.inputs, graph.input_count);
  message.put_array(graph.outputs, graph.output_count);
  for (const TandemValue* value : std::span(graph.values, graph.value_count)) {
    message.put(*value);
    message.put_text(value->name);
    message.put_array(value->dims, value->rank);
  }
  for (const TandemNode* node : std::span(graph.nodes, graph.node_count)) put_node(message, *node);
}

void put_open_shapes(Message& message, const TandemGraph& graph, const TandemOpenShapes& open) {
  message.put(open);
  for (std::uint32_t i = 0; i < open.dimension_count; ++i) message.put_array(open.dimensions[i], 1);
  for (std::uint32_t i = 0; i < graph.value_count; ++i)
    message.put_array(open.axes[i], graph.values[i]->rank);
  for (std::uint32_t i = 0; i < graph.node_count; ++i)
    message.put_array(open.attributes[i], graph.nodes[i]->attribute_count);
}

ReceivedOpenShapes::ReceivedOpenShapes(Message& message, const TandemGraph& graph)
    : abi(message.get<TandemOpenShapes>()),
      dimensions_(abi.dimension_count),
      axes_(graph.value_count),
      attributes_(graph.node_count) {
  for (auto& dimension : dimensions_) dimension = message.get_array<TandemOpenDimension>().data();
  for (auto& row : axes_) row = message.get_array<std::uint32_t>().data();
  for (auto& row : attributes_) row = message.get_array<std::uint32_t>().data();
  abi.dimensions = dimensions_.data();
  abi.axes = axes_.data();
  abi.attributes = attributes_.data();
}

template <class T, class Link>
const T* const* ReceivedGraph::get_table(Message& message, std::uint32_t count, const Link& link) {
  const auto table = std::make_shared<std::pair<std::vector<T>, std::vector<const T*>>>();
  tables_.push_back(table);
  table->first.resize(count);
  for (T& item : table->first) {
    item = message.get<T>();
    item.name = message.get_text();
    link(item);
    table->second.push_back(&item);
  }
  return table->second.data();
}

ReceivedGraph::ReceivedGraph(Message& message) : abi(message.get<TandemGraph>()) {
  abi.read_constant = nullptr;
  abi.host_data = nullptr;
  abi.inputs = message.get_array<std::uint32_t>().data();
  abi.outputs = message.get_array<std::uint32_t>().data();
  abi.values = get_table<TandemValue>(message, abi.value_count, [&](TandemValue& value) {
    value.dims = message.get_array<std::int64_t>().data();
  });
  abi.nodes = get_table<TandemNode>(message, abi.node_count, [&](TandemNode& node) {
    node.domain = message.get_text();
    node.op = message.get_text();
    node.inputs = message.get_array<std::uint32_t>().data();
    node.outputs = message.get_array<std::uint32_t>().data();
    node.attributes =
        get_table<TandemAttribute>(message, node.attribute_count, [&](TandemAttribute& attribute) {
          attribute.data = message.get_array<std::byte>().data();
        });
    node.hints = get_table<TandemOption>(
        message, node.hint_count, [&](TandemOption& hint) { hint.value = message.get_text(); });
  });
}

}  // namespace tandem::isolation
