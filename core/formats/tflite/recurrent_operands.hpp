// What the lowerings of the recurrent operators share.
#pragma once

#include <functional>
#include <optional>

#include "formats/term.hpp"
#include "formats/tflite/layer.hpp"

namespace tandem::tflite {

/// Reads a layer's inputs in the file's order of axes. A shape, if given, is checked.
class RecurrentOperands {
 public:
  explicit RecurrentOperands(TfliteLayer& layer) : layer_(layer) {}

  TfliteLayer& layer() const { return layer_; }
  Term real(std::size_t index, const std::optional<Dims>& shape = {}) const;
  Term stored(std::size_t index, const std::optional<Dims>& shape = {}) const;
  /// Of a matrix.
  Dim rows_of(std::size_t index) const;

  struct Grid {
    float scale;
    std::int64_t zero;
  };
  /// These refuse a tensor that does not have one scale.
  Grid grid(std::size_t index) const;
  Grid grid_of(TensorId id) const;

  /// Whether the layer computes in integers. If not, it may still have 8-bit weights.
  bool is_integer() const;
  /// What those weights multiply: each row of `x`, rounded to 8 bits of its own range.
  Term as_seen_by(std::size_t weights, const Term& x) const;
  /// In int32, with int8 `weights` that have a row for each result.
  Term integer_product(const Term& x, std::int64_t zero, const Term& weights,
                       const std::optional<Term>& bias = {}) const;
  /// The layer's fused activation.
  Term activated(const Term& x) const;
  void set_output(const Term& stored_value, std::size_t index) const;
  /// What the state in this operand becomes.
  void set_state(const Term& stored_value, std::size_t operand) const;

 private:
  Term checked(const Placed& tensor, std::size_t index, const std::optional<Dims>& shape) const;

  TfliteLayer& layer_;
};

Term concatenated(const std::vector<Term>& parts, std::int64_t axis);

/// Calls `step` with each index of the first axis of `sequence`, and stacks its results likewise.
Term unrolled(const Term& sequence, bool is_reversed, const std::function<Term(const Term&)>& step);

/// One direction of a layer, over steps x batch x features. It sets the outputs of its states.
Term lower_lstm_direction(const RecurrentOperands& operands, const Term& x, bool is_backward);
/// The attributes of a core recurrence with `count` activations, of which the last two, or the only
/// one, are the layer's. Unset if it has no such activation.
std::optional<graph::Attributes> recurrence_attributes(const Options& options, std::size_t count,
                                                       bool is_backward);

}  // namespace tandem::tflite
