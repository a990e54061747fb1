// A discrete Fourier transform, as a matrix whose rows and columns are real and imaginary parts.
#pragma once

#include <numbers>

#include "formats/term.hpp"

namespace tandem {

constexpr double kFullTurn = 2 * std::numbers::pi;

struct FourierTransform {
  /// `signals` ends in an axis of samples and one of their 1 or 2 parts, and so does the result.
  Term apply(Term signals) const;

  Dim length;
  bool is_inverse = false;
  /// The other half of the spectrum of a real signal is its mirror image.
  bool is_one_sided = false;
};

}  // namespace tandem
