#include "simd/runtime/memory.hpp"

#include <sys/mman.h>

#include <new>

#include "simd/runtime/view.hpp"

namespace tandem::simd {

std::shared_ptr<float> allocate_floats(size_t count) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = count * sizeof(float) >= kHugePage / 2;
  const size_t alignment = huge ? kHugePage : kCacheLineBytes;
  const size_t bytes = round_up(count * sizeof(float), alignment);
  void* memory = operator new(bytes, std::align_val_t{alignment});
  // Only advice: huge pages spare page faults while loading, and TLB misses while running.
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<float*>(memory),
          [alignment](float* data) { operator delete(data, std::align_val_t{alignment}); }};
}

}  // namespace tandem::simd
