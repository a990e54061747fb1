// Network::save: from the graph to an ONNX model.
#include <algorithm>
#include <tandem/network.hpp>

#include "base/fail.hpp"
#include "import/layer_writer.hpp"
#include "import/onnx_model.hpp"

namespace tandem {
namespace onnx {
namespace {

using graph::Ints;
using graph::ValueId;

/// The file has this opset unless one of its operators needs a later one.
constexpr std::int64_t kBaseOpset = 17;

class Exporter {
 public:
  explicit Exporter(const graph::Graph& graph) : graph_(graph), names_(graph.values.size()) {}

  Model run() && {
    model_.opsets[""] = kBaseOpset;
    for (const auto* ports : {&graph_.inputs, &graph_.outputs})
      for (const graph::Port& port : *ports) value_names_.claim(port.name);
    for (const graph::Node& node : graph_.nodes) node_names_.claim(node.name);

    for (const graph::Port& port : graph_.inputs) add_input(port);
    for (const graph::Port& port : graph_.outputs)
      if (has_port_type(port) && names_[port.value].empty() && !graph_.values[port.value].constant)
        names_[port.value] = port.name;
    for (const graph::Node& node : graph_.nodes) add_node(node);
    for (const graph::Port& port : graph_.outputs) add_output(port);
    return std::move(model_);
  }

 private:
  bool has_port_type(const graph::Port& port) const {
    return port.type == graph_.values[port.value].type;
  }

  /// Names the value, and writes it if it is a constant, when it is first needed.
  std::string name_of(ValueId id) {
    if (id == graph::kNoValue) return "";
    if (names_[id].empty()) {
      const graph::Value& value = graph_.values[id];
      names_[id] = value_names_.claim(value.name.empty() ? "value" : value.name);
      if (value.constant) model_.initializers.push_back({names_[id], *value.constant});
    }
    return names_[id];
  }

  void add_copy(const std::string& from, DataType from_type, const std::string& to,
                DataType to_type) {
    Node node{.op = from_type == to_type ? "Identity" : "Cast", .inputs = {from}, .outputs = {to}};
    node.name = node_names_.claim(to + "/" + node.op);
    if (from_type != to_type)
      node.attributes.emplace("to", graph::Attribute(static_cast<std::int64_t>(to_type)));
    model_.nodes.push_back(std::move(node));
  }

  void add_input(const graph::Port& port) {
    const graph::Value& value = graph_.values[port.value];
    model_.inputs.push_back(describe({port.name, port.type, value.shape}));
    if (has_port_type(port))
      names_[port.value] = port.name;
    else
      add_copy(port.name, port.type, name_of(port.value), value.type);
  }

  void add_output(const graph::Port& port) {
    const graph::Value& value = graph_.values[port.value];
    model_.outputs.push_back(describe({port.name, port.type, value.shape}));
    if (name_of(port.value) != port.name)
      add_copy(name_of(port.value), value.type, port.name, port.type);
  }

  void add_node(const graph::Node& source) {
    Node node{.name = source.name, .op = source.op, .domain = source.domain};
    for (const ValueId id : source.inputs) node.inputs.push_back(name_of(id));
    for (const ValueId id : source.outputs) node.outputs.push_back(name_of(id));
    node.attributes.insert(source.attributes.begin(), source.attributes.end());
    if (source.domain.empty()) {
      adapt(source, node);
    } else {
      model_.opsets.emplace(source.domain, 1);
      for (const ValueId id : source.outputs)
        model_.intermediates.push_back(
            describe({name_of(id), graph_.values[id].type, graph_.values[id].shape}));
    }
    model_.nodes.push_back(std::move(node));
  }

  /// The few places where a core operator is not written as ONNX writes it.
  void adapt(const graph::Node& source, Node& node) {
    if (source.is("Reshape")) {
      const auto& shape = source.get<Ints>("shape");
      move_to_input(node, "shape", shape, {std::ssize(shape)});
    } else if (source.is("Clip")) {
      for (const char* bound : {"min", "max"})
        move_to_input<float>(node, bound, {source.get<float>(bound)}, {});
    } else if (source.is("Conv")) {
      const Shape& weights = graph_.values[source.inputs[1]].shape;
      node.attributes.emplace("kernel_shape", Ints{weights[2], weights[3]});
    } else if (source.is("Transpose") && source.get<Ints>("perm").empty()) {
      node.attributes.erase("perm");
    } else if (source.is("Gelu")) {
      require_opset(20);
    } else if (source.is("AveragePool")) {
      if (source.get<Ints>("dilations") == Ints{1, 1})
        node.attributes.erase("dilations");
      else
        require_opset(19);
    }
    if ((source.is("MaxPool") || source.is("AveragePool")) && drops_a_window(source))
      require_opset(22);
  }

  /// Earlier opsets keep a last window that starts in the padding.
  bool drops_a_window(const graph::Node& pool) const {
    if (pool.get<std::int64_t>("ceil_mode") == 0) return false;
    const auto& pads = pool.get<Ints>("pads");
    return std::ranges::any_of(Ints{0, 1}, [&](std::int64_t axis) {
      const std::int64_t last_start =
          (graph_.values[pool.outputs[0]].shape[2 + axis] - 1) * pool.get<Ints>("strides")[axis];
      const std::int64_t extent =
          (pool.get<Ints>("kernel_shape")[axis] - 1) * pool.get<Ints>("dilations")[axis] + 1;
      return last_start + extent <
             graph_.values[pool.inputs[0]].shape[2 + axis] + pads[axis] + pads[2 + axis];
    });
  }

  template <class T>
  void move_to_input(Node& node, const std::string& attribute, const std::vector<T>& values,
                     Shape shape) {
    Tensor content(data_type_of<T>(), std::move(shape));
    std::ranges::copy(values, content.values<T>().begin());
    node.attributes.erase(attribute);
    node.inputs.push_back(value_names_.claim(node.name + "/" + attribute));
    model_.initializers.push_back({node.inputs.back(), graph::Constant(content)});
  }

  void require_opset(std::int64_t opset) { model_.opsets[""] = std::max(model_.opsets[""], opset); }

  const graph::Graph& graph_;
  std::vector<std::string> names_;  ///< By value; empty until it is needed.
  UniqueNames value_names_;
  UniqueNames node_names_;
  Model model_;
};

/// ONNX has one name for each value, so two ports can share a name only if they are the same.
void require_distinct_ports(const graph::Graph& graph) {
  std::map<std::string, const graph::Port*> seen;
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const graph::Port& port : *ports) {
      const graph::Port& first = *seen.emplace(port.name, &port).first->second;
      if (first.value != port.value || first.type != port.type)
        fail("two inputs or outputs are named '{}', which ONNX does not allow", port.name);
    }
}

}  // namespace
}  // namespace onnx

void Network::save(const std::filesystem::path& onnx_file) const {
  in_context(onnx_file.string(), [&] { onnx::require_distinct_ports(*graph_); });
  onnx::write_model(onnx::Exporter(*graph_).run(), onnx_file);
}

}  // namespace tandem
