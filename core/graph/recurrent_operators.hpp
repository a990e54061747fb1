// The descriptions of the recurrences of LSTM, GRU and RNN layers, for the operator table.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "graph/operators.hpp"

namespace tandem::graph {

/// What tells the three operators apart. docs/operators.md has their formulas.
struct RecurrentCell {
  std::string_view name;  ///< Of the ONNX operator.
  const char* op;
  std::int64_t gates;
  std::size_t mask_input;  ///< The inputs before it are required.
  std::string_view default_activations;

  std::size_t activation_count() const { return std::ranges::count(default_activations, ',') + 1; }
};

inline constexpr std::array<RecurrentCell, 3> kRecurrentCells{
    {{"LSTM", "LSTMRecurrence", 4, 4, "Sigmoid,Tanh,Tanh"},
     {"GRU", "GRURecurrence", 3, 4, "Sigmoid,Tanh"},
     {"RNN", "RNNRecurrence", 1, 3, "Tanh"}}};

/// Null for any other operator.
const RecurrentCell* find_recurrent_cell(const Node& node);

/// One of the activations that ONNX allows in a recurrent layer.
struct GateFunction {
  std::string_view name;
  std::size_t parameters = 0;  ///< Alpha is the first, and beta the second.
  float alpha = 0;
  float beta = 0;
};

/// With its default parameters. Case does not matter. Throws if there is none.
GateFunction find_gate_function(std::string_view name);
std::vector<GateFunction> gate_functions(const Node& recurrence);
/// The attributes that name these functions.
Attributes gate_attributes(const std::vector<GateFunction>& functions);

Operator describe_recurrence(const RecurrentCell& cell);

/// Adds what `hidden_rounding` does to each row of a matrix. `writer` is a Decomposer or a
/// LayerWriter.
template <class Writer>
ValueId rounded_to_bytes(Writer& writer, ValueId x, bool is_symmetric) {
  const auto extreme = [&](const char* op, ValueId rows, const char* bound) {
    return writer.add("Clip", {writer.add(op, {rows}, {{"axis", 1}})}, {{bound, 0.F}});
  };
  const auto step_of = [&](ValueId range, float count) {
    return writer.add("Clip", {writer.add("Div", {range, writer.scalar(count)})},
                      {{"min", std::numeric_limits<float>::min()}});
  };
  const auto in_steps = [&](ValueId real, ValueId step) {
    return writer.add("Round", {writer.add("Div", {real, step})});
  };
  if (is_symmetric) {
    const ValueId step = step_of(extreme("ReduceMax", writer.add("Abs", {x}), "min"), 127);
    return writer.add("Mul", {in_steps(x, step), step});
  }
  const ValueId least = extreme("ReduceMin", x, "max");
  const ValueId step = step_of(writer.add("Sub", {extreme("ReduceMax", x, "min"), least}), 255);
  const ValueId most = writer.add("Add", {in_steps(least, step), writer.scalar(255)});
  return writer.add("Mul", {writer.add("Min", {in_steps(x, step), most}), step});
}

}  // namespace tandem::graph
