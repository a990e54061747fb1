#include <emmintrin.h>

#include "x86/block_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Sse2Blocks : BlockBase<Sse2Blocks> {
  using Ints [[gnu::vector_size(16)]] = int;
  using Words [[gnu::vector_size(16)]] = unsigned;
  using Floats [[gnu::vector_size(16)]] = float;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kMR = 4;
  static constexpr unsigned kByteOffset = 0;

  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  TANDEM_INLINE static void narrow(const Ints (&x)[8], signed char* bytes) {
    for (size_t i = 0; i < 8; i += 4) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes + i * kLanes),
                       _mm_packs_epi16(_mm_packs_epi32(__m128i(x[i]), __m128i(x[i + 1])),
                                       _mm_packs_epi32(__m128i(x[i + 2]), __m128i(x[i + 3]))));
    }
  }
  template <bool IsSmall>
  TANDEM_INLINE static Ints dot(Ints sums, Ints w, Ints x) {
    const __m128i even_x = _mm_srai_epi16(_mm_slli_epi16(__m128i(x), 8), 8);
    const __m128i odd_x = _mm_srai_epi16(__m128i(x), 8);
    return sums + Ints(_mm_madd_epi16(__m128i(w & 0x00ff00ff), even_x)) +
           Ints(_mm_madd_epi16(_mm_srli_epi16(__m128i(w), 8), odd_x));
  }
};

}  // namespace

constinit const simd::BlockKernels kSse2Blocks = simd::make_block_kernels<Sse2Blocks>(20);

}  // namespace tandem::x86
