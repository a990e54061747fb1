// The outlier GEMM of integer_kernels.hpp. AVX2 multiplies unsigned with signed bytes, and adds the
// products in 16 bits. Here each such sum takes four products of a step: a pair from each of its
// two words. It cannot overflow if those four numbers of A are small enough together.
//
// A word that could make it overflow keeps only the low two bits of its numbers. The high bits
// become an outlier, which is multiplied by itself after the row's steps.
#include <utility>

#include "x86/avx2_byte_base.hpp"

namespace tandem::x86 {
namespace {

using simd::Byte;
using simd::kOutlierStep;
using simd::kWordBytes;

constexpr size_t kVectorBytes = sizeof(__m256i);
constexpr int kLowBits = 2;
constexpr int kLowMask = (1 << kLowBits) - 1;
/// For the positive numbers of a sum together, and for the negative ones. It leaves room for the
/// low bits of a pair. Signed weights reach -128, and those of centred rows 255.
template <bool IsCentred>
constexpr int kMostSum = INT16_MAX / (IsCentred ? 255 : 128) - 1 - 2 * kLowMask;

/// A row's list of these ends with one that is all zeros.
struct Outlier {
  int word;
  unsigned position;  ///< In bytes along the row.
  unsigned to_next;
};

/// A prepared row has its numbers, a vector of zeros or more, and then its outliers.
constexpr size_t start_of_outliers(size_t depth) {
  return ((depth + kVectorBytes - 1) / kVectorBytes + 1) * kVectorBytes;
}

/// An odd number of cache lines, so that the rows use all sets of the cache.
size_t prepared_row_bytes(size_t depth) {
  constexpr size_t kLine = 64;
  const size_t bytes = start_of_outliers(depth) + (depth / kWordBytes + 1) * sizeof(Outlier);
  return ((bytes + kLine - 1) / kLine | 1U) * kLine;
}

/// With intrinsics, GCC 12 would copy each sum to another register and back.
template <bool IsCentred>
struct Avx2Outliers : Avx2ByteBase<Avx2Outliers<IsCentred>> {
  using Ints = typename Avx2ByteBase<Avx2Outliers>::Ints;
  static constexpr bool kHasColumnSums = true;
  static constexpr size_t kLanes = kVectorBytes / kWordBytes;
  static constexpr size_t kMR[] = {6, 4};
  static constexpr int kOnes = 0x10001;

  TANDEM_INLINE static Ints broadcast(const void* word) {
    return Ints{} + simd::load_as<Avx2Outliers, int>(word);
  }
  TANDEM_INLINE static Ints products(Ints x, Ints weights) {
    return Ints(IsCentred ? _mm256_maddubs_epi16(__m256i(weights), __m256i(x))
                          : _mm256_maddubs_epi16(__m256i(x), __m256i(weights)));
  }

  template <size_t NV>
  TANDEM_INLINE static void add_step(Ints (&sums)[NV], const Byte* numbers,
                                     const Ints (&weights)[2 * NV]) {
    alignas(kVectorBytes) static constexpr int kFactors[] = {kOnes, kOnes, kOnes, kOnes,
                                                             kOnes, kOnes, kOnes, kOnes};
    const Ints first = broadcast(numbers);
    const Ints second = broadcast(numbers + kWordBytes);
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
      Ints a;
      Ints b;
      asm("vpmaddubsw %3, %4, %1; vpmaddubsw %5, %6, %2; vpaddw %2, %1, %1;"
          "vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
          : "+x"(sums[j]), "=&x"(a), "=x"(b)
          : "x"(IsCentred ? first : weights[j]), "x"(IsCentred ? weights[j] : first),
            "x"(IsCentred ? second : weights[NV + j]), "x"(IsCentred ? weights[NV + j] : second),
            "m"(kFactors));
    }
  }

