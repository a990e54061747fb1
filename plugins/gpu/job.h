// What the host tells a kernel. Both C++ and the kernels compile this file, so shapes are data and
// one built kernel serves every layer.
#ifndef TANDEM_GPU_JOB_H
#define TANDEM_GPU_JOB_H

// NOLINTBEGIN(modernize-use-using): this header is also OpenCL C, and is turned into GLSL.
#ifdef __cplusplus
namespace tandem::gpu {
#endif

enum {
  kMaxJobsPerLevel = 8,
  kMaxAxes = 8,
  kPoolLanes = 16,
  kStripPixels = 4,
  kCacheLineBytes = 128
};

// kWideArena is the arena, for a tensor that stays float where the others are halves. Any job can
// write there, and all but products and depthwise convolutions can read there.
enum { kAbsent, kArena, kConstants, kInput, kOutput, kWideArena };

// Only the kernels of Kind::kPick and those for 8-bit tensors know element types but the first.
enum { kFloat, kInt64, kInt32, kUint8, kInt8, kBool };

// The roles of a job's operands. An element-wise job reads the first three.
enum {
  kSource,
  kWeights,
  kAddend,
  kTarget,
  kBias,
  kTaps,
  kTapBias,
  kScales,
  kPartials,
  kOperandCount
};

// An activation's kind is a common::Function, of which the first clamps to [alpha, beta], or else
// kInverseSqrt, of x + alpha.
enum { kClamp = 0, kInverseSqrt = -1 };

enum {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kMinimum,
  kMaximum,
  kPRelu,
  kMultiplyAdd,
  kWeightedSum,  // alpha * a + beta * b
  kMaxPool,
  kAveragePool,
  kPaddedAveragePool,
  kDepthwise,
  kConvolve,
  kBlend,
  kAddPatches,
  kMean,
  kNormalise,
  kLookUp,  // From here on, only Kind::kPick computes them.
  kWhere,
  kEqual,
  kLess,
  kLessOrEqual,
  kAnd,
  kOr,
  kFunction,  // The job's activation, which no other kernel has.
  kQuantize,  // From here on, the quantised operators.
  kDequantize,
  kTable,
  kByteSum,
  kByteProduct
};

// Divides a number n below 2^31 as (mul_hi(n, multiplier) + n) >> shift.
typedef struct {
  int value;
  unsigned int multiplier;
  int shift;
} Divisor;

// Counted in elements. kArena and weights have the storage type; all else is float.
typedef struct {
  int space;
  int offset;
  int pitch;  // Between rows; for a bias or a job with axes, between columns.
  int batch_pitch;
} Operand;

typedef struct {
  int kind;
  float alpha;
  float beta;
} Activation;

// One link of an element-wise chain, as two quads of floats. A map job has `depth` of them in its
// operand kScales, and each computes x = function(operation(x, operand)).
typedef struct {
  float operation;
  float role;  // Of the operand; kScales means `number`.
  float is_reversed;
  float number;
  float function, alpha, beta, padding;
} LinkWords;

typedef struct {
  int height, width;
  Divisor output_height, output_width;
  int kernel_height;
  Divisor kernel_width;
  int stride_y, stride_x;
  int dilation_y, dilation_x;
  int pad_top, pad_left, pad_bottom, pad_right;
} Window;

// A scale with its zero point, or an output channel's multiplier with that of its weights.
typedef struct {
  float scale;
  float reciprocal;
  int zero;
} Scale;

typedef struct {
  Divisor extent;
  int filled;  // Results from this index on are zero.
  int strides[kTarget + 1];
} Axis;

typedef struct {
  int first_group;
  int operation;
  int rows, columns, depth, batches;  // Of the product, or of the result.
  int aligned;                        // Bit i: operand i can be accessed four columns at a time.
  Divisor channels;                   // Of the source, in a product.
  Divisor row_tiles, column_tiles;
  Divisor splits;  // Work-groups that share the depth of one tile.
  int steps_per_split;
  int first_counter;
  int level_counter, awaited_counter, awaited_count;  // In a chained launch.
  int weight_lines, prefetched_lines;  // Cache lines: in all, and for each work-group.
  int lanes;
  Activation activation, tap_activation;
  Window window;
  Operand operands[kOperandCount];
  float alpha, beta, gamma;
  int filled_columns;
  int axis_count;
  Axis axes[kMaxAxes];  // Number the rows, innermost first.
  int types[kTarget + 1];
  int source_strides[3];   // Of a look-up's index; or of the y, x and tap of a resampled image.
  int zeros[kTarget + 1];  // Of 8-bit operands. The activation bounds a result, less its zero.
} Job;

#ifdef __cplusplus
}  // namespace tandem::gpu
#endif
// NOLINTEND(modernize-use-using)

#endif
