// Where the elements of a file's tensor are in the graph. The file is channels-last and the graph
// channels-first, so reshapes and transposes are noted here, and done only for a reader that
// cannot take the elements as they lie.
#pragma once

#include <optional>

#include "graph/graph.hpp"

namespace tandem::tflite {

using graph::Dim;
using graph::Dims;
using graph::Ints;
using graph::ValueId;

/// NHWC as NCHW, and a convolution's OHWI weights as OIHW.
inline const Ints kChannelsFirst{0, 3, 1, 2};
/// Depthwise 1HWO weights as O1HW, and a transposed convolution's OHWI as IOHW.
inline const Ints kLastAxisFirst{3, 0, 1, 2};

/// 0, 1, 2...
Ints dense_order(std::size_t rank);
Ints inverse(const Ints& order);
/// Item i of the result is item order[i] of `items`.
template <class List>
List permuted(const List& items, const Ints& order) {
  List result;
  for (const std::int64_t axis : order) result.push_back(items[axis]);
  return result;
}
/// `order` without the axes of extent 1, whose places mean nothing.
Ints significant(const Ints& order, const Dims& shape);

/// The order of the axes of `to` in which its elements lie as those of `from` do in `order`. There
/// is none if the reshape joins axes that are not neighbours in `order`.
std::optional<Ints> carry_order(const Dims& from, const Ints& order, const Dims& to);

/// Transposes when it is read.
graph::Constant transposed(const graph::Constant& constant, const Ints& order);

/// `value`, whatever its own shape, holds the tensor reshaped to `view` and transposed by `order`.
struct Placed {
  static Placed dense(ValueId value, const Dims& shape);

  /// `wanted` has as many elements.
  Placed reshaped(const Dims& wanted) const;
  /// With leading axes of extent 1 added.
  Placed with_rank(std::size_t wanted) const;
  std::size_t rank() const { return shape.size(); }
  /// An order of `shape` for an operator that works in any.
  Ints easiest_order() const { return surely_equal(view, shape) ? order : dense_order(rank()); }

  ValueId value = graph::kNoValue;
  Dims shape;  ///< The file's.
  Dims view;   ///< Is `shape`, unless a reshape could not carry the order.
  Ints order;
};

}  // namespace tandem::tflite
