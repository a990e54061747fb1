#include "gpu/tiles.hpp"

#include <algorithm>
#include <array>

namespace tandem::gpu {
namespace {

using enum Engine;

// engine, rows, columns, depth, item rows, item columns, slices, stages, places, the model, and
// whether it is for warpgroups or is light.
constexpr Tile kOpenClTiles[] = {
    {kDirect, 32, 32, 4, 4, 4, 1, 0, 0, 64, 162, 362},
    {kDirect, 64, 64, 4, 4, 8, 1, 0, 0, 201, 339, 410},
    {kDirect, 4, 64, 4, 1, 4, 1, 0, 0, 26, 70, 357},
    {kDirect, 4, 4, 4, 4, 4, 1, 0, 0, 28, 59, 358},
    // For boards, with the figures of the first.
    {kDirect, 64, 16, 4, 4, 4, 1, 0, 0, 64, 162, 362},
    {kDirect, 16, 32, 4, 2, 4, 1, 0, 0, 64, 162, 362},
    {kStaged, 32, 32, 16, 4, 4, 1, 2, 0, 128, 161, 286},
    {kStaged, 16, 32, 64, 4, 4, 4, 3, 0, 283, 457, 349},
    {kStaged, 64, 32, 32, 8, 4, 4, 3, 2, 488, 891, 251},
    {kStaged, 64, 64, 16, 8, 4, 1, 3, 0, 435, 402, 426},
    {kStaged, 64, 64, 32, 8, 8, 2, 2, 0, 793, 754, 724},
    {kStaged, 128, 32, 16, 8, 4, 1, 3, 0, 437, 445, 420},
    {kStaged, 128, 64, 16, 8, 8, 1, 3, 0, 819, 597, 711},
    {kMatrix, 32, 32, 128, 4, 8, 8, 2, 0, 227, 946, 194},
    {kMatrix, 32, 64, 64, 2, 8, 2, 3, 2, 203, 718, 257},
    {kMatrix, 64, 64, 64, 4, 8, 2, 2, 2, 296, 856, 267},
    {kMatrix, 64, 64, 64, 4, 8, 1, 2, 0, 276, 480, 290},
    {kMatrix, 128, 32, 32, 4, 8, 1, 4, 0, 216, 664, 166},
    {kMatrix, 128, 64, 32, 8, 8, 1, 3, 0, 258, 718, 255},
    {kMatrix, 128, 96, 32, 4, 24, 1, 3, 0, 359, 893, 310},
    {kMatrix, 128, 128, 32, 8, 16, 1, 2, 0, 417, 1207, 346},
    {kMatrix, 256, 64, 32, 8, 16, 1, 2, 0, 434, 1270, 332},
    {kMatrix, 32, 64, 64, 2, 8, 2, 3, 2, 203, 880, 257, false, true},
    // For compute capability 9.0.
    {kMatrix, 32, 32, 128, 2, 8, 4, 4, 2, 173, 1130, 239},
    {kMatrix, 64, 64, 64, 4, 8, 2, 6, 2, 258, 1300, 200},
    {kMatrix, 64, 64, 64, 2, 16, 1, 3, 0, 165, 690, 200, true},
    {kMatrix, 64, 128, 64, 2, 32, 1, 3, 0, 263, 960, 200, true},
    {kMatrix, 64, 192, 64, 2, 48, 1, 3, 0, 367, 1400, 270, true},
    {kMatrix, 128, 96, 64, 2, 24, 1, 3, 0, 425, 1345, 150, true},
    {kMatrix, 128, 128, 64, 2, 32, 1, 3, 0, 510, 1560, 150, true},
    {kMatrix, 128, 192, 64, 2, 48, 1, 4, 0, 620, 2530, 150, true},
    {kMatrix, 128, 256, 64, 2, 64, 1, 4, 0, 705, 3200, 150, true},
};

// The plugin adds a second stage where there is room.
constexpr Tile kVulkanTiles[] = {
    {kDirect, 32, 32, 4, 4, 4, 1, 0, 0, 60, 126, 468},
    {kDirect, 64, 64, 4, 4, 8, 1, 0, 0, 208, 493, 558},
    {kDirect, 4, 64, 4, 1, 4, 1, 0, 0, 27, 71, 226},
    {kDirect, 4, 4, 4, 4, 4, 1, 0, 0, 31, 269, 302},
    {kDirect, 64, 16, 4, 4, 4, 1, 0, 0, 60, 126, 468},
    {kDirect, 16, 32, 4, 2, 4, 1, 0, 0, 60, 126, 468},
    {kStaged, 32, 32, 16, 4, 4, 1, 1, 0, 142, 234, 301},
    {kStaged, 16, 32, 64, 4, 4, 4, 1, 0, 276, 412, 343},
    {kStaged, 32, 32, 32, 4, 4, 2, 1, 4, 248, 383, 306},
    {kStaged, 32, 32, 64, 4, 4, 4, 1, 2, 513, 921, 281},
    {kStaged, 64, 32, 32, 8, 4, 4, 1, 0, 510, 964, 331},
    {kStaged, 64, 64, 16, 8, 4, 1, 1, 0, 460, 577, 479},
    {kStaged, 128, 32, 16, 8, 4, 1, 1, 0, 544, 719, 479},
    {kStaged, 128, 64, 16, 8, 8, 1, 1, 0, 898, 1353, 760},
    {kMatrix, 32, 32, 128, 2, 8, 4, 1, 2, 290, 1000, 170},
    {kMatrix, 32, 64, 64, 2, 8, 2, 1, 2, 265, 940, 200},
    {kMatrix, 32, 64, 128, 2, 8, 2, 1, 2, 440, 1000, 280},
    {kMatrix, 64, 64, 64, 4, 8, 1, 1, 2, 385, 1000, 300},
    {kMatrix, 64, 64, 64, 4, 8, 2, 1, 0, 379, 1074, 241},
    {kMatrix, 128, 32, 32, 4, 8, 1, 1, 0, 262, 747, 318},
    {kMatrix, 128, 64, 32, 8, 8, 1, 1, 0, 355, 1355, 366},
    {kMatrix, 128, 96, 64, 4, 24, 1, 1, 0, 697, 1903, 797},
    {kMatrix, 128, 128, 32, 8, 16, 1, 1, 0, 481, 2402, 608},
};

/// What the GEMM kernels take for granted.
constexpr bool suits_kernels(const Tile& tile) {
  const bool slices_finish_equal_parts = tile.item_rows * tile.item_columns / 4 % tile.slices == 0;
  if (tile.engine == kDirect) return slices_finish_equal_parts && tile.item_rows <= 4;
  if (tile.engine == kMatrix && tile.item_columns % 8 != 0) return false;
  if (tile.warpgroups && (tile.depth != 64 || tile.threads() != 2 * tile.rows)) return false;
  const int row_chunks = tile.depth / tile.chunk();
  const bool items_fetch_equal_parts = tile.rows * row_chunks % tile.threads() == 0 &&
                                       tile.columns * row_chunks % tile.threads() == 0;
  return slices_finish_equal_parts && items_fetch_equal_parts && tile.threads() % row_chunks == 0;
}

static_assert(std::ranges::all_of(kOpenClTiles, suits_kernels));
static_assert(std::ranges::all_of(kVulkanTiles, suits_kernels));

/// A step moves as many bytes and takes as many instructions as before, so the model's figures
/// hold.
template <std::size_t kCount>
constexpr std::array<Tile, kCount> for_bytes(const Tile (&tiles)[kCount]) {
  std::array<Tile, kCount> packed = std::to_array(tiles);
  for (Tile& tile : packed) {
    tile.packing = 16 / tile.chunk();
    tile.depth *= tile.packing;
    // With few work-groups on a unit, the long epilogue is not hidden.
    if (tile.warpgroups) tile.fixed_cost += 0.06F * static_cast<float>(tile.rows * tile.columns);
  }
  return packed;
}

constexpr std::array kOpenClByteTiles = for_bytes(kOpenClTiles);
constexpr std::array kVulkanByteTiles = for_bytes(kVulkanTiles);

}  // namespace

const Catalogue kOpenClCatalogue{kOpenClTiles, kOpenClByteTiles, 3720, 2000, 4000, 1140, 340, 950,
                                 850};
const Catalogue kVulkanCatalogue{kVulkanTiles, kVulkanByteTiles, 2950, 1000, 3500, 940, 270, 870,
                                 330};

std::size_t Tile::local_bytes() const {
  const int staged = stages * (rows + columns) * depth / chunk() * 16;
  return std::max(staged, slices > 1 ? slices * rows * columns * 4 : 0);
}

std::string Tile::name() const {
  const char* prefix = warpgroups ? "warpgroups" : name_of(engine);
  // With so many stages it can have the sizes of another tile.
  if (!warpgroups && stages * (rows + columns) * depth / chunk() * 16 > 48 << 10) prefix = "deep";
  if (is_light) prefix = "light";
  return prefix + std::to_string(rows) + 'x' + std::to_string(columns) +
         (engine == kDirect
              ? ""
              : 'x' + std::to_string(depth / packing) + 'w' + std::to_string(threads()));
}

}  // namespace tandem::gpu
