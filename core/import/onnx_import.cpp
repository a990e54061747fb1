// Network::load: from an ONNX model to the graph.
#include <algorithm>
#include <set>
#include <tandem/network.hpp>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "import/input_names.hpp"
#include "import/onnx_layer.hpp"
#include "import/onnx_model.hpp"
#include "import/tflite/import.hpp"
#include "runtime/internals.hpp"

namespace tandem {
namespace onnx {
namespace {

constexpr std::int64_t kNewestOpset = 29;

/// "Nx3x?x?"
std::string shape_text(const std::vector<Dimension>& shape) {
  std::vector<std::string> parts;
  parts.reserve(shape.size());
  for (const auto& [size, name] : shape)
    parts.push_back(size ? std::to_string(*size) : name.empty() ? "?" : "<" + name + ">");
  return parts.empty() ? "scalar" : join(parts, "x");
}

bool fits(const Shape& shape, const std::vector<Dimension>& declared) {
  return std::ranges::equal(shape, declared, [](std::int64_t size, const Dimension& dimension) {
    return dimension.size.value_or(size) == size;
  });
}

std::vector<std::string> input_names(const Model& model) {
  std::vector<std::string> names(model.inputs.size());
  std::ranges::transform(model.inputs, names.begin(), &ValueInfo::name);
  return names;
}

class Importer {
 public:
  Importer(Model model, const InputShapes& shapes) : model_(std::move(model)), shapes_(shapes) {}

  graph::Graph run() && {
    for (const auto* values : {&model_.intermediates, &model_.outputs})
      for (const ValueInfo& value : *values)
        if (value.type && value.shape) declared_[value.name] = &value;
    read_opset();
    require_operators();
    name_nodes();
    for (const auto& [name, content] : model_.initializers)
      std::visit([&, &key = name](const auto& held) { scope_.define(key, held); }, content);
    add_inputs();
    add_nodes();
    add_outputs();
    return std::move(graph_);
  }

 private:
  void read_opset() {
    if (const auto found = model_.opsets.find(""); found != model_.opsets.end())
      opset_ = found->second;
    if (opset_ < 1 && std::ranges::any_of(model_.nodes, &std::string::empty, &Node::domain))
      fail("it does not say which ONNX opset it uses");
    if (opset_ > kNewestOpset)
      log_warning(fmt::format("the model uses ONNX opset {}; its operators are read as in opset {}",
                              opset_, kNewestOpset));
  }

