// What is settled once for an ONNX file: its operators, its nodes' names and order, and its inputs.
#include "formats/onnx/import.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "formats/onnx/layer.hpp"

namespace tandem::onnx {
namespace {

constexpr std::int64_t kNewestOpset = 29;

void check_opset(const Model& model) {
  const std::int64_t opset = model.opsets.contains("") ? model.opsets.at("") : 0;
  if (opset < 1 && std::ranges::any_of(model.nodes, &std::string::empty, &Node::domain))
    fail("it does not say which ONNX opset it uses");
  if (opset > kNewestOpset)
    log_warning(fmt::format("the model uses ONNX opset {}; its operators are read as in opset {}",
                            opset, kNewestOpset));
}

void require_operators(const Model& model) {
  const Declarations declarations = find_declarations(model);
  const auto is_declared = [&](const std::string& name) {
    return name.empty() || declarations.contains(name);
  };
  std::set<std::string> missing;
  std::set<std::string> custom;
  for (const Node& node : model.nodes) {
    if (!node.references.empty())
      fail("layer '{}' takes an attribute from a call, but is in no function", node.name);
    if (find_operator(node) != nullptr) continue;
    if (node.domain.empty()) {
      missing.insert(node.op);
    } else if (std::ranges::all_of(node.outputs, is_declared)) {
      custom.insert(node.domain + "." + node.op + " (needs a plugin)");
    } else {
      missing.insert(node.domain + "." + node.op +
                     " (needs a plugin, and its outputs' types and shapes in the file)");
    }
  }
  if (missing.empty()) return;
  missing.merge(custom);
  fail("unsupported operators: {}", join(missing));
}

/// Names that the file gives come first, so that a made-up one never displaces them.
void name_nodes(std::vector<Node>& nodes) {
  UniqueNames names;
  std::vector<std::size_t> later;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].name.empty() || names.contains(nodes[i].name))
      later.push_back(i);
    else
      names.claim(nodes[i].name);
  }
  for (const std::size_t i : later) {
    Node& node = nodes[i];
    node.name = names.claim(node.name.empty() ? fmt::format("{}_{}", node.op, i) : node.name);
  }
}

/// In the file's order, except that a node waits for its inputs: edited files are often unsorted.
void sort_nodes(Model& model) {
  std::unordered_set<std::string> defined{""};
  for (const ValueInfo& input : model.inputs) defined.insert(input.name);
  for (const Initializer& weight : model.initializers) defined.insert(weight.name);
  std::vector<Node> sorted;
  std::multimap<std::string, Node*> waiting;
  for (Node& next : model.nodes) {
    for (std::vector<Node*> ready{&next}; !ready.empty();) {
      Node& node = *ready.back();
      ready.pop_back();
      const auto absent = std::ranges::find_if(
          node.inputs, [&](const std::string& name) { return !defined.contains(name); });
      if (absent != node.inputs.end()) {
        waiting.emplace(*absent, &node);
        continue;
      }
      for (const std::string& output : node.outputs) {
        defined.insert(output);
        while (const auto woken = waiting.extract(output)) ready.push_back(woken.mapped());
      }
      sorted.push_back(std::move(node));
    }
  }
  if (!waiting.empty()) {
    const auto first = std::ranges::min_element(waiting, {}, [](auto& row) { return row.second; });
    fail("layer '{}' reads '{}', which nothing before it defines", first->second->name,
         first->first);
  }
  model.nodes = std::move(sorted);
}

/// Each value whose content a shape depends on, with the layer that has that shape.
std::map<std::string, const Node*> find_deciding_values(const Model& model) {
  std::map<std::string, const Node*> deciding;
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (!node->domain.empty() || node->op == "Shape" || node->op == "Size") continue;
    for (const std::size_t index : find_operator(node->op)->deciding_inputs)
      if (index < node->inputs.size()) deciding.emplace(node->inputs[index], &*node);
    const std::size_t read = node->op == "CastLike" ? 1 : SIZE_MAX;
    for (const std::string& output : node->outputs) {
      if (output.empty() || !deciding.contains(output)) continue;
      for (std::size_t i = 0; i < std::min(read, node->inputs.size()); ++i)
        deciding.emplace(node->inputs[i], deciding.at(output));
    }
  }
  return deciding;
}

