#include "formats/onnx/export.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/block_weights.hpp"
#include "formats/onnx/model.hpp"
#include "graph/block_operators.hpp"
#include "graph/decomposition.hpp"
#include "graph/operators.hpp"
#include "graph/recurrent_operators.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;
using graph::ValueId;

/// The file has this opset unless one of its operators needs a later one.
constexpr std::int64_t kBaseOpset = 17;
constexpr std::size_t kAttentionMask = 3;

class Exporter {
 public:
  explicit Exporter(const graph::Graph& graph) : graph_(graph), names_(graph.values.size()) {}

  Model run() && {
    for (const graph::Node& node : graph_.nodes) opset_ = std::max(opset_, opset_for(node));
    model_.opsets[""] = opset_;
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
    if (source.is("BlockMatMul") || source.is("BlockGather")) return add_block_layer(source);
    Node node{.name = source.name, .op = source.op, .domain = source.domain};
    for (const ValueId id : source.inputs) node.inputs.push_back(name_of(id));
    for (const ValueId id : source.outputs) node.outputs.push_back(name_of(id));
    node.attributes.insert(source.attributes.begin(), source.attributes.end());
    if (const graph::RecurrentCell* cell = graph::find_recurrent_cell(source))
      return add_recurrence(*cell, source, std::move(node));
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

  /// As one of ONNX Runtime's operators.
  void add_block_layer(const graph::Node& source) {
    const auto constant = [&](std::size_t i) { return *graph_.values[source.inputs[i]].constant; };
    const auto bits = source.get<std::int64_t>("bits");
    const Shape table = constant(graph::kBlockScales).shape();
    const graph::Constant weights = constant(graph::kBlockWeights);
    Node node{.name = source.name,
              .op = source.is("BlockMatMul") ? "MatMulNBits" : "GatherBlockQuantized",
              .inputs = {name_of(source.inputs[0])},
              .outputs = {name_of(source.outputs[0])},
              .attributes = {{"bits", source.attributes.at("bits")},
                             {"block_size", source.attributes.at("block")}},
              .domain = "com.microsoft"};
    if (source.is("BlockMatMul")) {
      const graph::Attributes more{{"K", graph_.values[source.inputs[0]].shape.back()},
                                   {"N", table[0]},
                                   {"accuracy_level", 4 * source.get<std::int64_t>("may_round")}};
      node.attributes.insert(more.begin(), more.end());
      move_to_input(node, "weights",
                    weights.reshaped({table[0], table[1], weights.shape()[1] / table[1]}));
    } else {
      node.inputs.insert(node.inputs.begin(), name_of(source.inputs[graph::kBlockWeights]));
    }
    node.inputs.push_back(name_of(source.inputs[graph::kBlockScales]));
    if (source.inputs.size() > graph::kBlockZeros) {
      const graph::Constant zeros = constant(graph::kBlockZeros);
      move_to_input(node, "zeros",
                    is_float(zeros.type()) ? zeros
                                           : PackedIntegers{zeros, 8, false, table}.as_rows(
                                                 false, table[1], static_cast<int>(bits)));
    }
    model_.opsets.emplace(node.domain, 1);
    model_.nodes.push_back(std::move(node));
  }

  std::int64_t opset_for(const graph::Node& node) const {
    if ((node.is("MaxPool") || node.is("AveragePool")) && drops_a_window(node)) return 22;
    if (node.is("AveragePool") && node.get<Ints>("dilations") != Ints{1, 1}) return 19;
    const graph::Operator* core = graph::find_operator(node);
    return std::max(kBaseOpset, core != nullptr ? core->onnx_opset : 0);
  }

  /// The places where a core operator is not written as ONNX writes it.
  void adapt(const graph::Node& source, Node& node) {
    const Shape& input = graph_.values[source.inputs[0]].shape;
    const Shape& output = graph_.values[source.outputs[0]].shape;
    if (source.is("Reshape") || source.is("Expand")) {
      move_to_input(node, "shape", output);
    } else if (source.is("Clip")) {
      for (const char* bound : {"min", "max"}) move_to_input(node, bound, source.get<float>(bound));
    } else if (source.is("Conv") || source.is("ConvTranspose")) {
      const Shape& weights = graph_.values[source.inputs[1]].shape;
      node.attributes.emplace("kernel_shape", Ints{weights[2], weights[3]});
    } else if (source.is("Transpose") && input.empty()) {
      node.attributes.erase("perm");
    } else if (source.is("AveragePool") && opset_ < 19) {
      node.attributes.erase("dilations");
    } else if (source.is("Slice")) {
      adapt_slice(source, node);
    } else if (source.is("Pad")) {
      move_to_input(node, "pads", source.get<Ints>("pads"));
      move_to_input(node, "value",
                    constant_of<float>({source.get<float>("value")}, {})
                        .converted(type_of(source.inputs[0])));
    } else if (source.is("Resize")) {
      node.inputs.resize(3);
      move_to_input(node, "sizes", output);
    } else if (source.is("TopK")) {
      move_to_input(node, "k", Ints{source.get<std::int64_t>("k")});
      node.outputs.insert(node.outputs.begin(), value_names_.claim(node.name + "/values"));
    } else if ((source.is("LayerNormalization") || source.is("RMSNormalization")) &&
               node.inputs.size() == 1) {
      const Shape shape(input.begin() + source.get<std::int64_t>("axis"), input.end());
      move_to_input(node, "scale", constant_of(std::vector(element_count(shape), 1.F), shape));
    } else if (source.has(graph::Trait::kConvertsQuantisation)) {
      adapt_conversion(source, node);
    } else if (source.is("CumSum") || source.is("CumProd")) {
      move_to_input(node, "axis", constant_of(Ints{source.get<std::int64_t>("axis")}, {}));
    } else if (source.is("Attention")) {
      // Only a graph that is about to run has a layer without the guard.
      node.attributes.erase("nan_guard");
      if (node.inputs.size() > kAttentionMask) adapt_mask(source, node);
    } else if (source.is("Lookup")) {
      adapt_lookup(source, node);
    } else if (source.has(graph::Trait::kRequantises)) {
      adapt_integer_product(source, node);
    } else if (source.has(graph::Trait::kReduces)) {
      const Ints axes{source.get<std::int64_t>("axis")};
      node.attributes = {{"axes", axes}};
      if (source.is("ReduceSum") || opset_ >= 18) move_to_input(node, "axes", axes);
    }
  }

  DataType type_of(ValueId id) const { return graph_.values[id].type; }

  /// One number is a scalar.
  static graph::Constant scalar_or_list(const Ints& numbers, DataType type) {
    return constant_of(numbers, numbers.size() == 1 ? Shape{} : Shape{std::ssize(numbers)})
        .converted(type);
  }

  void adapt_conversion(const graph::Node& source, Node& node) {
    const graph::Constant zero =
        scalar_or_list(source.get<Ints>("zero"),
                       type_of(source.is("Quantize") ? source.outputs[0] : source.inputs[0]));
    node.op += "Linear";
    node.attributes.erase("to");
    if (zero.shape().empty()) node.attributes.erase("axis");
    move_to_input(node, "scale",
                  constant_of(source.get<std::vector<float>>("scale"), zero.shape()));
    move_to_input(node, "zero", zero);
  }

  /// ONNX pads a mask that is shorter than the keys, where the core operator broadcasts it.
  void adapt_mask(const graph::Node& source, Node& node) {
    const auto length = [&](ValueId id) { return graph_.values[id].shape[2]; };
    const ValueId keys = source.outputs.size() > 1 ? source.outputs[1] : source.inputs[1];
    Node expansion{.name = node_names_.claim(node.name + "/Expand"),
                   .op = "Expand",
                   .inputs = {node.inputs[kAttentionMask]},
                   .outputs = {value_names_.claim(node.name + "/mask")}};
    move_to_input(expansion, "shape", Ints{length(source.inputs[0]), length(keys)});
    node.inputs[kAttentionMask] = expansion.outputs[0];
    model_.nodes.push_back(std::move(expansion));
  }

  /// ONNX's layer multiplies its input by weights itself, so it gets an identity matrix.
  void add_recurrence(const graph::RecurrentCell& cell, const graph::Node& source, Node node) {
    const Shape& x = graph_.values[source.inputs[0]].shape;
    const auto step = [&](const char* op, const std::string& input) {
      return Node{.name = node_names_.claim(node.name + "/" + op),
                  .op = op,
                  .inputs = {input},
                  .outputs = {value_names_.claim(node.name + "/" + op)}};
    };
    const auto with_list = [&](const char* op, const std::string& input, const Ints& list) {
      Node added = step(op, input);
      move_to_input(added, "sizes", list);
      return model_.nodes.emplace_back(std::move(added)).outputs[0];
    };
    const auto transposition = [&](const std::string& value, const Ints& order) {
      Node added = step("Transpose", value);
      added.attributes.emplace("perm", order);
      return added;
    };
    const std::vector<std::string> inputs = std::move(node.inputs);
    node.inputs = {with_list("Reshape", inputs[0], {x[0], x[1], x[2] * x[3]})};
    Tensor identity(DataType::kFloat32, {x[2], x[3], x[2] * x[3]});
    for (std::int64_t i = 0; i < x[2] * x[3]; ++i)
      identity.values<float>()[i * (x[2] * x[3] + 1)] = 1;
    move_to_input(node, "W", graph::Constant(identity));
    node.inputs.push_back(inputs[1]);
    node.inputs.push_back(cell.name == "GRU" ? with_list("Pad", inputs[3], {0, x[3] / 3 * 5, 0, 0})
                                             : "");
    node.inputs.emplace_back();
    for (std::size_t i = 2; i < (cell.name == "LSTM" ? 4 : 3); ++i)
      node.inputs.push_back(
          model_.nodes.emplace_back(transposition(inputs[i], {1, 0, 2})).outputs[0]);

    std::vector<Node> after;
    for (std::string& output : node.outputs) {
      after.push_back(transposition(output, after.empty() ? Ints{0, 2, 1, 3} : Ints{1, 0, 2}));
      std::swap(after.back().inputs, after.back().outputs);
      output = after.back().inputs[0];
    }
    if (cell.name == "LSTM") node.outputs.insert(node.outputs.begin() + 1, "");
    node.op = cell.name;
    adapt_gate_attributes(source, x[2], node);
    node.attributes.emplace("hidden_size", graph::Attribute(x[3] / cell.gates));
    model_.nodes.push_back(std::move(node));
    model_.nodes.insert(model_.nodes.end(), after.begin(), after.end());
  }

  static void adapt_gate_attributes(const graph::Node& source, std::int64_t directions,
                                    Node& node) {
    std::vector<std::string> names;
    std::vector<float> alphas;
    std::vector<float> betas;
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      for (const graph::GateFunction& function : graph::gate_functions(source)) {
        names.emplace_back(function.name);
        if (function.parameters > 0) alphas.push_back(function.alpha);
        if (function.parameters > 1) betas.push_back(function.beta);
      }
    }
    for (const char* name :
         {"activation_alpha", "activation_beta", "cell_clip", "hidden_rounding", "unrolled_steps"})
      node.attributes.erase(name);
    if (std::isinf(source.get<float>("clip"))) node.attributes.erase("clip");
    node.attributes.insert_or_assign("activations", names);
    if (!alphas.empty()) node.attributes.emplace("activation_alpha", alphas);
    if (!betas.empty()) node.attributes.emplace("activation_beta", betas);
  }

