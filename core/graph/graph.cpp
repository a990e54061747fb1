#include "graph/graph.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"
#include "graph/quantisation.hpp"
#include "graph/symbols.hpp"

namespace tandem::graph {
namespace {

void require_elements(const Value& value) {
  if (value.bytes() == 0 || value.open_dims.has_zero()) {
    fail("'{}' has the shape {}, and this layer cannot work on an empty tensor", value.name,
         to_string(value.shape));
  }
}

void check_operand(const Graph& graph, ValueId value) {
  if (value >= graph.values.size()) fail("one of its tensors is missing");
  if (graph.values[value].is_empty()) require_elements(graph.values[value]);
}

/// A generated value becomes an input when something first reads it.
void expose(Graph& graph, ValueId id) {
  if (id == kNoValue || !graph.values[id].generator) return;
  if (std::ranges::count(graph.inputs, id, &Port::value) == 0)
    graph.inputs.push_back({graph.values[id].name, id, graph.values[id].type});
}

ValueId append(Graph& graph, Value value) {
  graph.values.push_back(std::move(value));
  return static_cast<ValueId>(graph.values.size() - 1);
}

std::string context(const Node& node) { return fmt::format("layer '{}' ({})", node.name, node.op); }

}  // namespace

void check_layer_count(std::size_t layers) {
  if (layers > kMaxLayers) fail("the model has more than the limit of {} layers", kMaxLayers);
}

void check_setting_size(const Constant& setting) {
  constexpr std::size_t kMost = 1 << 22;
  if (element_count(setting.shape()) > kMost)
    fail("one of its settings is {}, past the limit of {} numbers", to_string(setting.shape()),
         kMost);
}

std::size_t Value::bytes() const { return byte_count(type, shape); }

void settle(Attributes& attributes) {
  for (auto& [name, attribute] : attributes) {
    const auto* open = std::get_if<OpenInts>(&attribute);
    if (open != nullptr && open->dims.is_fixed()) attribute = Ints(open->sample);
  }
}

bool Node::has_open_attribute() const {
  return std::ranges::any_of(attributes, [](const auto& attribute) {
    return std::holds_alternative<OpenInts>(attribute.second);
  });
}

void Value::set_dims(const Dims& sizes) {
  shape = sizes.sample();
  open_dims = sizes.is_fixed() ? Dims() : sizes;
}

template <class T>
const T& Node::get(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) fail("attribute '{}' is missing", attribute);
  const T* content = std::get_if<T>(&found->second);
  if constexpr (std::is_same_v<T, Ints>) {
    if (const auto* open = std::get_if<OpenInts>(&found->second)) {
      open->dims.pin();
      content = &open->sample;
    }
  }
  if (content == nullptr) fail("attribute '{}' has the wrong type", attribute);
  return *content;
}

template const std::int64_t& Node::get(std::string_view) const;
template const float& Node::get(std::string_view) const;
template const std::string& Node::get(std::string_view) const;
template const Ints& Node::get(std::string_view) const;
template const std::vector<float>& Node::get(std::string_view) const;

Dims Node::dims_of(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  const auto* open = found == attributes.end() ? nullptr : std::get_if<OpenInts>(&found->second);
  return open != nullptr ? open->dims : get<Ints>(attribute);
}

const Ints& Node::sample_of(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  const auto* open = found == attributes.end() ? nullptr : std::get_if<OpenInts>(&found->second);
  return open != nullptr ? open->sample : get<Ints>(attribute);
}

ValueId Graph::add_input(std::string name, DataType type, const Dims& shape,
                         std::optional<DataType> callers_type) {
  Value value{name, type};
  value.set_dims(shape);
  for (const Dim& dim : shape)
    if (dim.expression() != nullptr) symbols = dim.expression()->owner->shared_from_this();
  in_context("input '" + name + "'", [&] { value.bytes(); });
  inputs.push_back({std::move(name), append(*this, std::move(value)), callers_type.value_or(type)});
  return inputs.back().value;
}