  template <size_t NV>
  TANDEM_INLINE static void add_outlier(Ints (&sums)[NV], const Outlier*& outlier, const int* panel,
                                        Ints factors) {
    const int* const words = panel + outlier->position * (NV * kLanes / kWordBytes);
    const Ints x = broadcast(&outlier->word);
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
      Ints pairs = products(x, simd::load_as<Avx2Outliers, Ints>(words + j * kLanes));
      asm("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+x"(sums[j]), "+x"(pairs) : "x"(factors));
    }
    outlier =
        reinterpret_cast<const Outlier*>(reinterpret_cast<const Byte*>(outlier) + outlier->to_next);
  }

  /// Each turn takes one outlier of each row, or the zeros at the end of its list.
  template <size_t MR, size_t NV, size_t... Row>
  TANDEM_INLINE static void add_outliers(Ints (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                         size_t depth, const int* panel,
                                         std::index_sequence<Row...> /*rows*/) {
    const Outlier* next[]{
        reinterpret_cast<const Outlier*>(a_rows[Row] + start_of_outliers(depth))...};
    while ((next[Row]->to_next | ...) != 0)
      (add_outlier(sums[Row], next[Row], panel, Ints{} + (kOnes << kLowBits)), ...);
  }

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Ints (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int* panel,
                                       simd::Prefetcher& ahead) {
    for (const int* words = panel; k != end; k += kOutlierStep, words += 2 * NV * kLanes) {
      // The loop has no slot to spare for a second prefetch.
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
      ahead.address += 2 * simd::kPrefetchesPerStep * ahead.step;
      Ints weights[2 * NV];
      TANDEM_UNROLL for (size_t j = 0; j < 2 * NV; ++j) weights[j] =
          simd::load_as<Avx2Outliers, Ints>(words + j * kLanes);
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) add_step(sums[i], a_rows[i] + k, weights);
    }
    add_outliers(sums, a_rows, end, panel, std::make_index_sequence<MR>{});
  }
};

using Plain = Avx2Outliers<false>;

/// Joins a row's segments, less the centre and modulo 256. Gives the sum of the true differences.
TANDEM_INLINE int gather_row(const simd::QGemmArgs& args, size_t row, int centre, Byte* numbers) {
  const Byte* const a =
      args.a + (args.a_offsets != nullptr ? args.a_offsets[row] : row * args.a_stride);
  __m256i sums{};
  const auto take = [&](Plain::Bytes x, Byte* to) __attribute__((always_inline)) {
    sums += _mm256_sad_epu8(__m256i(x), __m256i{});
    simd::store_bytes<Plain>(to, x - static_cast<Byte>(centre), kVectorBytes);
  };
  for (size_t i = 0, count = args.segment_count; i < count; ++i) {
    const auto [offset, length] = args.segments[i];
    size_t k = 0;
    for (; k + kVectorBytes <= length; k += kVectorBytes)
      take(simd::load_as<Plain, Plain::Bytes>(a + offset + k), numbers + k);
    if (k != length) take(Plain::load_first(a + offset + k, length - k), numbers + k);
    numbers += length;
  }
  simd::store_bytes<Plain>(numbers, __m256i{}, kVectorBytes);
  const auto total = static_cast<size_t>(sums[0] + sums[1] + sums[2] + sums[3]);
  return static_cast<int>(total - args.kc * static_cast<size_t>(centre));
}

/// A bit for each of eight words. If two pairs are too large together, the larger one's word is an
/// outlier, and so is the other unless it is within half the limit.
template <bool IsCentred>
TANDEM_INLINE unsigned find_outliers(__m256i x, __m256i centres) {
  const auto weigh = [](__m256i magnitudes) __attribute__((always_inline)) {
    constexpr int kSwapWords = 0xb1;
    const __m256i pairs = _mm256_maddubs_epi16(magnitudes, _mm256_set1_epi8(1));
    return _mm256_add_epi16(pairs,
                            _mm256_min_epi16(pairs, _mm256_shuffle_epi32(pairs, kSwapWords)));
  };
  const __m256i sums = IsCentred ? _mm256_max_epi16(weigh(_mm256_subs_epu8(x, centres)),
                                                    weigh(_mm256_subs_epu8(centres, x)))
                                 : weigh(x);
  const __m256i fits = _mm256_cmpeq_epi32(
      _mm256_subs_epu16(sums, _mm256_set1_epi16(kMostSum<IsCentred>)), __m256i{});
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(fits))) ^ 0xffU;
}

