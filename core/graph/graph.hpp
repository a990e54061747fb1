// The graph IR: the operators of docs/operators.md over values of known type and shape.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tandem/tensor.hpp>
#include <variant>
#include <vector>

#include "graph/constant.hpp"
#include "graph/dim.hpp"
#include "graph/traits.hpp"

namespace tandem::graph {

using ValueId = std::uint32_t;
using NodeId = std::uint32_t;
/// An input that a custom operator leaves out. A core operator's list just ends early.
constexpr ValueId kNoValue = UINT32_MAX;
constexpr NodeId kNoNode = UINT32_MAX;

/// Of a file, and of the core operators that its layers become.
constexpr std::size_t kMaxLayers = 500'000;
/// Throws if that is too many.
void check_layer_count(std::size_t layers);
/// Throws if a constant that describes a layer, such as a shape or a list of scales, is too long to
/// be one.
void check_setting_size(const Constant& setting);

using Ints = std::vector<std::int64_t>;

/// A list attribute that depends on open dimensions. Graph::add_node makes any other one Ints.
struct OpenInts {
  OpenInts(Dims sizes) : dims(std::move(sizes)), sample(dims.sample()) {}
  bool operator==(const OpenInts& other) const { return surely_equal(dims, other.dims); }

  Dims dims;
  Ints sample;
};

using Attribute =
    std::variant<std::int64_t, float, std::string, Ints, std::vector<float>, OpenInts>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// Turns each list in which nothing is open any more into Ints.
void settle(Attributes& attributes);

/// Calls `visitor` with the attribute's content, which for OpenInts is the sample.
template <class Visitor>
auto visit_sample(const Visitor& visitor, const Attribute& attribute) {
  return std::visit(
      [&]<class T>(const T& item) {
        if constexpr (std::is_same_v<T, OpenInts>)
          return visitor(item.sample);
        else
          return visitor(item);
      },
      attribute);
}

/// Computes a hidden input from sizes. See generated.hpp.
struct Generator {
  Dims arguments;
  /// Gets the arguments' values, and memory for the value's shape in that run.
  std::function<void(std::span<const std::int64_t>, std::span<std::byte>)> fill;
  bool lists_elements = false;  ///< Whether the arguments are the content itself.
};

struct Value {
  std::string name;
  DataType type = DataType::kFloat32;
  Shape shape;  ///< Only a sample if the value is open, so a rewrite must go by `dims`.
  std::optional<Constant> constant;
  Dims open_dims;  ///< Empty if the shape is fixed.
  std::shared_ptr<const Generator> generator;

  bool is_open() const { return !open_dims.empty(); }
  Dims dims() const { return is_open() ? open_dims : shape; }
  bool is_empty() const { return std::ranges::count(shape, 0) != 0; }
  void set_dims(const Dims& sizes);
  std::size_t bytes() const;
};

struct Node {
  std::string name;
  std::string op;
  std::vector<ValueId> inputs;
  Attributes attributes;
  std::string domain;  ///< Empty for a core operator.
  std::vector<ValueId> outputs;
  std::map<std::string, std::string> hints;  ///< Passed to plugins, which may ignore them.
  std::string device_hint;                   ///< A wish that any pin overrides.
  std::vector<std::string> merged_names;     ///< Of the layers folded into this one.

  bool is(std::string_view core_op) const { return domain.empty() && op == core_op; }
  /// A custom operator has no traits.
  bool has(Trait trait) const;
  bool has_open_attribute() const;

  /// Throws if the attribute is missing or has another type. An open list is pinned.
  template <class T>
  const T& get(std::string_view attribute) const;
  /// A list that may be open, or its sample.
  Dims dims_of(std::string_view attribute) const;
  const Ints& sample_of(std::string_view attribute) const;
};

/// An input or output as the caller sees it.
struct Port {
  std::string name;
  ValueId value = kNoValue;
  /// The runtime converts when this is not the value's type: float16 models compute in float32.
  DataType type = DataType::kFloat32;
};

/// Nodes are in an order in which they can run. The add_ functions keep the graph valid, and their
/// errors name the layer; a pass that edits the members must do the same. Only ports and constants
/// may be empty: LayerWriter replaces the layers that would read or write such a tensor.
class Graph {
 public:
  ValueId add_input(std::string name, DataType type, const Dims& shape,
                    std::optional<DataType> callers_type = {});
  ValueId add_constant(std::string name, Constant constant);
  /// For a core operator. Writes out default attributes, makes axes positive, resolves the 0 and -1
  /// of a Reshape, checks all, and returns the first output, named as the node unless a name is
  /// given. Any others are in the `outputs` of the last node.
  ValueId add_node(Node node, std::string output_name = {});
  /// For an operator of another domain, whose results core cannot infer.
  std::vector<ValueId> add_custom_node(Node node, const std::vector<TensorInfo>& results);
  /// Any value may be an output, and more than once.
  void add_output(std::string name, ValueId value, std::optional<DataType> callers_type = {});

  /// The inputs before the hidden ones.
  std::vector<Port> callers_inputs() const;
  std::vector<TensorInfo> describe(const std::vector<Port>& ports) const;

  std::vector<Value> values;
  std::vector<Node> nodes;
  /// The caller's, and then a hidden one for each generated value that is read.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Layers of the source that no longer run (Dropout, folded constants), so that a pin on one is
  /// told from a misspelt one.
  std::vector<std::string> removed_layers;
  std::shared_ptr<Symbols> symbols;  ///< Null if the graph was built for one set of shapes.
};

/// Who writes and who reads each value, as of when it was made.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<NodeId> producer;              ///< kNoNode for inputs and constants.
  std::vector<std::vector<NodeId>> readers;  ///< A node appears once for each input that it is.
  std::vector<bool> is_output;
};

/// These nodes as a graph of their own. It reads `inputs` and writes `outputs`, in that order.
Graph extract(const Graph& graph, const std::vector<NodeId>& nodes,
              const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs);

}  // namespace tandem::graph
