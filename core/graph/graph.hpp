// The graph IR: the operators of docs/operators.md over values of known type and shape.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tandem/tensor.hpp>
#include <variant>
#include <vector>

#include "graph/constant.hpp"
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
using Attribute = std::variant<std::int64_t, float, std::string, Ints, std::vector<float>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Value {
  std::string name;
  DataType type = DataType::kFloat32;
  Shape shape;
  std::optional<Constant> constant;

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

  /// Throws if the attribute is missing or has another type.
  template <class T>
  const T& get(std::string_view attribute) const;
};

/// An input or output as the caller sees it.
struct Port {
  std::string name;
  ValueId value = kNoValue;
  /// The runtime converts when this is not the value's type: float16 models compute in float32.
  DataType type = DataType::kFloat32;
};

/// Nodes are in an order in which they can run. The add_ functions keep the graph valid, and their
/// errors name the layer; a pass that edits the members must do the same.
class Graph {
 public:
  ValueId add_input(std::string name, DataType type, Shape shape,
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

  std::vector<TensorInfo> describe(const std::vector<Port>& ports) const;

  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Layers of the source that no longer run (Dropout, folded constants), so that a pin on one is
  /// told from a misspelt one.
  std::vector<std::string> removed_layers;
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
