#include "x86/avx2_byte_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Avx2Bytes : Avx2ByteBase<Avx2Bytes> {};

/// Multiplications bound the loop. A word takes two, and one and a half if it joins its neighbour.
/// With intrinsics, GCC 12 would copy each sum to another register and back.
struct Avx2SmallWeights : Avx2Bytes {
  static constexpr bool kReadsMarks = true;
  static constexpr size_t kMR[] = {6, 4};
  alignas(sizeof(Shorts)) static constexpr Shorts kOnes = Shorts{} + 1;

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void add_two_words(Ints (&sums)[MR][NV],
                                          const simd::Byte* const (&a_rows)[MR], size_t k,
                                          const int* panel) {
    Ints weights[2 * NV];
    TANDEM_UNROLL for (size_t j = 0; j < 2 * NV; ++j) weights[j] =
        simd::load_as<Avx2SmallWeights, Ints>(panel + j * kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      const Ints first = Ints{} + simd::load_as<Avx2SmallWeights, int>(a_rows[i] + k);
      const Ints second =
          Ints{} + simd::load_as<Avx2SmallWeights, int>(a_rows[i] + k + simd::kWordBytes);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
        Shorts a;
        Shorts b;
        asm("vpmaddubsw %4, %3, %1; vpmaddubsw %6, %5, %2; vpaddw %2, %1, %1;"
            "vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
            : "+x"(sums[i][j]), "=&x"(a), "=x"(b)
            : "x"(first), "x"(weights[j]), "x"(second), "x"(weights[NV + j]), "m"(kOnes));
      }
    }
  }

  /// A word that would saturate goes as its even and its odd bytes.
  template <bool Splits, size_t MR, size_t NV>
  TANDEM_INLINE static void add_word(Ints (&sums)[MR][NV], const simd::Byte* const (&a_rows)[MR],
                                     size_t k, const int* panel) {
    const auto add = [&](Ints kept) __attribute__((always_inline)) {
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
        const Ints weights = simd::load_as<Avx2SmallWeights, Ints>(panel + j * kLanes) & kept;
        TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
          Shorts pairs;
          asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
              : "+x"(sums[i][j]), "=x"(pairs)
              : "x"(Ints{} + simd::load_as<Avx2SmallWeights, int>(a_rows[i] + k)), "x"(weights),
                "m"(kOnes));
        }
      }
    };
    constexpr int kEvenBytes = 0x00ff00ff;
    add(Ints{} + (Splits ? kEvenBytes : -1));
    if constexpr (Splits) add(Ints{} + ~kEvenBytes);
  }

  template <size_t MR, size_t NV>
  TANDEM_INLINE static void accumulate(Ints (&sums)[MR][NV], const simd::Byte* const (&a_rows)[MR],
                                       size_t k, size_t end, const int*& panel,
                                       simd::Prefetcher& ahead, const simd::Byte*& marks) {
    const auto advance = [&](size_t words) __attribute__((always_inline)) {
      // The loop has no slot to spare for a second prefetch.
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
      ahead.address += simd::kPrefetchesPerStep * words * ahead.step;
      k += words * simd::kWordBytes;
      panel += words * NV * kLanes;
    };
    while (k != end) {
      const size_t mark = *marks;
      const size_t room = (end - k) / (2 * simd::kWordBytes);
      if (mark == simd::kSaturates) {
        add_word<true>(sums, a_rows, k, panel);
      } else if (mark == 0 || room == 0) {
        add_word<false>(sums, a_rows, k, panel);
      } else {
        const size_t words = 2 * (mark < room ? mark : room);
        const size_t stop = k + words * simd::kWordBytes;
        do {
          add_two_words(sums, a_rows, k, panel);
          advance(2);
        } while (k != stop);
        marks += words;
        continue;
      }
      advance(1);
      ++marks;
    }
  }
};

