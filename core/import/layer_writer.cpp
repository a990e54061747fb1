#include "import/layer_writer.hpp"

#include <algorithm>
#include <span>

#include "base/elements.hpp"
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

LayerWriter::LayerWriter(graph::Graph& graph, UniqueNames& names, std::string name)
    : graph_(graph), names_(names), name_(std::move(name)), first_node_(graph.nodes.size()) {}

ValueId LayerWriter::add(std::string op, std::vector<ValueId> inputs,
                         graph::Attributes attributes) {
  const ValueId result =
      graph_.add_node({name_, std::move(op), std::move(inputs), std::move(attributes)});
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

ValueId LayerWriter::scale(ValueId value, float factor) {
  return factor == 1 ? value : add("Mul", {value, scalar(factor)});
}

void LayerWriter::finish() {
  const auto nodes = std::span(graph_.nodes).subspan(first_node_);
  if (nodes.empty()) {
    graph_.removed_layers.push_back(name_);
    return;
  }
  auto computing = std::ranges::find_if(nodes, [](const graph::Node& node) {
    return !node.is("Reshape") && !node.is("Transpose") && !node.is("Quantize") &&
           !node.is("Dequantize");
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
