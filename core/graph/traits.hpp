// What passes and planners may assume about an operator, so that none of them lists operators.
#pragma once

#include <cstdint>

namespace tandem::graph {

/// Bits, which `|` combines.
enum class Trait : std::uint32_t {
  kNone = 0,

  // ---- How the result depends on the inputs ----
  /// A function of the numbers at one position of its broadcast inputs, whose result has their
  /// type. On one 8-bit tensor, a table can replace it.
  kElementwise = 1U << 0,
  /// Each element of the result is an element of some input, or padding.
  kMovesData = 1U << 1,
  /// The same, and that input is the first.
  kSelectsFromFirst = 1U << 2 | kMovesData,
  /// The same, and each of its elements appears exactly once.
  kRearranges = 1U << 3 | kSelectsFromFirst,
  /// A convolution or matrix multiplication of floats.
  kProduct = 1U << 4,
  /// Combines the elements along its `axis` into one.
  kReduces = 1U << 5,
  /// Converts between real numbers and the integers that stand for them.
  kConvertsQuantisation = 1U << 6,
  /// Computes on quantised integers, and requantises.
  kRequantises = 1U << 7,

  // ---- How it treats rounding errors ----
  /// The smallest change of an input can change the result by a whole step.
  kDiscontinuous = 1U << 8,
  /// Each result mixes so many inputs that their rounding to 16 bits does not show.
  kAveragesErrors = 1U << 9,

  // ---- How large its results are; without one of these, about as large as its inputs ----
  kUnitRange = 1U << 10,    ///< About 1 at most.
  kModestRange = 1U << 11,  ///< Like a network's activations, whatever its inputs are.
  kHugeRange = 1U << 12,    ///< Up to the limits of float32.
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<std::uint32_t>(a) | static_cast<std::uint32_t>(b));
}

constexpr bool includes(Trait traits, Trait wanted) { return (traits | wanted) == traits; }

}  // namespace tandem::graph
