#include <tandem/plugin.hpp>

#include "simd/backend.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

/// The widest instruction set that both the processor and the `isa` option allow.
const simd::Kernels& choose_kernels(sdk::Options& options) {
  const std::string cap = options.choice("isa", {"avx512", "avx2", "sse2"});
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (cap == "avx512" && has_avx2 && __builtin_cpu_supports("avx512f")) return kAvx512;
  if (cap != "sse2" && has_avx2) return kAvx2;
  return kSse2;
}

class Backend : public simd::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options)
      : simd::Backend(host, options, choose_kernels(options)) {}
};

}  // namespace
}  // namespace tandem::x86

TANDEM_PLUGIN(tandem::x86::Backend, "x86", TANDEM_VERSION)
