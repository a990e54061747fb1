// Arithmetic on the polynomials and bounds that Symbols keeps its expressions in.
#pragma once

#include <optional>

#include "graph/symbols.hpp"

namespace tandem::graph {

Polynomial terms_of(const Dim& dim);
/// The coefficient of the empty monomial.
std::int64_t constant_term(const Polynomial& terms);
/// The greatest common divisor of the other coefficients and `start`.
std::int64_t common_factor(const Polynomial& terms, std::int64_t start = 0);

void add_term(Polynomial& sum, const Monomial& monomial, std::int64_t coefficient);
Polynomial product_of(const Polynomial& a, const Polynomial& b);
/// Unset if there would be a remainder.
std::optional<Polynomial> exact_quotient(Polynomial dividend, const Polynomial& divisor);
/// Each coefficient, rounded down.
Polynomial divided_terms(const Polynomial& terms, std::int64_t divisor);

/// Whether `atom` is among the parts of these terms, at any depth.
bool mentions(const Polynomial& terms, const Expression* atom);

/// A bound too large for a double to hold exactly moves outwards.
Bounds bounds_of_number(std::int64_t number);
Bounds operator+(const Bounds& a, const Bounds& b);
Bounds operator*(const Bounds& a, const Bounds& b);

}  // namespace tandem::graph
