#include "neon/depthwise.hpp"

#include <arm_neon.h>

#include <cstdint>

#include "neon/float_store.hpp"
#include "simd/kernels/window.hpp"

namespace tandem::neon {
namespace {

using simd::WindowRow;
using std::size_t;

constexpr size_t kTaps = 3;
constexpr size_t kOutputs = simd::kWindowBlock;
constexpr size_t kChannels = 4;

/// Evenly spaced vectors. An in-order core reads each in three parts; see Issue.
template <Issue Core>
struct Stream {
  TANDEM_INLINE void fetch_high(std::uint64_t& high) const {
    if constexpr (Core != Issue::kOutOfOrder)
      asm volatile("ldr %0, [%1, 8]" : "=r"(high) : "r"(next) : "memory");
  }
  TANDEM_INLINE void load(float32x4_t& vector) {
    if constexpr (Core == Issue::kOutOfOrder) {
      asm volatile("ldr %q0, [%1, %x2]"
                   : "=w"(vector)
                   : "r"(next), "rZ"(count++ * step)
                   : "memory");
    } else {
      asm volatile("ld1 {%0.2s}, [%1], %2" : "=w"(vector), "+r"(next) : "r"(step) : "memory");
    }
  }
  TANDEM_INLINE static void insert_high(float32x4_t& vector, const std::uint64_t& high) {
    if constexpr (Core != Issue::kOutOfOrder)
      asm volatile("ins %0.d[1], %1" : "+w"(vector) : "r"(high));
  }

  const char* next;
  size_t step;
  size_t count;
};

/// A block of outputs reads, for each of its rows, three weights and then the pixels. With a stride
/// of 2 the even columns come first, so that no sum is needed again at once. `Left` and `Right` say
/// that the first or the last column is padding.
template <Issue Core, size_t Stride, size_t Rows, bool Left, bool Right>
struct Block {
  static constexpr size_t kFirstPass = kOutputs + (kTaps - 1) / Stride - Left - Right;
  static constexpr size_t kRowLoads = kTaps + kFirstPass + (Stride - 1) * kOutputs;
  static constexpr size_t kLoads = Rows * kRowLoads;
  /// So many vectors are on their way before the first is used.
  static constexpr size_t kLead = 4;

  TANDEM_INLINE Stream<Core>& stream_of(size_t load) {
    const size_t at = load % kRowLoads;
    return at < kTaps ? weights : pixels[load / kRowLoads][at >= kTaps + kFirstPass];
  }

  TANDEM_INLINE void multiply(size_t load, size_t tap) {
    if (load >= kLoads || load % kRowLoads < kTaps) return;
    const size_t at = load % kRowLoads - kTaps;
    const size_t column = at < kFirstPass ? (at + Left) * Stride : (at - kFirstPass) * Stride + 1;
    const size_t output = (column - tap) / Stride;
    if ((column - tap) % Stride != 0 || output >= kOutputs) return;
    asm volatile("fmla %0.4s, %1.4s, %2.4s"
                 : "+w"(sums[output][0])
                 : "w"(vectors[load]), "w"(vectors[load - load % kRowLoads + tap]));
  }

  /// Each turn takes four vectors one stage further. Indices before the first wrap around.
  TANDEM_INLINE void add_all(float32x4_t bias) {
    _Pragma("GCC unroll 64") for (size_t turn = 0; turn < kLoads + kLead; ++turn) {
      if (turn < kOutputs) sums[turn][0] = pinned(bias);
      if (turn - 1 < kLoads) stream_of(turn - 1).load(vectors[turn - 1]);
      if (Core != Issue::kCortexA53) multiply(turn - kLead, 0);
      if (turn - 2 < kLoads) Stream<Core>::insert_high(vectors[turn - 2], highs[turn - 2]);
      if (Core == Issue::kCortexA53) multiply(turn - kLead, 0);
      multiply(turn - kLead, 1);
      if (turn < kLoads) stream_of(turn).fetch_high(highs[turn]);
      multiply(turn - kLead, 2);
    }
  }

  Stream<Core> weights;
  Stream<Core> pixels[Rows][2];
  float32x4_t sums[kOutputs][1];
  float32x4_t vectors[kLoads];
  std::uint64_t highs[kLoads];
};

template <Issue Core, size_t Stride, size_t Rows, bool Left, bool Right>
[[gnu::noinline]] void convolve_block(const WindowRow& given, size_t x) {
  const WindowRow row = given;  // Stores cannot alias a local copy.
  const auto bytes = [](const float* start) { return reinterpret_cast<const char*>(start); };
  const size_t step = Stride * row.pixel_stride * sizeof(float);
  const size_t columns[] = {(x + Left) * Stride - row.pad, x * Stride + 1 - row.pad};
  const Bounds bounds = bounds_of(row.clamp);
  const size_t last = row.channels - kChannels;
  for (size_t next = 0; next < row.channels; next += kChannels) {
    const size_t c = next < last ? next : last;
    Block<Core, Stride, Rows, Left, Right> block;
    const float32x4_t bias = row.bias != nullptr ? vld1q_f32(row.bias + c) : float32x4_t{};
    block.weights = {bytes(row.weights + c), row.weight_stride * sizeof(float)};
    TANDEM_UNROLL for (size_t i = 0; i < Rows * Stride; ++i)
        block.pixels[i / Stride][i % Stride] = {
        bytes(row.input + i / Stride * row.row_stride + columns[i % Stride] * row.pixel_stride + c),
        step};
    block.add_all(bias);
    store_tile(block.sums, bounds, given.clamp, row.output + x * row.output_stride + c,
               row.output_stride);
  }
}

/// The last block and the last vector overlap those before them, so there are no tails.
template <Issue Core, size_t Stride, size_t Rows>
void convolve_row(const WindowRow& row) {
  static constexpr void (*kByEdges[2][2])(const WindowRow&, size_t) = {
      {convolve_block<Core, Stride, Rows, false, false>,
       convolve_block<Core, Stride, Rows, false, true>},
      {convolve_block<Core, Stride, Rows, true, false>,
       convolve_block<Core, Stride, Rows, true, true>}};
  const size_t last = row.output_width - kOutputs;
  for (size_t next = 0; next < row.output_width; next += kOutputs) {
    const size_t x = next < last ? next : last;
    const size_t end = (x + kOutputs - 1) * Stride + kTaps;
    kByEdges[x * Stride < row.pad][end > row.pad + row.width](row, x);
  }
}

template <Issue Core>
void convolve_row(const WindowRow& row) {
  if (row.stride == 1)
    return row.rows == kTaps ? convolve_row<Core, 1, 3>(row) : convolve_row<Core, 1, 2>(row);
  row.rows == kTaps ? convolve_row<Core, 2, 3>(row) : convolve_row<Core, 2, 2>(row);
}

}  // namespace

bool try_depthwise_row(const WindowRow& row) {
  if (row.reduction != simd::Reduction::kWeightedSum || row.group != 1 || row.taps != kTaps ||
      row.rows < 2 || row.rows > kTaps || row.dilation != 1 || row.stride > 2 || row.pad > 1 ||
      row.channels < kChannels || row.output_width < kOutputs ||
      (row.output_width - 1) * row.stride + kTaps > row.pad + row.width + 1)
    return false;
  switch (issue_of_this_core()) {
    case Issue::kOutOfOrder: convolve_row<Issue::kOutOfOrder>(row); break;
    case Issue::kCortexA53: convolve_row<Issue::kCortexA53>(row); break;
    case Issue::kCortexA55: convolve_row<Issue::kCortexA55>(row); break;
  }
  return true;
}

}  // namespace tandem::neon
