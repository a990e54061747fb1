// A tensor as strides into a storage, so that reshapes, transposes and slices move no data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tandem::gpu {

using Dims = std::vector<std::int64_t>;

constexpr std::int64_t divide_up(std::int64_t n, std::int64_t d) { return (n + d - 1) / d; }
constexpr std::int64_t round_up(std::int64_t n, std::int64_t d) { return divide_up(n, d) * d; }
std::int64_t product(std::span<const std::int64_t> dims);

struct View {
  static View dense(int storage, std::span<const std::int64_t> dims);
  /// `dims` is N, C, H, W.
  static View channels_last(int storage, std::span<const std::int64_t> dims);

  std::size_t rank() const { return dims.size(); }
  bool is_dense() const;
  /// The one stride that steps through the axes from `begin` to before `end`, if there is one.
  std::optional<std::int64_t> joint_stride(std::size_t begin, std::size_t end) const;

  View permuted(std::span<const std::int64_t> order) const;
  View permuted(std::initializer_list<std::int64_t> order) const { return permuted(Dims(order)); }
  View with_last_two_swapped() const;
  View broadcast(std::span<const std::int64_t> to) const;
  View sliced(std::size_t axis, std::int64_t begin, std::int64_t count) const;
  /// Replaces an axis by two, of which the first has `outer` entries.
  View split(std::size_t axis, std::int64_t outer) const;

  bool operator==(const View&) const = default;

  int storage = -1;
  std::int64_t offset = 0;
  Dims dims;
  Dims strides;
};

/// N, C, H, W as group, N, H, W, and the channels of a group.
inline View by_group(const View& image, std::int64_t groups) {
  return image.split(1, groups).permuted({1, 0, 3, 4, 2});
}

}  // namespace tandem::gpu
