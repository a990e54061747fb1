// The GEMM on AMX's tile registers, for 8-bit and for bfloat16 numbers. The panels of the AVX-512
// kernels already have the layout that the tiles want, so the two share their packing and
// epilogues.
#pragma once

#include "simd/kernels/integer_kernels.hpp"

namespace tandem::x86 {

using std::size_t;

/// A tile register has this many rows of as many 32-bit words.
inline constexpr size_t kTileSide = 16;
/// With fewer rows, AVX-512 is as fast.
inline constexpr size_t kLeastTileRows = 5;

/// As GemmArgs and QGemmArgs. A word holds four bytes or two bfloat16 numbers.
struct TileProduct {
  bool is_bf16;
  size_t m;
  size_t width;  ///< Of the panel, in words: a multiple of kTileSide.
  size_t depth;  ///< In words: kTileSide or more.
  size_t unit;   ///< The bytes that A's stride, offsets and segments count in.
  const void* a;
  size_t a_stride;
  const size_t* a_offsets;
  const simd::Segment* segments;
  size_t segment_count;
  const void* panel;
  const void* initial;  ///< One row of sums, which each row starts from.
  const void* next_weights;
  size_t next_weights_size;  ///< In words.
  /// Gets the finished sums of `height` rows from `row` on, each `width` long.
  void (*finish)(void* context, size_t row, size_t height, const void* sums);
  void* context;
};

void multiply_tiles(const TileProduct& product);

}  // namespace tandem::x86
