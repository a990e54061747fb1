// One ONNX node on its way into the graph: what the functions that lower operators work with.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>

#include "formats/file_layer.hpp"
#include "formats/onnx/model.hpp"
#include "graph/graph.hpp"

namespace tandem::onnx {

/// What the names of a file stand for. A weight enters the graph only when a node reads it.
class Scope {
 public:
  using Meaning = std::variant<graph::ValueId, graph::Constant, Unusable>;

  explicit Scope(graph::Graph& graph) : graph_(graph) {}

  /// `declared` is the file's type for a float32 value, where that is a 16-bit float.
  void define(const std::string& name, Meaning meaning, DataType declared = DataType::kFloat32);
  void define_alias(const std::string& name, const std::string& original);

  /// These throw if the name is unknown or unusable.
  graph::ValueId value(const std::string& name);
  std::optional<graph::Constant> constant(const std::string& name) const;
  /// Null for anything but a constant of 4-bit integers.
  const PackedIntegers* nibbles(const std::string& name) const;
  /// Unset for a weight that no node has read.
  std::optional<graph::ValueId> existing_value(const std::string& name) const;
  /// The type in the file, which tells the 16-bit floats from float32.
  DataType declared_type(const std::string& name) const { return find(name)->declared; }

  std::unordered_map<std::string, graph::ValueId> shared;  ///< See OnnxLayer::shared.

 private:
  struct Entry {
    Meaning meaning;
    DataType declared;
  };

  void insert(const std::string& name, std::shared_ptr<Entry> entry);
  const std::shared_ptr<Entry>& find(const std::string& name) const;

  graph::Graph& graph_;
  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
};

class OnnxLayer : public FileLayer {
 public:
  OnnxLayer(Node node, std::int64_t opset, Scope& scope, graph::Graph& graph, UniqueNames& names);

  const std::string& op() const { return node_.op; }
  std::int64_t opset() const { return opset_; }
  std::size_t input_count() const { return node_.inputs.size(); }
  std::size_t output_count() const { return node_.outputs.size(); }
  bool has_input(std::size_t index) const;
  bool has_output(std::size_t index) const;

  graph::ValueId input(std::size_t index);
  /// All of them, with kNoValue for one left out before the last.
  std::vector<graph::ValueId> inputs();
  DataType input_type(std::size_t index) { return graph_.values[input(index)].type; }
  /// The type in the file, which tells the 16-bit floats from float32.
  DataType declared_input_type(std::size_t index) const;
  std::optional<graph::Constant> constant_input(std::size_t index) const;
  const PackedIntegers* four_bit_input(std::size_t index) const {
    return scope_.nibbles(input_name(index));
  }
  /// The elements of an input that is computed from open sizes alone.
  std::optional<Dims> open_input(std::size_t index) const;
  /// The content of an input that must be known before a run, such as a shape. The last two pin
  /// the open sizes in it.
  Dims sizes_input(std::size_t index, std::string_view role) const;
  graph::Ints integer_input(std::size_t index, std::string_view role) const;
  std::vector<double> real_input(std::size_t index, std::string_view role) const;

  /// Each attribute is taken once, and one that is never taken refuses the layer.
  template <class T>
  std::optional<T> take(std::string_view attribute) {
    const auto taken = take_any(attribute);
    if (!taken) return {};
    if (const auto* plain = std::get_if<graph::Attribute>(&*taken))
      if (const auto* value = std::get_if<T>(plain)) return *value;
    refuse("its attribute '" + std::string(attribute) + "' has the wrong type");
  }
  template <class T>
  T require(std::string_view attribute) {
    if (auto value = take<T>(attribute)) return *std::move(value);
    refuse("it lacks the attribute '" + std::string(attribute) + "'");
  }
  std::int64_t take_int(std::string_view attribute, std::int64_t otherwise) {
    return take<std::int64_t>(attribute).value_or(otherwise);
  }
  /// The first choice is the default.
  std::string take_choice(std::string_view attribute,
                          std::initializer_list<std::string_view> choices);
  /// A list that is an attribute in early opsets and input `index` in later ones.
  std::optional<graph::Ints> take_list(std::size_t index, std::string_view attribute);
  std::optional<Dims> take_sizes(std::size_t index, std::string_view attribute);
  std::optional<Attribute> take_any(std::string_view attribute);
  graph::Attributes take_rest();