/// The assembler alone needs to know the instruction, so this file serves AVX-VNNI too.
struct AvxVnni : Avx2Bytes {
  static constexpr size_t kMR[] = {8, 6};

  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(x), "x"(w));
    return sums;
  }

  template <class... Arguments>
  TANDEM_INLINE static void accumulate(Arguments&&... arguments) {
    simd::accumulate_words<AvxVnni>(arguments...);
  }
};

/// Lets the float GEMM multiply pairs of 16-bit numbers, since it only moves what it does not
/// multiply.
struct Avx2Pairs {
  using Floats = Avx2Bytes::Floats;
  static constexpr size_t kLanes = Avx2Bytes::kLanes;
  static constexpr size_t kMR[] = {6, 6};

  static Floats load(const float* source) { return _mm256_loadu_ps(source); }
  static void store(float* destination, Floats x) { _mm256_storeu_ps(destination, x); }
  static Floats load_first(const float* source, size_t count) {
    return Floats(Avx2Bytes::load_first(source, count * sizeof(float)));
  }
  static void store_first(float* destination, Floats x, size_t count) {
    __builtin_memcpy(destination, &x, count * sizeof(float));
  }
  static Floats broadcast(float x) { return _mm256_set1_ps(x); }
  static Floats min(Floats a, Floats b) { return Avx2Bytes::min(a, b); }
  static Floats max(Floats a, Floats b) { return Avx2Bytes::max(a, b); }
  TANDEM_INLINE static Floats fma(Floats x, Floats w, Floats sums) {
    Floats products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(x), "x"(w));
    return sums;
  }
  template <class... Arguments>
  TANDEM_INLINE static void accumulate(Arguments&&... arguments) {
    simd::accumulate_by_broadcast<Avx2Pairs>(arguments...);
  }
};

void transform_byte_tiles(const simd::Byte* image, size_t row_stride, size_t channels, size_t tiles,
                          float* operands, size_t point_stride) {
  using V = Avx2Bytes;
  constexpr size_t kAtOnce = sizeof(__m128i);
  TANDEM_PRECONDITION(channels >= kAtOnce && channels % 2 == 0);
  const auto transform = [](V::Shorts(&d)[4]) __attribute__((always_inline)) {
    const V::Shorts second = d[1];
    d[0] -= d[2];
    d[1] += d[2];
    d[2] -= second;
    d[3] = second - d[3];
  };
  for (size_t tile = 0; tile < tiles; ++tile, image += 2 * channels, operands += channels / 2) {
    for (size_t next = 0; next < channels; next += kAtOnce) {
      // The last vector overlaps the one before it.
      const size_t c = next + kAtOnce <= channels ? next : channels - kAtOnce;
      V::Shorts rows[4][4];
      TANDEM_UNROLL for (size_t y = 0; y < 4; ++y) {
        TANDEM_UNROLL for (size_t x = 0; x < 4; ++x) rows[y][x] = V::Shorts(_mm256_cvtepu8_epi16(
            simd::load_as<V, __m128i>(image + y * row_stride + x * channels + c)));
        transform(rows[y]);
      }
      TANDEM_UNROLL for (size_t x = 0; x < 4; ++x) {
        V::Shorts column[] = {rows[0][x], rows[1][x], rows[2][x], rows[3][x]};
        transform(column);
        TANDEM_UNROLL for (size_t y = 0; y < 4; ++y) simd::store_bytes<V>(
            operands + (4 * y + x) * point_stride + c / 2, column[y], sizeof column[y]);
      }
    }
  }
}

