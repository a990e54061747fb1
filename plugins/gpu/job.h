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
  kWalkedRoles = 8,
  kPoolLanes = 16,
  kStripPixels = 4,
  kAnyStripSide = 4,
  kBlockStripRows = 8,
  kHeldBlockWords = 4,
  kSliceChannels = 32,
  kCacheLineBytes = 128
};

// kWideArena is the arena, for a tensor that stays float where the others are halves. Any job can
// write there, and all but products and depthwise convolutions can read there.
enum { kAbsent, kArena, kConstants, kInput, kOutput, kWideArena };

// Only the kernels of Kind::kPick and those for 8-bit tensors write element types but the first.
// A map outside a chain reads them too.
enum { kFloat, kInt64, kInt32, kUint8, kInt8, kBool };

// The roles of a job's operands. The first kWalkedRoles of them can follow the job's axes.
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

// What a job with a routine calls the roles from kBias on: two more sources, for each row an
// integer that is added to its place in the source, and a normalisation's second target. They share
// numbers because NVIDIA's Vulkan products were twice as slow in a build with thirteen operands.
enum { kFourth = 4, kFifth = 5, kOffsets = 6, kKept = 7 };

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
  kSave,  // Sets the value so far aside, and goes on with the operand.
  kMaxPool,
  kAveragePool,
  kPaddedAveragePool,
  kDepthwise,
  kConvolve,
  kBlend,
  kAddPatches,
  kSqueeze,
  kExcite,
  kMean,
  kNormalise,
  kNormaliseSquares,  // By the root of the mean square, without taking off the mean.
  kLookUp,            // From here on, Kind::kPick computes them. Links can be kWhere to kOr too.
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

// Which code computes a job, where a kernel has several.
enum {
  kWindowRoutine,
  kMapRoutine,
  kRowRoutine,
  kHeldRowRoutine,
  kColumnRoutine,
  kAttentionRoutine,
  kExcitationRoutine,
  kBlockRoutine,
  kCacheRoutine
};

// The parts that a chain or a map can be built without, if no job needs them.
enum {
  kMapCode = 1,
  kExpressionCode = 2,  // All that a map does besides copying.
  kReductionCode = 4,
  kNormalisationCode = 8,
  kDepthwiseCode = 16,
  kMaxPoolCode = 32,
  kAveragePoolCode = 64,
  kNarrowPoolCode = 128,
  kWidePoolCode = 256,
  kOptionalCode = 511,
  kFunctionCode = 512,  // Of pick.kernel, which alone has it.
  kGeluCode = 1024,     // These three are of any gated tile's epilogue.
  kHardSwishCode = 2048,
  kSwishCode = 4096,
  kGateCode = 7168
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
// operand kScales, and each computes x = function(operation(x, operand)). Truth is 1 or 0, and
// kWhere keeps x if what kSave set aside is true.
typedef struct {
  float operation;
  float role;  // Of the operand; kScales means `number`, and kPartials what kSave set aside.
  float is_reversed;
  float number;
  float function, alpha, beta;
  float type;  // Of the operand's elements.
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

// What an 8-bit product has for four columns. A tiled kernel reads a source of uint8 less 128,
// except on warpgroups.
typedef struct {
  int biases[4];
  float multipliers[4];
  int unshifted_biases[4];
  float float_biases[4];
} ByteColumns;

typedef struct {
  Divisor extent;
  int filled;  // Results from this index on are zero.
  int strides[kWalkedRoles];
} Axis;

typedef struct {
  int first_group;
  int routine;
  int operation;
  int rows, columns, depth, batches;  // Of the product, or of the result.
  int aligned;                        // Bit i: operand i can be accessed four columns at a time.
  Divisor channels;                   // Of the source, in a product.
  Divisor row_tiles, column_tiles;
  Divisor splits;  // Work-groups that share the depth of one tile; or a block's steps of eight.
  int steps_per_split;
  int first_counter;
  int level_counter, awaited_counter, awaited_count;  // In a chained launch.
  int weight_lines, prefetched_lines;  // Cache lines: in all, and for each work-group.
  int lanes;
  Activation activation, tap_activation;
  Window window;
  Operand operands[kOperandCount];
  float alpha, beta, gamma;
  int prologue;   // Before a reduction, a normalisation or an 8-bit epilogue; see token.kernel too.
  int lookahead;  // In attention, query i sees the keys up to i + lookahead.
  int filled_columns;
  int axis_count;
  int types[kTarget + 1];
  int source_strides[3];   // Of a look-up's index; of a resampled image's y, x and tap; or the
                           // largest of kOffsets.
  int zeros[kTarget + 1];  // Of 8-bit operands. The activation bounds a result, less its zero.
  // They number the rows, innermost first. Kernels read them from the table, so they come last.
  Axis axes[kMaxAxes];
} Job;

#ifdef __cplusplus
}  // namespace tandem::gpu
#endif
// NOLINTEND(modernize-use-using)

#endif
