#include "neon/byte_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct Dot : ByteBase<Dot> {
  static constexpr size_t kMR[] = {8, 8, 6, 5};

  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    return vdotq_s32(sums, as_bytes(x), as_bytes(w));
  }

  template <int Lane, size_t MR, size_t NV>
  TANDEM_INLINE static void add_lane(Ints (&sums)[MR][NV], const int8x16_t (&x)[MR],
                                     const int*& panel) {
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j, panel += kLanes) {
      const int8x16_t w = as_bytes(vld1q_s32(panel));
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
        sums[i][j] = vdotq_laneq_s32(sums[i][j], w, x[i], Lane);
        asm("" : "+w"(sums[i][j]));
      }
    }
  }

  /// One load brings four words of a row of A, and each is multiplied straight from its lane.
  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Ints (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead) {
    for (; end - k >= sizeof(Ints); k += sizeof(Ints)) {
      int8x16_t x[MR];
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) x[i] =
          vreinterpretq_s8_u8(vld1q_u8(a_rows[i] + k));
      simd::prefetch<Dot>(ahead, kLanes);
      add_lane<0>(sums, x, panel);
      add_lane<1>(sums, x, panel);
      add_lane<2>(sums, x, panel);
      add_lane<3>(sums, x, panel);
    }
    simd::accumulate_words<Dot>(sums, a_rows, k, end, panel, ahead);
  }
};

constexpr double kMultiplicationsPerNs = 56;

}  // namespace

constinit const simd::IntegerKernels kDot =
    simd::make_integer_kernels<Dot>("dotprod", kMultiplicationsPerNs);

}  // namespace tandem::neon
