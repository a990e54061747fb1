#include <tandem/plugin.hpp>

#include "simd/backend.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

/// The widest instruction set that both the processor and the `isa` option allow.
simd::KernelSet choose_kernels(sdk::Options& options) {
  const std::string cap = options.choice("isa", {"avx512", "avx2", "sse2"});
  if (cap == "sse2" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return {&kSse2, &kSse2Bytes};
  if (cap == "avx2" || !__builtin_cpu_supports("avx512f")) return {&kAvx2, &kAvx2Bytes};
  simd::KernelSet set{&kAvx512, &kAvx2Bytes};
  if (!__builtin_cpu_supports("avx512bw")) return set;
  if (__builtin_cpu_supports("avx512vnni")) set.integers = &kVnni;
  if (__builtin_cpu_supports("avx512bf16")) set.halves = {&kBf16};
  return set;
}

class Backend : public simd::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options)
      : simd::Backend(host, options, choose_kernels(options)) {}
};

}  // namespace
}  // namespace tandem::x86

TANDEM_PLUGIN(tandem::x86::Backend, "x86", TANDEM_VERSION)
