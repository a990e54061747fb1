// The table of a float32 GEMM for cores whose adders work beside their multipliers, under the rules
// of kernels.hpp. It takes half of K in pairs, by Winograd's inner product:
//
//   x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1
//
// The last two terms are summed once for each row of A and each column of B. So four steps along K
// cost three multiply-adds and two additions.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::simd {

inline constexpr size_t kPairedMR = 4;
inline constexpr size_t kPairedNR = 16;
/// Each segment of A is a multiple of this.
inline constexpr size_t kPairedStep = 8;
/// A panel's first two rows hold each column's scale and its sum of w0 w1.
inline constexpr size_t kPairedHeaderRows = 2;
/// A prepared row of A takes this many floats beside its own, for its scale and its partial sums.
inline constexpr size_t kPairedRowExtra = 4 + kPairedNR;

/// A factor for each channel of each image, as a squeeze-and-excite block makes them. A row of A is
/// then one pixel.
struct RowGates {
  const float* factors;  ///< Null if there are none.
  size_t stride;
  size_t first_row;  ///< The number of A's first row, counted through all images.
  size_t image_rows;
};

/// In GemmArgs, `panel` starts with its header, and its rows are kPairedNR wide. A `workspace` has
/// room for m prepared rows, rounded up to whole tiles.
struct PairedKernels {
  /// Scales the columns of a panel that is packed as usual, and writes the header before it.
  void (*prepare_panel)(float* panel, size_t kc);
  /// Reads only what describes A.
  void (*prepare_rows)(const GemmArgs&, const RowGates&, float* workspace);
  void (*gemm)(const GemmArgs&, float* workspace);
  /// The same without pairs, for rows that are too few to be worth preparing.
  void (*thin_gemm)(const GemmArgs&, float* workspace);
};

}  // namespace tandem::simd
