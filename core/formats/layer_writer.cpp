#include "formats/layer_writer.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/other_types.hpp"
#include "graph/quantisation.hpp"
#include "passes/passes.hpp"

namespace tandem {

using graph::Ints;
using graph::ValueId;

std::pair<std::int64_t, std::int64_t> flattened(const Shape& shape, std::size_t axis) {
  return {element_count(Shape(shape.begin(), shape.begin() + axis)),
          element_count(Shape(shape.begin() + axis, shape.end()))};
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
      first_node_(graph.nodes.size()) {}

std::string LayerWriter::context() const { return fmt::format("layer '{}' ({})", name_, op_); }

ValueId LayerWriter::add(const std::string& op, std::vector<ValueId> inputs,
                         graph::Attributes attributes) {
  graph::Node node{name_, op, std::move(inputs), std::move(attributes)};
  if (std::ranges::count(node.inputs, graph::kNoValue) == 0)
    if (const auto result = add_for_other_type(*this, node)) return *result;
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

ValueId LayerWriter::empty(DataType type, const Shape& shape) {
  return add_constant(graph::Constant::derived(Tensor(type, shape)));
}

ValueId LayerWriter::reshape(ValueId value, const Shape& shape) {
  return graph_.values[value].shape == shape ? value : add("Reshape", {value}, {{"shape", shape}});
}

ValueId LayerWriter::expand(ValueId value, const Shape& shape) {
  if (std::ranges::count(shape, 0) != 0) return empty(type(value), shape);
  const Shape& own = graph_.values[value].shape;
  const auto is_covered = [](std::int64_t wanted, std::int64_t has) {
    return wanted == has || wanted == 1;
  };
  if (shape.size() <= own.size() &&
      std::equal(shape.rbegin(), shape.rend(), own.rbegin(), is_covered))
    return value;
  return add("Expand", {value}, {{"shape", shape}});
}

ValueId LayerWriter::cast(ValueId value, DataType to) {
  if (type(value) == to) return value;
  if (element_count(shape(value)) == 0) return empty(to, shape(value));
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

ValueId LayerWriter::pad(ValueId value, const Ints& pads, ValueId filler) {
  if (pads == Ints(pads.size(), 0)) return value;
  const auto known = constant(filler);
  if (known && (type(value) == DataType::kFloat32 || graph::is_8_bit(type(value)))) {
    const float number = known->converted(DataType::kFloat32).read().values<float>()[0];
    return add("Pad", {value}, {{"pads", pads}, {"value", number}});
  }
  // The core operator cannot hold a filler that is computed, or of another type.
  const std::size_t rank = pads.size() / 2;
  for (std::size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] == 0) continue;
    Shape border = shape(value);
    border[i % rank] = pads[i];
    std::vector<ValueId> parts{expand(filler, border), value};
    if (i >= rank) std::ranges::reverse(parts);
    value = add("Concat", parts, {{"axis", static_cast<std::int64_t>(i % rank)}});
  }
  return value;
}

ValueId LayerWriter::slice(ValueId value, const Ints& starts, const Shape& shape,
                           const Ints& steps) {
  if (std::ranges::count(shape, 0) != 0) return empty(type(value), shape);
  if (shape == graph_.values[value].shape && starts == Ints(shape.size(), 0)) return value;
  return add("Slice", {value}, {{"starts", starts}, {"shape", shape}, {"steps", steps}});
}

ValueId LayerWriter::slice_axis(ValueId value, std::size_t axis, std::int64_t start,
                                std::int64_t count, std::int64_t step) {
  Shape result = shape(value);
  Ints starts(result.size(), 0);
  Ints steps(result.size(), 1);
  result[axis] = count;
  starts[axis] = start;
  steps[axis] = step;
  return slice(value, starts, result, steps);
}

ValueId LayerWriter::gather(ValueId value, std::size_t axis, ValueId indices) {
  const auto known = constant(indices);
  if (known && known->type() == DataType::kInt64 && known->shape().size() <= 1) {
    const Tensor content = known->read();
    const auto list = content.values<std::int64_t>();
    Shape result = shape(value);
    if (list.empty()) return slice_axis(value, axis, 0, 0);
    const std::int64_t first = list[0] < 0 ? list[0] + result[axis] : list[0];
    const auto gap =
        std::ranges::adjacent_find(list, [](auto a, auto b) { return b <= a || b - 1 != a; });
    if (gap == list.end() && first >= 0 && first <= result[axis] - std::ssize(list)) {
      value = slice_axis(value, axis, first, std::ssize(list));
      result.erase(result.begin() + axis);
      return known->shape().empty() ? reshape(value, result) : value;
    }
  }
  return add("Gather", {value, indices}, {{"axis", static_cast<std::int64_t>(axis)}});
}

ValueId LayerWriter::reduce(const std::string& op, ValueId value, const std::vector<bool>& axes) {
  Shape result = shape(value);
  // Pooling leaves an image in whatever layout a device prefers.
  if (axes == std::vector{false, false, true, true} && type(value) == DataType::kFloat32 &&
      (op == "ReduceMean" || op == "ReduceMax"))
    return add(op == "ReduceMax" ? "MaxPool" : "AveragePool", {value},
               {{"kernel_shape", Ints{result[2], result[3]}}});

  if (op == "ReduceMean" && !is_float(type(value))) return integer_mean(value, axes);

  // Neighbouring axes are reduced as one.
  for (std::size_t begin = 0, end = 0; begin < result.size(); begin = end + 1) {
    end = std::find(axes.begin() + begin, axes.end(), false) - axes.begin();
    if (begin == end) continue;
    Shape merged = result;
    std::fill(result.begin() + begin, result.begin() + end, 1);
    for (std::size_t i = begin; i + 1 < end; ++i) merged[end - 1] *= std::exchange(merged[i], 1);
    value = add(op, {reshape(value, merged)}, {{"axis", static_cast<std::int64_t>(end - 1)}});
  }
  return value;
}

/// In one step, since each step would round towards zero.
ValueId LayerWriter::integer_mean(ValueId value, const std::vector<bool>& axes) {
  Shape result = shape(value);
  Ints order(result.size());
  std::iota(order.begin(), order.end(), 0);
  for (const std::int64_t axis :
       std::ranges::stable_partition(order, [&](std::int64_t i) { return !axes[i]; }))
    result[axis] = 1;
  if (!std::ranges::is_sorted(order)) value = add("Transpose", {value}, {{"perm", order}});
  const std::int64_t lines = element_count(result);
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
