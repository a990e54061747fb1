#include "graph/symbols.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/polynomials.hpp"

namespace tandem::graph {
namespace {

constexpr Bounds kAnyNumber{-HUGE_VAL, HUGE_VAL};

std::vector<std::int64_t> key_of(const Expression& expression) {
  std::vector<std::int64_t> key{static_cast<std::int64_t>(expression.kind)};
  for (const Dim& argument : expression.arguments) {
    const Expression* part = argument.expression();
    key.insert(key.end(), {part == nullptr ? -1 : std::int64_t{part->id}, argument.sample()});
  }
  for (const auto& [monomial, coefficient] : expression.terms) {
    key.insert(key.end(), {coefficient, std::ssize(monomial)});
    for (const Expression* atom : monomial) key.push_back(atom->id);
  }
  return key;
}

}  // namespace

std::string Guard::text() const {
  const char* relation = test == Test::kZero ? "=" : test == Test::kNotZero ? "!=" : ">=";
  Polynomial left;
  Polynomial right;
  for (const auto& [monomial, coefficient] : terms_of(dim))
    add_term(coefficient > 0 ? left : right, monomial,
             checked_product(coefficient, coefficient > 0 ? 1 : -1));
  const auto side = [](Polynomial& terms) {
    if (terms.empty()) return std::string("0");
    return formula_of(Dim(Expression{.kind = Expression::Kind::kSum, .terms = std::move(terms)}));
  };
  return fmt::format("layer '{}' needs {} {} {}", layer, side(left), relation, side(right));
}

Dims Symbols::add_input(const Shape& declared, const Shape& sample,
                        const std::vector<std::string>& names, std::optional<Tensor> value) {
  const std::lock_guard lock(mutex_);
  if (expressions_.size() != symbols_.size()) fail("inputs must come before all other sizes");
  Dims dims = sample;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (declared[axis] != kOpen || sample[axis] < 1 || value) continue;
    dims[axis] = add_symbol(names[axis], sample[axis], {1, kMaxElements});
  }
  inputs_.push_back({dims, std::move(value)});
  return dims;
}

Dims Symbols::open_elements(const std::string& name, Dims elements,
                            const std::vector<bool>& are_open) {
  const std::lock_guard lock(mutex_);
  constexpr auto kMost = static_cast<double>(kMaxElements);
  const Bounds bounds = is_float(inputs_.back().value->type()) ? kAnyNumber : Bounds{-kMost, kMost};
  for (std::size_t i = 0; i < elements.size(); ++i) {
    // The lowest number, which is also the code of -0.0, cannot be negated.
    const std::int64_t sample = elements[i].sample();
    if (are_open[i] && sample != INT64_MIN && std::abs(static_cast<double>(sample)) <= bounds.high)
      elements[i] = add_symbol(fmt::format("{}({})", name, i), sample, bounds);
  }
  return inputs_.back().elements = elements;
}

void Symbols::take_elements(const Dim& symbol) {
  const std::lock_guard lock(mutex_);
  for (Input& input : inputs_)
    input.takes_elements |=
        std::ranges::count(input.elements, symbol.expression(), &Dim::expression) != 0;
}

Dim Symbols::add_symbol(std::string name, std::int64_t sample, Bounds bounds) {
  const auto id = static_cast<std::uint32_t>(expressions_.size());
  const Dim symbol(expressions_.emplace_back(
      Expression{.name = std::move(name), .sample = sample, .owner = this, .id = id}));
  facts_.push_back({bounds, {}, symbol});
  symbols_.push_back(symbol);
  return symbol;
}

void Symbols::enter_layer(const std::string& name) {
  const std::lock_guard lock(mutex_);
  layer_ = name;
}

std::string Symbols::current_layer() const {
  const std::lock_guard lock(mutex_);
  return layer_;
}

std::vector<Guard> Symbols::guards() const {
  const std::lock_guard lock(mutex_);
  return guards_;
}

// ---- Arithmetic ----

Dim Symbols::intern(Expression expression, Bounds bounds) {
  if (bounds.low == bounds.high) return expression.sample;
  const Expression*& known = interned_[{key_of(expression), expression.name}];
  if (known != nullptr) return simplified(Dim(*known));
  for (const Dim& argument : expression.arguments)
    if (const Expression* part = argument.expression())
      expression.depth = std::max(expression.depth, part->depth + 1);
  for (const auto& term : expression.terms)
    for (const Expression* atom : term.first)
      expression.depth = std::max(expression.depth, atom->depth + 1);
  expression.owner = this;
  expression.id = static_cast<std::uint32_t>(expressions_.size());
  known = &expressions_.emplace_back(std::move(expression));
  facts_.push_back({bounds, {}, Dim(*known), replacements_});
  return Dim(*known);
}

