// A discrete Fourier transform, as a matrix whose rows and columns are real and imaginary parts.
#pragma once

#include <numbers>

#include "formats/term.hpp"

namespace tandem {

constexpr double kFullTurn = 2 * std::numbers::pi;

struct FourierTransform {
  /// `signals` ends in an axis of samples and one of their 1 or 2 parts, and so does the result.
  Term apply(Term signals) const;

  graph::Constant matrix(const Shape& from, const Shape& to) const;
  float entry(std::int64_t n, std::int64_t from_part, std::int64_t k, std::int64_t to_part) const;

  std::int64_t length = 0;
  bool is_inverse = false;
  /// The other half of the spectrum of a real signal is its mirror image.
  bool is_one_sided = false;
};

}  // namespace tandem
