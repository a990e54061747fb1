// A size that may depend on the model's open dimensions, like PyTorch's SymInt.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <tandem/tensor.hpp>
#include <vector>

namespace tandem::graph {

struct Expression;
class Symbols;
struct Dims;

/// An integer, or an expression of symbols together with its value for their sample sizes. A
/// comparison that cannot be proved is answered from the sample and recorded as a guard, so code
/// that treats a Dim as a number is right for all sizes that pass the guards. An open Dim is valid
/// while its Symbols lives.
class Dim {
 public:
  using Function = std::function<std::int64_t(std::span<const std::int64_t>)>;

  Dim(std::int64_t value = 0) : sample_(value) {}
  explicit Dim(const Expression& expression);

  /// For what no formula says. `name` tells the function from all others. It is called in every
  /// run, from any thread, and must not throw.
  static Dim apply(const std::string& name, const Dims& arguments, Function function);

  /// Records nothing, so it is only for messages, estimates and choices that are right either way.
  std::int64_t sample() const { return sample_; }
  /// The sample, and a guard that allows no other value.
  std::int64_t pin() const;
  /// Whether the guards so far leave it one value.
  bool is_fixed() const;
  /// Null for a plain integer.
  const Expression* expression() const { return expression_; }

  Dim& operator+=(const Dim& other);
  Dim& operator-=(const Dim& other);
  Dim& operator*=(const Dim& other);

 private:
  std::int64_t sample_;
  const Expression* expression_ = nullptr;
};

/// These throw on overflow. Division rounds down, and a remainder has the divisor's sign.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
/// Unlike std::min and std::max, these record no guard.
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

bool operator==(const Dim& a, const Dim& b);
bool operator>=(const Dim& a, const Dim& b);
inline bool operator<(const Dim& a, const Dim& b) { return !(a >= b); }
inline bool operator<=(const Dim& a, const Dim& b) { return b >= a; }
inline bool operator>(const Dim& a, const Dim& b) { return !(b >= a); }

/// True only if that holds for all sizes. They record no guard, so a rewrite can decline instead.
bool surely_equal(const Dim& a, const Dim& b);
bool surely_at_least(const Dim& a, const Dim& b);

/// Whether `size` is a multiple of `divisor`, which is positive, for all sizes.
inline bool surely_divides(const Dim& divisor, const Dim& size) {
  return surely_equal(size % divisor, 0);
}

/// "(height + 1) / 2"
std::string formula_of(const Dim& dim);

/// A shape, or a list of sizes.
struct Dims : std::vector<Dim> {
  using std::vector<Dim>::vector;
  Dims(const Shape& shape) : std::vector<Dim>(shape.begin(), shape.end()) {}

  Shape sample() const;
  Shape pin() const;
  bool is_fixed() const;
  /// The product. It throws where element_count does.
  Dim count() const;
  /// Whether one of them is 0.
  bool has_zero() const;
};

bool operator==(const Dims& a, const Dims& b);
bool surely_equal(const Dims& a, const Dims& b);
/// Of the sample.
std::string to_string(const Dims& dims);
using tandem::to_string;

}  // namespace tandem::graph
