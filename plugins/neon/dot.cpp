#include "neon/byte_base.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct Dot : ByteBase<Dot> {
  static constexpr size_t kTileRows[] = {8, 8, 6, 5};

  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    return vdotq_s32(sums, as_bytes(x), as_bytes(w));
  }

  template <int Lane, size_t Height, size_t Width>
  TANDEM_INLINE static void add_lane(Ints (&sums)[Height][Width], const int8x16_t (&x)[Height],
                                     const int*& panel) {
    TANDEM_UNROLL for (size_t j = 0; j < Width; ++j, panel += kLanes) {
      const int8x16_t w = as_bytes(vld1q_s32(panel));
      TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) {
        sums[i][j] = vdotq_laneq_s32(sums[i][j], w, x[i], Lane);
        asm("" : "+w"(sums[i][j]));
      }
    }
  }

  /// One load brings four words of a left row, and each is multiplied straight from its lane.
  template <size_t Height, size_t Width>
  TANDEM_INLINE static void accumulate(Ints (&sums)[Height][Width],
                                       const Byte* const (&left)[Height], size_t k, size_t end,
                                       const int*& panel, simd::Prefetcher& ahead) {
    for (; end - k >= sizeof(Ints); k += sizeof(Ints)) {
      int8x16_t x[Height];
      TANDEM_UNROLL for (size_t i = 0; i < Height; ++i) x[i] =
          vreinterpretq_s8_u8(vld1q_u8(left[i] + k));
      simd::prefetch<Dot>(ahead, kLanes);
      add_lane<0>(sums, x, panel);
      add_lane<1>(sums, x, panel);
      add_lane<2>(sums, x, panel);
      add_lane<3>(sums, x, panel);
    }
    simd::accumulate_words<Dot>(sums, left, k, end, panel, ahead);
  }
};

}  // namespace

constinit const simd::IntegerKernels kDot = simd::make_integer_kernels<Dot>("dotprod", 56);

}  // namespace tandem::neon
