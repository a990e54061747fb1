// One operator of the file, as its lowering sees it. Shapes and axes here are the file's.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "formats/term.hpp"
#include "formats/tflite/layout.hpp"
#include "formats/tflite/model.hpp"

namespace tandem::tflite {

/// A graph while it is built.
struct Draft {
  explicit Draft(const Model& source) : model(source), tensors(source.tensors.size()) {}

  /// Throws unless the tensor is a constant or already written.
  const Placed& tensor(TensorId id);

  const Model& model;
  graph::Graph graph;
  UniqueNames names;
  std::vector<std::optional<Placed>> tensors;
  /// By quantised tensor, so that all its readers share one Dequantize.
  std::map<TensorId, Placed> dequantised;
  std::set<ValueId> dequantised_weights;
  /// By input, operator and argument, so that all readers share one Reshape or Transpose.
  std::map<std::tuple<ValueId, std::string_view, Ints, std::vector<const graph::Expression*>>,
           ValueId>
      rearranged;
};

class TfliteLayer : public FileLayer {
 public:
  TfliteLayer(Draft& draft, const Operator& source, std::string name);

  const Operator& source() const { return source_; }
  const TensorRecord& record(TensorId id) const { return draft_.model.tensors[id]; }
  const Options& options() const { return source_.options; }
  [[noreturn]] void refuse(std::string_view cause) const;

  std::size_t input_count() const { return source_.inputs.size(); }
  bool has_input(std::size_t index) const;
  /// The real values, in float32, of an input that is quantised.
  Placed input(std::size_t index = 0);
  /// The integers of such an input.
  Placed stored_input(std::size_t index = 0);
  /// Null unless the input is quantised by blocks.
  const BlockWeights* blocks(std::size_t index) const;
  std::vector<Placed> inputs();
  /// Refuses an input of another rank.
  Placed input_of_rank(std::size_t index, std::size_t rank);
  /// With its axes in the file's order, for a formula. A rank other than the given one is refused.
  Term term(std::size_t index) { return {*this, dense(input(index))}; }
  Term term(std::size_t index, std::size_t rank) {
    return {*this, dense(input_of_rank(index, rank))};
  }
  /// An input that must be known before the model runs.
  Dims sizes_input(std::size_t index);
  Dims sizes_input(std::size_t index, std::size_t count);
  /// The same, with open sizes pinned.
  Ints integers(std::size_t index);
  Ints integers(std::size_t index, std::size_t count);
  float real_number(std::size_t index);
  /// Checked, and not negative.
  std::int64_t axis(std::int64_t number, std::size_t rank) const;

  DataType type(const Placed& tensor) const { return graph_.values[tensor.value].type; }
  bool is_constant(const Placed& tensor) const;
  /// Whether the file gives this input scales.
  bool is_quantised(std::size_t index) const;
  /// Whether a Relu or Clip made the value, and left no negative number.
  bool is_rectified(ValueId value) const;
  Placed constant(const Shape& shape, const Ints& numbers, DataType type);

  /// The tensor as a value with its axes in this order. Adds layers only where it must.
  ValueId arranged(const Placed& tensor, const Ints& order);
  ValueId dense(const Placed& tensor) { return arranged(tensor, dense_order(tensor.rank())); }
  /// The reverse of `arranged`.
  Placed placed(ValueId value, const Ints& order) const;
  Placed transposed(const Placed& tensor, const Ints& permutation);
  /// The order in which operands of one rank meet with the least movement.
  Ints common_order(const std::vector<Placed>& operands) const;

  Placed unary(const std::string& op, Placed tensor, graph::Attributes attributes = {});
  Placed broadcast(const std::string& op, std::vector<Placed> operands);
  /// For a core operator with an `axis`, which keeps the rank.
  Placed along(const std::string& op, const Placed& tensor, std::int64_t axis,
               graph::Attributes attributes = {});
  /// Takes a list of indices along one axis.
  Placed pick(const Placed& tensor, std::int64_t axis, ValueId indices);
  Placed clip(const Placed& tensor, float low, float high);
  Placed activated(const Placed& tensor, FusedActivation activation);
  Placed cast(const Placed& tensor, DataType to);
  /// Between float32 and integers of any width, with a TensorRecord's scales.
  Placed dequantised(const Placed& stored, const graph::Attributes& scales);
  Placed quantised(const Placed& real, graph::Attributes scales, DataType to);
  /// The first input's stored numbers, in the type that the file declares for the output.
  Placed cast_input();

  std::size_t output_count() const { return source_.outputs.size(); }
  DataType output_type(std::size_t index = 0) const;
  /// Applies the fused activation, if the operator has one, and quantises if the file does.
  void set_output(const Placed& tensor, std::size_t index = 0);
  /// For a tensor that has had its activation, and has the type that the file declares.
  void set_stored_output(const Placed& tensor, std::size_t index = 0);
  void set_result(ValueId value, std::size_t index) override {
    set_output(Placed::dense(value, dims(value)), index);
  }

 private:
  ValueId rearrange(ValueId value, std::string_view op, const Dims& argument);
  ValueId with_shape(ValueId value, const Dims& wanted);
  ValueId in_order(const Placed& tensor, const Ints& view_order);
  Tensor content_of(const Placed& tensor, std::size_t index);
  /// The scale, and the zero point unless it is 0, shaped to broadcast with the tensor.
  std::pair<Placed, std::optional<Placed>> scale_operands(const Placed& tensor,
                                                          const graph::Attributes& scales);
  TensorId output_id(std::size_t index) const;

  Draft& draft_;
  const Operator& source_;
};

using Lowering = std::function<void(TfliteLayer&)>;
/// By the operator's name in the format.
using Lowerings = std::map<std::string_view, Lowering>;

/// For a formula that gives an operator's only output.
Lowering giving(std::function<Term(TfliteLayer&)> formula);

void add_arithmetic_lowerings(Lowerings& table);
void add_formula_lowerings(Lowerings& table);
void add_indexing_lowerings(Lowerings& table);
void add_movement_lowerings(Lowerings& table);
void add_recurrent_lowerings(Lowerings& table);
void add_variable_lowerings(Lowerings& table);
void add_window_lowerings(Lowerings& table);
/// Null for any other custom operator.
const Lowering* find_mediapipe_lowering(const Operator& op);

}  // namespace tandem::tflite