Dim Symbols::sum_of(Polynomial terms) {
  if (terms.empty()) return 0;
  if (const auto& [monomial, coefficient] = *terms.begin(); terms.size() == 1) {
    if (monomial.empty()) return coefficient;
    if (monomial.size() == 1 && coefficient == 1) return Dim(*monomial[0]);
  }
  std::int64_t sample = 0;
  for (const auto& [monomial, coefficient] : terms) {
    std::int64_t term = coefficient;
    for (const Expression* atom : monomial) term = checked_product(term, atom->sample);
    sample = checked_sum(sample, term);
  }
  return intern({.kind = Expression::Kind::kSum, .terms = std::move(terms), .sample = sample},
                kAnyNumber);
}

/// A few layers could square an expression again and again. Past these limits it is pinned.
Dim Symbols::within_limits(const Dim& dim) {
  constexpr std::size_t kMostTerms = 64;
  constexpr std::size_t kHighestDegree = 16;
  constexpr std::size_t kDeepest = 128;
  const Dim simple = simplified(dim);
  const Expression* expression = simple.expression();
  if (expression == nullptr) return simple;
  const Polynomial& terms = expression->terms;
  if (expression->depth <= kDeepest && terms.size() <= kMostTerms &&
      (terms.empty() || terms.begin()->first.size() <= kHighestDegree))
    return simple;
  Polynomial difference = terms_of(simple);
  add_term(difference, {}, checked_product(simple.sample(), -1));
  add_guard(sum_of(std::move(difference)), Guard::Test::kZero);
  return simple.sample();
}

Dim Symbols::add(const Dim& a, const Dim& b, std::int64_t factor_of_b) {
  const std::lock_guard lock(mutex_);
  Polynomial sum = terms_of(within_limits(a));
  for (const auto& [monomial, coefficient] : terms_of(within_limits(b)))
    add_term(sum, monomial, checked_product(coefficient, factor_of_b));
  return sum_of(std::move(sum));
}

Dim Symbols::multiply(const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  return sum_of(product_of(terms_of(within_limits(a)), terms_of(within_limits(b))));
}

Dim Symbols::divide(const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  const std::int64_t sample = floor_quotient(a.sample(), b.sample());
  if (b.sample() < 0) return -a / -b;
  decide_at_least(b, 1);
  const Dim dividend = within_limits(a);
  const Dim divisor = within_limits(b);
  if (divisor.expression() == nullptr) return divide_by_number(dividend, divisor.sample());
  if (auto quotient = exact_quotient(terms_of(dividend), terms_of(divisor)))
    return sum_of(*std::move(quotient));
  const Bounds bounds = bounds_of(dividend);
  return intern(
      {.kind = Expression::Kind::kQuotient, .arguments = {dividend, divisor}, .sample = sample},
      {std::min(bounds.low, 0.0), std::max(bounds.high, 0.0)});
}

/// Gives one form to the many ways in which strided layers write the same size.
Dim Symbols::divide_by_number(const Dim& a, std::int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  for (const auto& [monomial, coefficient] : terms_of(a)) {
    const bool is_split = monomial.empty() || coefficient % divisor == 0;
    const std::int64_t quotient = is_split ? floor_quotient(coefficient, divisor) : 0;
    add_term(whole, monomial, quotient);
    add_term(rest, monomial, checked_sum(coefficient, checked_product(quotient, -divisor)));
  }
  const std::int64_t factor = common_factor(rest, divisor);
  if (factor == divisor) return sum_of(std::move(whole));
  rest = divided_terms(rest, factor);
  divisor /= factor;

  // (x / m + y) / n is (x + m y) / (m n).
  const Dim dividend = sum_of(rest);
  for (const auto& [monomial, coefficient] : rest) {
    if (coefficient != 1 || monomial.size() != 1) continue;
    const Expression& inner = *monomial[0];
    if (inner.kind != Expression::Kind::kQuotient || inner.arguments[1].expression() != nullptr)
      continue;
    const std::int64_t m = inner.arguments[1].sample();
    if (m > INT32_MAX / divisor) continue;
    return sum_of(std::move(whole)) +
           (inner.arguments[0] + (dividend - Dim(inner)) * m) / (m * divisor);
  }
  const Bounds bounds = bounds_of(dividend);
  const auto real_divisor = static_cast<double>(divisor);
  return sum_of(std::move(whole)) +
         intern({.kind = Expression::Kind::kQuotient,
                 .arguments = {dividend, divisor},
                 .sample = floor_quotient(dividend.sample(), divisor)},
                {std::floor(bounds.low / real_divisor), std::floor(bounds.high / real_divisor)});
}

