// Steps on bytes that are plain loops, left to the compiler's vectoriser. All views of a step
// have the same dims, and count their own elements.
#pragma once

#include <array>

#include "simd/steps/geometry.hpp"
#include "simd/steps/typed.hpp"

namespace tandem::simd {

using ByteTable = std::array<Byte, 256>;

void add_byte_copy(Schedule& schedule, const View& input, const View& output, Byte flip = 0);
void add_byte_pad(Schedule& schedule, const View& input, const Dims& before, Byte value,
                  const View& output);
void add_lookup(Schedule& schedule, const ByteTable& table, const View& input, const View& output);

/// Copies an 8-bit image into a dense one with the window's padding, where `zero` stands. Bytes of
/// 0 make each group's channels whole words. `flip` is applied to the image alone.
View add_byte_padding(Schedule& schedule, const View& image, const ConvolutionShape& shape,
                      Byte flip, Byte zero);

}  // namespace tandem::simd
