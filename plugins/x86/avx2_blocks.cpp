#include <immintrin.h>

#include "x86/block_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

template <class V>
struct Avx2BlockBase : BlockBase<V> {
  using Ints [[gnu::vector_size(32)]] = int;
  using Words [[gnu::vector_size(32)]] = unsigned;
  using Floats [[gnu::vector_size(32)]] = float;
  static constexpr size_t kLanes = 8;
  static constexpr size_t kMR = 4;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  TANDEM_INLINE static void narrow(const Ints (&x)[4], signed char* bytes) {
    const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(__m256i(x[0]), __m256i(x[1])),
                                             _mm256_packs_epi32(__m256i(x[2]), __m256i(x[3])));
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(bytes),
        _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
};

/// With 4-bit weights, a whole group's sums fit 16 bits: each has 16 terms of at most 15 * 127.
/// An 8-bit weight gives its sign to the input, so that two products cannot saturate.
struct Avx2Blocks : Avx2BlockBase<Avx2Blocks> {
  static constexpr unsigned kByteOffset = 128;

  static Ints add_pairs(__m256i x) { return Ints(_mm256_madd_epi16(x, _mm256_set1_epi16(1))); }

  template <bool IsSmall>
  TANDEM_INLINE static Ints dot(Ints sums, Ints w, Ints x) {
    if constexpr (IsSmall)
      return Ints(_mm256_add_epi16(__m256i(sums), _mm256_maddubs_epi16(__m256i(w), __m256i(x))));
    return sums + add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(w)),
                                                 _mm256_sign_epi8(__m256i(x), __m256i(w))));
  }

  template <bool IsSmall, size_t MR>
  TANDEM_INLINE static void finish(Ints (&sums)[MR][kNV]) {
    TANDEM_UNROLL for (size_t i = 0; i < (IsSmall ? MR : 0); ++i) {
      TANDEM_UNROLL for (size_t j = 0; j < kNV; ++j) sums[i][j] = add_pairs(__m256i(sums[i][j]));
    }
  }
};

/// The assembler alone needs to know the instruction, so this file serves AVX-VNNI too.
struct AvxVnniBlocks : Avx2BlockBase<AvxVnniBlocks> {
  static constexpr unsigned kByteOffset = 0;

  template <bool IsSmall>
  TANDEM_INLINE static Ints dot(Ints sums, Ints w, Ints x) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(w), "x"(x));
    return sums;
  }
};

}  // namespace

constinit const simd::BlockKernels kAvx2Blocks = simd::make_block_kernels<Avx2Blocks>(120);
constinit const simd::BlockKernels kAvxVnniBlocks = simd::make_block_kernels<AvxVnniBlocks>(160);

}  // namespace tandem::x86
