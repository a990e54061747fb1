// PGM and PPM. stb's reader ignores the maximum value and a cut file, and swaps 16-bit samples.
#pragma once

#include <string_view>

#include "io/picture.hpp"

namespace tandem::io {

bool is_netpbm(std::string_view content);
/// Binary or plain text, with any maximum value.
Picture decode_netpbm(std::string_view content);

}  // namespace tandem::io
