#include "neon/byte_base.hpp"
#include "neon/byte_depthwise.hpp"
#include "neon/byte_gemm.hpp"
#include "neon/table.hpp"

namespace tandem::neon {
namespace {

struct NeonBytes : ByteBase<NeonBytes> {
  static constexpr size_t kMR[] = {4, 4};

  TANDEM_INLINE static int16x8_t low_products(Ints x, Ints w) {
    return vmull_s8(vget_low_s8(as_bytes(x)), vget_low_s8(as_bytes(w)));
  }
  TANDEM_INLINE static int16x8_t high_products(Ints x, Ints w) {
    return vmull_high_s8(as_bytes(x), as_bytes(w));
  }
  TANDEM_INLINE static Ints add_neighbours(Ints sums, Ints low, Ints high) {
    return simd::wrapping_sum<NeonBytes>(sums, vpaddq_s32(low, high));
  }
  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    return add_neighbours(sums, vpaddlq_s16(low_products(x, w)), vpaddlq_s16(high_products(x, w)));
  }

  /// Each sum stays in two lanes until the segment ends.
  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Ints (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead) {
    Ints low[MR][NV] = {};
    Ints high[MR][NV] = {};
    for (; k != end; k += simd::kWordBytes, panel += NV * kLanes) {
      simd::prefetch<NeonBytes>(ahead);
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
        const Ints x = vdupq_n_s32(simd::load_as<NeonBytes, int>(a_rows[i] + k));
        TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
          const Ints w = vld1q_s32(panel + j * kLanes);
          low[i][j] = vpadalq_s16(low[i][j], low_products(x, w));
          high[i][j] = vpadalq_s16(high[i][j], high_products(x, w));
        }
      }
    }
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] =
          add_neighbours(sums[i][j], low[i][j], high[i][j]);
    }
  }

  struct Column {
    int16x8_t rows[3];
  };
  static constexpr size_t kColumnParts = 3;

  TANDEM_INLINE static Column begin_column(const int8x8_t (&rows)[3]) {
    return {{pinned(vmovl_s8(rows[0])), pinned(vmovl_s8(rows[1])), pinned(vmovl_s8(rows[2]))}};
  }
  TANDEM_INLINE static void end_column(Column& /*column*/) {}
  TANDEM_INLINE static Column column_of_weights(const int* words) {
    const int8x8x4_t rows = vld4_s8(reinterpret_cast<const std::int8_t*>(words));
    return {{vmovl_s8(rows.val[0]), vmovl_s8(rows.val[1]), vmovl_s8(rows.val[2])}};
  }
  TANDEM_INLINE static void add_column(Ints (&sums)[2], const Column& pixels, const Column& weights,
                                       size_t row) {
    asm volatile("smlal %0.4s, %2.4h, %3.4h; smlal2 %1.4s, %2.8h, %3.8h"
                 : "+&w"(sums[0]), "+&w"(sums[1])
                 : "w"(pixels.rows[row]), "w"(weights.rows[row]));
  }
};

/// Adds the products of two words in 16 bits before it widens them. They fit unless a weight is
/// -128.
template <Issue Core>
struct WordPairs {
  /// A vector of weights or of sums covers two columns.
  static constexpr size_t kParts = 4;

  /// A word of A on its way into both halves of 64 bits. On a Cortex-A53 it passes through a
  /// scalar register, so that it is loaded beside arithmetic and two share the cycle that follows.
  struct Word {
    TANDEM_INLINE void fetch(const Byte* source) {
      scalar = simd::load_as<NeonBytes, int>(source);
      if constexpr (Core == Issue::kCortexA53) asm volatile("" : "+r"(scalar));
    }
    TANDEM_INLINE void repeat() {
      vector = vdup_n_s32(scalar);
      if constexpr (Core == Issue::kCortexA53) asm volatile("" : "+w"(vector));
    }
    int scalar;
    int32x2_t vector;
  };

