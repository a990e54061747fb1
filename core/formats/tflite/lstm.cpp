// One direction of an LSTM operator. It becomes the core recurrence where that has all its
// features, and is otherwise written out step by step.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "formats/tflite/fixed_point.hpp"
#include "formats/tflite/recurrent_operands.hpp"

namespace tandem::tflite {
namespace {

/// In the order of the file's operands.
enum LstmGate : std::size_t { kInputGate, kForgetGate, kCellGate, kOutputGate };
/// In the order of the core operator's columns.
constexpr std::array kGateOrder{kInputGate, kOutputGate, kForgetGate, kCellGate};

/// Where one direction has its operands. A layer without an input gate uses 1 - its forget gate.
struct LstmOperands {
  LstmOperands(const RecurrentOperands& operands, const Term& x, bool is_backward)
      : in(operands),
        first(is_backward ? 18 : 1),
        hidden(!in.layer().source().name.starts_with("BI") ? 18
               : is_backward                               ? 37
                                                           : 35),
        steps(x.dim(0)),
        batch(x.dim(1)),
        units(in.rows_of(weights(kForgetGate))),
        width(has(projection()) ? in.rows_of(projection()) : units) {}

  bool has(std::size_t index) const { return in.layer().has_input(index); }
  LstmGate stand_in(LstmGate gate) const {
    return gate == kInputGate && !has(first) ? kForgetGate : gate;
  }
  std::size_t weights(LstmGate gate) const { return first + stand_in(gate); }
  std::size_t recurrence(LstmGate gate) const { return first + 4 + stand_in(gate); }
  std::size_t peephole(LstmGate gate) const {
    return first + 8 + std::min<std::size_t>(stand_in(gate), 2);
  }
  std::size_t bias(LstmGate gate) const { return first + 11 + stand_in(gate); }
  std::size_t normalisation(LstmGate gate) const { return 20 + stand_in(gate); }
  std::size_t projection() const { return first + 15; }
  std::size_t cell() const { return hidden + 1; }
  bool has_peepholes() const { return has(peephole(kForgetGate)); }
  bool is_normalised() const { return hidden == 18 && has(normalisation(kForgetGate)); }

  /// One gate's columns of all.
  Term part(const Term& all, LstmGate gate) const {
    return all.slice(-1, units * (std::ranges::find(kGateOrder, gate) - kGateOrder.begin()), units);
  }

  const RecurrentOperands& in;
  std::size_t first;
  std::size_t hidden;
  Dim steps;
  Dim batch;
  Dim units;
  Dim width;  ///< Of the hidden state.
};

using OperandOfGate = std::size_t (LstmOperands::*)(LstmGate) const;

class FloatLstm : LstmOperands {
 public:
  using LstmOperands::LstmOperands;

  Term lower(const Term& x, bool is_backward) {
    const Options& options = in.layer().options();
    std::vector operands{joined_gates(&LstmOperands::weights, {units, x.dim(2)})};
    if (!is_normalised()) operands.push_back(joined_gates(&LstmOperands::bias, {units}));
    const Term projected = in.as_seen_by(weights(kForgetGate), x.reshape({steps * batch, x.dim(2)}))
                               .combine("Gemm", operands, {{"transB", 1}})
                               .reshape({steps, batch, units * 4});
    const Term recurrent = joined_gates(&LstmOperands::recurrence, {units, width});
    Term h = in.real(hidden, Dims{batch, width});
    Term c = in.real(cell(), Dims{batch, units});

    std::optional<graph::Attributes> attributes = recurrence_attributes(options, 3, is_backward);
    if (!attributes || has(projection()) || is_normalised()) {
      const Term states = unrolled(projected, is_backward, [&](const Term& input) {
        const Term seen = in.as_seen_by(recurrence(kForgetGate), h);
        return h = step(seen.combine("Gemm", {recurrent, input}, {{"transB", 1}}), c);
      });
      in.set_state(h, hidden);
      in.set_state(c, cell());
      return states;
    }
    if (options.cell_clip > 0) (*attributes)["cell_clip"] = options.cell_clip;
    if (in.layer().is_quantised(recurrence(kForgetGate)))
      (*attributes)["hidden_rounding"] =
          std::string(options.asymmetric_inputs ? "asymmetric" : "symmetric");
    operands = {recurrent.unsqueeze(0), h.unsqueeze(1), c.unsqueeze(1)};
    if (has_peepholes()) {
      operands.push_back(x.number(1).expand({steps, batch}));
      operands.push_back(joined_gates(&LstmOperands::peephole, {units}, 3).unsqueeze(0));
    }
    const Term states = projected.unsqueeze(2).combine("LSTMRecurrence", operands, *attributes);
    in.set_state(Term(in.layer(), in.layer().further_output(1)).squeeze(1), cell());
    in.set_state(states.slice(0, is_backward ? Dim(0) : steps - 1, 1).reshape({batch, units}),
                 hidden);
    return states.squeeze(2);
  }

