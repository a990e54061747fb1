#include "formats/layer_writer.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/empty_tensors.hpp"
#include "formats/other_types.hpp"
#include "graph/operators.hpp"
#include "graph/quantisation.hpp"
#include "graph/symbols.hpp"
#include "passes/passes.hpp"

namespace tandem {

using graph::Ints;
using graph::ValueId;

std::pair<Dim, Dim> flattened(const Dims& shape, std::size_t axis) {
  return {Dims(shape.begin(), shape.begin() + axis).count(),
          Dims(shape.begin() + axis, shape.end()).count()};
}

std::string UniqueNames::claim(const std::string& wanted) {
  std::size_t& uses = uses_[wanted];
  if (++uses == 1) return wanted;
  for (;; ++uses) {
    std::string numbered = wanted + "_" + std::to_string(uses);
    if (uses_.emplace(numbered, 1).second) return numbered;
  }
}

LayerWriter::LayerWriter(graph::Graph& graph, UniqueNames& names, std::string name, std::string op)
    : graph_(graph),
      names_(names),
      name_(std::move(name)),
      op_(std::move(op)),
      first_node_(graph.nodes.size()) {
  if (graph.symbols) graph.symbols->enter_layer(name_);
}

std::string LayerWriter::context() const { return fmt::format("layer '{}' ({})", name_, op_); }

ValueId LayerWriter::add(const std::string& op, std::vector<ValueId> inputs,
                         graph::Attributes attributes) {
  graph::Node node{name_, op, std::move(inputs), std::move(attributes)};
  if (std::ranges::count(node.inputs, graph::kNoValue) == 0) {
    if (const auto result = add_for_other_type(*this, node)) return *result;
    if (touches_empty_tensor(graph_, node)) {
      const auto outputs =
          in_context(op_.empty() ? fmt::format("layer '{}' ({})", name_, op) : context(),
                     [&] { return graph::infer_outputs(graph_, node); });
      if (outputs.size() == 1)
        if (const auto result = add_for_empty_tensor(*this, node, outputs[0])) return *result;
    }
  }
  try {
    graph_.add_node(std::move(node));
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const std::string inner = fmt::format("layer '{}' ({})", name_, op);
    if (op_.empty() || !message.starts_with(inner)) throw;
    fail("{}{}", context(), message.substr(inner.size()));
  }
  const ValueId result = graph_.nodes.back().outputs[0];
  if (passes::fold_node(graph_, graph_.nodes.size() - 1)) graph_.nodes.pop_back();
  return result;
}

ValueId LayerWriter::add_constant(const graph::Constant& constant) {
  return graph_.add_constant(name_ + "/constant", constant);
}

ValueId LayerWriter::scalar(float value, DataType type) {
  return cast(add_constant(constant_of<float>({value}, {})), type);
}

ValueId LayerWriter::integers(const Ints& values) {
  return add_constant(constant_of(values, {std::ssize(values)}));
}

ValueId LayerWriter::sizes(const Dims& values, const Shape& shape, DataType type) {
  return graph::add_elements(graph_, name_ + "/constant", type, shape, values);
}

ValueId LayerWriter::range(const Dim& count, const Dim& start, const Dim& step) {
  return graph::add_range(graph_, name_ + "/constant", count, start, step);
}

ValueId LayerWriter::empty(DataType type, const Dims& shape) {
  return graph::add_empty(graph_, name_ + "/constant", type, shape);
}

std::optional<Dims> LayerWriter::open_elements(ValueId value) const {
  return graph_.values[value].generator ? graph::elements_of(graph_.values[value]) : std::nullopt;
}

ValueId LayerWriter::reshape(ValueId value, const Dims& shape) {
  return surely_equal(dims(value), shape) ? value : add("Reshape", {value}, {{"shape", shape}});
}

ValueId LayerWriter::expand(ValueId value, const Dims& shape) {
  const Dims own = dims(value);
  const auto is_covered = [](const Dim& wanted, const Dim& has) {
    return surely_equal(wanted, has) || surely_equal(wanted, 1);
  };
  if (shape.size() <= own.size() &&
      std::equal(shape.rbegin(), shape.rend(), own.rbegin(), is_covered))
    return value;
  return add("Expand", {value}, {{"shape", shape}});
}

ValueId LayerWriter::cast(ValueId value, DataType to) {
  if (type(value) == to) return value;
  return add("Cast", {value}, {{"to", static_cast<std::int64_t>(to)}});
}

ValueId LayerWriter::cast(ValueId value, DataType from, DataType to) {
  if (from == to) return value;
  if (is_half(from)) {
    if (to != DataType::kFloat32) value = rounded(value, from);
    value = add_half_cast(value, DataType::kFloat32);
  }
  return rounded(cast(value, computed_type(to)), to);
}

ValueId LayerWriter::rounded(ValueId value, DataType declared) {
  return is_half(declared) ? add_half_cast(value, declared) : value;
}

ValueId LayerWriter::add_half_cast(ValueId value, DataType to) {
  if (const auto known = constant(value))
    return is_half(to) ? add_constant(known->converted(to).converted(DataType::kFloat32)) : value;
  if (is_empty(value)) return value;
  value = add("Cast", {value}, {{"to", static_cast<std::int64_t>(DataType::kFloat32)}});
  mark_half_cast(graph_.nodes.back(), to);
  return value;
}

ValueId LayerWriter::as_float(ValueId value) {
  if (is_float(type(value))) return value;
  return cast(value, element_size(type(value)) <= 2 ? DataType::kFloat32 : DataType::kFloat64);
}

ValueId LayerWriter::cast_to_nearest(ValueId value, DataType to) {
  if (is_float(to)) return cast(value, to);
  if (type(value) == DataType::kFloat32) return cast(add("Round", {value}), to);
  // Round takes no float64, and a cast goes towards zero.
  return cast(add("Add", {value, scale(add("Sign", {value}), 0.5F)}), to);
}

ValueId LayerWriter::pad(ValueId value, const Dims& pads, ValueId filler) {
  if (surely_equal(pads, Dims(pads.size()))) return value;
  const auto known = constant(filler);
  if (known && (type(value) == DataType::kFloat32 || graph::is_8_bit(type(value)))) {
    const float number = known->converted(DataType::kFloat32).read().values<float>()[0];
    return add("Pad", {value}, {{"pads", pads}, {"value", number}});
  }
  // The core operator cannot hold a filler that is computed, or of another type.
  const std::size_t rank = pads.size() / 2;
  for (std::size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] == 0) continue;
    Dims border = dims(value);
    border[i % rank] = pads[i];
    std::vector<ValueId> parts{expand(filler, border), value};
    if (i >= rank) std::ranges::reverse(parts);
    value = add("Concat", parts, {{"axis", static_cast<std::int64_t>(i % rank)}});
  }
  return value;
}

