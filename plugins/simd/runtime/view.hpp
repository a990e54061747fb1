// Views as the CPU's steps index them, and arithmetic on sizes.
#pragma once

#include <cstddef>
#include <tandem/common/view.hpp>

namespace tandem::simd {

using std::size_t;
using Dims = common::Dims<size_t>;
/// An address that is known only when the program runs. Offsets count floats, unless a step says
/// otherwise.
using Place = common::Place<size_t>;
using Matrix = common::Matrix<size_t>;
using View = common::View<size_t>;

constexpr size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t round_up(size_t a, size_t b) { return divide_up(a, b) * b; }

struct Range {
  size_t begin;
  size_t end;
  size_t size() const { return end - begin; }
  bool holds(size_t index) const { return index >= begin && index < end; }
  bool operator==(const Range&) const = default;
};

/// Part `index` of `total` things shared out evenly among `parts`.
constexpr Range share(size_t total, size_t parts, size_t index) {
  return {total * index / parts, total * (index + 1) / parts};
}

inline size_t product_of(const Dims& dims) { return dims.product(); }
inline Dims dense_order(size_t rank) { return Dims::dense_order(rank); }
inline constexpr Dims kChannelsLast{0, 2, 3, 1};

/// With leading axes of extent 1 added.
inline View with_rank(const View& view, size_t rank) {
  Dims dims = view.dims;
  dims.insert(0, Dims(rank - view.rank(), 1));
  return view.broadcast(dims);
}

}  // namespace tandem::simd
