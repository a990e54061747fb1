// Views as the GPU's steps index them. A view's buffer is one of the steps' storages.
#pragma once

#include <cstdint>
#include <tandem/common/view.hpp>

namespace tandem::gpu {

using Dims = common::Dims<>;
using View = common::View<>;

constexpr std::int64_t divide_up(std::int64_t n, std::int64_t d) { return (n + d - 1) / d; }
constexpr std::int64_t round_up(std::int64_t n, std::int64_t d) { return divide_up(n, d) * d; }
inline std::int64_t product(const Dims& dims) { return dims.product(); }

/// The start of a storage, with no axes.
inline View start_of(std::int64_t storage) { return {{storage}}; }

/// The axis with the shortest stride; the rank if no axis is longer than 1.
inline std::size_t innermost_axis(const View& view) {
  return view.elements() == 1 ? view.rank() : static_cast<std::size_t>(view.order().back());
}

/// Whether it can be read `width` neighbours along the axis at a time, all of them aligned.
inline bool is_in_quads(const View& view, std::size_t axis, std::int64_t width = 4) {
  std::int64_t starts = view.place.offset | view.dims[axis];
  for (std::size_t i = 0; i < view.rank(); ++i)
    starts |= i == axis || view.dims[i] == 1 ? 0 : view.strides[i];
  return view.strides[axis] == 1 && starts % width == 0;
}

/// With one entry along each axis that it is broadcast over.
inline View unrepeated(View view) {
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) view.dims[axis] = 1;
  }
  return view;
}

/// N, C, H, W as group, N, H, W, and the channels of a group.
inline View by_group(const View& image, std::int64_t groups) {
  return image.split(1, groups).permuted({1, 0, 3, 4, 2});
}

}  // namespace tandem::gpu
