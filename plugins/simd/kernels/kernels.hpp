// The table of float32 micro-kernels for one instruction set. A micro-kernel does one block of
// work, with no threads and no allocation. Strides count floats, and no pointer need be aligned.
//
// Files built for a wider instruction set include this, so it holds plain data only: the linker
// could pick their copy of an inline function for every caller.
#pragma once

#include <tandem/common/functions.h>

#include <cstddef>
#include <cstdint>

namespace tandem::simd {

using std::ptrdiff_t;
using std::size_t;

using common::Activation;
using common::Function;
using common::kInfinity;

/// Logs a broken precondition and aborts. It is not inline, for the reason above.
[[noreturn]] void precondition_failed(const char* kernel, const char* condition) noexcept;

/// Stays on in release builds, so it belongs at a micro-kernel's entry and not in its loops.
#define TANDEM_PRECONDITION(...)                                     \
  (__builtin_expect(!(__VA_ARGS__), 0)                               \
       ? ::tandem::simd::precondition_failed(__func__, #__VA_ARGS__) \
       : void())

/// The one activation that kernels apply in registers. It keeps NaN.
struct Clamp {
  float min = -kInfinity;
  float max = kInfinity;
};

/// Consecutive elements of a row of A. A convolution's row is several of these, one for each row of
/// its window, which makes it an implicit GEMM with no im2col buffer.
struct Segment {
  size_t offset;
  size_t length;
};

/// C = clamp(A x B + bias + addend), for m rows of A and one packed panel of B, which is kc x nr.
struct GemmArgs {
  size_t m;
  size_t nr;  ///< At most the tiling's NR.
  const float* a;
  size_t a_stride;
  const size_t* a_offsets;  ///< Where each row of A starts. If null, they are `a_stride` apart.
  const Segment* segments;  ///< Together they make up one row of A.
  size_t segment_count;
  const float* panel;   ///< Each of its rows is `nr` rounded up to whole vectors.
  const float* bias;    ///< May be null.
  const float* addend;  ///< May be null, or the output itself.
  size_t addend_stride;
  float* output;
  size_t output_stride;
  Clamp clamp;
  size_t kc;                  ///< The sum of the segments' lengths.
  const float* next_weights;  ///< Prefetched meanwhile.
  size_t next_weights_size;
  /// For at most kStreamingRows rows of one segment, whose panel comes from main memory.
  bool streams_weights;
};

inline constexpr size_t kStreamingRows = 2;

/// A one-dimensional Winograd transform, applied to each channel of several lines of pixels.
struct WinogradLines {
  size_t count;
  size_t channels;
  /// Which elements of a line lie inside the image. The pointer to the image is at `first`.
  size_t first;
  size_t end;
  const float* input;
  size_t input_step;  ///< From one element of a line to the next.
  size_t input_stride;
  float* output;
  size_t output_step;
  size_t output_stride;
};

/// What follows an output transform. The pointers may be null.
struct WinogradEpilogue {
  const float* bias;
  const float* addend;
  size_t addend_step;
  size_t addend_stride;
  Clamp clamp;
};

inline constexpr size_t kMaxPoints = 12;
inline constexpr size_t kMaxTaps = 7;

/// Winograd's F(outputs, taps), which takes `points` multiplications.
struct WinogradTransform {
  size_t outputs;
  size_t taps;
  size_t points;
  double error_gain;  ///< Rounding error, squared, relative to that of a direct convolution.
  float weights[kMaxPoints][kMaxTaps];
  void (*input)(const WinogradLines&);
  void (*output)(const WinogradLines&, const WinogradEpilogue&);
};

inline constexpr size_t kStrassenProducts = 7;

/// Makes the output of Strassen's algorithm from its products, each with a row for two of `rows`.
struct StrassenOutput {
  size_t rows;
  size_t columns;  ///< At most twice `width`.
  size_t width;    ///< Of a product, in whole vectors.
  const float* products;
  size_t product_stride;
  const float* bias;  ///< This and the addend may be null.
  const float* addend;
  size_t addend_stride;
  float* output;
  size_t output_stride;
  Clamp clamp;
};

enum class Reduction { kWeightedSum, kMean, kMax };

/// One output row of a depthwise convolution or a pooling, on NHWC pixels.
struct WindowRow {
  Reduction reduction;
  size_t channels;
  const float* input;  ///< The start of the first image row under the window.
  size_t rows;         ///< Image rows under the window.
  size_t row_stride;
  size_t pixel_stride;
  size_t width;
  size_t taps;  ///< This and the next three are horizontal.
  size_t stride;
  size_t dilation;
  size_t pad;
  const float* weights;  ///< By row, tap and channel, from the first of `rows`.
  size_t weight_stride;
  /// 1, or 2, 4 or 8 for a convolution that mixes the channels in groups of so many. It makes as
  /// many passes, `pass_stride` weights apart, and moves each sum to the channel before it in its
  /// group ahead of each.
  size_t group;
  size_t pass_stride;
  const float* bias;           ///< May be null.
  const float* column_scales;  ///< A mean is the sum times this and `row_scale`.
  float row_scale;
  float* output;
  size_t output_stride;
  size_t output_width;
  Clamp clamp;
};

/// x * scale + shift, after an activation. The default changes nothing, not even the sign of a
/// zero.
struct Affine {
  float scale = 1;
  float shift = -0.F;
};

/// Rows of floats to read, and as many to write; they may be the same.
struct Rows {
  size_t count;
  size_t length;
  const float* input;
  size_t input_stride;
  float* output;
  size_t output_stride;
};

enum class Arithmetic { kAdd, kSub, kMul, kDiv, kPow, kMin, kMax, kPRelu, kMod, kMulAdd, kWhere };

struct Operand {
  const float* data;
  size_t stride;
  bool repeats;  ///< One value serves a whole row.
};

struct Operation {
  Arithmetic arithmetic;
  size_t rows;
  size_t length;
  Operand operands[3];
  float* output;
  size_t output_stride;
};

/// x / (bias + scale * sum of squares from `before` channels back to `after` ahead) ^ beta.
struct Lrn {
  size_t before;
  size_t after;
  float scale;
  float bias;
  float beta;
};

/// Adds a block of keys to the running softmax of a tile of queries. The queries lie across the
/// lanes, in rows of `width` floats, so nothing is reduced within a vector.
struct AttentionBlock {
  size_t width;  ///< Whole vectors, and at most the tiling's NR.
  size_t keys;
  float* scores;  ///< A row for each key. They become its weights.
  const float* values;
  size_t value_stride;
  size_t value_size;
  float* peaks;   ///< The largest score so far. It starts at the lowest finite number.
  float* totals;  ///< Of exp(score - peak).
  float* sums;    ///< Of the values times those weights: a row for each element of a value.
};

/// A pass over cached keys or values for a few queries that share them, so that each is read once.
struct CachePass {
  size_t queries;
  size_t keys;
  size_t size;  ///< Of a key or a value.
  const float* cache;
  size_t cache_stride;
  float* vectors;  ///< For each query `size` floats: the query itself, or its sum of values.
  float* scores;   ///< A row for each query.
  size_t score_stride;
};

/// Of a softmax over some of the keys. The total is of exp(score - peak).
struct PartialSoftmax {
  float peak;
  float total;
};

inline constexpr size_t kMaxLanes = 16;
/// No GEMM micro-kernel has a wider tile, so buffers for one panel's row can have a fixed size.
inline constexpr size_t kMaxNR = 64;

/// What one core typically achieves with an instruction set. The cost models compare methods by it.
struct Throughput {
  double multiplications_per_ns;
  double memory_bytes_per_ns;
};

/// The register tile of a GEMM micro-kernel: MR rows by NR = nr_vectors * lanes columns.
struct GemmTiling {
  size_t lanes;
  size_t nr_vectors;
  size_t mr;
  /// A typical rate of one core, for choosing between methods.
  double multiplications_per_ns;
};

/// A GEMM of 16-bit numbers, summed in float32. In GemmArgs, each float of A and of the panel
/// stands for two of them that are neighbours along K.
struct HalfKernels {
  const char* precision;
  GemmTiling tiling;
  /// Otherwise a panel's row has the first of all its pairs, and then the second.
  bool keeps_pairs_together;
  void (*gemm)(const GemmArgs&);
  /// Rounds rows of floats to pairs. The length counts the floats, and is even.
  void (*narrow)(const Rows&);
};

/// The types in which a file may hold float weights, for a float32 GEMM to widen as it goes.
enum class ShortFloat { kFloat16, kBfloat16 };

/// With no more rows, each weight is widened in a register.
inline constexpr size_t kThinRows = 4;

struct ShortWeightKernels {
  void (*widen)(const std::uint16_t* numbers, size_t count, float* floats);
  /// Each float of the panel stands for two weights that are neighbours along N.
  void (*thin_gemm)(const GemmArgs&);
};

struct GateArgs;

struct Kernels : GemmTiling {
  const char* name;
  double memory_bytes_per_ns;
  /// The table with half the lanes, if there is one, for layers with very few channels.
  const Kernels* narrower;

  void (*gemm)(const GemmArgs&);
  ShortWeightKernels short_weights[2];  ///< By ShortFloat.
  /// Writes the left operands of Strassen's products. Half a row is whole vectors.
  void (*strassen_input)(const Rows&, size_t product_stride);
  void (*strassen_output)(const StrassenOutput&);
  void (*window_row)(const WindowRow&);
  void (*activate)(const Activation&, const Rows&, Affine);
  void (*arithmetic)(const Operation&);
  void (*softmax)(const Rows&);
  /// Gives each row a mean of 0 if it `centres`, and a mean square of 1. The scale and the bias
  /// that follow may be null.
  void (*layer_norm)(const Rows&, const float* scale, const float* bias, float epsilon,
                     bool centres);
  void (*attend)(const AttentionBlock&);
  /// Writes the scores, which are the products of the vectors with the cache.
  void (*score_keys)(const CachePass&);
  /// Turns whole vectors of scores into exp(score - peak). The peak is at least the lowest float.
  PartialSoftmax (*weigh_scores)(float* scores, size_t count);
  /// Adds the cache, weighted by the scores, to the vectors.
  void (*sum_values)(const CachePass&);
  /// Makes one float of each row, by kAdd, kMul, kMin or kMax, and divides it.
  void (*reduce)(Arithmetic, const Rows&, float divisor);
  /// Writes two floats: the least and the greatest of 0 and all the rows. NaN shows in the first.
  void (*range)(const Rows&);
  /// `squares` has room for each row with `before + after + kMaxLanes` more floats.
  void (*lrn)(const Lrn&, const Rows&, float* squares);
  /// The output is one row: the sum of the input rows, each times its factor.
  void (*weighted_sum)(const float* factors, const Rows&);
  /// One row of A times several panels of B, which have the full width and follow each other.
  void (*row_times_panels)(const float* row, size_t kc, const float* panels, size_t count,
                           float* sums);
  void (*gates)(const GateArgs&);
  /// Rounds each row to what 8 bits would hold of it, if their range were that row's.
  void (*round_to_bytes)(const Rows&, bool is_symmetric);
  const WinogradTransform* transforms;
  size_t transform_count;
};

}  // namespace tandem::simd
