// The GEMM in float16. A row of a panel is the first of each pair for all its columns, and then the
// second.
//
// A long sum in float16 would lose most of its digits, so it has three levels: bursts of 32 terms,
// the total of 16 bursts, and beyond that float32.
#include "neon/float_store.hpp"
#include "neon/pipeline.hpp"
#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

constexpr size_t kBurstPairs = 16;
constexpr size_t kTotalPairs = 16 * kBurstPairs;

/// Eight float16 numbers.
using Halves = uint16x8_t;

struct Fp16 {
  static constexpr size_t kLanes = 8;
  static constexpr size_t kMR[] = {8, 5};
  static constexpr size_t kLanesPerWord = 2;

  template <int Lane>
  TANDEM_INLINE static void multiply(Halves& sums, uint8x16_t weights, uint8x16_t row) {
    asm volatile("fmla %0.8h, %1.8h, %2.h[%3]" : "+w"(sums) : "w"(weights), "x"(row), "i"(Lane));
  }
  TANDEM_INLINE static void add(Halves& total, Halves sums) {
    asm volatile("fadd %0.8h, %0.8h, %1.8h" : "+w"(total) : "w"(sums));
  }
};

/// The results.
struct Fp32 : NeonBase<Fp32> {};

TANDEM_INLINE float32x4_t widen(Halves x, size_t half) {
  float32x4_t floats;
  if (half == 0) {  // NOLINT(bugprone-branch-clone): the check does not read assembly.
    asm volatile("fcvtl %0.4s, %1.4h" : "=w"(floats) : "w"(x));
  } else {
    asm volatile("fcvtl2 %0.4s, %1.8h" : "=w"(floats) : "w"(x));
  }
  return floats;
}

/// The epilogue with a residual, or for a part of a panel's width.
[[gnu::noinline]] void finish_rows(const simd::GemmArgs& args, size_t row, size_t height,
                                   const float* sums, size_t width) {
  if (args.nr != width) {
    for (size_t i = 0; i < height; ++i)
      simd::finish_ragged<Fp32>(args, row + i, 1, sums + i * width);
    return;
  }
  const simd::GemmArgs own = args;  // Stores cannot alias a local copy.
  for (size_t i = row; i < row + height; ++i) {
    for (size_t j = 0; j < width; j += Fp16::kLanes, sums += Fp16::kLanes) {
      const float* addend = own.addend + i * own.addend_stride + j;
      float32x4_t pair[1][2] = {
          {vld1q_f32(sums) + vld1q_f32(addend), vld1q_f32(sums + 4) + vld1q_f32(addend + 4)}};
      store_tile(pair, Bounds::kBoth, own.clamp, own.output + i * own.output_stride + j, 0);
    }
  }
}

/// For a row whose sums leave the range of float16.
template <size_t NV>
[[gnu::noinline]] void multiply_in_float32(const simd::GemmArgs& args, size_t row,
                                           const float* bias) {
  float32x4_t sums[2 * NV];
  __builtin_memcpy(sums, bias, sizeof sums);
  const float* a_row[1];
  find_rows(args, row, a_row);
  const float* panel = args.panel;
  for (size_t i = 0; i < args.segment_count; ++i) {
    const float* pairs = a_row[0] + args.segments[i].offset;
    for (size_t k = 0; k < 2 * args.segments[i].length; ++k, panel += 4 * NV) {
      const float x = vcvt_f32_f16(vreinterpret_f16_f32(vld1_dup_f32(pairs + k / 2)))[k % 2];
      for (size_t j = 0; j < 2 * NV; ++j)
        sums[j] += vcvt_f32_f16(vreinterpret_f16_f32(vld1_f32(panel + 2 * j))) * x;
    }
  }
  simd::finish_ragged<Fp32>(args, row, 1, reinterpret_cast<const float*>(sums));
}

/// It may also deny that of numbers near the end of the range.
template <size_t MR, size_t NV>
TANDEM_INLINE bool are_finite(const Halves (&tile)[MR][NV]) {
  // A tree of sums, each of which is a node after the leaves.
  Halves nodes[2 * MR * NV - 1];
  TANDEM_UNROLL for (size_t v = 0; v < MR * NV; ++v) nodes[v] = tile[v / NV][v % NV];
  TANDEM_UNROLL for (size_t v = 0; v + 1 < MR * NV; ++v) asm volatile(
      "fadd %0.8h, %1.8h, %2.8h" : "=w"(nodes[MR * NV + v]) : "w"(nodes[2 * v]),
      "w"(nodes[2 * v + 1]));
  constexpr std::uint16_t kExponent = 0x7c00;
  return vmaxvq_u16(nodes[2 * MR * NV - 2] & kExponent) != kExponent;
}

/// Widens the totals and adds earlier sums, of which all rows share one if the stride is 0.
template <size_t MR, size_t NV>
TANDEM_INLINE void widen_onto(const Halves (&totals)[MR][NV], const float* earlier, size_t stride,
                              float32x4_t (&tile)[MR][2 * NV]) {
  TANDEM_UNROLL for (size_t v = 0; v < 2 * MR * NV; ++v) tile[v / (2 * NV)][v % (2 * NV)] =
      widen(totals[v / (2 * NV)][v / 2 % NV], v % 2);
  float32x4_t terms[2 * NV];
  TANDEM_UNROLL for (size_t i = 0; i < MR; ++i, earlier += stride) {
    if (i == 0 || stride != 0) {
      TANDEM_UNROLL for (size_t j = 0; j < 2 * NV; ++j) terms[j] = vld1q_f32(earlier + 4 * j);
    }
    TANDEM_UNROLL for (size_t j = 0; j < 2 * NV; ++j) asm volatile(
        "fadd %0.4s, %0.4s, %1.4s" : "+w"(tile[i][j]) : "w"(terms[j]));
  }
}

