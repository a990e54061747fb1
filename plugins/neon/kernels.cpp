#include "neon/depthwise.hpp"
#include "neon/float_store.hpp"
#include "neon/pipeline.hpp"
#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

struct Neon : NeonBase<Neon> {};

template <Issue Core>
struct InOrder {
  static constexpr size_t kLanesPerWord = 1;

  template <int Lane>
  TANDEM_INLINE static void multiply(float32x4_t& sums, uint8x16_t weights, uint8x16_t row) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sums) : "w"(weights), "w"(row), "i"(Lane));
  }

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(float32x4_t (&sums)[MR][NV],
                                       const float* const (&a_rows)[MR], size_t k, size_t end,
                                       const float*& panel, simd::Prefetcher& ahead) {
    Pipeline<InOrder, Core, MR, NV> pipeline(a_rows, k * sizeof(float), panel, ahead);
    panel = static_cast<const float*>(pipeline.run(sums, end * sizeof(float)));
  }
};

/// As simd::gemm_microkernel, with less to do for each tile. `bias` has whole vectors.
template <class Loop, size_t MR, size_t NV>
[[gnu::noinline]] void multiply_tall_tiles(const simd::GemmArgs& args, const float* bias,
                                           size_t row, size_t end, simd::Prefetcher& prefetcher) {
  simd::Prefetcher ahead = prefetcher;
  const bool only_clamps = args.addend == nullptr && args.nr == NV * Neon::kLanes;
  const Bounds bounds = bounds_of(args.clamp);
  const size_t stride = args.output_stride;
  const simd::Segment* const last = args.segments + args.segment_count;
  for (float* output = args.output + row * stride; row != end; row += MR, output += MR * stride) {
    const float* a_rows[MR];
    find_rows(args, row, a_rows);
    float32x4_t sums[MR][NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[0][j] = Neon::load(bias + j * Neon::kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] = sums[0][j];
      __builtin_prefetch(output + i * stride);
    }
    if (args.addend != nullptr)
      simd::prefetch_tile<Neon, MR, NV>(args.addend + row * args.addend_stride, args.addend_stride);
    const float* panel = args.panel;
    const simd::Segment* segment = args.segments;
    do {
      Loop::accumulate(sums, a_rows, segment->offset, segment->offset + segment->length, panel,
                       ahead);
    } while (++segment != last);
    if (only_clamps) [[likely]] {
      store_tile(sums, bounds, args.clamp, output, stride);
    } else {
      simd::finish_tile<Neon>(args, row, sums);
    }
  }
  prefetcher = ahead;
}

template <class Loop, size_t NV = simd::kMaxNV<Neon>>
void scheduled_gemm(const simd::GemmArgs& args) {
  if constexpr (NV > 2) {
    if (args.nr <= (NV - 1) * Neon::kLanes) return scheduled_gemm<Loop, NV - 1>(args);
  }
  if (args.nr <= Neon::kLanes || !has_tall_tiles<Neon, NV>(args.m)) return simd::gemm<Neon>(args);
  TANDEM_PRECONDITION(args.kc != 0 && args.segment_count != 0 && args.nr <= NV * Neon::kLanes);
  float bias[NV * Neon::kLanes] = {};
  if (args.bias != nullptr) __builtin_memcpy(bias, args.bias, args.nr * sizeof(float));
  simd::cover_with_tiles<Neon, NV>(
      args, args.kc, [&](size_t height, size_t row, size_t end, simd::Prefetcher& ahead) {
        constexpr size_t kRows = Neon::kMR[NV - 1];
        (height == kRows ? multiply_tall_tiles<Loop, kRows, NV>
                         : multiply_tall_tiles<Loop, kRows - 1, NV>)(args, bias, row, end, ahead);
      });
}

void gemm_on_this_core(const simd::GemmArgs& args) {
  switch (issue_of_this_core()) {
    case Issue::kOutOfOrder: return scheduled_gemm<Neon>(args);
    case Issue::kCortexA53: return scheduled_gemm<InOrder<Issue::kCortexA53>>(args);
    case Issue::kCortexA55: return scheduled_gemm<InOrder<Issue::kCortexA55>>(args);
  }
}

void window_row(const simd::WindowRow& row) {
  if (!try_depthwise_row(row)) simd::window_row<Neon>(row);
}

consteval simd::Kernels make_table() {
  simd::Kernels table =
      simd::make_kernels<Neon>("neon", {.multiplications_per_ns = 14, .memory_bytes_per_ns = 7});
  table.gemm = gemm_on_this_core;
  table.window_row = window_row;
  return table;
}

}  // namespace

constinit const simd::Kernels kNeon = make_table();

}  // namespace tandem::neon