 private:
  /// 1 - sigmoid(x) is sigmoid(-x), so a missing input gate is the forget gate, negated.
  Term of_gate(OperandOfGate operand, LstmGate gate, const Dims& shape) const {
    const Term value = in.real((this->*operand)(gate), shape);
    return stand_in(gate) == gate ? value : value.apply("Neg");
  }

  Term joined_gates(OperandOfGate operand, const Dims& shape, std::size_t count = 4) const {
    std::vector<Term> parts;
    parts.reserve(count);
    for (std::size_t i = 0; i < count; ++i) parts.push_back(of_gate(operand, kGateOrder[i], shape));
    return concatenated(parts, 0);
  }

  static Term clipped(const Term& x, float bound) {
    return bound > 0 ? x.apply("Clip", {{"min", -bound}, {"max", bound}}) : x;
  }

  Term step(const Term& sums, Term& c) const {
    const auto before_activation = [&](LstmGate gate) {
      Term x = part(sums, gate);
      if (gate != kCellGate && has_peepholes())
        x = x + of_gate(&LstmOperands::peephole, gate, {units}) * c;
      if (!is_normalised()) return x;
      return x.combine(
          "LayerNormalization",
          {in.real(normalisation(gate), Dims{units}), of_gate(&LstmOperands::bias, gate, {units})},
          {{"epsilon", 1e-8F}});
    };
    const auto opening = [&](LstmGate gate) { return before_activation(gate).apply("Sigmoid"); };
    const Term kept = opening(kForgetGate) * c;
    const Term admitted = opening(kInputGate);
    const Options& options = in.layer().options();
    c = clipped(kept + admitted * in.activated(before_activation(kCellGate)), options.cell_clip);
    const Term shown = opening(kOutputGate);
    const Term h = shown * in.activated(c);
    if (!has(projection())) return h;
    std::vector operands{in.real(projection(), Dims{width, units})};
    if (has(projection() + 1)) operands.push_back(in.real(projection() + 1, Dims{width}));
    return clipped(in.as_seen_by(projection(), h).combine("Gemm", operands, {{"transB", 1}}),
                   options.projection_clip);
  }
};

/// With int8 activations and weights, and an int16 cell state whose scale is a power of two.
class IntegerLstm : LstmOperands {
 public:
  IntegerLstm(const RecurrentOperands& operands, const Term& x, bool is_backward)
      : LstmOperands(operands, x, is_backward),
        cell_exponent_(std::ilogb(in.grid(cell()).scale * 1.0001F)),
        sigmoid_(table(sigmoid_table())),
        tanh_(table(tanh_table(3))),
        cell_tanh_(table(tanh_table(std::clamp(15 + cell_exponent_, 0, 6)))) {
    const TfliteLayer& layer = in.layer();
    if (layer.source().intermediates.size() != 5 || is_normalised() ||
        layer.options().activation != FusedActivation::kTanh)
      layer.refuse("an 8-bit LSTM must have 16-bit gates, tanh, and no layer normalisation");
    const float exact = std::ldexp(1.F, cell_exponent_);
    if (cell_exponent_ < -15 || cell_exponent_ > -9 || in.grid(cell()).scale > exact * 1.001F)
      layer.refuse("the scale of its cell state must be a power of two from 2^-15 to 2^-9");
  }

  Term lower(const Term& x, bool is_backward) {
    const Term projected =
        gate_sums(x.reshape({steps * batch, x.dim(2)}), 0, &LstmOperands::weights,
                  joined_gates(&LstmOperands::bias, {units}));
    Term h = in.stored(hidden, Dims{batch, width});
    Term c = wide(in.stored(cell(), Dims{batch, units}));
    const Term states = unrolled(
        in_int16(projected).reshape({steps, batch, units * 4}), is_backward,
        [&](const Term& input) {
          return h = step(in_int16(gate_sums(h, hidden, &LstmOperands::recurrence) + input), c);
        });
    in.set_state(h, hidden);
    in.set_state(c.cast(DataType::kInt16), cell());
    return states;
  }

