#include "check_plugin/compare.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "check_plugin/guarded_tensor.hpp"

namespace tandem::check {
namespace {

constexpr double kFloatTolerance = 1e-4;

/// An element e may be off by relative * (|e| + scale).
struct Tolerance {
  Tolerance(const Trial& trial, std::span<const float> expected) {
    const Accuracy accuracy = trial.source->accuracy;
    relative =
        std::max(accuracy == Accuracy::kExact ? 0 : kFloatTolerance, trial.reduced_tolerance);
    double squares = 0;
    for (const double value : expected) squares += std::isfinite(value) ? value * value : 0;
    scale = std::sqrt(squares / static_cast<double>(expected.size()));
    if (accuracy == Accuracy::kPointwise && trial.reduced_tolerance == 0) {
      scale = std::min(scale, 0.1);
    }
  }

  bool allows(double actual, double expected) const {
    if (std::isnan(expected)) return std::isnan(actual);
    if (std::isinf(expected)) return actual == expected;
    return std::abs(actual - expected) <= relative * (std::abs(expected) + scale);
  }

  double relative;
  double scale;
};

std::string coordinates(const Shape& shape, std::size_t element) {
  std::vector<std::string> parts(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) {
    parts[axis] = std::to_string(element % shape[axis]);
  }
  return fmt::format("[{}]", join(parts));
}

std::string element_text(const Tensor& tensor, std::size_t i) {
  if (tensor.type() == DataType::kFloat32) return fmt::format("{}", tensor.values<float>()[i]);
  return fmt::format("{}", tensor.converted(DataType::kFloat64).values<double>()[i]);
}

}  // namespace

void compare(const Trial& trial, const Tensor& actual, const Tensor& expected) {
  const std::size_t size = element_size(expected.type());
  const std::size_t count = element_count(expected.shape());
  const bool compares_reals = expected.type() == DataType::kFloat32;
  const auto wanted = compares_reals ? expected.values<float>() : std::span<const float>();
  const auto got = compares_reals ? actual.values<float>() : std::span<const float>();
  const Tolerance tolerance(trial, wanted);

  std::vector<std::size_t> wrong;
  std::vector<std::size_t> unwritten;
  for (std::size_t i = 0; i < count; ++i) {
    const auto element = actual.bytes().subspan(i * size, size);
    const bool right = compares_reals
                           ? tolerance.allows(got[i], wanted[i])
                           : std::memcmp(element.data(), &expected.bytes()[i * size], size) == 0;
    if (!right) (is_poison(element, i * size) ? unwritten : wrong).push_back(i);
  }

  if (unwritten.size() > wrong.size()) {
    fail("unwritten: {} of {} elements keep their old content, the first at {}", unwritten.size(),
         count, coordinates(expected.shape(), unwritten[0]));
  }
  if (wrong.empty()) return;
  const std::size_t first = wrong[0];
  fail("wrong values: {} of {} elements differ from the {}, the first at {}: {} in place of {}",
       wrong.size() + unwritten.size(), count, trial.recorded ? "recorded ones" : "reference",
       coordinates(expected.shape(), first), element_text(actual, first),
       element_text(expected, first));
}

}  // namespace tandem::check
