#include <immintrin.h>

#include "x86/amx.hpp"
#include "x86/byte_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Vnni : ByteBase<Vnni> {
  using Ints [[gnu::vector_size(64)]] = int;
  using Floats [[gnu::vector_size(64)]] = float;
  using Bytes [[gnu::vector_size(64)]] = simd::Byte;
  static constexpr size_t kLanes = 16;
  static constexpr size_t kMR[] = {8, 8, 8, 6};

  // The unmasked forms start from an undefined vector, which GCC 12 warns about.
  static constexpr __mmask16 kAll = 0xffff;

  static __mmask64 first(size_t count) { return (__mmask64{1} << count) - 1; }
  static Bytes load_first(const void* source, size_t count) {
    return Bytes(_mm512_maskz_loadu_epi8(first(count), source));
  }
  static void store_range(void* destination, Bytes x, size_t begin, size_t count) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the start may lie before the tensor's.
    void* start = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(destination) - begin);
    _mm512_mask_storeu_epi8(start, first(count) << begin, __m512i(x));
  }

  /// With the intrinsic, GCC 12 copies each sum to another register and back.
  TANDEM_INLINE static Ints dot(Ints sums, Ints x, Ints w) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
    return sums;
  }
  static Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(kAll, a, b); }
  static Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(kAll, a, b); }
  static Ints round(Floats x) { return Ints(_mm512_maskz_cvtps_epi32(kAll, x)); }
  static Ints widen(const void* source, simd::Byte flip) {
    return Ints(_mm512_maskz_cvtepu8_epi32(kAll, simd::load_as<Vnni, __m128i>(source))) ^ flip;
  }
  static Bytes straighten(Bytes x) {
    return Bytes(__builtin_shufflevector(Ints(x), Ints(x), 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14,
                                         3, 7, 11, 15));
  }
  TANDEM_INLINE static void interleave(const Bytes (&x)[4], Ints (&words)[4]) {
    const __m512i low = _mm512_unpacklo_epi8(__m512i(x[0]), __m512i(x[1]));
    const __m512i high = _mm512_unpackhi_epi8(__m512i(x[0]), __m512i(x[1]));
    const __m512i next_low = _mm512_unpacklo_epi8(__m512i(x[2]), __m512i(x[3]));
    const __m512i next_high = _mm512_unpackhi_epi8(__m512i(x[2]), __m512i(x[3]));
    words[0] = Ints(_mm512_unpacklo_epi16(low, next_low));
    words[1] = Ints(_mm512_unpackhi_epi16(low, next_low));
    words[2] = Ints(_mm512_unpacklo_epi16(high, next_high));
    words[3] = Ints(_mm512_unpackhi_epi16(high, next_high));
  }
  TANDEM_INLINE static Bytes narrow(const Ints (&q)[4], Ints zero) {
    const __m512i low = _mm512_packs_epi32(__m512i(q[0]), __m512i(q[1]));
    const __m512i high = _mm512_packs_epi32(__m512i(q[2]), __m512i(q[3]));
    return Bytes(_mm512_packus_epi16(_mm512_adds_epi16(low, __m512i(zero)),
                                     _mm512_adds_epi16(high, __m512i(zero))));
  }
};

template <size_t NV>
void finish_tiles(void* context, size_t row, size_t height, const void* sums) {
  constexpr size_t kRows = Vnni::kMR[NV - 1];
  auto& epilogue = *static_cast<simd::QGemmEpilogue<Vnni, NV>*>(context);
  for (size_t i = 0; i < height; i += kRows) {
    epilogue.finish_rows(row + i, height - i < kRows ? height - i : kRows,
                         static_cast<const int*>(sums) + i * NV * Vnni::kLanes);
  }
}

template <size_t NV = simd::kMaxNV<Vnni>>
void qgemm_in_tiles(const simd::QGemmArgs& args) {
  if constexpr (NV > 1) {
    if (args.nr <= (NV - 1) * Vnni::kLanes) return qgemm_in_tiles<NV - 1>(args);
  }
  constexpr size_t kWidth = NV * Vnni::kLanes;
  const size_t depth = args.kc / simd::kWordBytes;
  if (args.m < kLeastTileRows || depth < kTileSide) return simd::qgemm<Vnni, NV>(args);
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= kWidth && args.kc % simd::kWordBytes == 0);
  simd::QGemmEpilogue<Vnni, NV> epilogue(args);
  multiply_tiles({.is_bf16 = false,
                  .m = args.m,
                  .width = kWidth,
                  .depth = depth,
                  .unit = 1,
                  .a = args.a,
                  .a_stride = args.a_stride,
                  .a_offsets = args.a_offsets,
                  .segments = args.segments,
                  .segment_count = args.segment_count,
                  .panel = args.panel + simd::kHeaderRows * kWidth,
                  .initial = epilogue.offsets,
                  .next_weights = args.next_weights,
                  .next_weights_size = args.next_weights_size,
                  .finish = finish_tiles<NV>,
                  .context = &epilogue});
}

/// Permutes fetch the word that holds a byte's entry, first for the even bytes and then for the
/// odd.
void look_up_by_words(const simd::Byte* table, const simd::Byte* input, simd::Byte* output,
                      size_t length) {
  using Words [[gnu::vector_size(64)]] = std::uint16_t;
  constexpr size_t kBytes = sizeof(Words);
  constexpr __mmask64 kOddBytes = 0xaaaa'aaaa'aaaa'aaaa;
  __m512i parts[4];
  for (size_t i = 0; i < 4; ++i) parts[i] = _mm512_loadu_si512(table + i * kBytes);
  const auto entries_for_low_bytes = [&parts](Words x) {
    const auto index = __m512i(x >> 1);
    const auto words =
        Words(_mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(64)),
                                      _mm512_permutex2var_epi16(parts[0], index, parts[1]),
                                      _mm512_permutex2var_epi16(parts[2], index, parts[3])));
    return (x & 1) != 0 ? words >> 8 : words;
  };
  for (size_t at = 0; at < length; at += kBytes) {
    const __mmask64 present = length - at < kBytes ? Vnni::first(length - at) : ~__mmask64{};
    const auto x = Words(_mm512_maskz_loadu_epi8(present, input + at));
    _mm512_mask_storeu_epi8(output + at, present,
                            _mm512_mask_blend_epi8(kOddBytes, __m512i(entries_for_low_bytes(x)),
                                                   __m512i(entries_for_low_bytes(x >> 8) << 8)));
  }
}

constexpr double kMultiplicationsPerNs = 320;

consteval simd::IntegerKernels make_amx_kernels() {
  constexpr double kTileMultiplicationsPerNs = 1000;
  simd::IntegerKernels table =
      simd::make_integer_kernels<Vnni>("amx", kTileMultiplicationsPerNs, look_up_by_words);
  table.tiling.mr = kTileSide;
  table.qgemm = qgemm_in_tiles<>;
  return table;
}

}  // namespace

constinit const simd::IntegerKernels kVnni =
    simd::make_integer_kernels<Vnni>("vnni", kMultiplicationsPerNs, look_up_by_words);
constinit const simd::IntegerKernels kAmxBytes = make_amx_kernels();

}  // namespace tandem::x86
