#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tandem/plugin.hpp>

#include "simd/backend.hpp"
#include "x86/avx2_paired.hpp"
#include "x86/tables.hpp"

namespace tandem::x86 {
namespace {

/// Leaf 7 of CPUID lists the extensions that not every compiler has a name for.
struct Extensions {
  explicit Extensions(unsigned subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

/// The kernels for AVX2 also use FMA and F16C.
bool has_avx2() {
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         (features & unsigned{bit_F16C}) != 0;
}

bool has_avx_vnni() {
  constexpr unsigned kAvxVnniBit = 1U << 4U;
  return (Extensions(1).eax & kAvxVnniBit) != 0;
}

/// From Zen 3 on, AMD's cores start two additions in each cycle beside two multiply-adds.
bool has_separate_adders() {
  constexpr unsigned kZen3Family = 0x19;
  unsigned signature = 0;
  unsigned unused = 0;
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  const unsigned family = (signature >> 8U & 0xfU) + (signature >> 20U & 0xffU);
  return __builtin_cpu_is("amd") && family >= kZen3Family;
}

/// Linux lets a process use the tile registers only once it has asked.
bool enable_amx() {
  constexpr unsigned kBf16TileAndInt8Bits = 1U << 22U | 1U << 24U | 1U << 25U;
  constexpr long kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  return (Extensions(0).edx & kBf16TileAndInt8Bits) == kBf16TileAndInt8Bits &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

/// The widest instruction set that both the processor and the `isa` option allow.
simd::KernelSet choose_kernels(sdk::Options& options) {
  const std::string cap = options.choice("isa", {"amx", "avx512", "avxvnni", "avx2", "sse2"});
  if (cap == "sse2" || !has_avx2()) return {&kSse2, &kSse2Bytes, &kSse2Blocks};
  simd::KernelSet set{&kAvx2, &kAvx2Bytes, &kAvx2Blocks};
  if (cap != "avx2" && has_avx_vnni()) set = {&kAvx2, &kAvxVnni, &kAvxVnniBlocks};
  if (cap == "avx2" || cap == "avxvnni" || !__builtin_cpu_supports("avx512f")) {
    if (has_separate_adders()) set.paired = &kAvx2Paired;
    return set;
  }
  set.floats = &kAvx512;
  if (!__builtin_cpu_supports("avx512bw")) return set;
  if (__builtin_cpu_supports("avx512vnni")) set = {&kAvx512, &kVnni, &kVnniBlocks};
  if (__builtin_cpu_supports("avx512bf16")) set.halves = {&kBf16};
  if (cap == "amx" && set.integers == &kVnni && !set.halves.empty() && enable_amx())
    return {&kAvx512, &kAmxBytes, &kVnniBlocks, {&kAmxBf16}};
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