ValueId LayerWriter::slice(ValueId value, const Dims& starts, const Dims& shape,
                           const Ints& steps) {
  if (surely_equal(shape, dims(value)) && surely_equal(starts, Dims(shape.size()))) return value;
  return add("Slice", {value}, {{"starts", starts}, {"shape", shape}, {"steps", steps}});
}

ValueId LayerWriter::slice_axis(ValueId value, std::size_t axis, const Dim& start, const Dim& count,
                                std::int64_t step) {
  Dims result = dims(value);
  Dims starts(result.size());
  Ints steps(result.size(), 1);
  result[axis] = count;
  starts[axis] = start;
  steps[axis] = step;
  return slice(value, starts, result, steps);
}

ValueId LayerWriter::gather(ValueId value, std::size_t axis, ValueId indices) {
  const auto known = constant(indices);
  const std::size_t rank = dims(indices).size();
  if (known && known->type() == DataType::kInt64 && rank <= 1) {
    const Tensor content = known->read();
    const auto list = content.values<std::int64_t>();
    Dims result = dims(value);
    if (list.empty()) return slice_axis(value, axis, 0, 0);
    const Dim first = list[0] < 0 ? list[0] + result[axis] : list[0];
    const auto gap =
        std::ranges::adjacent_find(list, [](auto a, auto b) { return b <= a || b - 1 != a; });
    if (gap == list.end() && first >= 0 && first <= result[axis] - std::ssize(list)) {
      value = slice_axis(value, axis, first, std::ssize(list));
      result.erase(result.begin() + axis);
      return rank == 0 ? reshape(value, result) : value;
    }
  }
  return add("Gather", {value, indices}, {{"axis", static_cast<std::int64_t>(axis)}});
}