  /// A negative int8 index counts from the table's end, which is where its entry is.
  void adapt_lookup(const graph::Node& source, Node& node) {
    const std::string indices = value_names_.claim(node.name + "/indices");
    add_copy(node.inputs[0], type_of(source.inputs[0]), indices, DataType::kInt32);
    node.op = "Gather";
    node.inputs.clear();
    node.attributes.clear();
    move_to_input(node, "table",
                  scalar_or_list(source.get<Ints>("table"), type_of(source.outputs[0])));
    node.inputs.push_back(indices);
  }

  /// The other integer operators arise only in the passes, after any export.
  void adapt_integer_product(const graph::Node& source, Node& node) {
    if (type_of(source.outputs[0]) != DataType::kInt32 || source.inputs.size() != 2)
      fail("layer '{}': ONNX has nothing for this {}", source.name, source.op);
    node.op = source.op.substr(1) + "Integer";
    for (const char* name : {"multiplier", "y_zero", "min", "max", "to"})
      node.attributes.erase(name);
    Ints w_zero = source.get<Ints>("w_zero");
    if (std::ranges::count(w_zero, w_zero[0]) == std::ssize(w_zero)) w_zero.resize(1);
    move_to_input(node, "x_zero",
                  scalar_or_list({source.get<std::int64_t>("x_zero")}, type_of(source.inputs[0])));
    move_to_input(node, "w_zero", scalar_or_list(w_zero, DataType::kInt8));
  }