template <bool IsCentred>
TANDEM_INLINE void split_off_outliers(Byte* numbers, size_t depth, int centre) {
  constexpr size_t kBytesOfMask = 64 * kWordBytes;
  const __m256i centres = _mm256_set1_epi8(static_cast<char>(centre));
  auto* outlier = reinterpret_cast<Outlier*>(numbers + start_of_outliers(depth));
  for (size_t first = 0; first < depth; first += kBytesOfMask) {
    const size_t length = depth - first < kBytesOfMask ? depth - first : kBytesOfMask;
    std::uint64_t words = 0;
    for (size_t i = (length + kVectorBytes - 1) / kVectorBytes; i-- > 0;) {
      const auto wrapped = simd::load_as<Plain, __m256i>(numbers + first + i * kVectorBytes);
      words = words << Plain::kLanes |
              find_outliers<IsCentred>(_mm256_add_epi8(wrapped, centres), centres);
    }
    for (; words != 0; words &= words - 1) {
      const size_t position = first + static_cast<size_t>(__builtin_ctzll(words)) * kWordBytes;
      const __m128i wrapped = _mm_cvtsi32_si128(simd::load_as<Plain, int>(numbers + position));
      const __m128i x = _mm_cvtepu8_epi16(_mm_add_epi8(wrapped, _mm256_castsi256_si128(centres)));
      const __m128i high =
          _mm_srai_epi16(_mm_sub_epi16(x, _mm_set1_epi16(static_cast<short>(centre))), kLowBits);
      _mm_storeu_si32(numbers + position, wrapped & _mm_set1_epi8(kLowMask));
      *outlier++ = {_mm_cvtsi128_si32(_mm_packs_epi16(high, high)), static_cast<unsigned>(position),
                    sizeof(Outlier)};
    }
  }
  *outlier = {};
}

template <bool IsCentred>
int prepare_rows(const simd::QGemmArgs& args, int zero_point, Byte* prepared, int* sums) {
  TANDEM_PRECONDITION(args.m != 0 && args.kc != 0 && args.kc % kWordBytes == 0);
  // Many activations have most numbers just above the zero point. With the centre this far inside,
  // those below it are never outliers. It also keeps the high bits of a pair within the limit.
  constexpr int kMargin = kMostSum<true> / 4;
  const int centre = !IsCentred                   ? 0
                     : zero_point < kMargin       ? kMargin
                     : zero_point > 255 - kMargin ? 255 - kMargin
                                                  : zero_point;
  const size_t depth = (args.kc + kOutlierStep - 1) / kOutlierStep * kOutlierStep;
  const size_t stride = prepared_row_bytes(depth);
  // A row is gathered one turn ahead, so that its stores have ended when it is tested.
  for (size_t row = 0; row <= args.m; ++row) {
    if (row != args.m) sums[row] = gather_row(args, row, centre, prepared + row * stride);
    if (row != 0) split_off_outliers<IsCentred>(prepared + (row - 1) * stride, depth, centre);
  }
  return centre;
}

}  // namespace

constinit const simd::OutlierKernels kAvx2Outliers{
    prepared_row_bytes,
    {prepare_rows<false>, simd::qgemm<Avx2Outliers<false>>},
    {prepare_rows<true>, simd::qgemm<Avx2Outliers<true>>}};

}  // namespace tandem::x86