ValueId LayerWriter::reduce(const std::string& op, ValueId value, const std::vector<bool>& axes) {
  Dims result = dims(value);
  // Pooling leaves an image in whatever layout a device prefers.
  if (axes == std::vector{false, false, true, true} && type(value) == DataType::kFloat32 &&
      !is_empty(value) && (op == "ReduceMean" || op == "ReduceMax"))
    return add(op == "ReduceMax" ? "MaxPool" : "AveragePool", {value},
               {{"kernel_shape", Dims{result[2], result[3]}}});

  if (op == "ReduceMean" && !is_float(type(value))) return integer_mean(value, axes);

  // Neighbouring axes are reduced as one.
  for (std::size_t begin = 0, end = 0; begin < result.size(); begin = end + 1) {
    end = std::find(axes.begin() + begin, axes.end(), false) - axes.begin();
    if (begin == end) continue;
    Dims merged = result;
    std::fill(result.begin() + begin, result.begin() + end, 1);
    for (std::size_t i = begin; i + 1 < end; ++i) merged[end - 1] *= std::exchange(merged[i], 1);
    value = add(op, {reshape(value, merged)}, {{"axis", static_cast<std::int64_t>(end - 1)}});
  }
  return value;
}

/// In one step, since each step would round towards zero.
ValueId LayerWriter::integer_mean(ValueId value, const std::vector<bool>& axes) {
  Dims result = dims(value);
  Ints order(result.size());
  std::iota(order.begin(), order.end(), 0);
  for (const std::int64_t axis :
       std::ranges::stable_partition(order, [&](std::int64_t i) { return !axes[i]; }))
    result[axis] = 1;
  if (!std::ranges::is_sorted(order)) value = add("Transpose", {value}, {{"perm", order}});
  const Dim lines = result.count();
  return reshape(add("ReduceMean", {reshape(value, {lines, -1})}, {{"axis", std::int64_t{1}}}),
                 result);
}

ValueId LayerWriter::scale(ValueId value, float factor) {
  if (factor == 1) return value;
  return add("Mul",
             {value, scalar(factor, is_float(type(value)) ? type(value) : DataType::kFloat32)});
}

ValueId LayerWriter::one_if_zero(ValueId step) {
  return add("Add", {step, add("Sub", {scalar(1), add("Sign", {step})})});
}

const graph::Node* LayerWriter::last_node(std::string_view op) const {
  for (std::size_t id = graph_.nodes.size(); id-- > first_node_;)
    if (graph_.nodes[id].is(op)) return &graph_.nodes[id];
  return nullptr;
}

void LayerWriter::keep_in_float32() {
  for (graph::Node& node : std::span(graph_.nodes).subspan(first_node_))
    node.hints["precision"] = "f32";
}

void LayerWriter::finish() {
  const auto nodes = std::span(graph_.nodes).subspan(first_node_);
  if (nodes.empty()) {
    graph_.removed_layers.push_back(name_);
    return;
  }
  auto computing = std::ranges::find_if(nodes, [](const graph::Node& node) {
    return !node.has(graph::Trait::kRearranges) && !node.has(graph::Trait::kConvertsQuantisation) &&
           !is_half_cast(node);
  });
  if (computing == nodes.end()) computing = std::ranges::find(nodes, "Transpose", &graph::Node::op);
  // A whole operator comes before the nodes that only prepare its operands.
  const auto is_whole = [](const graph::Node& node) {
    const graph::Operator* entry = graph::find_operator(node);
    return entry != nullptr && entry->decomposition != nullptr;
  };
  if (const auto whole = std::ranges::find_if(nodes, is_whole); whole != nodes.end())
    computing = whole;
  const graph::Node& principal = computing == nodes.end() ? nodes.back() : *computing;
  for (graph::Node& node : nodes) {
    if (&node != &principal) {
      node.name = names_.claim(name_ + "/" + node.op);
      node.merged_names = {name_};
    }
    // The layer's result is the last node's, and keeps the layer's name.
    if (&node != &nodes.back())
      graph_.values[node.outputs[0]].name = &node == &principal ? name_ + "/" + node.op : node.name;
  }
}

}  // namespace tandem
