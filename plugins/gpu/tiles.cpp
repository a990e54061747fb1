#include "gpu/tiles.hpp"

#include <algorithm>

namespace tandem::gpu {
namespace {

using enum Engine;

// engine, rows, columns, depth, item rows, item columns, slices, stages, chains, the model.
constexpr Tile kOpenClTiles[] = {
    {kDirect, 32, 32, 4, 4, 4, 1, 0, false, 64, 162, 362},
    {kDirect, 64, 64, 4, 4, 8, 1, 0, false, 201, 339, 410},
    {kDirect, 4, 64, 4, 1, 4, 1, 0, false, 26, 70, 357},
    {kDirect, 4, 4, 4, 4, 4, 1, 0, false, 28, 59, 358},
    {kStaged, 32, 32, 16, 4, 4, 1, 2, false, 128, 161, 286},
    {kStaged, 16, 32, 64, 4, 4, 4, 3, false, 283, 457, 349},
    {kStaged, 64, 32, 32, 8, 4, 4, 3, true, 488, 891, 251},
    {kStaged, 64, 64, 16, 8, 4, 1, 3, false, 435, 402, 426},
    {kStaged, 64, 64, 32, 8, 8, 2, 2, false, 793, 754, 724},
    {kStaged, 128, 32, 16, 8, 4, 1, 3, false, 437, 445, 420},
    {kStaged, 128, 64, 16, 8, 8, 1, 3, false, 819, 597, 711},
    {kMatrix, 32, 32, 128, 4, 8, 8, 2, false, 227, 946, 194},
    {kMatrix, 32, 64, 64, 2, 8, 2, 3, true, 203, 718, 257},
    {kMatrix, 64, 64, 64, 4, 8, 2, 2, true, 296, 856, 267},
    {kMatrix, 64, 64, 64, 4, 8, 1, 2, false, 276, 480, 290},
    {kMatrix, 128, 32, 32, 4, 8, 1, 4, false, 216, 664, 166},
    {kMatrix, 128, 64, 32, 8, 8, 1, 3, false, 258, 718, 255},
    {kMatrix, 128, 96, 32, 4, 24, 1, 3, false, 359, 893, 310},
    {kMatrix, 128, 128, 32, 8, 16, 1, 2, false, 417, 1207, 346},
    {kMatrix, 256, 64, 32, 8, 16, 1, 2, false, 434, 1270, 332},
};

// The plugin adds a second stage where there is room.
constexpr Tile kVulkanTiles[] = {
    {kDirect, 32, 32, 4, 4, 4, 1, 0, false, 64, 162, 362},
    {kDirect, 64, 64, 4, 4, 8, 1, 0, false, 201, 339, 410},
    {kDirect, 4, 64, 4, 1, 4, 1, 0, false, 26, 70, 357},
    {kDirect, 4, 4, 4, 4, 4, 1, 0, false, 28, 59, 358},
    {kStaged, 32, 32, 16, 4, 4, 1, 1, false, 128, 161, 286},
    {kStaged, 16, 32, 64, 4, 4, 4, 1, false, 283, 457, 349},
    {kStaged, 64, 32, 32, 8, 4, 4, 1, true, 488, 891, 251},
    {kStaged, 64, 64, 16, 8, 4, 1, 1, false, 435, 402, 426},
    {kStaged, 64, 64, 32, 8, 8, 2, 1, false, 793, 754, 724},
    {kStaged, 128, 32, 16, 8, 4, 1, 1, false, 437, 445, 420},
    {kStaged, 128, 64, 16, 8, 8, 1, 1, false, 819, 597, 711},
    {kStaged, 32, 32, 64, 4, 4, 4, 1, true, 500, 600, 300},
    {kStaged, 32, 64, 32, 8, 4, 4, 1, true, 488, 891, 251},
    {kStaged, 32, 32, 32, 4, 4, 2, 1, true, 250, 300, 300},
    {kMatrix, 32, 64, 128, 2, 8, 2, 1, true, 350, 718, 330},
    {kMatrix, 32, 32, 128, 2, 8, 4, 1, true, 230, 500, 250},
    {kMatrix, 32, 64, 64, 2, 8, 2, 1, true, 203, 718, 257},
    {kMatrix, 64, 64, 64, 4, 8, 2, 1, true, 296, 856, 267},
    {kMatrix, 64, 64, 64, 4, 8, 1, 1, false, 276, 480, 290},
    {kMatrix, 128, 32, 32, 4, 8, 1, 1, false, 216, 664, 166},
    {kMatrix, 128, 64, 32, 8, 8, 1, 1, false, 258, 718, 255},
    {kMatrix, 128, 96, 32, 4, 24, 1, 1, false, 359, 893, 310},
    {kMatrix, 128, 128, 32, 8, 16, 1, 1, false, 417, 1207, 346},
    {kMatrix, 256, 64, 32, 8, 16, 1, 1, false, 434, 1270, 332},
};

}  // namespace

const Catalogue kOpenClCatalogue{kOpenClTiles, 3720, 2000, 4000, 1140, 340, 950};
const Catalogue kVulkanCatalogue{kVulkanTiles, 2500, 1500, 3000, 1140, 340, 950};

std::size_t Tile::local_bytes() const {
  const int staged = stages * (rows + columns) * depth * (engine == kMatrix ? 2 : 4);
  return std::max(staged, slices > 1 ? slices * rows * columns * 4 : 0);
}

std::string Tile::name() const {
  const char* prefix = engine == kDirect ? "direct" : engine == kStaged ? "staged" : "matrix";
  return prefix + std::to_string(rows) + 'x' + std::to_string(columns) +
         (engine == kDirect ? "" : 'x' + std::to_string(depth) + 'w' + std::to_string(threads()));
}

}  // namespace tandem::gpu