 private:
  /// The gates' sums have 12 fractional bits.
  static constexpr float kGateScale = 0x1p-12F;

  static Term wide(const Term& x) { return x.cast(DataType::kInt64); }
  static Term in_int16(const Term& x) { return saturated(x, INT16_MIN, INT16_MAX); }
  Term table(const graph::Constant& entries) const {
    return {in.layer(), in.layer().add_constant(entries)};
  }

  /// All steps share the result.
  Term joined_gates(OperandOfGate operand, const Dims& shape) {
    const std::size_t key = (this->*operand)(kForgetGate);
    if (const auto known = joined_.find(key); known != joined_.end()) return known->second;
    std::vector<Term> parts;
    parts.reserve(kGateOrder.size());
    for (const LstmGate gate : kGateOrder)
      parts.push_back(in.stored((this->*operand)(gate), shape));
    return joined_.emplace(key, concatenated(parts, 0)).first->second;
  }

  /// `x` has the scale and the zero point of input `source`.
  Term gate_sums(const Term& x, std::size_t source, OperandOfGate operand,
                 const std::optional<Term>& addend = {}) {
    std::vector<float> scales;
    for (const LstmGate gate : kGateOrder) {
      scales.insert(scales.end(), units.pin(),
                    in.grid((this->*operand)(gate)).scale * in.grid(source).scale / kGateScale);
    }
    const Term all = joined_gates(operand, {units, x.dim(1)});
    return rescaled(wide(in.integer_product(x, in.grid(source).zero, all, addend)), scales);
  }

  Term step(const Term& sums, Term& c) const {
    const Options& options = in.layer().options();
    const auto opening = [&](LstmGate gate) {
      Term x = part(sums, gate);
      if (has_peepholes()) {
        const float scale = std::ldexp(in.grid(peephole(gate)).scale, cell_exponent_) / kGateScale;
        x = in_int16(rescaled(wide(in.stored(peephole(gate), Dims{units})) * c, {scale}) + x);
      }
      return wide(sigmoid_.gather(0, x));
    };
    const Term forget = opening(kForgetGate);
    const Term admitted = has(first) ? opening(kInputGate) : INT16_MAX - forget;
    const Term kept = shifted_right(forget * c, 15);
    const Term candidate = wide(tanh_.gather(0, part(sums, kCellGate)));
    const Term sum = kept + shifted_right(admitted * candidate, 30 + cell_exponent_);
    const std::int64_t cell_bound = bound(options.cell_clip, cell(), INT16_MAX);
    c = cell_bound > 0 ? saturated(sum, -cell_bound, cell_bound) : in_int16(sum);

    const Term shown = opening(kOutputGate);
    const auto [scale, zero] = in.grid_of(in.layer().source().intermediates.back());
    const Term h =
        in_int8(rescaled(shown * wide(cell_tanh_.gather(0, c)), {0x1p-30F / scale}), zero);
    if (!has(projection())) return h;
    std::optional<Term> addend;
    if (has(projection() + 1)) addend = in.stored(projection() + 1, Dims{width});
    const Term total =
        in.integer_product(h, zero, in.stored(projection(), Dims{width, units}), addend);
    const float factor = in.grid(projection()).scale * scale / in.grid(hidden).scale;
    return in_int8(rescaled(wide(total), {factor}), in.grid(hidden).zero,
                   bound(options.projection_clip, hidden, INT8_MAX));
  }

  /// A clip in the steps of an input. It is 0 if there is none.
  std::int64_t bound(float clip, std::size_t index, float most) const {
    return clip > 0 ? static_cast<std::int64_t>(std::min(clip / in.grid(index).scale, most)) : 0;
  }

  static Term in_int8(const Term& x, std::int64_t zero, std::int64_t clip = 0) {
    return saturated(x + static_cast<double>(zero), clip > 0 ? -clip : INT8_MIN,
                     clip > 0 ? clip : INT8_MAX)
        .cast(DataType::kInt8);
  }

  int cell_exponent_;
  Term sigmoid_;
  Term tanh_;
  Term cell_tanh_;
  std::map<std::size_t, Term> joined_;
};

}  // namespace

Term lower_lstm_direction(const RecurrentOperands& operands, const Term& x, bool is_backward) {
  if (operands.is_integer()) return IntegerLstm(operands, x, is_backward).lower(x, is_backward);
  return FloatLstm(operands, x, is_backward).lower(x, is_backward);
}

}  // namespace tandem::tflite
