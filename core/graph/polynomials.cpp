#include "graph/polynomials.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"

namespace tandem::graph {
namespace {

bool is_newer(const Expression* a, const Expression* b) { return a->id > b->id; }

Bounds widened(double low, double high) {
  constexpr double kExact = 0x1p52;
  return {low < -kExact ? -HUGE_VAL : std::min(low, kExact),
          high > kExact ? HUGE_VAL : std::max(high, -kExact)};
}

}  // namespace

std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} is too large", a, b);
  return sum;
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} * {} is too large", a, b);
  return product;
}

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  if (b == 0) fail("the size {} is divided by 0", a);
  if (b == -1) return checked_product(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

bool MonomialOrder::operator()(const Monomial& a, const Monomial& b) const {
  if (a.size() != b.size()) return a.size() > b.size();
  return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), is_newer);
}

Polynomial terms_of(const Dim& dim) {
  const Expression* expression = dim.expression();
  if (expression != nullptr && expression->kind == Expression::Kind::kSum) return expression->terms;
  Polynomial terms;
  if (expression == nullptr)
    add_term(terms, {}, dim.sample());
  else
    add_term(terms, {expression}, 1);
  return terms;
}

std::int64_t constant_term(const Polynomial& terms) {
  const auto found = terms.find({});
  return found == terms.end() ? 0 : found->second;
}

std::int64_t common_factor(const Polynomial& terms, std::int64_t start) {
  for (const auto& [monomial, coefficient] : terms)
    if (!monomial.empty()) start = coefficient == INT64_MIN ? 1 : std::gcd(start, coefficient);
  return start;
}

void add_term(Polynomial& sum, const Monomial& monomial, std::int64_t coefficient) {
  const auto term = sum.try_emplace(monomial).first;
  term->second = checked_sum(term->second, coefficient);
  if (term->second == 0) sum.erase(term);
}

Polynomial product_of(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      Monomial both(left.size() + right.size());
      std::merge(left.begin(), left.end(), right.begin(), right.end(), both.begin(), is_newer);
      add_term(product, both, checked_product(left_coefficient, right_coefficient));
    }
  }
  return product;
}

std::optional<Polynomial> exact_quotient(Polynomial dividend, const Polynomial& divisor) {
  constexpr std::size_t kMostSteps = 256;
  const auto& [lead, lead_coefficient] = *divisor.begin();
  Polynomial quotient;
  while (!dividend.empty()) {
    const auto& [monomial, coefficient] = *dividend.begin();
    const std::int64_t factor = floor_quotient(coefficient, lead_coefficient);
    Monomial rest;
    std::set_difference(monomial.begin(), monomial.end(), lead.begin(), lead.end(),
                        std::back_inserter(rest), is_newer);
    if (rest.size() + lead.size() != monomial.size() || quotient.size() == kMostSteps ||
        checked_product(factor, lead_coefficient) != coefficient)
      return {};
    add_term(quotient, rest, factor);
    for (const auto& [part, amount] : product_of({{rest, factor}}, divisor))
      add_term(dividend, part, checked_product(amount, -1));
  }
  return quotient;
}

Polynomial divided_terms(const Polynomial& terms, std::int64_t divisor) {
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : terms)
    add_term(quotient, monomial, floor_quotient(coefficient, divisor));
  return quotient;
}

bool mentions(const Polynomial& terms, const Expression* atom) {
  std::vector<const Expression*> waiting;
  const auto visit = [&](const Polynomial& sum) {
    for (const auto& term : sum)
      waiting.insert(waiting.end(), term.first.begin(), term.first.end());
  };
  std::set<const Expression*> seen;
  for (visit(terms); !waiting.empty();) {
    const Expression* part = waiting.back();
    waiting.pop_back();
    if (part == atom) return true;
    if (part->id < atom->id || !seen.insert(part).second) continue;
    for (const Dim& argument : part->arguments) visit(terms_of(argument));
  }
  return false;
}

Bounds bounds_of_number(std::int64_t number) {
  return widened(static_cast<double>(number), static_cast<double>(number));
}

Bounds operator+(const Bounds& a, const Bounds& b) {
  return widened(a.low + b.low, a.high + b.high);
}

Bounds operator*(const Bounds& a, const Bounds& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return widened(low, high);
}

}  // namespace tandem::graph
