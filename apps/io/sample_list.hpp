// A list of pictures and their classes, as typed or as a spreadsheet saved it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace tandem::io {

struct Sample {
  std::filesystem::path picture;
  std::int64_t expected = 0;
  std::size_t line = 0;  ///< In the list, from 1.
};

/// Rows of a picture and its class, in either order, with relative pictures in `folder`. Under a
/// row of titles there may be more columns. Throws if it is unclear which ones to read.
std::vector<Sample> load_samples(const std::filesystem::path& list,
                                 const std::filesystem::path& folder);

std::vector<std::filesystem::path> pictures_of(std::span<const Sample> samples);

}  // namespace tandem::io
