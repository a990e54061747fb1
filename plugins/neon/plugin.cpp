#include <sys/auxv.h>

#include <tandem/plugin.hpp>

#include "neon/issue.hpp"
#include "neon/sme2.hpp"
#include "neon/table.hpp"
#include "simd/backend.hpp"

namespace tandem::neon {
namespace {

// Older headers lack HWCAP2_I8MM and HWCAP2_BF16.
constexpr unsigned long kI8mmFeature = 1UL << 13;
constexpr unsigned long kBf16Feature = 1UL << 14;

/// The best that both the processor and the `isa` option allow.
simd::KernelSet choose_kernels(sdk::Options& options) {
  // SME2 must be asked for: several cores share one such unit, so it may be slower than their own.
  const std::string cap = options.choice("isa", {"i8mm", "dotprod", "neon", "sme2"});
  const unsigned long features = getauxval(AT_HWCAP);
  const unsigned long later_features = getauxval(AT_HWCAP2);
  simd::KernelSet set{&kNeon, &kNeonBytes, &kNeonBlocks};
  if (cap == "neon") return set;
  if ((features & HWCAP_ASIMDHP) != 0) set.halves.push_back(&kFp16);
  if ((features & HWCAP_ASIMDDP) == 0) return set;
  set.integers = &kDot;
  set.blocks = &kDotBlocks;
  if (cap == "dotprod") return set;
  if ((later_features & kI8mmFeature) != 0) {
    set.integers = &kI8mm;
    set.blocks = &kI8mmBlocks;
  }
  if ((later_features & kBf16Feature) != 0) set.halves.push_back(&kBf16);
  if (cap == "sme2" && has_sme2()) use_sme2(set);
  return set;
}

class Backend : public simd::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options)
      : simd::Backend(host, options, choose_kernels(options)) {
    constexpr const char* kCores[] = {"an out-of-order core", "a Cortex-A53", "a Cortex-A55"};
    host.log(TANDEM_LOG_DEBUG, std::string("this thread runs the loops for ") +
                                   kCores[static_cast<int>(issue_of_this_core())]);
  }
};

}  // namespace
}  // namespace tandem::neon

TANDEM_PLUGIN(tandem::neon::Backend, "neon", TANDEM_VERSION)
