// Lowers LSTM, GRU and RNN to one product for all steps' inputs, and a recurrence.
#include <algorithm>
#include <limits>

#include "base/fail.hpp"
#include "formats/onnx/term.hpp"
#include "graph/recurrent_operators.hpp"

namespace tandem::onnx {
namespace {

using graph::GateFunction;
using graph::RecurrentCell;

class RecurrentLayer {
 public:
  RecurrentLayer(OnnxLayer& layer, const RecurrentCell& cell)
      : layer_(layer),
        cell_(cell),
        is_quantised_(layer.op() != cell.name),
        is_batch_first_(layer.take_int("layout", 0) != 0),
        direction_(layer.take_choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        x_(batch_first_swapped(operand(layer, kInput, 3))),
        steps_(x_.dim(0)),
        batch_(x_.dim(1)),
        units_(operand(layer, kRecurrence, 3).dim(is_quantised_ ? 1 : 2).pin()),
        columns_(units_ * cell.gates) {
    if (const auto size = layer.take<std::int64_t>("hidden_size"); size && units_ != *size)
      layer.refuse(fmt::format("its hidden_size is {}, but its weights have {} units", *size,
                               units_.sample()));
    layer.take_any("output_sequence");  // Whether the output has a name says the same.
    attributes_["clip"] =
        layer.take<float>("clip").value_or(std::numeric_limits<float>::infinity());
    if (cell.name != "RNN") {
      const char* flag = cell.name == "GRU" ? "linear_before_reset" : "input_forget";
      attributes_[flag] = std::int64_t{layer.take_int(flag, 0) != 0};
    }
    if (is_quantised_) attributes_["hidden_rounding"] = std::string("asymmetric");
    take_activations();
  }

  void lower() {
    Term hidden = first_state(kInitialHidden);
    std::optional<Term> cell;
    if (cell_.name == "LSTM") cell = first_state(kInitialCell);
    const bool is_empty = steps_ == 0 || batch_ == 0;
    const std::optional<Term> mask = is_empty ? std::nullopt : active_steps();
    Term states = is_empty
                      ? Term(layer_, layer_.empty(x_.type(), {steps_, batch_, directions_, units_}))
                      : recur(hidden, cell, mask);
    if (!is_empty && layer_.has_output(1)) hidden = last_of(states);
    if (mask) {
      const Term is_idle = equal(*mask, mask->number(0)).reshape({steps_, batch_, 1, 1});
      states = where(is_idle, x_.number(0), states);
      // ONNX Runtime gives a sequence of no steps zeros, and not its initial state.
      hidden = where(is_idle.at(0, 0), x_.number(0), hidden);
      if (cell) cell = where(is_idle.at(0, 0), x_.number(0), *cell);
    }
    if (cell && layer_.has_output(2)) state_swapped(*cell).set_as_output(2);
    if (layer_.has_output(1)) state_swapped(hidden).set_as_output(1);
    if (!layer_.has_output(0)) return;
    swapped(states, is_batch_first_ ? 0 : 1).set_as_output();
  }

 private:
  // clang-format off
  enum Input : std::size_t {
    kInput, kWeights, kRecurrence, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholeWeights,
    kWeightScale, kWeightZero, kRecurrenceScale, kRecurrenceZero
  };
  // clang-format on

  /// Exchanges an axis and the next.
  static Term swapped(const Term& x, std::size_t axis) {
    Dims shape = x.dims();
    graph::Ints order{0, 1, 2, 3};
    order.resize(shape.size());
    std::swap(order[axis], order[axis + 1]);
    std::swap(shape[axis], shape[axis + 1]);
    const bool moves_nothing = surely_equal(shape[axis], 1) || surely_equal(shape[axis + 1], 1);
    return moves_nothing ? x.reshape(shape) : x.transpose(order);
  }
  Term batch_first_swapped(const Term& x) const { return is_batch_first_ ? swapped(x, 0) : x; }
  /// Between the file's layout of a state and the core operator's.
  Term state_swapped(const Term& x) const { return is_batch_first_ ? x : swapped(x, 0); }

  Term checked(std::size_t index, std::string_view role, const Dims& shape) {
    const Term value = operand(layer_, index);
    if (value.dims() != shape)
      layer_.refuse(fmt::format("its {} is {}, but must be {}", role, to_string(value.dims()),
                                to_string(shape)));
    return value;
  }

  /// A function takes the next alpha and beta only if it has a use for them.
  void take_activations() {
    using Numbers = std::vector<float>;
    const Numbers alphas = layer_.take<Numbers>("activation_alpha").value_or(Numbers());
    const Numbers betas = layer_.take<Numbers>("activation_beta").value_or(Numbers());
    functions_.resize(directions_);
    const std::optional<Attribute> given = layer_.take_any("activations");
    if (!given) return;
    const auto* names = std::get_if<std::vector<std::string>>(&*given);
    const std::size_t count = cell_.activation_count();
    // An RNN's default has two, whatever its direction.
    if (names == nullptr ||
        (names->size() != count * directions_ && (count != 1 || names->size() != 2)))
      layer_.refuse(fmt::format("it must have a list of {} activations", count * directions_));
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    for (std::size_t i = 0; i < count * directions_; ++i) {
      GateFunction function;
      try {
        function = graph::find_gate_function((*names)[i]);
      } catch (const Error& error) {
        layer_.refuse(error.what());
      }
      if (function.parameters > 0 && alpha != alphas.end()) function.alpha = *alpha++;
      if (function.parameters > 1 && beta != betas.end()) function.beta = *beta++;
      functions_[i / count].push_back(function);
    }
  }

  Term first_state(std::size_t index) {
    if (!layer_.has_input(index)) return x_.number(0).expand({batch_, directions_, units_});
    return state_swapped(checked(
        index, index == kInitialHidden ? "initial_h" : "initial_c",
        is_batch_first_ ? Dims{batch_, directions_, units_} : Dims{directions_, batch_, units_}));
  }

  /// 1 for each step within its sequence's length, and else 0.
  std::optional<Term> active_steps() {
    if (!layer_.has_input(kLengths)) return {};
    Term lengths = checked(kLengths, "sequence_lens", {batch_}).cast(DataType::kInt64);
    // Looking a length up fails the run if it is too large, or negative and so moved out of range.
    lengths = where(less(lengths, lengths.number(0)), lengths - lengths.size(steps_ + 1), lengths);
    const Term numbers = counting(layer_, steps_ + 1, DataType::kInt64);
    return less(numbers.slice(0, 0, steps_).unsqueeze(1), numbers.gather(0, lengths))
        .cast(DataType::kFloat32);
  }

  /// A scale or a zero point of quantised weights, as directions x 1 x columns.
  Term by_column(std::size_t index) {
    const Term given = operand(layer_, index).rank() == 1
                           ? checked(index, "scale or zero point", {directions_})
                           : checked(index, "scale or zero point", {directions_, columns_});
    return given.reshape({directions_, 1, -1}).expand({directions_, 1, columns_});
  }

  Term recurrent_weights() {
    if (!is_quantised_) return checked(kRecurrence, "R", {directions_, columns_, units_});
    const auto real = [](const Term& x) { return swapped(x, 1).cast(DataType::kFloat32); };
    const Term bytes = checked(kRecurrence, "R", {directions_, units_, columns_});
    return (real(bytes) - real(by_column(kRecurrenceZero))) * real(by_column(kRecurrenceScale));
  }

  /// Such weights are in the files that Tandem writes.
  bool is_identity(const Term& matrix) const {
    const std::optional<graph::Constant> known = layer_.constant(matrix.id());
    if (!known || known->type() != DataType::kFloat32 || known->shape()[0] != known->shape()[1])
      return false;
    const Tensor content = known->read();
    std::int64_t index = 0;
    return std::ranges::all_of(content.values<float>(), [&](float weight) {
      return weight == (index++ % (known->shape()[0] + 1) == 0 ? 1.F : 0.F);
    });
  }

  /// The inputs' part of all gates in all steps.
  Term project(const std::optional<Term>& bias) {
    const Dim width = x_.dim(2);
    const Dim all = columns_ * directions_;
    const Term rows = x_.reshape({steps_ * batch_, width});
    if (!is_quantised_) {
      std::vector operands{
          checked(kWeights, "W", {directions_, columns_, width}).reshape({all, width})};
      if (is_identity(operands[0])) return bias ? rows + bias->reshape({all}) : rows;
      if (bias) operands.push_back(bias->reshape({all}));
      return rows.combine("Gemm", operands, {{"transB", 1}});
    }
    const Term weights = swapped(checked(kWeights, "W", {directions_, width, columns_}), 0);
    const auto [bytes, scale, zero] = quantise_dynamically(layer_, rows.id());
    const Term sums(
        layer_, layer_.lower_as("MatMulInteger", {bytes, weights.reshape({width, all}).id(), zero,
                                                  by_column(kWeightZero).reshape({all}).id()}));
    const Term y = sums.cast(DataType::kFloat32) *
                   (Term(layer_, scale) * by_column(kWeightScale).reshape({all}));
    return bias ? y + bias->reshape({all}) : y;
  }

  /// Gives the hidden state after each step, and replaces `cell` by the last.
  Term recur(const Term& hidden, std::optional<Term>& cell, std::optional<Term> mask) {
    std::optional<Term> bias;
    std::optional<Term> fourth = cell;
    if (cell_.name == "GRU") fourth = x_.number(0).expand({directions_, units_});
    if (layer_.has_input(kBias)) {
      const Term both = checked(kBias, "B", {directions_, columns_ * 2});
      Term recurrent = both.slice(1, columns_, columns_);
      if (cell_.name == "GRU") {
        fourth = recurrent.slice(1, units_ * 2, units_);
        recurrent = recurrent.slice(1, 0, units_ * 2).pad(1, 0, units_);
      }
      bias = both.slice(1, 0, columns_) + recurrent;
    }
    std::optional<Term> peepholes;
    if (cell && layer_.has_input(kPeepholeWeights)) {
      peepholes = checked(kPeepholeWeights, "P", {directions_, units_ * 3});
      if (!mask) mask = x_.number(1).expand({steps_, batch_});
    }
    const Term projected = project(bias).reshape({steps_, batch_, directions_, columns_});
    const Term weights = recurrent_weights();

    // One core operator has the same activations in both directions.
    const bool splits =
        graph::gate_attributes(functions_.front()) != graph::gate_attributes(functions_.back());
    const std::int64_t count = splits ? 1 : directions_;
    std::optional<Term> states;
    for (std::int64_t first = 0; first < directions_; first += count) {
      const auto own = [&](const Term& x, std::int64_t axis) {
        return x.slice(axis, first, count);
      };
      std::vector operands{own(weights, 0), own(hidden, 1)};
      if (fourth) operands.push_back(own(*fourth, -2));
      if (mask) operands.push_back(*mask);
      if (peepholes) operands.push_back(own(*peepholes, 0));
      graph::Attributes attributes = attributes_;
      if (!functions_[first].empty()) attributes.merge(graph::gate_attributes(functions_[first]));
      attributes["direction"] = !splits ? direction_ : first == 0 ? "forward" : "reverse";
      const Term part = own(projected, 2).combine(cell_.op, operands, attributes);
      if (cell) {
        const Term last(layer_, layer_.further_output(1));
        cell = first == 0 ? last : cell->concat(1, last);
      }
      states = first == 0 ? part : states->concat(2, part);
    }
    return *states;
  }

  Term last_of(const Term& states) const {
    const auto at = [&](const Dim& step, std::int64_t direction) {
      return states.slice(0, step, 1).squeeze(0).slice(1, direction, 1);
    };
    if (direction_ == "reverse") return at(0, 0);
    return directions_ == 1 ? at(steps_ - 1, 0) : at(steps_ - 1, 0).concat(1, at(0, 1));
  }

  OnnxLayer& layer_;
  const RecurrentCell& cell_;
  bool is_quantised_;
  bool is_batch_first_;
  std::string direction_;
  std::int64_t directions_;
  Term x_;  ///< Steps x batch x inputs.
  Dim steps_;
  Dim batch_;
  Dim units_;
  Dim columns_;  ///< Of all gates in one direction.
  graph::Attributes attributes_;
  std::vector<std::vector<GateFunction>> functions_;  ///< By direction; empty for the defaults.
};

void lower_recurrent(OnnxLayer& layer) {
  for (const RecurrentCell& cell : graph::kRecurrentCells) {
    if (layer.op().ends_with(cell.name)) return RecurrentLayer(layer, cell).lower();
  }
}

}  // namespace

OperatorTable recurrent_operators() {
  return {{"GRU", {lower_recurrent}}, {"LSTM", {lower_recurrent}}, {"RNN", {lower_recurrent}}};
}

OperatorTable microsoft_recurrent_operators() {
  return {{"DynamicQuantizeLSTM", {lower_recurrent}}};
}

}  // namespace tandem::onnx
