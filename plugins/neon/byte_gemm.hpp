// The 8-bit GEMM for tall tiles, whose inner loop and epilogue are scheduled for one kind of core.
// V has the tiling and the general kernels, and Loop has `accumulate`.
#pragma once

#include "neon/pipeline.hpp"
#include "neon/requantiser.hpp"
#include "simd/kernels/qgemm.hpp"

namespace tandem::neon {

template <class V>
TANDEM_INLINE bool only_requantises(const simd::QGemmArgs& args) {
  return args.multipliers != nullptr && args.residual == nullptr && args.row_sums == nullptr &&
         args.nr % V::kLanes == 0;
}

template <class V, size_t NV>
[[gnu::noinline]] void finish_in_general(simd::QGemmEpilogue<V, NV>& epilogue, size_t row,
                                         size_t height, const int* sums) {
  epilogue.finish_rows(row, height, sums);
}

template <class V, class Loop, Issue Core, size_t MR, size_t NV>
[[gnu::noinline]] void scheduled_qgemm_tiles(const simd::QGemmArgs& args,
                                             simd::QGemmEpilogue<V, NV>& epilogue, size_t row,
                                             size_t end, simd::Prefetcher& prefetcher) {
  simd::Prefetcher ahead = prefetcher;
  const TileRequantiser<V, Core> requantiser(args.quant);
  const bool is_plain = only_requantises<V>(args);
  const size_t stride = args.output_stride;
  const simd::Segment* const last = args.segments + args.segment_count;
  for (simd::Byte* output = args.output + row * stride; row != end; row += MR) {
    const simd::Byte* a_rows[MR];
    find_rows(args, row, a_rows);
    int32x4_t sums[MR][NV];
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      __builtin_prefetch(output + i * stride);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] = epilogue.offsets[j];
    }
    const int* panel = args.panel + simd::kHeaderRows * NV * V::kLanes;
    const simd::Segment* segment = args.segments;
    do {
      Loop::accumulate(sums, a_rows, segment->offset, segment->offset + segment->length, panel,
                       ahead);
    } while (++segment != last);
    if (is_plain) [[likely]] {
      requantiser.store(sums, args.multipliers, output, stride);
    } else {
      int spilled[MR * NV * V::kLanes];
      TANDEM_UNROLL for (size_t v = 0; v < MR * NV; ++v)
          vst1q_s32(spilled + v * V::kLanes, sums[v / NV][v % NV]);
      finish_in_general(epilogue, row, MR, spilled);
    }
    output += MR * stride;
  }
  prefetcher = ahead;
}

template <class V, class Loop, Issue Core, size_t NV = simd::kMaxNV<V>>
void scheduled_qgemm(const simd::QGemmArgs& args) {
  if constexpr (NV > 2) {
    if (args.nr <= (NV - 1) * V::kLanes) return scheduled_qgemm<V, Loop, Core, NV - 1>(args);
  }
  if (args.nr <= V::kLanes || !has_tall_tiles<V, NV>(args.m)) return simd::qgemm<V>(args);
  TANDEM_PRECONDITION(args.kc != 0 && args.kc % simd::kWordBytes == 0);
  TANDEM_PRECONDITION(args.nr <= NV * V::kLanes && args.segment_count != 0);
  TANDEM_PRECONDITION((args.residual == nullptr) == (args.addend == nullptr));
  simd::QGemmEpilogue<V, NV> epilogue(args);
  simd::cover_with_tiles<V, NV>(
      args, args.kc / simd::kWordBytes,
      [&](size_t height, size_t row, size_t end, simd::Prefetcher& ahead) {
        constexpr size_t kRows = V::kMR[NV - 1];
        (height == kRows ? scheduled_qgemm_tiles<V, Loop, Core, kRows, NV>
                         : scheduled_qgemm_tiles<V, Loop, Core, kRows - 1, NV>)(args, epilogue, row,
                                                                                end, ahead);
      });
}

}  // namespace tandem::neon
