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

/// N, C, H, W as group, N, H, W, and the channels of a group.
inline View by_group(const View& image, std::int64_t groups) {
  return image.split(1, groups).permuted({1, 0, 3, 4, 2});
}

}  // namespace tandem::gpu
