// The table of 8-bit kernels for one instruction set, under the rules of kernels.hpp. Strides count
// bytes.
//
// Zero points and bounds are those of an unsigned tensor: a signed one counts as 128 higher, which
// is what it becomes when its `flip` is applied by exclusive or.
#pragma once

#include "simd/kernels/kernels.hpp"

namespace tandem::simd {

using Byte = unsigned char;

inline constexpr Byte kSignFlip = 0x80;
/// One lane of sums takes this many products at a time.
inline constexpr size_t kWordBytes = 4;
static_assert(
    sizeof(int) == kWordBytes && sizeof(float) == kWordBytes,
    "packed panels mix words of weights with int32 sums, in buffers that are counted in floats");
/// A dot product with this word adds up four bytes.
inline constexpr int kFourOnes = 0x01010101;

/// How an 8-bit tensor is stored. Its scale is part of each kernel's multiplier.
struct QuantParams {
  int zero_point = 0;
  Byte flip = 0;
  // These bound an output.
  int min = 0;
  int max = 255;
};

/// A QAdd that takes a GEMM's 8-bit result as its first operand.
struct Residual {
  int own_zero_point;
  int own_factor;
  QuantParams other;
  int other_factor;
  float multiplier;
  QuantParams output;
};

/// The panel of a QConv or QMatMul starts with a row of offsets for its sums, and one of the
/// weights' zero points. A row of words follows for each word along K.
inline constexpr size_t kHeaderRows = 2;

/// As GemmArgs. The bytes of A have the kernels' own signedness, and each segment is whole words.
struct QGemmArgs {
  size_t m;
  size_t nr;
  const Byte* a;
  size_t a_stride;
  const size_t* a_offsets;
  const Segment* segments;
  size_t segment_count;
  size_t kc;
  const int* panel;
  const int* row_sums;       ///< Of A, if the weights have zero points. Otherwise null.
  const int* bias;           ///< May be null.
  const float* multipliers;  ///< In whole vectors. If null, the output is the int32 sums.
  QuantParams quant;
  const Residual* residual;  ///< May be null, and the addend with it.
  const Byte* addend;
  size_t addend_stride;
  Byte* output;
  size_t output_stride;
  const int* next_weights;
  size_t next_weights_size;
  /// A zero point of A that only the run gives, or null. If it is there, `bias` holds the sum of
  /// each column of weights.
  const Byte* dynamic_zero_point;
  /// If not null, the output is the sums as floats, times a factor and plus a term for each column.
  const float* scales;
  const float* shifts;
  int centre;  ///< For OutlierKernels, less the zero point that is known before the run.
};

/// Output pixels of a depthwise convolution or a pooling, whose windows meet the padding alike.
/// Channels go in blocks of one vector of bytes; the last overlaps the one before it.
struct ByteWindows {
  size_t pixels;
  size_t channels;
  const Byte* const* taps;  ///< For the first pixel. Their number is whole words.
  size_t tap_count;
  size_t step;  ///< From one pixel's taps to the next one's.
  Byte* output;
  size_t output_stride;
  QuantParams quant;
};

inline constexpr size_t kColumnTaps = 3;

/// One output row of a 3x3 depthwise convolution with a stride of 1 or 2. A word of taps is one
/// column of the window, so neighbouring windows share the work of interleaving it.
struct ByteColumns {
  size_t pixels;
  size_t channels;
  const Byte* rows[kColumnTaps];
  size_t width;  ///< Of the image.
  size_t input_stride;
  size_t stride;
  size_t pad;
  Byte padding;
  Byte* output;
  size_t output_stride;
  QuantParams quant;
};

/// In a block of channels, vector v of four holds channels 16 i + 4 v + j, for each j below 4. That
/// is the order in which processors interleave bytes. Each of these arrays goes by block.
struct DepthwiseWeights {
  /// Offsets for the sums, then words of weights for each word of taps, then as many of their zero
  /// points if there are any.
  const int* packed;
  bool has_weight_zero_points;
  const int* bias;           ///< May be null.
  const float* multipliers;  ///< If null, the output is the int32 sums.
};

struct ByteOperand {
  const Byte* data;
  bool repeats;
  QuantParams quant;
  int factor;  ///< In a sum.
};

/// One row of a QAdd or QMul.
struct BytePair {
  bool multiplies;
  size_t length;
  ByteOperand a;
  ByteOperand b;
  float multiplier;
  Byte* output;
  QuantParams quant;
};

/// The outlier GEMM takes this many bytes of a row at a time.
inline constexpr size_t kOutlierStep = 2 * kWordBytes;

/// A GEMM that is exact for any numbers, and fastest if most of A lies near one number, its centre.
/// Its panel has whole steps, and the sums of its columns in place of the offsets.
struct OutlierKernels {
  struct Form {
    /// Reads only what describes A. Writes its rows less the centre, and their sums. Gives the
    /// centre.
    int (*prepare)(const QGemmArgs&, int zero_point, Byte* prepared, int* sums);
    /// Each row of A is a prepared one, as one segment.
    void (*qgemm)(const QGemmArgs&);
  };