/// Where a pass over the panel stands.
struct Cursor {
  const simd::Segment* segment;
  const simd::Segment* end;
  size_t done;  ///< Of the segment.
  const void* panel;
};

/// Sums up to kTotalPairs further pairs.
template <Issue Core, size_t MR, size_t NV>
TANDEM_INLINE void add_bursts(Halves (&totals)[MR][NV], const float* const (&a_rows)[MR],
                              Cursor& at, simd::Prefetcher& ahead) {
  TANDEM_UNROLL for (size_t v = 0; v < MR * NV; ++v) totals[v / NV][v % NV] = Halves{};
  size_t room = kTotalPairs;
  do {
    const size_t k = at.segment->offset + at.done;
    const size_t rest = at.segment->length - at.done;
    const size_t pairs = rest < room ? rest : room;
    Halves sums[MR][NV];
    TANDEM_UNROLL for (size_t v = 0; v < MR * NV; ++v) sums[v / NV][v % NV] = Halves{};
    Pipeline<Fp16, Core, MR, NV> pipeline(a_rows, k * sizeof(float), at.panel, ahead);
    at.panel = pipeline.template run<kBurstPairs>(sums, (k + pairs) * sizeof(float), &totals);
    TANDEM_UNROLL for (size_t v = 0; v < MR * NV; ++v)
        Fp16::add(totals[v / NV][v % NV], sums[v / NV][v % NV]);
    room -= pairs;
    at.done = pairs == rest ? 0 : at.done + pairs;
    at.segment += pairs == rest ? 1 : 0;
  } while (room != 0 && at.segment != at.end);
}

/// `bias` has whole vectors.
template <Issue Core, size_t MR, size_t NV>
[[gnu::noinline]] void multiply_tiles(const simd::GemmArgs& args, const float* bias, size_t row,
                                      size_t end, simd::Prefetcher& prefetcher) {
  constexpr size_t kWidth = NV * Fp16::kLanes;
  simd::Prefetcher ahead = prefetcher;
  const bool only_clamps = args.addend == nullptr && args.nr == kWidth;
  const Bounds bounds = bounds_of(args.clamp);
  const size_t stride = args.output_stride;
  for (float* output = args.output + row * stride; row != end; row += MR, output += MR * stride) {
    simd::prefetch_tile<Fp32, MR, 2 * NV>(output, stride);
    const float* a_rows[MR];
    find_rows(args, row, a_rows);
    Cursor at{args.segments, args.segments + args.segment_count, 0, args.panel};
    float carried[MR * kWidth];
    for (bool is_first = true;; is_first = false) {
      Halves totals[MR][NV];
      add_bursts<Core>(totals, a_rows, at, ahead);
      if (!are_finite(totals)) [[unlikely]] {
        for (size_t i = 0; i < MR; ++i) multiply_in_float32<NV>(args, row + i, bias);
        break;
      }
      float32x4_t tile[MR][2 * NV];
      is_first ? widen_onto(totals, bias, 0, tile) : widen_onto(totals, carried, kWidth, tile);
      if (at.segment == at.end && only_clamps) [[likely]] {
        store_tile(tile, bounds, args.clamp, output, stride);
        break;
      }
      store_within<Bounds::kNone>(tile, float32x4_t{}, carried, kWidth);
      if (at.segment != at.end) continue;
      finish_rows(args, row, MR, carried, kWidth);
      break;
    }
  }
  prefetcher = ahead;
}

/// Only tall tiles are scheduled for the Cortex-A55.
template <size_t NV, size_t MR = Fp16::kMR[NV - 1]>
TANDEM_INLINE auto* tiles_for(size_t height, Issue issue) {
  if constexpr (MR > 1) {
    if (height != MR) return tiles_for<NV, MR - 1>(height, issue);
  }
  if constexpr (MR + 1 >= Fp16::kMR[NV - 1]) {
    if (issue == Issue::kCortexA55) return multiply_tiles<Issue::kCortexA55, MR, NV>;
  }
  return multiply_tiles<Issue::kOutOfOrder, MR, NV>;
}

template <size_t NV = simd::kMaxNV<Fp16>>
void half_gemm(const simd::GemmArgs& args) {
  if constexpr (NV > 1) {
    if (args.nr <= (NV - 1) * Fp16::kLanes) return half_gemm<NV - 1>(args);
  }
  TANDEM_PRECONDITION(args.m != 0 && args.kc != 0 && args.segment_count != 0);
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= NV * Fp16::kLanes);
  float bias[NV * Fp16::kLanes] = {};
  if (args.bias != nullptr) __builtin_memcpy(bias, args.bias, args.nr * sizeof(float));
  const Issue issue = issue_of_this_core();
  simd::cover_with_tiles<Fp16, NV>(
      args, args.kc, [&](size_t height, size_t row, size_t end, simd::Prefetcher& ahead) {
        tiles_for<NV>(height, issue)(args, bias, row, end, ahead);
      });
}

void narrow(const simd::Rows& rows) {
  narrow_rows<Fp16>(rows, [](float32x4_t x) { return vreinterpret_f32_f16(vcvt_f16_f32(x)); });
}

constexpr double kMultiplicationsPerNs = 24;

}  // namespace

constinit const simd::HalfKernels kFp16{"f16", simd::tiling_of<Fp16>(kMultiplicationsPerNs), false,
                                        half_gemm<>, narrow};

}  // namespace tandem::neon
