// Reading picture files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace tandem::io {

struct Picture {
  int width = 0;
  int height = 0;
  int channels = 0;                  ///< 1 for grey, 3 for RGB.
  std::vector<std::uint8_t> pixels;  ///< Rows from the top, channels interleaved.
};

/// JPEG, PNG, BMP, PPM or PGM, told by content. The result is what a viewer shows: turned as its
/// EXIF data says, and with transparent parts over white.
Picture load_picture(const std::filesystem::path& file);

}  // namespace tandem::io
