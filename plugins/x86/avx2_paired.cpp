// The paired GEMM on AVX2. A sum x + w loses the smaller of the two, so each row of A and each
// column of B is scaled by a power of two, to a mean square near 1. The rounding error of a scaled
// result is then like that of a plain sum whose result is sqrt(K). A row whose results in a panel
// are all far smaller than that is summed again without pairs.
#include "x86/avx2_paired.hpp"

#include <immintrin.h>

#include <cfloat>
#include <cstdint>

#include "simd/kernels/vector.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

using simd::GemmArgs;
using simd::kPairedMR;
using simd::kPairedNR;
using simd::kPairedStep;
using simd::Segment;
using std::size_t;

constexpr size_t kHalfPanel = kPairedNR / 2;
constexpr size_t kHeaderFloats = simd::kPairedHeaderRows * kPairedNR;
constexpr float kNan = __builtin_nanf("");
/// The largest result of a row in a panel must reach this share of sqrt(K).
constexpr float kLeastResult = 0.125F;
/// A column whose scale is more than this many times below the panel's largest must reach more.
constexpr float kScaleSpread = 16;

using PairedTile = __m256[kPairedMR][2];

/// What is known of the rows of a tile.
struct RowFacts {
  float scales[kPairedMR];  ///< What each was divided by. It is 0 for a row of zeros.
  float own_products[kPairedMR];
  float least_results[kPairedMR];  ///< NaN if the row must go without pairs.
  float unused[kPairedMR];
};
static_assert(sizeof(RowFacts) == kPairedMR * (simd::kPairedRowExtra - kPairedNR) * sizeof(float));

/// Prepared rows go by block of K, then tile, then step, then row. A block of a panel stays in the
/// L1 cache while the tiles pass over it.
struct Workspace {
  static constexpr size_t kDeepestBlock = 192;

  Workspace(const GemmArgs& args, float* floats)
      : tiles((args.m + kPairedMR - 1) / kPairedMR),
        depth(args.kc),
        facts(reinterpret_cast<RowFacts*>(floats)),
        sums(reinterpret_cast<float*>(facts + tiles)),
        rows(sums + tiles * kPairedMR * kPairedNR) {
    const size_t blocks = (depth + kDeepestBlock - 1) / kDeepestBlock;
    block_depth = (depth / kPairedStep + blocks - 1) / blocks * kPairedStep;
  }

  size_t depth_from(size_t k) const { return depth - k < block_depth ? depth - k : block_depth; }
  float* block(size_t k, size_t tile) const {
    return rows + (k * tiles + tile * depth_from(k)) * kPairedMR;
  }

  size_t tiles;
  size_t depth;
  size_t block_depth;
  RowFacts* facts;
  float* sums;
  float* rows;
};

/// The power of two that is nearest to the root of a mean square, within float32's normal range.
float scale_for(double mean_square) {
  constexpr long kBias = 1023;
  constexpr long kMost = 126;
  const long exponent =
      static_cast<long>(__builtin_bit_cast(std::uint64_t, mean_square) >> 53) - kBias / 2;
  const long bounded = exponent < -kMost ? -kMost : exponent > kMost ? kMost : exponent;
  return __builtin_bit_cast(float, static_cast<std::uint32_t>(bounded + 127) << 23);
}

