// How a core issues instructions. The kernels have a schedule for each way, over the same packed
// weights and with the same results, so a thread may move between a board's big and little cores.
#pragma once

#include <cstddef>

namespace tandem::neon {

/// Both in-order kinds stop for two cycles to load 128 bits, so they load a vector in halves: one
/// into the vector, and one into a scalar register from which it is inserted.
enum class Issue {
  kOutOfOrder,
  kCortexA53,  ///< Only scalar instructions issue beside 128-bit arithmetic.
  kCortexA55,  ///< So do loads and insertions of 64 bits.
};

/// Of the core that this thread was on a moment ago.
Issue issue_of_this_core() noexcept;

/// Keeps the compiler from moving the instruction that made the value past any other such.
template <class Vector>
[[gnu::always_inline]] inline Vector pinned(Vector value) {
  asm volatile("" : "+w"(value));
  return value;
}

/// An addition that stays in its place in the same way.
template <class Address>
[[gnu::always_inline]] inline void advance(Address& address, std::size_t bytes) {
  asm volatile("add %0, %0, %1" : "+r"(address) : "rI"(bytes));
}

}  // namespace tandem::neon
