#include "neon/issue.hpp"

#include <sys/auxv.h>

#include <cstdint>

namespace tandem::neon {
namespace {

Issue ask_core() {
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) == 0) return Issue::kOutOfOrder;
  std::uint64_t id = 0;
  asm volatile("mrs %0, midr_el1" : "=r"(id));
  const std::uint64_t maker_and_part = (id >> 24 & 0xff) << 12 | (id >> 4 & 0xfff);
  switch (maker_and_part) {
    case 0x41'd03:
    case 0x41'd04:  // Cortex-A35
    case 0x51'801:  // Kryo 2xx Silver
      return Issue::kCortexA53;
    case 0x41'd05:
    case 0x51'803:  // Kryo 3xx Silver
    case 0x51'805:  // Kryo 4xx and 5xx Silver
      return Issue::kCortexA55;
    default: return Issue::kOutOfOrder;
  }
}

}  // namespace

Issue issue_of_this_core() noexcept {
  // To ask traps into Linux, which takes as long as a short kernel.
  constexpr unsigned kCallsPerQuestion = 128;
  thread_local struct {
    unsigned calls;
    Issue issue;
  } last;
  if (last.calls++ % kCallsPerQuestion == 0) last.issue = ask_core();
  return last.issue;
}

}  // namespace tandem::neon