void prepare_panel(float* panel, size_t kc) {
  TANDEM_PRECONDITION(kc != 0 && kc % kPairedStep == 0);
  float* const weights = panel + kHeaderFloats;
  double squares[kPairedNR] = {};
  unsigned zeros[kPairedNR] = {};
  for (const float* row = weights; row != weights + kc * kPairedNR; row += kPairedNR) {
    for (size_t j = 0; j < kPairedNR; ++j) {
      squares[j] += static_cast<double>(row[j]) * row[j];
      zeros[j] += row[j] == 0 ? 1 : 0;
    }
  }
  // A very sparse matrix may only select or count, which the plain sum does exactly.
  bool takes_pairs = true;
  float factors[kPairedNR];
  for (size_t j = 0; j < kPairedNR; ++j) {
    const bool is_finite = squares[j] <= DBL_MAX;
    const float scale = is_finite ? scale_for(squares[j] / static_cast<double>(kc)) : 1;
    takes_pairs &= is_finite && (16 * zeros[j] < 15 * kc || zeros[j] == kc);
    factors[j] = 1 / scale;
    panel[j] = zeros[j] == kc ? 0 : scale;
  }
  for (size_t j = 0; j < kPairedNR; j += kHalfPanel) {
    const __m256 factor = _mm256_loadu_ps(factors + j);
    __m256 products{};
    for (float* step = weights + j; step < weights + kc * kPairedNR;
         step += kPairedStep * kPairedNR) {
      __m256 w[kPairedStep];
      TANDEM_UNROLL for (size_t k = 0; k < kPairedStep; ++k) {
        w[k] = _mm256_loadu_ps(step + k * kPairedNR) * factor;
        _mm256_storeu_ps(step + k * kPairedNR, w[k]);
      }
      products += w[0] * w[1] - w[4] * w[5];
    }
    _mm256_storeu_ps(panel + kPairedNR + j, takes_pairs ? products : _mm256_set1_ps(kNan));
  }
}

template <bool IsGated>
struct SourceRow {
  TANDEM_INLINE __m256 at(size_t k) const {
    const __m256 x = _mm256_loadu_ps(data + k);
    return IsGated ? x * _mm256_loadu_ps(gates + k) : x;
  }

  const float* data;
  const float* gates;
};

/// For a row whose squares leave float32's range. Returns what to multiply it by.
template <class Row>
[[gnu::noinline]] float scale_unusual_row(const GemmArgs& args, Row row, RowFacts& facts,
                                          size_t index) {
  __m256 nonzero{};
  for (const Segment* part = args.segments; part != args.segments + args.segment_count; ++part) {
    for (size_t k = 0; k < part->length; k += kPairedStep)
      nonzero =
          _mm256_or_ps(nonzero, _mm256_cmp_ps(row.at(part->offset + k), __m256{}, _CMP_NEQ_UQ));
  }
  if (_mm256_movemask_ps(nonzero) == 0) {
    facts.least_results[index] = facts.scales[index] = 0;
    return 1;
  }
  double squares = 0;
  for (const Segment* part = args.segments; part != args.segments + args.segment_count; ++part) {
    for (size_t k = 0; k < part->length; k += kPairedStep) {
      const __m256 x = row.at(part->offset + k);
      for (size_t i = 0; i < kPairedStep; ++i) squares += static_cast<double>(x[i]) * x[i];
    }
  }
  facts.least_results[index] = kNan;
  facts.scales[index] = squares <= DBL_MAX ? scale_for(squares / static_cast<double>(args.kc)) : 1;
  return 1 / facts.scales[index];
}

/// Writes the rows' scales, and gives their inverses.
template <class Row>
TANDEM_INLINE void measure_rows(const GemmArgs& args, const Row (&rows)[kPairedMR], RowFacts& facts,
                                float (&factors)[kPairedMR]) {
  __m256 squares[kPairedMR] = {};
  for (const Segment* part = args.segments; part != args.segments + args.segment_count; ++part) {
    for (size_t k = part->offset, end = k + part->length; k < end; k += kPairedStep) {
      TANDEM_UNROLL for (size_t i = 0; i < kPairedMR; ++i) {
        const __m256 x = rows[i].at(k);
        squares[i] = _mm256_fmadd_ps(x, x, squares[i]);
      }
    }
  }
  const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(squares[0], squares[1]),
                                       _mm256_hadd_ps(squares[2], squares[3]));
  const __m128 means = (_mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1)) *
                       (1 / static_cast<float>(args.kc));
  // As scale_for.
  using Exponents [[gnu::vector_size(16)]] = unsigned;
  const Exponents half = __builtin_bit_cast(Exponents, means) >> 24;
  _mm_storeu_ps(facts.scales, __builtin_bit_cast(__m128, (half + 64) << 23));
  _mm_storeu_ps(factors, __builtin_bit_cast(__m128, (190 - half) << 23));
  const int usual =
      _mm_movemask_ps(__builtin_bit_cast(__m128, (means > 0x1p-80F) & (means < 0x1p80F)));
  if (usual == (1 << kPairedMR) - 1) [[likely]]
    return;
  for (size_t i = 0; i < kPairedMR; ++i) {
    if ((usual >> i & 1) == 0) factors[i] = scale_unusual_row(args, rows[i], facts, i);
  }
}

