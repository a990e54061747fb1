#include "extremes.hpp"

#include <fmt/format.h>

#include <cmath>

namespace tandem::test {

void check_each(const Tensor& actual, const Tensor& expected, double tolerance, double floor) {
  REQUIRE(actual.shape() == expected.shape());
  const std::span<const float> got = actual.values<float>();
  const std::span<const float> wanted = expected.values<float>();
  int wrong = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const double x = got[i];
    const double y = wanted[i];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (std::isfinite(y) && std::fabs(x - y) <= tolerance * std::fabs(y) + floor) continue;
    if (++wrong <= 5) UNSCOPED_INFO(fmt::format("element {} is {}, not {}", i, got[i], wanted[i]));
  }
  CHECK(wrong == 0);
}

void check_nans(const Network& network, const Config& config) {
  std::vector<Tensor> inputs = random_inputs(network);
  const std::span<float> first = inputs[0].values<float>();
  first[first.size() / 2] = NAN;
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = run(network, config, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("output " << i << " with a NaN in the input");
    check_each(actual[i], expected[i], 0, 0.1);
  }
}

}  // namespace tandem::test
