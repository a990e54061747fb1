// The open dimensions of one graph, the expressions made of them, and the guards on those.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/dim.hpp"

namespace tandem::graph {

/// Stands for a dimension that only the inputs of a run fix.
constexpr std::int64_t kOpen = -1;

/// A product of atoms, by falling id. An atom is any expression but a sum.
using Monomial = std::vector<const Expression*>;
/// Graded lexicographic order, greatest first, which polynomial division needs.
struct MonomialOrder {
  bool operator()(const Monomial& a, const Monomial& b) const;
};
/// No coefficient is 0.
using Polynomial = std::map<Monomial, std::int64_t, MonomialOrder>;

/// Either end may be infinite.
struct Bounds {
  double low;
  double high;
};

/// Hash-consed: equal expressions are one object, and each has a higher id than its parts.
struct Expression {
  enum class Kind { kSymbol, kSum, kQuotient, kMin, kMax, kFunction };

  Kind kind = Kind::kSymbol;
  Dims arguments;
  Polynomial terms;  ///< Of a sum.
  std::string name;  ///< Of a symbol or a function.
  Dim::Function function;
  std::int64_t sample = 0;
  Symbols* owner = nullptr;
  std::uint32_t id = 0;
  std::uint32_t depth = 0;
};

/// A condition that the graph was built on.
struct Guard {
  enum class Test { kZero, kNotZero, kNotNegative };

  bool holds(std::int64_t value) const {
    return test == Test::kZero ? value == 0 : test == Test::kNotZero ? value != 0 : value >= 0;
  }
  /// "layer 'add' needs height = width"
  std::string text() const;

  Dim dim;
  Test test = Test::kZero;
  std::string layer;
};

/// Copies of a graph share one of these, so it is safe from several threads. Guards are only ever
/// added, and later expressions are simplified with what they say.
class Symbols : public std::enable_shared_from_this<Symbols> {
 public:
  struct Input {
    Dims dims;
    std::optional<Tensor> value;  ///< Where the graph holds for this content only.
    /// Or, once the graph has taken these in its place, for any content that has the fixed ones.
    Dims elements;
    bool takes_elements = false;
  };

  /// For each of the caller's inputs, in order. An axis that is kOpen in `declared` becomes a
  /// symbol of 1 or more, unless its sample is 0. `names` has one for each axis.
  Dims add_input(const Shape& declared, const Shape& sample, const std::vector<std::string>& names,
                 std::optional<Tensor> value = {});
  /// For the input that was added last, whose value has these `elements`: the marked ones become
  /// symbols. An integer's symbol lies within the limit on sizes, on either side of 0.
  Dims open_elements(const std::string& name, Dims elements, const std::vector<bool>& are_open);
  /// Says that the graph reads the input which has this symbol only through its elements.
  void take_elements(const Dim& symbol);
  const std::vector<Input>& inputs() const { return inputs_; }
  /// In the order of their ids, which start at 0.
  const Dims& symbols() const { return symbols_; }

  /// Later guards are this layer's.
  void enter_layer(const std::string& name);
  std::string current_layer() const;
  std::vector<Guard> guards() const;

  /// The operations of Dim, for operands of which at least one is open.
  Dim add(const Dim& a, const Dim& b, std::int64_t factor_of_b);
  Dim multiply(const Dim& a, const Dim& b);
  Dim divide(const Dim& a, const Dim& b);
  Dim extreme(Expression::Kind kind, const Dim& a, const Dim& b);
  Dim apply(const std::string& name, Dims arguments, Dim::Function function);
  /// Unset if that depends on the sizes.
  std::optional<bool> prove_equal(const Dim& a, const Dim& b);
  std::optional<bool> prove_at_least(const Dim& a, const Dim& b);
  bool decide_equal(const Dim& a, const Dim& b);
  bool decide_at_least(const Dim& a, const Dim& b);
  /// The same size in terms of the atoms that no guard has replaced.
  Dim simplified(const Dim& dim);
  Bounds bounds(const Dim& dim) const {
    const std::lock_guard lock(mutex_);
    return bounds_of(dim);
  }

 private:
  /// What the guards say of an expression.
  struct Facts {
    Bounds bounds;
    std::optional<Dim> replacement;
    Dim simplified;
    std::size_t simplified_at = 0;  ///< The number of replacements at that time.
  };

  Dim add_symbol(std::string name, std::int64_t sample, Bounds bounds);
  Dim intern(Expression expression, Bounds bounds);
  Dim sum_of(Polynomial terms);
  Dim divide_by_number(const Dim& a, std::int64_t divisor);
  Dim rebuilt(const Expression& expression);
  Dim within_limits(const Dim& dim);
  Bounds bounds_of(const Dim& dim) const;
  Dim equation(const Dim& a, const Dim& b);
  Dim inequality(const Dim& a, const Dim& b);
  bool is_guarded(const Dim& dim, Guard::Test test) const;
  void add_guard(const Dim& dim, Guard::Test test);
  void learn_zero(const Dim& dim);
  void learn_not_negative(const Dim& dim);

  mutable std::recursive_mutex mutex_;
  std::vector<Input> inputs_;
  Dims symbols_;
  std::deque<Expression> expressions_;
  std::deque<Facts> facts_;  ///< By id.
  std::map<std::pair<std::vector<std::int64_t>, std::string>, const Expression*> interned_;
  std::vector<Guard> guards_;
  std::set<std::pair<std::uint32_t, Guard::Test>> guarded_;
  std::size_t replacements_ = 0;
  std::string layer_;
};

/// These throw on overflow, and the last also on a divisor of 0.
std::int64_t checked_sum(std::int64_t a, std::int64_t b);
std::int64_t checked_product(std::int64_t a, std::int64_t b);
std::int64_t floor_quotient(std::int64_t a, std::int64_t b);

}  // namespace tandem::graph