template <bool IsGated>
void prepare_tiles(const GemmArgs& given, const simd::RowGates& gates, float* workspace) {
  const GemmArgs args = given;  // Stores cannot alias a local copy.
  const Workspace space(args, workspace);
  const __m128 least = _mm_sqrt_ps(_mm_set1_ps(static_cast<float>(args.kc))) * kLeastResult;
  for (size_t tile = 0; tile < space.tiles; ++tile) {
    SourceRow<IsGated> rows[kPairedMR] = {};
    TANDEM_UNROLL for (size_t i = 0; i < kPairedMR; ++i) {
      const size_t row = tile * kPairedMR + i < args.m ? tile * kPairedMR + i : args.m - 1;
      rows[i].data =
          args.a + (args.a_offsets != nullptr ? args.a_offsets[row] : row * args.a_stride);
      if (IsGated)
        rows[i].gates = gates.factors + (gates.first_row + row) / gates.image_rows * gates.stride;
    }
    RowFacts& facts = space.facts[tile];
    _mm_storeu_ps(facts.least_results, least);
    float factors[kPairedMR];
    measure_rows(args, rows, facts, factors);

    __m128 own_products{};
    const Segment* part = args.segments;
    size_t at = part->offset;
    for (size_t k = 0; k < space.depth; k += space.block_depth) {
      float* to = space.block(k, tile);
      __m256 products[kPairedMR] = {};
      for (size_t left = space.depth_from(k); left != 0;) {
        if (at == part->offset + part->length) at = (++part)->offset;
        const size_t rest = part->offset + part->length - at;
        const size_t end = at + (rest < left ? rest : left);
        for (left -= end - at; at != end; at += kPairedStep) {
          TANDEM_UNROLL for (size_t i = 0; i < kPairedMR; ++i, to += kPairedStep) {
            const __m256 x = rows[i].at(at) * factors[i];
            _mm256_storeu_ps(to, x);
            products[i] = _mm256_fmadd_ps(x, _mm256_movehdup_ps(x), products[i]);
          }
        }
      }
      // The first lane of each half of each row.
      const __m256 firsts = _mm256_shuffle_ps(_mm256_unpacklo_ps(products[0], products[1]),
                                              _mm256_unpacklo_ps(products[2], products[3]), 0x44);
      own_products += _mm256_castps256_ps128(firsts) - _mm256_extractf128_ps(firsts, 1);
    }
    _mm_storeu_ps(facts.own_products, own_products);
  }
}

void prepare_rows(const GemmArgs& args, const simd::RowGates& gates, float* workspace) {
  TANDEM_PRECONDITION(args.m != 0 && args.kc != 0 && args.segment_count != 0);
  for (size_t i = 0; i < args.segment_count; ++i)
    TANDEM_PRECONDITION(args.segments[i].length % kPairedStep == 0);
  (gates.factors != nullptr ? prepare_tiles<true> : prepare_tiles<false>)(args, gates, workspace);
}

// The loop uses all 16 registers, and compilers spill some if they may choose the order.

TANDEM_INLINE void add_single(PairedTile& sums, const float* a, const float* panel) {
  const __m256 low = _mm256_loadu_ps(panel);
  const __m256 high = _mm256_loadu_ps(panel + kHalfPanel);
  TANDEM_UNROLL for (size_t i = 0; i < kPairedMR; ++i) {
    __m256 x;
    asm volatile("vbroadcastss %3, %2; vfmadd231ps %2, %4, %0; vfmadd231ps %2, %5, %1"
                 : "+x"(sums[i][0]), "+x"(sums[i][1]), "=&x"(x)
                 : "m"(a[i * kPairedStep]), "x"(low), "x"(high));
  }
}

