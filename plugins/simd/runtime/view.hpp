// Tensors as strides over a buffer. Dense and channels-last data, a slice of a concatenation, a
// transpose and a broadcast are all views, so none of them needs a copy of its own.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace tandem::simd {

using std::size_t;
using Dims = std::vector<size_t>;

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

size_t product_of(const Dims& dims);
/// 0, 1, 2...: the axes of a dense tensor, outermost first.
Dims dense_order(size_t rank);
inline const Dims kChannelsLast{0, 2, 3, 1};

/// An address that is known only when the program runs. Offsets and strides count floats.
struct Place {
  size_t buffer = 0;
  size_t offset = 0;

  Place operator+(size_t floats) const { return {buffer, offset + floats}; }
  bool operator==(const Place&) const = default;
};

/// Evenly spaced rows of consecutive floats.
struct Matrix {
  Place place;
  size_t stride = 0;

  Matrix from(size_t row, size_t column) const { return {place + (row * stride + column), stride}; }
};

struct View {
  Place place;
  Dims dims;
  Dims strides;

  /// Without gaps, with its axes in this order in memory.
  static View packed(Place place, const Dims& dims, const Dims& order);

  size_t elements() const { return product_of(dims); }
  /// The axes from the longest stride to the shortest; those of extent 1 come first.
  Dims order() const;
  /// The offset of an element of the first `rank` axes, counted in dense order.
  size_t offset_of(size_t index, size_t rank) const;
  bool same_elements(const View& other) const;

  View permuted(const Dims& order) const;
  View broadcast(const Dims& to) const;
  View slice(size_t axis, size_t begin, size_t extent) const;
  /// Empty if the new shape cannot be reached without moving data.
  std::optional<View> reshaped(const Dims& to) const;
  /// With the last axis as the columns, if the strides allow.
  std::optional<Matrix> matrix() const;
};

}  // namespace tandem::simd
