#include "graph/dim.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/symbols.hpp"

namespace tandem::graph {
namespace {

/// Null if both are plain integers.
Symbols* owner_of(const Dim& a, const Dim& b = {}) {
  const Expression* open = a.expression() != nullptr ? a.expression() : b.expression();
  return open == nullptr ? nullptr : open->owner;
}

std::string operand_text(const Dim& dim, int levels);

/// Shared parts are written out each time, so the text stops after some `levels`.
std::string formula_text(const Dim& dim, int levels) {
  if (dim.expression() == nullptr) return std::to_string(dim.sample());
  const Expression& expression = *dim.expression();
  if (expression.kind == Expression::Kind::kSymbol) return expression.name;
  if (levels-- == 0) return "...";
  if (expression.kind == Expression::Kind::kQuotient) {
    return operand_text(expression.arguments[0], levels) + " / " +
           operand_text(expression.arguments[1], levels);
  }
  std::vector<std::string> parts;
  if (expression.kind != Expression::Kind::kSum) {
    for (const Dim& argument : expression.arguments)
      parts.push_back(formula_text(argument, levels));
    return fmt::format("{}({})", expression.name, join(parts));
  }
  std::string text;
  for (const auto& [monomial, coefficient] : expression.terms) {
    parts.clear();
    const std::string number = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (number != "1" || monomial.empty()) parts.push_back(number);
    for (auto atom = monomial.rbegin(); atom != monomial.rend(); ++atom)
      parts.push_back(operand_text(Dim(**atom), levels));
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text = "-";
    text += join(parts, " * ");
  }
  return text;
}

std::string operand_text(const Dim& dim, int levels) {
  const Expression* expression = dim.expression();
  const bool is_compound =
      expression != nullptr && (expression->kind == Expression::Kind::kSum ||
                                expression->kind == Expression::Kind::kQuotient);
  return is_compound ? "(" + formula_text(dim, levels) + ")" : formula_text(dim, levels);
}

}  // namespace

Dim::Dim(const Expression& expression) : sample_(expression.sample), expression_(&expression) {}

Dim Dim::apply(const std::string& name, const Dims& arguments, Function function) {
  for (const Dim& argument : arguments)
    if (Symbols* owner = owner_of(argument))
      return owner->apply(name, arguments, std::move(function));
  return function(arguments.sample());
}

std::int64_t Dim::pin() const {
  if (Symbols* owner = owner_of(*this)) owner->decide_equal(*this, sample_);
  return sample_;
}

bool Dim::is_fixed() const {
  return expression_ == nullptr || expression_->owner->simplified(*this).expression_ == nullptr;
}

Dim& Dim::operator+=(const Dim& other) { return *this = *this + other; }
Dim& Dim::operator-=(const Dim& other) { return *this = *this - other; }
Dim& Dim::operator*=(const Dim& other) { return *this = *this * other; }

Dim operator+(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->add(a, b, 1) : checked_sum(a.sample(), b.sample());
}

Dim operator-(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->add(a, b, -1) : a + -b;
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->multiply(a, b) : checked_product(a.sample(), b.sample());
}

Dim operator/(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->divide(a, b) : floor_quotient(a.sample(), b.sample());
}

Dim operator%(const Dim& a, const Dim& b) { return a - a / b * b; }

Dim min(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->extreme(Expression::Kind::kMin, a, b)
                          : std::min(a.sample(), b.sample());
}

Dim max(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->extreme(Expression::Kind::kMax, a, b)
                          : std::max(a.sample(), b.sample());
}

bool operator==(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->decide_equal(a, b) : a.sample() == b.sample();
}

bool operator>=(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return owner != nullptr ? owner->decide_at_least(a, b) : a.sample() >= b.sample();
}

bool surely_equal(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return a.sample() == b.sample() && (owner == nullptr || owner->prove_equal(a, b) == true);
}

bool surely_at_least(const Dim& a, const Dim& b) {
  Symbols* owner = owner_of(a, b);
  return a.sample() >= b.sample() && (owner == nullptr || owner->prove_at_least(a, b) == true);
}

std::string formula_of(const Dim& dim) { return formula_text(dim, 4); }

Shape Dims::sample() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Dim::sample);
  return shape;
}

Shape Dims::pin() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Dim::pin);
  return shape;
}

bool Dims::is_fixed() const { return std::ranges::all_of(*this, &Dim::is_fixed); }

Dim Dims::count() const {
  element_count(sample());  // Checks the limits.
  Dim product = 1;
  for (const Dim& dim : *this) product *= dim;
  return product;
}

bool Dims::has_zero() const {
  // One zero decides it, and leaves the others free.
  const auto zero = std::ranges::find(*this, 0, &Dim::sample);
  if (zero != end()) return *zero == 0;
  for (const Dim& dim : *this)
    if (dim.sample() > 0 ? dim < 1 : dim == 0) return true;
  return false;
}

bool operator==(const Dims& a, const Dims& b) {
  if (a.size() != b.size()) return false;
  // Likewise for one difference.
  const auto [left, right] = std::ranges::mismatch(a, b, {}, &Dim::sample, &Dim::sample);
  return left != a.end() ? *left == *right : std::equal(a.begin(), a.end(), b.begin());
}

bool surely_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return surely_equal(x, y); });
}

std::string to_string(const Dims& dims) { return to_string(dims.sample()); }

}  // namespace tandem::graph
