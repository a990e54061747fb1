// The graph of an ONNX model for one set of input shapes.
#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "formats/onnx/custom.hpp"
#include "formats/onnx/import.hpp"
#include "formats/onnx/layer.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

class Builder {
 public:
  explicit Builder(const Model& model) : model_(model), declarations_(find_declarations(model)) {}

  graph::Graph run(const std::vector<graph::GivenInput>& inputs, bool is_a_stage) && {
    for_each_node(model_, [&](const Node& node) { names_.claim(node.name); });
    add_weights(model_);
    for (std::size_t i = 0; i < inputs.size(); ++i) add_input(model_.inputs[i], inputs[i]);
    for (const Node& node : model_.nodes) add_node(node);
    for (ValueInfo output : model_.outputs) {
      if (is_a_stage && !output.type) output.type = scope_.declared_type(output.name);
      add_output(output);
    }
    lower_half_casts(graph_);
    return std::move(graph_);
  }

 private:
  void add_weights(const Model& graph) {
    for (const auto& [name, content] : graph.initializers)
      std::visit([&, &key = name](const auto& held) { scope_.define(key, held); }, content);
  }

  void add_input(const ValueInfo& input, const graph::GivenInput& given) {
    sizes_.learn(input, given.dims());
    const DataType type = computed_type(*input.type);
    if (!given.value)
      return scope_.define(input.name, graph_.add_input(input.name, type, given.dims(), input.type),
                           *input.type);
    // No layer reads this port, so it may even be empty: a list of no axes, say.
    const auto port = static_cast<graph::ValueId>(graph_.values.size());
    graph_.values.push_back({input.name, type, given.shape});
    graph_.inputs.push_back({input.name, port, *input.type});
    if (given.elements.is_fixed())
      scope_.define(input.name, graph::Constant::derived(given.value->converted(*input.type)));
    else
      scope_.define(input.name, graph::add_content(graph_, input.name, given), *input.type);
  }

  void add_node(const Node& node) {
    OnnxLayer layer(node, node.domain.empty() ? model_.opsets.at("") : 0, scope_, graph_, names_);
    if (!node.subgraphs.empty()) return add_taken_branch(node, layer);
    if (const Operator* known = find_operator(node))
      known->lower(layer);
    else if (node.domain.empty())
      layer.refuse("only the host can run it, between two graphs");
    else
      add_custom_layer(layer, node, graph_, declarations_, sizes_, model_.result_rule);
    layer.close();
  }

  /// For an If. A comparison of open sizes has left a guard, so the other branch gets a variant.
  void add_taken_branch(const Node& node, OnnxLayer& layer) {
    const graph::Ints truth = layer.integer_input(0, "condition");
    if (truth.size() != 1) layer.refuse("its condition is not one truth");
    layer.finish();
    const Model& taken = *node.subgraphs.at(truth[0] != 0 ? "then_branch" : "else_branch");
    const Model& other = *node.subgraphs.at(truth[0] != 0 ? "else_branch" : "then_branch");
    const std::size_t first = graph_.nodes.size();
    add_weights(taken);
    for (const Node& inner : taken.nodes) add_node(inner);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      if (!node.outputs[i].empty()) scope_.define_alias(node.outputs[i], taken.outputs[i].name);
    // A pin on the If moves its branch, and a pin in either branch is valid in every variant.
    for (graph::Node& added : std::span(graph_.nodes).subspan(first))
      added.merged_names.push_back(node.name);
    for_each_node(other, [&](const Node& inner) { graph_.removed_layers.push_back(inner.name); });
  }

  void add_output(const ValueInfo& output) {
    const graph::ValueId id = scope_.value(output.name);
    const graph::Value& value = graph_.values[id];
    if (output.type && computed_type(*output.type) != value.type)
      fail("output '{}' is declared as {}, but is {}", output.name, to_string(*output.type),
           to_string(value.type));
    // Files keep stale output shapes after their inputs are opened, and other runtimes go on.
    if (output.shape && !graph::fits(value.shape, NamedSizes().resolve(*output.shape).pin()))
      log_warning(fmt::format("output '{}' is declared as {}, but is {}", output.name,
                              shape_text(*output.shape), to_string(value.shape)));
    graph_.add_output(output.name, id, output.type);
  }

  const Model& model_;
  Declarations declarations_;
  NamedSizes sizes_;
  graph::Graph graph_;
  Scope scope_{graph_};
  UniqueNames names_;
};

}  // namespace

std::string shape_text(const std::vector<Dimension>& shape) {
  std::vector<std::string> parts;
  parts.reserve(shape.size());
  for (const auto& [size, name] : shape)
    parts.push_back(size ? std::to_string(*size) : name.empty() ? "?" : "<" + name + ">");
  return parts.empty() ? "scalar" : join(parts, "x");
}

void NamedSizes::learn(const ValueInfo& value, const Dims& shape) {
  for (std::size_t axis = 0; value.shape && axis < shape.size(); ++axis)
    if (const std::string& name = (*value.shape)[axis].name; !name.empty())
      sizes_.emplace(name, shape[axis]);
}

Dims NamedSizes::resolve(const std::vector<Dimension>& dimensions) const {
  Dims shape;
  for (const auto& [size, name] : dimensions) {
    const auto named = sizes_.find(name);
    shape.push_back(size ? *size : named == sizes_.end() ? graph::kOpen : named->second);
  }
  return shape;
}

Declarations find_declarations(const Model& model) {
  Declarations declarations;
  for (const auto* values : {&model.outputs, &model.intermediates})
    for (const ValueInfo& value : *values)
      if (value.type && value.shape) declarations.emplace(value.name, &value);
  for (const Node& node : model.nodes)
    for (const auto& [attribute, subgraph] : node.subgraphs)
      declarations.merge(find_declarations(*subgraph));
  return declarations;
}

graph::Graph build_graph(const Model& model, const std::vector<graph::GivenInput>& inputs,
                         bool is_a_stage) {
  return Builder(model).run(inputs, is_a_stage);
}

}  // namespace tandem::onnx
