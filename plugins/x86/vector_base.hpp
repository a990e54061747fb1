// What the three x86 vector types have in common.
#pragma once

#include "simd/kernels/table.hpp"

namespace tandem::x86 {

template <class V>
struct VectorBase {
  static constexpr bool kMinMaxKeepNan = false;

  /// Stops the compiler from loading a value again for each of its uses.
  template <class Floats>
  TANDEM_INLINE static void keep_in_register(Floats& value) {
    asm("" : "+v"(value));
  }

  template <class... Arguments>
  TANDEM_INLINE static void accumulate(Arguments&&... arguments) {
    simd::accumulate_by_broadcast<V>(arguments...);
  }
};

}  // namespace tandem::x86