template <size_t NV = simd::kMaxNV<Avx2Bytes>>
void finish_byte_line(const simd::QGemmArgs& args, const float* products, size_t point_stride,
                      bool is_lower) {
  using V = Avx2Bytes;
  if constexpr (NV > 1) {
    if (args.nr <= (NV - 1) * V::kLanes)
      return finish_byte_line<NV - 1>(args, products, point_stride, is_lower);
  }
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= NV * V::kLanes && args.row_sums == nullptr);
  // Sums may wrap around on their way.
  using Words [[gnu::vector_size(32)]] = unsigned;
  constexpr size_t kPixels = V::kMR[NV - 1];
  simd::QGemmEpilogue<V, NV> epilogue(args);
  if (is_lower) products += 4 * point_stride;
  for (size_t pixel = 0; pixel < args.m; pixel += kPixels) {
    const size_t count = args.m - pixel < kPixels ? args.m - pixel : kPixels;
    V::Ints sums[kPixels][NV];
    for (size_t i = 0; i < count; i += 2) {
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j, products += V::kLanes) {
        Words m[4];
        TANDEM_UNROLL for (size_t x = 0; x < 4; ++x) {
          const auto at = [&](size_t y) {
            return simd::load_as<V, Words>(products + (4 * y + x) * point_stride);
          };
          const Words rest = at(1) + at(2);
          m[x] = is_lower ? at(0) - rest : at(0) + rest;
        }
        sums[i][j] = simd::wrapping_sum<V>(V::Ints(m[0] + m[1] + m[2]) >> 2, epilogue.offsets[j]);
        sums[i + 1][j] =
            simd::wrapping_sum<V>(V::Ints(m[1] - m[2] - m[3]) >> 2, epilogue.offsets[j]);
      }
    }
    epilogue.finish_rows(pixel, count, reinterpret_cast<const int*>(sums));
  }
}

constexpr double kMultiplicationsPerNs = 70;
constexpr simd::ByteWinogradKernels kByteWinograd{simd::tiling_of<Avx2Pairs>(kMultiplicationsPerNs),
                                                  transform_byte_tiles, simd::gemm<Avx2Pairs>,
                                                  finish_byte_line<>};
constexpr double kVnniMultiplicationsPerNs = 170;

}  // namespace

// A shuffle looks up 16 entries, and gives 0 for a negative index. An index falls by 16 for each
// row of its half of the table, so it meets all rows up to its own. Each holds its change from the
// last.
void look_up_by_shuffles(const simd::Byte* table, const simd::Byte* input, simd::Byte* output,
                         size_t length) {
  using V = Avx2Bytes;
  constexpr size_t kRow = sizeof(__m128i);
  constexpr size_t kHalf = 128 / kRow;
  const auto row = [table](size_t index) {
    return _mm256_broadcastsi128_si256(simd::load_as<V, __m128i>(table + index * kRow));
  };
  __m256i changes[2 * kHalf];
  for (size_t i = 0; i < 2 * kHalf; ++i) changes[i] = i % kHalf == 0 ? row(i) : row(i) ^ row(i - 1);
  size_t at = 0;
  for (; at + sizeof(__m256i) <= length; at += sizeof(__m256i)) {
    __m256i low = simd::load_as<V, __m256i>(input + at);
    __m256i high = low ^ _mm256_set1_epi8(-128);
    __m256i entries{};
    TANDEM_UNROLL for (size_t i = 0; i < kHalf; ++i) {
      entries ^=
          _mm256_shuffle_epi8(changes[i], low) ^ _mm256_shuffle_epi8(changes[kHalf + i], high);
      low = _mm256_subs_epi8(low, _mm256_set1_epi8(kRow));
      high = _mm256_subs_epi8(high, _mm256_set1_epi8(kRow));
    }
    simd::store_bytes<V>(output + at, entries, sizeof entries);
  }
  for (; at < length; ++at) output[at] = table[input[at]];
}

constinit const simd::IntegerKernels kAvx2Bytes = simd::make_integer_kernels<Avx2Bytes>(
    "avx2", kMultiplicationsPerNs, look_up_by_shuffles, &kAvx2Outliers, &kByteWinograd,
    simd::qgemm<Avx2SmallWeights>);
constinit const simd::IntegerKernels kAvxVnni =
    simd::make_integer_kernels<AvxVnni>("avxvnni", kVnniMultiplicationsPerNs, look_up_by_shuffles);

}  // namespace tandem::x86
