#include <immintrin.h>

#include "x86/block_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct VnniBlocks : BlockBase<VnniBlocks> {
  using Ints [[gnu::vector_size(64)]] = int;
  using Words [[gnu::vector_size(64)]] = unsigned;
  using Floats [[gnu::vector_size(64)]] = float;
  static constexpr size_t kLanes = 16;
  static constexpr size_t kMR = 6;
  static constexpr unsigned kByteOffset = 0;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  TANDEM_INLINE static void narrow(const Ints (&x)[2], signed char* bytes) {
    using Bytes [[gnu::vector_size(16)]] = signed char;
    const Bytes both[] = {__builtin_convertvector(x[0], Bytes),
                          __builtin_convertvector(x[1], Bytes)};
    __builtin_memcpy(bytes, both, sizeof both);
  }
  template <bool IsSmall>
  TANDEM_INLINE static Ints dot(Ints sums, Ints w, Ints x) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(w), "v"(x));
    return sums;
  }
};

}  // namespace

constinit const simd::BlockKernels kVnniBlocks = simd::make_block_kernels<VnniBlocks>(250);

}  // namespace tandem::x86