  std::vector<bool> mark_axes(const graph::Ints& axes, std::size_t rank) const;

  /// A float32 value stands for the type of the first input that is computed in float32, unless
  /// `declared` gives another.
  void set_output(graph::ValueId value, std::size_t index = 0,
                  std::optional<DataType> declared = {});
  void set_output(const graph::Constant& constant);
  void pass_input_through();

  /// Gives the result of another operator on these inputs, with these attributes and the layer's
  /// remaining ones. That is an ONNX operator, or QConv or QMatMul, read like Conv and MatMul.
  graph::ValueId lower_as(const std::string& op, const std::vector<graph::ValueId>& inputs,
                          const graph::Attributes& attributes = {},
                          std::int64_t opset = kBorrowedOpset);
  static constexpr std::int64_t kBorrowedOpset = 13;

  /// What `make` gives for the first layer that uses this key, which must determine the value.
  graph::ValueId shared(const std::string& key, const std::function<graph::ValueId()>& make);
  /// For a node of this layer that is there to fail a run: its name, and so the error, says why.
  void name_check(graph::ValueId result, std::string rule) { check_ = {result, std::move(rule)}; }

  /// Checks that all attributes were taken, and marks the outputs that were not set as unusable.
  void close();

  void set_result(graph::ValueId value, std::size_t index) override { set_output(value, index); }

 private:
  const std::string& input_name(std::size_t index) const;
  template <class T>
  std::vector<T> content_of(std::size_t index, std::string_view role) const;
  const std::string& claim_output(std::size_t index);
  DataType declared_float_type() const;

  Node node_;
  std::int64_t opset_;
  Scope& scope_;
  std::size_t first_value_;
  std::vector<bool> output_is_set_;
  std::optional<std::pair<graph::ValueId, std::string>> check_;
  std::size_t inner_names_ = 0;  ///< Above 0 once lower_as has taken the attributes.
};

struct Operator {
  void (*lower)(OnnxLayer&) = nullptr;
  /// The inputs whose content, and not only their shape, is needed to build the graph.
  std::vector<std::size_t> deciding_inputs;
};

/// For ONNX's own domain; null if Tandem lacks it.
const Operator* find_operator(std::string_view op);
/// For any domain; null if Tandem lacks it.
const Operator* find_operator(const Node& node);

constexpr std::string_view kMachineLearningDomain = "ai.onnx.ml";

using OperatorTable = std::map<std::string_view, Operator>;
OperatorTable bit_operators();
OperatorTable formula_operators();
OperatorTable indexing_operators();
OperatorTable machine_learning_operators();
OperatorTable microsoft_decoder_operators();
OperatorTable microsoft_fusions();
OperatorTable microsoft_operators();
OperatorTable microsoft_recurrent_operators();
OperatorTable n_gram_operators();
OperatorTable quantised_operators();
OperatorTable random_operators();
OperatorTable recurrent_operators();
OperatorTable reducing_operators();
OperatorTable resizing_operators();
OperatorTable sampling_operators();
OperatorTable scattering_operators();
OperatorTable signal_operators();
OperatorTable stepwise_operators();
OperatorTable transformer_operators();
OperatorTable window_operators();

/// For an operator that is a core operator as it stands.
void lower_unchanged(OnnxLayer& layer);
void lower_einsum(OnnxLayer& layer);

/// The results of DynamicQuantizeLinear.
struct DynamicallyQuantised {
  graph::ValueId bytes;
  graph::ValueId scale;
  graph::ValueId zero_point;
};
DynamicallyQuantised quantise_dynamically(OnnxLayer& layer, graph::ValueId x);

}  // namespace tandem::onnx