  /// Of a prepared row with so many numbers, in whole steps.
  size_t (*row_bytes)(size_t depth);
  Form around_zero;
  /// Its centre is near the zero point. The panel's weights and their zero points are 128 higher.
  Form centred;
};

/// Winograd's F(2x2, 3x3) for unsigned bytes. Each of its 16 points has a matrix, with a row for
/// each tile. Strides between those count floats.
struct ByteWinogradKernels {
  GemmTiling tiling;
  /// For a row of tiles of a dense image with 16 channels or more. It writes pairs of 16-bit
  /// numbers.
  void (*input)(const Byte* image, size_t row_stride, size_t channels, size_t tiles,
                float* operands, size_t point_stride);
  /// Each float of A and of the panel stands for such a pair, and each of the output for an int32.
  void (*gemm)(const GemmArgs&);
  /// Writes the upper or the lower line of m pixels of a row of tiles. It reads nothing of A, and
  /// of the panel only its header.
  void (*output)(const QGemmArgs&, const float* products, size_t point_stride, bool is_lower);
};

/// Where the instruction that multiplies bytes saturates its sums of two at 16 bits, each row of
/// words has a mark. It counts the pairs of rows from there on whose sums can even be added in 16
/// bits, whatever A holds. Or it is this, for a row that can saturate by itself.
inline constexpr Byte kSaturates = 255;

struct IntegerKernels {
  const char* name;
  GemmTiling tiling;
  /// That of the tensors that the GEMM and `average` read.
  Byte native_flip;

  void (*qgemm)(const QGemmArgs&);
  void (*sum_rows)(const QGemmArgs&, int* sums);  ///< Reads only what describes A.
  void (*depthwise)(const ByteWindows&, const DepthwiseWeights&);
  /// It must have multipliers.
  void (*depthwise_columns)(const ByteColumns&, const DepthwiseWeights&);
  void (*average)(const ByteWindows&, int offset, float multiplier);
  /// The input has the same zero point and scale.
  void (*maximum)(const ByteWindows&);
  void (*combine)(const BytePair&);
  void (*quantize)(const float* input, float scale, const QuantParams&, Byte* output,
                   size_t length);
  void (*dequantize)(const Byte* input, float scale, const QuantParams&, float* output,
                     size_t length);
  /// As the Cast operator: towards zero, saturating, and NaN to 0.
  void (*cast_to_uint8)(const float* input, Byte* output, size_t length);
  /// In a table of 256 bytes. Null where a plain loop is as fast.
  void (*look_up)(const Byte* table, const Byte* input, Byte* output, size_t length);
  const OutlierKernels* outliers;       ///< Null where an instruction sums bytes in 32 bits.
  const ByteWinogradKernels* winograd;  ///< Likewise.
  /// For a panel whose words are followed by their marks. Null where that gains
  /// nothing.
  void (*small_weight_qgemm)(const QGemmArgs&);
};

}  // namespace tandem::simd