  void require_operators() const {
    const auto is_declared = [&](const std::string& name) {
      return name.empty() || declared_.contains(name);
    };
    std::set<std::string> missing;
    std::set<std::string> custom;
    for (const Node& node : model_.nodes) {
      if (node.domain.empty()) {
        if (find_lowering(node.op) == nullptr) missing.insert(node.op);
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
  void name_nodes() {
    std::vector<std::size_t> later;
    for (std::size_t i = 0; i < model_.nodes.size(); ++i) {
      const std::string& name = model_.nodes[i].name;
      if (name.empty() || names_.contains(name))
        later.push_back(i);
      else
        names_.claim(name);
    }
    for (const std::size_t i : later) {
      Node& node = model_.nodes[i];
      node.name = names_.claim(node.name.empty() ? fmt::format("{}_{}", node.op, i) : node.name);
    }
  }

  void add_inputs() {
    for (const auto& [name, shape] : shapes_) adopt_given_shape(name, shape);
    for (const ValueInfo& input : model_.inputs) {
      if (!input.type) fail("input '{}' is not a tensor of a supported type", input.name);
      scope_.define(input.name, graph_.add_input(input.name, computed_type(*input.type),
                                                 input_shape(input), input.type));
    }
  }

  void adopt_given_shape(const std::string& name, const Shape& shape) {
    const auto input = std::ranges::find(model_.inputs, name, &ValueInfo::name);
    if (input == model_.inputs.end())
      fail("a shape is given for '{}', but the inputs are: {}", name, join(input_names(model_)));
    if (!input->shape) return;
    if (!fits(shape, *input->shape))
      fail("input '{}' is {} in the file, so it cannot be {}", name, shape_text(*input->shape),
           to_string(shape));
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      if (const std::string& dimension = (*input->shape)[axis].name; !dimension.empty())
        named_sizes_.emplace(dimension, shape[axis]);
  }

  Shape input_shape(const ValueInfo& input) {
    if (const auto given = shapes_.find(input.name); given != shapes_.end()) return given->second;
    if (!input.shape) fail("input '{}' has no shape in the file; give it one", input.name);
    auto dimensions = *input.shape;
    if (!dimensions.empty() && !size_of(dimensions[0])) {
      dimensions[0].size = 1;
      if (!dimensions[0].name.empty()) named_sizes_.emplace(dimensions[0].name, 1);
    }
    const auto shape = resolve(dimensions);
    if (!shape)
      fail("input '{}' is {}; give it a shape to fix the open dimensions", input.name,
           shape_text(*input.shape));
    return *shape;
  }

  std::optional<std::int64_t> size_of(const Dimension& dimension) const {
    const auto named = named_sizes_.find(dimension.name);
    return named == named_sizes_.end() ? dimension.size : named->second;
  }

  std::optional<Shape> resolve(const std::vector<Dimension>& dimensions) const {
    Shape shape;
    for (const Dimension& dimension : dimensions) {
      const auto size = size_of(dimension);
      if (!size) return {};
      shape.push_back(*size);
    }
    return shape;
  }

  /// In the file's order, except that a node waits for its inputs: edited files are often unsorted.
  void add_nodes() {
    std::multimap<std::string, const Node*> waiting;
    for (const Node& next : model_.nodes) {
      for (std::vector<const Node*> ready{&next}; !ready.empty();) {
        const Node& node = *ready.back();
        ready.pop_back();
        const auto absent = std::ranges::find_if(
            node.inputs, [&](const auto& name) { return !name.empty() && !scope_.has(name); });
        if (absent != node.inputs.end()) {
          waiting.emplace(*absent, &node);
          continue;
        }
        add_node(node);
        for (const std::string& output : node.outputs)
          while (const auto woken = waiting.extract(output)) ready.push_back(woken.mapped());
      }
    }
    if (waiting.empty()) return;
    const auto first = std::ranges::min_element(waiting, {}, [](auto& row) { return row.second; });
    fail("layer '{}' reads '{}', which nothing before it defines", first->second->name,
         first->first);
  }

  void add_node(const Node& node) {
    Layer layer(node, opset_, scope_, graph_, names_);
    if (node.domain.empty())
      find_lowering(node.op)(layer);
    else
      add_custom_node(node, layer);
    layer.close();
  }

  void add_custom_node(const Node& node, Layer& layer) {
    std::vector<TensorInfo> results;
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      if (!layer.has_output(results.size())) layer.refuse("it may leave out only its last outputs");
      const ValueInfo& info = *declared_.at(name);
      const auto shape = resolve(*info.shape);
      if (!shape)
        layer.refuse(
            fmt::format("its output '{}' has the open shape {}", name, shape_text(*info.shape)));
      results.push_back({name, computed_type(*info.type), *shape});
    }
    const auto values = graph_.add_custom_node(
        {node.name, node.op, layer.inputs(), layer.take_rest(), node.domain}, results);
    for (std::size_t i = 0; i < values.size(); ++i) layer.set_output(values[i], i);
  }

  void add_outputs() {
    if (model_.outputs.empty()) fail("it has no outputs");
    for (const ValueInfo& output : model_.outputs) {
      const graph::ValueId id = scope_.value(output.name);
      const graph::Value& value = graph_.values[id];
      if (output.type && computed_type(*output.type) != value.type)
        fail("output '{}' is declared as {}, but is {}", output.name, to_string(*output.type),
             to_string(value.type));
      // Files keep stale output shapes after their inputs are opened, and other runtimes go on.
      if (output.shape && !fits(value.shape, *output.shape))
        log_warning(fmt::format("output '{}' is declared as {}, but is {}", output.name,
                                shape_text(*output.shape), to_string(value.shape)));
      graph_.add_output(output.name, id, output.type);
    }
  }

  Model model_;
  const InputShapes& shapes_;
  std::int64_t opset_ = 0;
  std::map<std::string, const ValueInfo*> declared_;
  std::map<std::string, std::int64_t> named_sizes_;
  graph::Graph graph_;
  Scope scope_{graph_};
  UniqueNames names_;
};

}  // namespace
}  // namespace onnx

std::vector<std::string> onnx_input_names(const std::filesystem::path& file) {
  if (!tflite::is_model(file)) return onnx::input_names(onnx::read_model(file));
  std::vector<std::string> names;
  for (const TensorInfo& input : tflite::open(file).inputs) names.push_back(input.name);
  return names;
}

Network Network::load(const std::filesystem::path& file, const InputShapes& shapes) {
  if (tflite::is_model(file)) return Internals::network(tflite::open(file), shapes);
  onnx::Model model = onnx::read_model(file);
  return in_context(file.string(), [&] {
    return Internals::network(onnx::Importer(std::move(model), shapes).run());
  });
}

}  // namespace tandem
