// The table of micro-kernels for weights that are quantised by blocks. Like kernels.hpp, it holds
// plain data only.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::simd {

/// The kernels take so many weights of each column at once.
inline constexpr size_t kBlockStep = 8;
/// So many inputs share a scale when they are rounded.
inline constexpr size_t kRoundedLength = 32;

struct RoundedGroup {
  signed char numbers[kRoundedLength];
  float scale;
  float correction;  ///< For a zero point of 8, it is -8 times the rounded inputs' sum.
};

/// A number for each block and column, by panel and then by block.
struct BlockTable {
  const unsigned* words;
  /// Whether they are bfloat16. A word then has one in its low half, and in its high half that of
  /// the column one vector further on.
  bool is_short;
};

/// Panels that follow each other. A panel's row has a word for each column. With 8 bits, that holds
/// four weights. With 4 bits, its bytes hold four in their low halves, and the next four above.
struct BlockPanels {
  size_t bits;
  size_t block;
  size_t blocks;
  const unsigned* weights;
  BlockTable scales;
  BlockTable zeros;  ///< Without words, every zero point is half the range.
};

/// C = A x B + bias + addend, for m rows of A and the panels that n columns take.
struct BlockGemmArgs {
  size_t m;
  size_t n;
  size_t k;
  const float* a;  ///< For the kernel that does not round.
  size_t a_stride;
  const RoundedGroup* rounded;  ///< For the one that does: by tile of MR rows, group and row.
  BlockPanels b;
  const float* bias;  ///< This and the addend may be null.
  const float* addend;
  size_t addend_stride;
  float* output;
  size_t output_stride;
  bool multiplies_output;  ///< C is multiplied by what the output holds.
  float* scratch;
};

/// Up to so many rows of A are multiplied with 4-bit weights as they are stored.
inline constexpr size_t kMostRowsOnNibbles = 4;

struct BlockKernels {
  size_t lanes;
  size_t nr;  ///< The columns of a panel.
  size_t mr;
  double multiplications_per_ns;

  /// Rounds one tile of at most MR rows. It reads the input of `rows`, and writes `groups`.
  void (*round)(const Rows& rows, RoundedGroup* groups);
  /// The blocks are whole groups. For 4 bits and over kMostRowsOnNibbles rows, the scratch has a
  /// byte for each weight of a panel.
  void (*rounded_gemm)(const BlockGemmArgs&);
  /// In float32, a row at a time. The scratch has room for a padded row, and a float for each
  /// block.
  void (*gemv)(const BlockGemmArgs&);
  /// Writes a panel's rows from `first`, in float32. Both numbers are whole steps.
  void (*dequantise)(const BlockPanels&, size_t first, size_t count, float* panel);
  /// Finishes the panel at this column from its m x NR sums.
  void (*store)(const BlockGemmArgs&, size_t column, const float* sums);
};

}  // namespace tandem::simd