Dim Symbols::extreme(Expression::Kind kind, const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  const bool is_min = kind == Expression::Kind::kMin;
  Dims pair{within_limits(a), within_limits(b)};
  for (const std::size_t i : {0, 1})
    if (prove_at_least(pair[i], pair[1 - i]) == true) return pair[is_min ? 1 - i : i];
  const Expression* first = pair[0].expression();
  const Expression* second = pair[1].expression();
  if (first == nullptr || (second != nullptr && second->id < first->id))
    std::swap(pair[0], pair[1]);
  const auto pick = [&](auto x, auto y) { return is_min ? std::min(x, y) : std::max(x, y); };
  const Bounds x = bounds_of(pair[0]);
  const Bounds y = bounds_of(pair[1]);
  return intern({.kind = kind,
                 .arguments = pair,
                 .name = is_min ? "min" : "max",
                 .sample = pick(a.sample(), b.sample())},
                {pick(x.low, y.low), pick(x.high, y.high)});
}

Dim Symbols::apply(const std::string& name, Dims arguments, Dim::Function function) {
  const std::lock_guard lock(mutex_);
  for (Dim& argument : arguments) argument = within_limits(argument);
  const std::int64_t sample = function(arguments.sample());
  if (arguments.is_fixed()) return sample;
  return intern({.kind = Expression::Kind::kFunction,
                 .arguments = std::move(arguments),
                 .name = name,
                 .function = std::move(function),
                 .sample = sample},
                kAnyNumber);
}

Dim Symbols::simplified(const Dim& dim) {
  const Expression* expression = dim.expression();
  if (expression == nullptr) return dim;
  if (expression->owner != this) fail("the sizes of two graphs are mixed");
  const std::lock_guard lock(mutex_);
  Facts& facts = facts_[expression->id];
  if (facts.simplified_at == replacements_) return facts.simplified;
  // Meanwhile it stands for itself, which ends a circle of replacements.
  facts.simplified_at = replacements_;
  facts.simplified = dim;
  facts.simplified = facts.replacement ? simplified(*facts.replacement) : rebuilt(*expression);
  return facts.simplified;
}

Dim Symbols::rebuilt(const Expression& expression) {
  const auto is_simple = [&](const Dim& part) {
    return simplified(part).expression() == part.expression();
  };
  const Dims& parts = expression.arguments;
  if (expression.kind != Expression::Kind::kSum && std::ranges::all_of(parts, is_simple))
    return Dim(expression);
  switch (expression.kind) {
    case Expression::Kind::kQuotient: return divide(parts[0], parts[1]);
    case Expression::Kind::kMin:
    case Expression::Kind::kMax: return extreme(expression.kind, parts[0], parts[1]);
    case Expression::Kind::kFunction: return apply(expression.name, parts, expression.function);
    default: break;
  }
  Dim sum = 0;
  for (const auto& [monomial, coefficient] : expression.terms) {
    Dim term = coefficient;
    for (const Expression* atom : monomial) term *= Dim(*atom);
    sum += term;
  }
  return sum;
}

// ---- Proofs and guards ----

Bounds Symbols::bounds_of(const Dim& dim) const {
  const Expression* expression = dim.expression();
  if (expression == nullptr) return bounds_of_number(dim.sample());
  if (expression->kind != Expression::Kind::kSum) return facts_[expression->id].bounds;
  Bounds sum{0, 0};
  for (const auto& [monomial, coefficient] : expression->terms) {
    Bounds term = bounds_of_number(coefficient);
    for (const Expression* atom : monomial) term = term * facts_[atom->id].bounds;
    sum = sum + term;
  }
  return sum;
}