/// Every other pair goes as (x0 - w1)(w0 - x1). That turns the sign of its x0 x1 and w0 w1, which
/// would otherwise pile up in the sum where numbers are all positive, as after a Relu.
template <bool Subtracts>
TANDEM_INLINE void add_pair(PairedTile& sums, const float* a, const float* panel) {
  __m256 w[4];
  TANDEM_UNROLL for (size_t j = 0; j < 4; ++j) w[j] = _mm256_loadu_ps(panel + j * kHalfPanel);
  TANDEM_UNROLL for (size_t i = 0; i < kPairedMR; ++i) {
    __m256 x0, x1, left, right;
#define TANDEM_PAIR(op)                                                                        \
  asm volatile(                                                                                \
      "vbroadcastss %6, %2; vbroadcastss %7, %3;" op " %10, %2, %4;" op                        \
      " %3, %8, %5; vfmadd231ps %4, %5, %0;" op " %11, %2, %2;" op                             \
      " %3, %9, %3; vfmadd231ps %2, %3, %1"                                                    \
      : "+x"(sums[i][0]), "+x"(sums[i][1]), "=&x"(x0), "=&x"(x1), "=&x"(left), "=&x"(right)    \
      : "m"(a[i * kPairedStep]), "m"(a[i * kPairedStep + 1]), "x"(w[0]), "x"(w[1]), "x"(w[2]), \
        "x"(w[3]))
    if constexpr (Subtracts) {  // NOLINT(bugprone-branch-clone): the check does not read assembly.
      TANDEM_PAIR("vsubps");
    } else {
      TANDEM_PAIR("vaddps");
    }
#undef TANDEM_PAIR
  }
}

TANDEM_INLINE void load_tile(PairedTile& sums, const float* source) {
  TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i) sums[i / 2][i % 2] =
      _mm256_loadu_ps(source + i * kHalfPanel);
}

TANDEM_INLINE void store_tile(float* destination, const PairedTile& sums) {
  TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i)
      _mm256_storeu_ps(destination + i * kHalfPanel, sums[i / 2][i % 2]);
}

/// How many times its row's least result each column of a panel must reach. A result of tiny
/// weights is itself tiny, so it does not outweigh the errors of the other columns.
struct ColumnDemands {
  explicit ColumnDemands(const float* scales) {
    const __m256 low = _mm256_loadu_ps(scales);
    const __m256 high = _mm256_loadu_ps(scales + kHalfPanel);
    __m256 largest = _mm256_max_ps(low, high);
    largest = _mm256_max_ps(largest, _mm256_permute2f128_ps(largest, largest, 1));
    largest = _mm256_max_ps(largest, _mm256_permute_ps(largest, 0x4e));
    largest = _mm256_max_ps(largest, _mm256_permute_ps(largest, 0xb1)) * (1 / kScaleSpread);
    halves[0] = _mm256_max_ps(largest / low, _mm256_set1_ps(1));
    halves[1] = _mm256_max_ps(largest / high, _mm256_set1_ps(1));
  }

  __m256 halves[2];
};

TANDEM_INLINE bool reaches(__m256 sums, __m256 least) {
  const __m256 magnitudes = _mm256_andnot_ps(_mm256_set1_ps(-0.F), sums);
  return _mm256_movemask_ps(_mm256_cmp_ps(magnitudes, least, _CMP_GE_OQ)) != 0;
}