ValueId Graph::add_constant(std::string name, Constant constant) {
  Value value{std::move(name), constant.type(), constant.shape(), {}};
  value.constant = std::move(constant);
  return append(*this, std::move(value));
}

ValueId Graph::add_node(Node node, std::string output_name) {
  check_layer_count(nodes.size() + 1);
  std::vector<Value> results = in_context(context(node), [&] {
    for (const ValueId input : node.inputs) check_operand(*this, input);
    std::vector<Value> inferred = infer_outputs(*this, node);
    inferred[0].name = output_name.empty() ? node.name : std::move(output_name);
    for (std::size_t i = 1; i < inferred.size(); ++i) {
      inferred[i].name = fmt::format("{}:{}", node.name, i);
    }
    for (const Value& result : inferred) require_elements(result);
    return inferred;
  });
  node.outputs.clear();
  for (Value& result : results) node.outputs.push_back(append(*this, std::move(result)));
  for (const ValueId input : node.inputs) expose(*this, input);
  nodes.push_back(std::move(node));
  return nodes.back().outputs[0];
}

std::vector<ValueId> Graph::add_custom_node(Node node, const std::vector<TensorInfo>& results) {
  node.outputs.clear();
  in_context(context(node), [&] {
    if (node.domain.empty()) fail("a custom operator needs a domain");
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) check_operand(*this, input);
      expose(*this, input);
    }
    for (const TensorInfo& result : results) {
      Value value{result.name, result.type, result.shape, {}};
      require_elements(value);
      node.outputs.push_back(append(*this, std::move(value)));
    }
  });
  nodes.push_back(std::move(node));
  return nodes.back().outputs;
}

void Graph::add_output(std::string name, ValueId value, std::optional<DataType> callers_type) {
  if (value >= values.size()) fail("output '{}': its tensor is missing", name);
  expose(*this, value);
  outputs.push_back({std::move(name), value, callers_type.value_or(values[value].type)});
}

std::vector<Port> Graph::callers_inputs() const {
  std::vector<Port> ports = inputs;
  std::erase_if(ports, [&](const Port& port) { return values[port.value].generator != nullptr; });
  return ports;
}

std::vector<TensorInfo> Graph::describe(const std::vector<Port>& ports) const {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  const auto grids = grids_of_ports(*this, ports);
  for (const Port& port : ports) {
    infos.push_back({port.name, port.type, values[port.value].shape});
    if (const auto& grid = grids[infos.size() - 1]) {
      infos.back().scale = grid->scale;
      infos.back().zero_point = static_cast<std::int32_t>(grid->zero);
    }
  }
  return infos;
}

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), kNoNode),
      readers(graph.values.size()),
      is_output(graph.values.size()) {
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNoValue) readers[input].push_back(id);
    }
    for (const ValueId output : graph.nodes[id].outputs) producer[output] = id;
  }
  for (const Port& port : graph.outputs) is_output[port.value] = true;
}

Graph extract(const Graph& graph, const std::vector<NodeId>& nodes,
              const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs) {
  Graph part;
  part.symbols = graph.symbols;
  std::unordered_map<ValueId, ValueId> renumbered{{kNoValue, kNoValue}};
  const auto carry = [&](ValueId id) {
    const auto [entry, is_new] = renumbered.try_emplace(id);
    if (is_new) entry->second = append(part, graph.values[id]);
    return entry->second;
  };
  const auto port = [&](ValueId id) {
    return Port{graph.values[id].name, carry(id), graph.values[id].type};
  };
  for (const ValueId id : inputs) part.inputs.push_back(port(id));
  for (const NodeId id : nodes) {
    Node& node = part.nodes.emplace_back(graph.nodes[id]);
    for (ValueId& value : node.inputs) value = carry(value);
    for (ValueId& value : node.outputs) value = carry(value);
  }
  for (const ValueId id : outputs) part.outputs.push_back(port(id));
  return part;
}

}  // namespace tandem::graph