/// In lowest terms, a size that is 0 exactly where a = b.
Dim Symbols::equation(const Dim& a, const Dim& b) {
  const Dim difference = add(a, b, -1);
  if (difference.expression() == nullptr) return difference;
  const Polynomial terms = terms_of(difference);
  const std::int64_t factor = common_factor(terms);
  if (constant_term(terms) % factor != 0) return 1;
  return sum_of(divided_terms(terms, terms.begin()->second < 0 ? -factor : factor));
}

/// In lowest terms, a size that is negative exactly where a < b.
Dim Symbols::inequality(const Dim& a, const Dim& b) {
  const Dim difference = add(a, b, -1);
  if (difference.expression() == nullptr) return difference;
  const Polynomial terms = terms_of(difference);
  return sum_of(divided_terms(terms, common_factor(terms)));
}

bool Symbols::is_guarded(const Dim& dim, Guard::Test test) const {
  return dim.expression() != nullptr && guarded_.contains({dim.expression()->id, test});
}

std::optional<bool> Symbols::prove_equal(const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  if (a.expression() == b.expression()) return a.sample() == b.sample();
  const Bounds x = bounds_of(simplified(a));
  const Bounds y = bounds_of(simplified(b));
  if (x.high < y.low || y.high < x.low) return false;
  const Dim difference = equation(a, b);
  const Bounds bounds = bounds_of(difference);
  if (bounds.low > 0 || bounds.high < 0 || is_guarded(difference, Guard::Test::kNotZero))
    return false;
  if (bounds.low == bounds.high || is_guarded(difference, Guard::Test::kZero)) return true;
  return {};
}

std::optional<bool> Symbols::prove_at_least(const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  const Bounds x = bounds_of(simplified(a));
  const Bounds y = bounds_of(simplified(b));
  if (x.low >= y.high) return true;
  if (x.high < y.low) return false;
  const Dim difference = inequality(a, b);
  const Bounds bounds = bounds_of(difference);
  if (bounds.low >= 0 || is_guarded(difference, Guard::Test::kNotNegative)) return true;
  if (bounds.high < 0) return false;
  return {};
}

bool Symbols::decide_equal(const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  const bool holds = a.sample() == b.sample();
  if (!prove_equal(a, b))
    add_guard(equation(a, b), holds ? Guard::Test::kZero : Guard::Test::kNotZero);
  return holds;
}

bool Symbols::decide_at_least(const Dim& a, const Dim& b) {
  const std::lock_guard lock(mutex_);
  const bool holds = a.sample() >= b.sample();
  if (!prove_at_least(a, b))
    add_guard(holds ? inequality(a, b) : inequality(b - 1, a), Guard::Test::kNotNegative);
  return holds;
}

void Symbols::add_guard(const Dim& dim, Guard::Test test) {
  if (dim.expression() == nullptr || !guarded_.insert({dim.expression()->id, test}).second) return;
  guards_.push_back({dim, test, layer_});
  if (test == Guard::Test::kZero) learn_zero(dim);
  if (test == Guard::Test::kNotNegative) learn_not_negative(dim);
}

/// Solves for the newest atom that allows it. This is how two inputs' lengths become one.
void Symbols::learn_zero(const Dim& dim) {
  const Polynomial terms = terms_of(dim);
  for (const auto& [monomial, coefficient] : terms) {
    if (monomial.size() != 1 || (coefficient != 1 && coefficient != -1)) continue;
    Polynomial rest = terms;
    rest.erase(monomial);
    if (mentions(rest, monomial[0])) continue;
    const Dim replacement = sum_of(divided_terms(rest, -coefficient));
    Facts& facts = facts_[monomial[0]->id];
    facts.replacement = replacement;
    if (const Expression* other = replacement.expression()) {
      Bounds& bounds = facts_[other->id].bounds;
      bounds = {std::max(bounds.low, facts.bounds.low), std::min(bounds.high, facts.bounds.high)};
    }
    ++replacements_;
    return;
  }
}

/// A guard on one atom narrows its bounds.
void Symbols::learn_not_negative(const Dim& dim) {
  Polynomial terms = terms_of(dim);
  const Bounds offset = bounds_of_number(constant_term(terms));
  terms.erase(Monomial());
  if (terms.size() != 1 || terms.begin()->first.size() != 1) return;
  Bounds& bounds = facts_[terms.begin()->first[0]->id].bounds;
  if (terms.begin()->second == 1) bounds.low = std::max(bounds.low, -offset.high);
  if (terms.begin()->second == -1) bounds.high = std::min(bounds.high, offset.high);
}

}  // namespace tandem::graph