/// Replaces the sums of those rows of a tile that cannot be trusted, and only those, so that no
/// row's result depends on another row.
[[gnu::noinline]] void sum_without_pairs(const Workspace& space, size_t tile, const float* panel,
                                         const ColumnDemands& demands, float* sums) {
  unsigned doubtful = 0;
  for (size_t i = 0; i < kPairedMR; ++i) {
    const float least = space.facts[tile].least_results[i];
    const float* row = sums + i * kPairedNR;
    if (!reaches(_mm256_loadu_ps(row), demands.halves[0] * least) &&
        !reaches(_mm256_loadu_ps(row + kHalfPanel), demands.halves[1] * least))
      doubtful |= 1U << i;
  }
  if (doubtful == 0) return;
  PairedTile plain = {};
  for (size_t k = 0; k < space.depth; k += space.block_depth) {
    const float* a = space.block(k, tile);
    for (const float* end = a + space.depth_from(k) * kPairedMR; a != end;
         a += kPairedMR * kPairedStep) {
      TANDEM_UNROLL for (size_t i = 0; i < kPairedStep; ++i, panel += kPairedNR)
          add_single(plain, a + i, panel);
    }
  }
  TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i) {
    if ((doubtful >> i / 2 & 1) != 0) _mm256_storeu_ps(sums + i * kHalfPanel, plain[i / 2][i % 2]);
  }
}

/// Scales a row of sums back, and does the rest of what GemmArgs asks.
class PairedEpilogue {
 public:
  explicit PairedEpilogue(const GemmArgs& args) : args_(args) {
    TANDEM_PRECONDITION(args.m != 0 && args.nr != 0 && args.nr <= kPairedNR);
    TANDEM_PRECONDITION(args.kc != 0 && args.kc % kPairedStep == 0);
    for (size_t j = 0; args.bias != nullptr && j < args.nr; ++j) bias_[j] = args.bias[j];
  }

  TANDEM_INLINE void finish_tile(size_t row, const PairedTile& sums, const float* scales) const {
    PairedTile y;
    TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i) {
      const size_t column = i % 2 * kHalfPanel;
      y[i / 2][i % 2] =
          _mm256_fmadd_ps(sums[i / 2][i % 2], _mm256_loadu_ps(args_.panel + column) * scales[i / 2],
                          _mm256_loadu_ps(bias_ + column));
    }
    if (args_.nr != kPairedNR || row + kPairedMR > args_.m) {
      float spilled[kPairedMR * kPairedNR];
      store_tile(spilled, y);
      return finish_ragged(row, spilled);
    }
    if (args_.addend != nullptr) {
      TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i) y[i / 2][i % 2] +=
          _mm256_loadu_ps(args_.addend + (row + i / 2) * args_.addend_stride + i % 2 * kHalfPanel);
    }
    if (args_.clamp.min != -simd::kInfinity || args_.clamp.max != simd::kInfinity) {
      TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i) y[i / 2][i % 2] =
          clamped(y[i / 2][i % 2]);
    }
    const size_t stride = args_.output_stride;
    float* const output = args_.output + row * stride;
    TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i)
        _mm256_storeu_ps(output + i / 2 * stride + i % 2 * kHalfPanel, y[i / 2][i % 2]);
  }

  TANDEM_INLINE void prefetch_tile(size_t row) const {
    TANDEM_UNROLL for (size_t i = row; i < row + kPairedMR; ++i) {
      __builtin_prefetch(args_.output + i * args_.output_stride + kPairedNR - 1);
      if (args_.addend != nullptr)
        __builtin_prefetch(args_.addend + i * args_.addend_stride + kPairedNR - 1);
    }
  }

 private:
  TANDEM_INLINE __m256 clamped(__m256 y) const {
    return _mm256_min_ps(_mm256_set1_ps(args_.clamp.max),
                         _mm256_max_ps(_mm256_set1_ps(args_.clamp.min), y));
  }

  [[gnu::noinline]] void finish_ragged(size_t row, const float* y) const {
    for (size_t i = row; i < row + kPairedMR && i < args_.m; ++i, y += kPairedNR) {
      float* output = args_.output + i * args_.output_stride;
      const float* addend =
          args_.addend != nullptr ? args_.addend + i * args_.addend_stride : nullptr;
      size_t j = 0;
      for (; j + kHalfPanel <= args_.nr; j += kHalfPanel) {
        const __m256 sum = _mm256_loadu_ps(y + j);
        _mm256_storeu_ps(output + j,
                         clamped(addend != nullptr ? sum + _mm256_loadu_ps(addend + j) : sum));
      }
      for (; j < args_.nr; ++j)
        output[j] = clamped(_mm256_set1_ps(addend != nullptr ? y[j] + addend[j] : y[j]))[0];
    }
  }

  const GemmArgs args_;
  float bias_[kPairedNR] = {};
};

