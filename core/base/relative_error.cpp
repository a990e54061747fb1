#include "base/relative_error.hpp"

#include <cmath>
#include <limits>

namespace tandem {

double relative_l2_error(const Tensor& actual, const Tensor& expected) {
  const Tensor actual_doubles = actual.converted(DataType::kFloat64);
  const Tensor expected_doubles = expected.converted(DataType::kFloat64);
  const std::span<const double> got = actual_doubles.values<double>();
  double difference = 0;
  double magnitude = 0;
  for (std::size_t index = 0; const double wanted : expected_doubles.values<double>()) {
    const double value = got[index++];
    if (std::isfinite(value) && std::isfinite(wanted)) {
      difference += (value - wanted) * (value - wanted);
      magnitude += wanted * wanted;
    } else if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  // Against all zeros there is only an absolute error.
  return std::sqrt(magnitude > 0 ? difference / magnitude : difference);
}

}  // namespace tandem
