// Writes one layer of a user's network as core operators. Every front end goes through it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "formats/half_casts.hpp"
#include "graph/generated.hpp"

namespace tandem {

using graph::Dim;
using graph::Dims;

template <class T>
graph::Constant constant_of(const std::vector<T>& values, Shape shape) {
  Tensor content(data_type_of<T>(), std::move(shape));
  std::ranges::copy(values, content.values<T>().begin());
  return graph::Constant::derived(content);
}

/// The number of elements before `axis`, and from it on.
std::pair<Dim, Dim> flattened(const Dims& shape, std::size_t axis);

class UniqueNames {
 public:
  bool contains(const std::string& name) const { return uses_.contains(name); }
  /// `wanted` if it is free, or else with "_2", "_3"... after it.
  std::string claim(const std::string& wanted);

 private:
  std::unordered_map<std::string, std::size_t> uses_;
};

class LayerWriter {
 public:
  /// `name` is already claimed in `names`. `op` is the user's operator, which messages name in
  /// place of the core operators that it becomes.
  LayerWriter(graph::Graph& graph, UniqueNames& names, std::string name, std::string op = {});

  const std::string& name() const { return name_; }
  Dims dims(graph::ValueId value) const { return graph_.values[value].dims(); }
  /// Pins what is open, so that the model needs a graph for each size of it. It is for weights.
  Shape shape(graph::ValueId value) const { return dims(value).pin(); }
  bool is_empty(graph::ValueId value) const { return graph_.values[value].is_empty(); }
  DataType type(graph::ValueId value) const { return graph_.values[value].type; }
  std::optional<graph::Constant> constant(graph::ValueId value) const {
    return graph_.values[value].constant;
  }

  /// An operator that reads only constants gives a constant, which is how shape arithmetic folds.
  /// One that does not take its inputs' type becomes a formula, where other_types.hpp has one.
  /// One on empty tensors gives its result without a node.
  graph::ValueId add(const std::string& op, std::vector<graph::ValueId> inputs,
                     graph::Attributes attributes = {});
  /// Of the node that was added last, for an operator with several outputs.
  graph::ValueId further_output(std::size_t index) const {
    return graph_.nodes.back().outputs.at(index);
  }
  graph::ValueId add_constant(const graph::Constant& constant);
  graph::ValueId scalar(float value, DataType type = DataType::kFloat32);
  graph::ValueId integers(const graph::Ints& values);
  /// These are constants unless they take an open size. See graph/generated.hpp.
  graph::ValueId sizes(const Dims& values, const Shape& shape, DataType type = DataType::kInt64);
  graph::ValueId range(const Dim& count, const Dim& start = 0, const Dim& step = 1);
  graph::ValueId empty(DataType type, const Dims& shape);
  /// `fill` gets the arguments' values and a span of T, in each run.
  template <class T, class Fill>
  graph::ValueId generated(const Dims& shape, const Dims& arguments, const Fill& fill) {
    return graph::add_generated(
        graph_, name_ + "/constant", data_type_of<T>(), shape,
        {arguments, [fill](std::span<const std::int64_t> numbers, std::span<std::byte> content) {
           fill(numbers,
                std::span(reinterpret_cast<T*>(content.data()), content.size() / sizeof(T)));
         }});
  }
  /// The elements of a value that shape arithmetic computes from open sizes.
  std::optional<Dims> open_elements(graph::ValueId value) const;

  /// These add nothing where nothing would change.
  graph::ValueId reshape(graph::ValueId value, const Dims& shape);
  graph::ValueId expand(graph::ValueId value, const Dims& shape);
  graph::ValueId cast(graph::ValueId value, DataType to);
  graph::ValueId slice(graph::ValueId value, const Dims& starts, const Dims& shape,
                       const graph::Ints& steps = {});
  graph::ValueId slice_axis(graph::ValueId value, std::size_t axis, const Dim& start,
                            const Dim& count, std::int64_t step = 1);
  /// A cast between the types that a file declares, where `value` holds a 16-bit float as float32.
  graph::ValueId cast(graph::ValueId value, DataType from, DataType to);
  /// Arithmetic on 16-bit floats is not rounded. This rounds its result, if `declared` is such a
  /// type.
  graph::ValueId rounded(graph::ValueId value, DataType declared);
  /// An integer as the narrowest float that holds it, or else as float64.
  graph::ValueId as_float(graph::ValueId value);
  /// From a float. An integer type takes the nearest number that it has.
  graph::ValueId cast_to_nearest(graph::ValueId value, DataType to);
  /// `pads` is all the beginnings, then all the ends. `filler` is a scalar of the value's type.
  graph::ValueId pad(graph::ValueId value, const Dims& pads, graph::ValueId filler);
  /// Becomes a Slice where the indices are constant and consecutive.
  graph::ValueId gather(graph::ValueId value, std::size_t axis, graph::ValueId indices);
  /// With one of the core Reduce operators, over the marked axes, which keep a size of 1.
  graph::ValueId reduce(const std::string& op, graph::ValueId value, const std::vector<bool>& axes);
  graph::ValueId scale(graph::ValueId value, float factor);
  /// For a quantisation step, which is never negative: 1 stands in for the 0 of an empty range.
  graph::ValueId one_if_zero(graph::ValueId step);

  /// The last node with this operator that the layer has added, or null.
  const graph::Node* last_node(std::string_view op) const;
  /// Keeps the nodes that this layer has added so far out of 16-bit arithmetic.
  void keep_in_float32();
  /// Leaves the layer's name on its first node that computes. Its other nodes become "NAME/Op" and
  /// answer to the layer's pins. A layer that added no node is recorded as removed.
  void finish();

 protected:
  /// "layer 'NAME' (OP)"
  std::string context() const;

  graph::Graph& graph_;

 private:
  graph::ValueId add_half_cast(graph::ValueId value, DataType to);
  graph::ValueId integer_mean(graph::ValueId value, const std::vector<bool>& axes);

  UniqueNames& names_;
  std::string name_;
  std::string op_;
  std::size_t first_node_;
};

}  // namespace tandem