  template <size_t Words, bool IsFirst, size_t MR>
  TANDEM_INLINE static void step(int32x4_t (&pairs)[MR][kParts], const Byte* const (&a_rows)[MR],
                                 size_t& k, const int*& panel, simd::Prefetcher& ahead) {
    Word x[Words];
    int32x2_t weights[Words * kParts];
    TANDEM_UNROLL for (size_t w = 0; w < Words; ++w) x[w].fetch(a_rows[0] + k +
                                                                w * simd::kWordBytes);
    TANDEM_UNROLL for (size_t v = 0; v < Words * kParts; ++v) {
      asm volatile("ldr %d0, %1"
                   : "=w"(weights[v])
                   : "m"(*reinterpret_cast<const int(*)[2]>(panel + 2 * v)));
      if (v - 2 < Words) x[v - 2].repeat();
    }
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      int32x4_t products[kParts];
      TANDEM_UNROLL for (size_t j = 0; j < kParts; ++j) {
        asm volatile("smull %0.8h, %1.8b, %2.8b"
                     : "=w"(products[j])
                     : "w"(x[0].vector), "w"(weights[j]));
        if (i + 1 != MR) {
          if (j < Words) x[j].fetch(a_rows[i + 1] + k + j * simd::kWordBytes);
        } else if (j == 0) {
          advance(k, Words * simd::kWordBytes);
        } else if (j == 1) {
          advance(panel, sizeof weights);
        } else if (j == 2) {
          asm volatile("prfm pldl2keep, [%0]" : : "r"(ahead.address));
        } else {
          advance(ahead.address, Words * simd::kPrefetchesPerStep * ahead.step);
        }
      }
      TANDEM_UNROLL for (size_t j = kParts; j < Words * kParts; ++j) asm volatile(
          "smlal %0.8h, %1.8b, %2.8b" : "+w"(products[j - kParts]) : "w"(x[Words - 1].vector),
          "w"(weights[j]));
      if (i + 1 != MR) {
        TANDEM_UNROLL for (size_t w = 0; w < Words; ++w) x[w].repeat();
      }
      TANDEM_UNROLL for (size_t j = 0; j < kParts; ++j) {
        // NOLINTNEXTLINE(bugprone-branch-clone): the check does not read assembly.
        if constexpr (IsFirst) {
          asm volatile("saddlp %0.4s, %1.8h" : "=&w"(pairs[i][j]) : "w"(products[j]));
        } else {
          asm volatile("sadalp %0.4s, %1.8h" : "+w"(pairs[i][j]) : "w"(products[j]));
        }
      }
    }
  }

  template <size_t MR>
  TANDEM_INLINE static void accumulate(int32x4_t (&sums)[MR][2], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead) {
    int32x4_t pairs[MR][kParts];
    if ((end - k) % (2 * simd::kWordBytes) != 0) {
      step<1, true>(pairs, a_rows, k, panel, ahead);
    } else {
      step<2, true>(pairs, a_rows, k, panel, ahead);
    }
    while (k != end) step<2, false>(pairs, a_rows, k, panel, ahead);
    TANDEM_UNROLL for (size_t v = 0; v < 2 * MR; ++v) pairs[v / 2][v % 2 * 2] =
        pinned(vpaddq_s32(pairs[v / 2][v % 2 * 2], pairs[v / 2][v % 2 * 2 + 1]));
    TANDEM_UNROLL for (size_t v = 0; v < 2 * MR; ++v) sums[v / 2][v % 2] =
        simd::wrapping_sum<NeonBytes>(sums[v / 2][v % 2], pairs[v / 2][v % 2 * 2]);
  }
};

/// Of a panel that is two vectors wide.
bool has_lowest_weight(const simd::QGemmArgs& args) {
  constexpr size_t kWidth = 2 * NeonBytes::kLanes;
  const auto* weights =
      reinterpret_cast<const std::int8_t*>(args.panel + simd::kHeaderRows * kWidth);
  int8x16_t least[2] = {};
  for (const std::int8_t* end = weights + args.kc * kWidth; weights != end;
       weights += sizeof least) {
    least[0] = vminq_s8(least[0], vld1q_s8(weights));
    least[1] = vminq_s8(least[1], vld1q_s8(weights + sizeof least[0]));
  }
  return vminvq_s8(vminq_s8(least[0], least[1])) == INT8_MIN;
}

void plain_qgemm(const simd::QGemmArgs& args) {
  if (args.nr <= NeonBytes::kLanes || !has_tall_tiles<NeonBytes, 2>(args.m) ||
      has_lowest_weight(args))
    return simd::qgemm<NeonBytes>(args);
  if (issue_of_this_core() == Issue::kOutOfOrder)
    return scheduled_qgemm<NeonBytes, WordPairs<Issue::kOutOfOrder>, Issue::kOutOfOrder>(args);
  scheduled_qgemm<NeonBytes, WordPairs<Issue::kCortexA53>, Issue::kCortexA53>(args);
}

consteval simd::IntegerKernels make_byte_table() {
  constexpr double kMultiplicationsPerNs = 14;
  simd::IntegerKernels table = simd::make_integer_kernels<NeonBytes>("neon", kMultiplicationsPerNs);
  table.qgemm = plain_qgemm;
  table.depthwise_columns = scheduled_depthwise<NeonBytes, Issue::kCortexA53>;
  return table;
}

}  // namespace

constinit const simd::IntegerKernels kNeonBytes = make_byte_table();

}  // namespace tandem::neon