  void adapt_slice(const graph::Node& source, Node& node) {
    const auto& starts = source.get<Ints>("starts");
    const auto& steps = source.get<Ints>("steps");
    Ints ends;
    Ints axes;
    for (std::int64_t axis = 0; axis < std::ssize(starts); ++axis) {
      const std::int64_t end = starts[axis] + source.get<Ints>("shape")[axis] * steps[axis];
      ends.push_back(end < 0 ? INT64_MIN : end);  // A negative end would count from the back.
      axes.push_back(axis);
    }
    node.attributes.clear();
    move_to_input(node, "starts", starts);
    move_to_input(node, "ends", ends);
    move_to_input(node, "axes", axes);
    move_to_input(node, "steps", steps);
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

  void move_to_input(Node& node, const std::string& attribute, const graph::Constant& content) {
    node.attributes.erase(attribute);
    node.inputs.push_back(value_names_.claim(node.name + "/" + attribute));
    model_.initializers.push_back({node.inputs.back(), content});
  }
  void move_to_input(Node& node, const std::string& attribute, const Ints& list) {
    move_to_input(node, attribute, constant_of(list, {std::ssize(list)}));
  }
  void move_to_input(Node& node, const std::string& attribute, float number) {
    move_to_input(node, attribute, constant_of<float>({number}, {}));
  }

  const graph::Graph& graph_;
  std::vector<std::string> names_;  ///< By value; empty until it is needed.
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::int64_t opset_ = kBaseOpset;
  Model model_;
};

bool has_unusual_blocks(const graph::Graph& graph, const graph::Node& node) {
  if (!node.is("BlockMatMul") && !node.is("BlockGather")) return false;
  const auto block = node.get<std::int64_t>("block");
  if (block < 16 || block > 256 || !std::has_single_bit(static_cast<std::uint64_t>(block)))
    return true;
  return node.is("BlockGather") && (node.get<std::int64_t>("width") % block != 0 ||
                                    (node.inputs.size() > graph::kBlockZeros &&
                                     is_float(graph.values[node.inputs[graph::kBlockZeros]].type)));
}

/// Decomposes the recurrences, and the layers with blocks, that ONNX has no operator for.
graph::Graph with_standard_layers(graph::Graph graph) {
  std::vector<bool> marked;
  marked.reserve(graph.nodes.size());
  for (const graph::Node& node : graph.nodes) {
    const graph::RecurrentCell* cell = graph::find_recurrent_cell(node);
    marked.push_back(cell != nullptr && (node.inputs.size() > cell->mask_input ||
                                         (cell->name == "LSTM" &&
                                          (std::isfinite(node.get<float>("cell_clip")) ||
                                           node.get<std::string>("hidden_rounding") != "none"))));
    if (has_unusual_blocks(graph, node)) marked.back() = true;
  }
  graph::decompose(graph, marked);
  return graph;
}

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

void save(const graph::Graph& graph, const std::filesystem::path& file) {
  in_context(file.string(), [&] { require_distinct_ports(graph); });
  write_model(Exporter(with_standard_layers(graph)).run(), file);
}

}  // namespace tandem::onnx
