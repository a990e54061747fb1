#include "neon/byte_base.hpp"
#include "neon/byte_depthwise.hpp"
#include "neon/byte_gemm.hpp"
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

  /// A word for each channel. Its fourth byte is 0 in the weights.
  struct Column {
    int8x16_t halves[2];
  };
  static constexpr size_t kColumnParts = 1;

  TANDEM_INLINE static Column begin_column(const int8x8_t (&rows)[3]) {
    Column pairs;
    asm volatile("zip1 %0.16b, %1.16b, %2.16b"
                 : "=w"(pairs.halves[0])
                 : "w"(rows[0]), "w"(rows[1]));
    pairs.halves[1] = pinned(vreinterpretq_s8_s16(vmovl_s8(rows[2])));
    return pairs;
  }
  TANDEM_INLINE static void end_column(Column& column) {
    const int16x8_t upper = vreinterpretq_s16_s8(column.halves[0]);
    const int16x8_t lower = vreinterpretq_s16_s8(column.halves[1]);
    column.halves[0] = pinned(vreinterpretq_s8_s16(vzip1q_s16(upper, lower)));
    column.halves[1] = pinned(vreinterpretq_s8_s16(vzip2q_s16(upper, lower)));
  }
  TANDEM_INLINE static Column column_of_weights(const int* words) {
    return {{as_bytes(vld1q_s32(words)), as_bytes(vld1q_s32(words + kLanes))}};
  }
  TANDEM_INLINE static void add_column(Ints (&sums)[2], const Column& pixels, const Column& weights,
                                       size_t /*part*/) {
    TANDEM_UNROLL for (size_t j = 0; j < 2; ++j) asm volatile("sdot %0.4s, %1.16b, %2.16b" :
                                                              "+w"(sums[j]) : "w"(pixels.halves[j]),
                                                              "w"(weights.halves[j]));
  }
};

struct DotOnA55 {
  static constexpr size_t kLanesPerWord = 1;

  template <int Lane>
  TANDEM_INLINE static void multiply(int32x4_t& sums, uint8x16_t weights, uint8x16_t row) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums) : "w"(weights), "w"(row), "i"(Lane));
  }

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(int32x4_t (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead) {
    Pipeline<DotOnA55, Issue::kCortexA55, MR, NV> pipeline(a_rows, k, panel, ahead);
    panel = static_cast<const int*>(pipeline.run(sums, end));
  }
};

void dot_qgemm(const simd::QGemmArgs& args) {
  if (issue_of_this_core() == Issue::kCortexA55)
    return scheduled_qgemm<Dot, DotOnA55, Issue::kCortexA55>(args);
  only_requantises<Dot>(args) ? scheduled_qgemm<Dot, Dot, Issue::kOutOfOrder>(args)
                              : simd::qgemm<Dot>(args);
}

consteval simd::IntegerKernels make_dot_table() {
  constexpr double kMultiplicationsPerNs = 56;
  simd::IntegerKernels table = simd::make_integer_kernels<Dot>("dotprod", kMultiplicationsPerNs);
  table.qgemm = dot_qgemm;
  table.depthwise_columns = depthwise_by_dots;
  return table;
}

}  // namespace

void depthwise_by_dots(const simd::ByteColumns& row, const simd::DepthwiseWeights& weights) {
  scheduled_depthwise<Dot, Issue::kCortexA55>(row, weights);
}

constinit const simd::IntegerKernels kDot = make_dot_table();

}  // namespace tandem::neon
