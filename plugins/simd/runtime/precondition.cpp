#include <cstdio>
#include <cstdlib>

#include "simd/kernels/kernels.hpp"

namespace tandem::simd {

// A micro-kernel that went on would write outside its tensors, and phases cannot throw.
void precondition_failed(const char* kernel, const char* condition) noexcept {
  std::fprintf(stderr, "tandem: the CPU micro-kernel '%s' needs %s\n", kernel, condition);
  std::abort();
}

}  // namespace tandem::simd