void paired_gemm(const GemmArgs& args, float* workspace) {
  const PairedEpilogue epilogue(args);
  const Workspace space(args, workspace);
  const ColumnDemands demands(args.panel);
  const float* const own_products = args.panel + kPairedNR;
  const float* const weights = args.panel + kHeaderFloats;
  // Sums that start from NaN are all made again, so they need no steps.
  const bool takes_pairs = __builtin_isnan(own_products[0]) == 0;
  const size_t steps = space.tiles * (space.depth / kPairedStep);
  // The address is an integer because it may pass the end of the weights.
  auto ahead = reinterpret_cast<std::uintptr_t>(args.next_weights);
  const size_t ahead_step = (args.next_weights_size * sizeof(float) + steps - 1) / steps;
  const float* a = space.rows;
  for (size_t k = 0; k < space.depth; k += space.block_depth) {
    const float* const block = weights + k * kPairedNR;
    const float* const end = block + (takes_pairs ? space.depth_from(k) * kPairedNR : 0);
    const bool is_last = k + space.block_depth >= space.depth;
    for (size_t tile = 0; tile < space.tiles; ++tile) {
      const RowFacts& facts = space.facts[tile];
      float* const partial = space.sums + tile * kPairedMR * kPairedNR;
      PairedTile sums;
      if (k != 0) {
        load_tile(sums, partial);
      } else {
        TANDEM_UNROLL for (size_t i = 0; i < 2 * kPairedMR; ++i) sums[i / 2][i % 2] =
            -_mm256_loadu_ps(own_products + i % 2 * kHalfPanel) - facts.own_products[i / 2];
      }
      if (is_last) epilogue.prefetch_tile(tile * kPairedMR);
      for (const float* w = block; w != end;
           w += kPairedStep * kPairedNR, a += kPairedStep * kPairedMR, ahead += ahead_step) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        add_pair<false>(sums, a, w);
        add_single(sums, a + 2, w + 2 * kPairedNR);
        add_single(sums, a + 3, w + 3 * kPairedNR);
        add_pair<true>(sums, a + 4, w + 4 * kPairedNR);
        add_single(sums, a + 6, w + 6 * kPairedNR);
        add_single(sums, a + 7, w + 7 * kPairedNR);
      }
      if (!is_last) {
        store_tile(partial, sums);
        continue;
      }
      bool is_trusted = true;
      TANDEM_UNROLL for (size_t i = 0; i < kPairedMR; ++i) is_trusted &=
          reaches(sums[i][0], demands.halves[0] * facts.least_results[i]);
      if (!is_trusted) [[unlikely]] {
        store_tile(partial, sums);
        sum_without_pairs(space, tile, weights, demands, partial);
        load_tile(sums, partial);
      }
      epilogue.finish_tile(tile * kPairedMR, sums, facts.scales);
    }
  }
}

void thin_gemm(const GemmArgs& args, float* workspace) {
  const PairedEpilogue epilogue(args);
  GemmArgs plain = args;
  plain.nr = plain.output_stride = kPairedNR;
  plain.panel += kHeaderFloats;
  plain.bias = plain.addend = nullptr;
  plain.output = workspace;
  plain.clamp = {};
  kAvx2.gemm(plain);
  __builtin_memset(workspace + args.m * kPairedNR, 0,
                   -args.m % kPairedMR * kPairedNR * sizeof(float));
  static constexpr float kUnscaled[kPairedMR] = {1, 1, 1, 1};
  for (size_t row = 0; row < args.m; row += kPairedMR) {
    PairedTile sums;
    load_tile(sums, workspace + row * kPairedNR);
    epilogue.finish_tile(row, sums, kUnscaled);
  }
}

}  // namespace

constinit const simd::PairedKernels kAvx2Paired{prepare_panel, prepare_rows, paired_gemm,
                                                thin_gemm};

}  // namespace tandem::x86