Shape declared_shape(const ValueInfo& input, const InputShapes& shapes) {
  const auto given = shapes.find(input.name);
  if (!input.shape && given == shapes.end())
    fail("input '{}' has no shape in the file; give it one", input.name);
  if (!input.shape) return Shape(given->second.size(), graph::kOpen);  // NOLINT(modernize-return-*)
  Shape declared = NamedSizes().resolve(*input.shape).pin();
  if (given != shapes.end() && !graph::fits(given->second, declared))
    fail("input '{}' is {} in the file, so it cannot be {}", input.name, shape_text(*input.shape),
         to_string(given->second));
  return declared;
}

graph::DimensionNames dimension_names(const std::vector<ValueInfo>& ports) {
  graph::DimensionNames names;
  for (const ValueInfo& port : ports) {
    if (!port.shape) continue;
    std::vector<std::string> axes(port.shape->size());
    std::ranges::transform(*port.shape, axes.begin(), &Dimension::name);
    names.emplace(port.name, std::move(axes));
  }
  return names;
}

graph::Source describe_ports(const Model& model, const InputShapes& shapes) {
  const auto deciding = find_deciding_values(model);
  graph::Source source{.input_dimensions = dimension_names(model.inputs),
                       .output_dimensions = dimension_names(model.outputs)};
  for (const ValueInfo& input : model.inputs) {
    if (!input.type) fail("input '{}' is not a tensor of a supported type", input.name);
    source.inputs.push_back({input.name, *input.type, declared_shape(input, shapes)});
    const auto decided = deciding.find(input.name);
    source.decides_a_shape.push_back(decided != deciding.end());
    // Shapes, scales and axes are lists. Anything larger is data, and would be compiled in.
    if (decided != deciding.end() && source.inputs.back().shape.size() > 1)
      fail("layer '{}' ({}): the size of its output depends on the data in input '{}'",
           decided->second->name, decided->second->op, input.name);
  }
  if (model.outputs.empty()) fail("it has no outputs");
  for (const ValueInfo& output : model.outputs)
    source.outputs.push_back({output.name, output.type.value_or(DataType::kFloat32),
                              output.shape ? NamedSizes().resolve(*output.shape).pin() : Shape()});
  for (const Node& node : model.nodes) source.layer_names.push_back(node.name);
  return source;
}

/// Adds the inputs whose shapes follow from the given ones, with 1 for an open batch size.
InputShapes completed(const Model& model, InputShapes shapes) {
  NamedSizes sizes;
  for (const ValueInfo& input : model.inputs)
    if (shapes.contains(input.name)) sizes.learn(input, shapes.at(input.name));
  for (const ValueInfo& input : model.inputs) {
    if (shapes.contains(input.name)) continue;
    Shape shape = sizes.resolve(*input.shape).pin();
    if (!shape.empty() && shape[0] == graph::kOpen) shape[0] = 1;
    if (std::ranges::count(shape, graph::kOpen) != 0) continue;
    sizes.learn(input, shape);
    shapes[input.name] = shape;
  }
  return shapes;
}

}  // namespace

Opened open(const std::filesystem::path& file, const InputShapes& shapes) {
  const auto model = std::make_shared<Model>(read_model(file));
  graph::Source source = in_context(file.string(), [&] {
    inline_functions(*model);
    check_opset(*model);
    require_operators(*model);
    name_nodes(model->nodes);
    sort_nodes(*model);
    return describe_ports(*model, shapes);
  });
  source.build = [model, file](const std::vector<graph::GivenInput>& inputs) {
    return in_context(file.string(), [&] { return build_graph(*model, inputs); });
  };
  return {std::move(source), completed(*model, shapes)};
}

}  // namespace tandem::onnx
