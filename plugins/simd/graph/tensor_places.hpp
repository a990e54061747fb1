// Where each tensor of a partition lies. A tensor may have a home, a place where it would need no
// copy: an output, or a slice of a concatenation. It is computed there if the strides suit its
// step.
#pragma once

#include <optional>
#include <vector>

#include "simd/graph/cpu_graph.hpp"
#include "simd/steps/typed.hpp"

namespace tandem::simd {

class TensorPlaces {
 public:
  /// Its memory, which is large enough to be worth keeping from one shape to the next.
  struct Tables {
    explicit Tables(const sdk::Graph& graph) : views(graph), homes(graph) {}

    PerValue<std::optional<View>> views;
    PerValue<std::optional<View>> homes;
  };

  TensorPlaces(const CpuGraph& graph, Tables& tables, Schedule& schedule);

  bool exists(const Value& tensor) const { return views_[tensor].has_value(); }
  const View& operator[](const Value& tensor) const { return *views_[tensor]; }
  TypedView typed(const Value& tensor) const { return {*views_[tensor], tensor.type()}; }

  /// The tensor with its axes in this order, as a matrix. Later readers share any copy.
  View read_rows(const Value& tensor, const Dims& order);
  /// Likewise, with no gaps between the rows, and for any type.
  TypedView read_dense(const Value& tensor, const Dims& order);

  /// The same for a tensor that is about to be computed.
  View write_rows(const Value& tensor, const Dims& order);
  View write_dense(const Value& tensor, const Dims& order);
  /// With the axes in their own order; in memory, the last of `order` is the innermost.
  View write_elements(const Value& tensor, const Dims& order);
  /// For a tensor that is a view of another.
  void alias(const Value& tensor, const View& view) { views_[tensor] = view; }

  /// An elementwise result follows the layout of the first computed input of its own shape.
  View write_like_inputs(const Layer& layer);

  void copy(const Value& tensor, const View& to) { copy(typed(tensor), to); }
  /// Copies the inputs that were not computed in their slices.
  void concatenate(const Layer& concat);
  /// Copies an output to the caller's buffer, unless it lies there.
  void deliver(const Value& output);
  /// Copies the outputs that were not computed in the caller's buffers.
  void deliver_outputs();

 private:
  View temporary(const Value& tensor, const Dims& order);
  void copy(const TypedView& from, const View& to);

  std::vector<View> slices_of(const Layer& concat) const;

  const CpuGraph& graph_;
  Schedule& schedule_;
  PerValue<std::optional<View>>& views_;
  PerValue<std::optional<View>>& homes_;
};

}  // namespace tandem::simd
