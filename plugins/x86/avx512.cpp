#include "x86/avx512_base.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

struct Avx512 : Avx512Base<Avx512> {};

constexpr simd::Throughput kThroughput{.multiplications_per_ns = 80, .memory_bytes_per_ns = 28};

}  // namespace

constinit const simd::Kernels kAvx512 = simd::make_kernels<Avx512>("avx512", kThroughput, &kAvx2);

}  // namespace tandem::x86
