// Where each tensor of a partition lies. A tensor may have a home, a place where it would need no
// copy: an output, or a slice of a concatenation. It is computed there if the strides suit its
// step.
#pragma once

#include <optional>
#include <vector>

#include "simd/graph/network.hpp"
#include "simd/steps/typed.hpp"

namespace tandem::simd {

class Placement {
 public:
  Placement(const sdk::Graph& graph, const Network& network, Schedule& schedule);

  bool exists(size_t tensor) const { return views_[tensor].has_value(); }
  const View& operator[](size_t tensor) const { return *views_[tensor]; }
  std::int32_t type(size_t tensor) const { return types_[tensor]; }
  TypedView typed(size_t tensor) const { return {*views_[tensor], types_[tensor]}; }

  /// The tensor with its axes in this order, as a matrix. Later readers share any copy.
  View read_rows(size_t tensor, const Dims& order);
  /// Likewise, with no gaps between the rows, and for any type.
  TypedView read_dense(size_t tensor, const Dims& order);

  /// The same for a tensor that is about to be computed.
  View write_rows(size_t tensor, const Dims& order);
  View write_dense(size_t tensor, const Dims& order);
  /// With the axes in their own order; in memory, the last of `order` is the innermost.
  View write_elements(size_t tensor, const Dims& order);
  /// For a tensor that is a view of another.
  void alias(size_t tensor, View view) { views_[tensor] = std::move(view); }

  /// An elementwise result follows the layout of the first computed input of its own shape.
  View write_like_inputs(const Layer& layer);

  /// Copies the inputs that were not computed in their slices.
  void concatenate(const Layer& concat);
  /// Copies the outputs that were not computed in the caller's buffers.
  void deliver_outputs();

 private:
  View temporary(size_t tensor, const Dims& order);
  void copy(const TypedView& from, const View& to);
  void copy(size_t tensor, const View& to) { copy(typed(tensor), to); }
  std::vector<View> slices_of(const Layer& concat) const;

  const Network& network_;
  Schedule& schedule_;
  std::vector<std::int32_t> types_;
  std::vector<std::optional<View>> views_;
  std::vector<std::optional<View>> homes_;
};

}  // namespace tandem::simd
