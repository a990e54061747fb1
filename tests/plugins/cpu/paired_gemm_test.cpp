// The paired GEMM, whose error depends on the sizes of numbers in a way that a plain sum's does
// not.
#include <algorithm>
#include <cmath>
#include <random>

#include "configs.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

namespace tandem::test {
namespace {

Config paired_config(unsigned threads = 1) {
#if defined(__x86_64__)
  return cpu(threads, {{"isa", "avx2"}});
#else
  return cpu(threads);
#endif
}

constexpr const char* kNoPairs = "this processor has no paired GEMM";

/// Runs it, and checks that the last layer's step has this method.
Tensor run_by(const std::string& method, const Network& network, const std::vector<Tensor>& inputs,
              unsigned threads = 1) {
  const Model model = Runtime(paired_config(threads)).load(network);
  std::vector<Tensor> outputs = model.create_outputs();
  std::vector<StepProfile> steps = Internals::profile(model, inputs, outputs);
  std::erase_if(steps, [](const StepProfile& step) { return step.layers.empty(); });
  CHECK_THAT(steps.back().method, contains(method));
  return outputs[0];
}

/// A 1x1 convolution that is large enough for pairs. Its last tile and its last panel are ragged.
struct PairedProduct {
  static constexpr std::int64_t kRows = 47;
  static constexpr std::int64_t kDepth = 208;
  static constexpr std::int64_t kColumns = 158;

  float& x_at(std::int64_t row, std::int64_t k) { return x.values<float>()[k * kRows + row]; }
  float& w_at(std::int64_t k, std::int64_t column) {
    return w.values<float>()[column * kDepth + k];
  }
  /// Gives the results row by row.
  std::vector<float> multiply() const {
    GraphMaker maker;
    const auto y = maker.op("Conv", {maker.input(x.shape()), maker.constant(w)});
    const std::vector<float> columns = floats(run_by("paired gemm", maker.finish({y}), {x}));
    std::vector<float> rows(columns.size());
    for (std::int64_t i = 0; i < kRows * kColumns; ++i)
      rows[i] = columns[i % kColumns * kRows + i / kColumns];
    return rows;
  }

  /// The largest error, as a share of the sum of its terms' magnitudes. A result that is not finite
  /// must be matched.
  double worst_error() const {
    const std::vector<float> y = multiply();
    const float* left = x.values<float>().data();
    const float* right = w.values<float>().data();
    double worst = 0;
    for (std::int64_t i = 0; i < kRows * kColumns; ++i) {
      double sum = 0;
      double magnitudes = 0;
      for (std::int64_t k = 0; k < kDepth; ++k) {
        const double term =
            static_cast<double>(left[k * kRows + i / kColumns]) * right[i % kColumns * kDepth + k];
        sum += term;
        magnitudes += std::abs(term);
      }
      if (y[i] == sum || (std::isnan(sum) && std::isnan(y[i]))) continue;
      const double error = std::abs(y[i] - sum) / magnitudes;
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    return worst;
  }

  Tensor x = random_tensor({1, kDepth, kRows, 1}, 1);
  Tensor w = random_tensor({kColumns, kDepth, 1, 1}, 2);
};

TEST_CASE("pairs keep float32's accuracy whatever the sizes of the numbers") {
  SKIP_UNLESS(multiplies_in_pairs(paired_config()), kNoPairs);
  PairedProduct p;
  const std::string kind = GENERATE("positive", "rows", "columns", "units", "blocks", "not finite");
  CAPTURE(kind);
  const auto power = [](std::int64_t i, int most) {
    return std::pow(10.F, static_cast<float>(i % (2 * most + 1) - most));
  };
  for (std::int64_t k = 0; k < p.kDepth; ++k) {
    for (std::int64_t i = 0; i < p.kRows; ++i) {
      float& x = p.x_at(i, k);
      if (kind == "positive") x = 100 + x;
      if (kind == "rows") x *= i == 20 ? 0 : power(i * 7, 30);
      if (kind == "units") x *= power(k, 4);
      if (kind == "blocks" && k < 64) x *= 1e6F;
    }
    for (std::int64_t j = 0; j < p.kColumns; ++j) {
      float& w = p.w_at(k, j);
      if (kind == "columns") w *= j == 20 ? 0 : power(j * 7, 30);
      if (kind == "units") w /= power(k, 4);
      if (kind == "blocks" && k < 64 && j >= 64) w *= 1e-6F;
    }
  }
  if (kind == "not finite") {
    p.x_at(1, 0) = p.w_at(5, 40) = INFINITY;
    p.x_at(46, 207) = p.w_at(1, 157) = NAN;
  }
  CHECK(p.worst_error() < 1e-6);
}

TEST_CASE("pairs keep float32's accuracy where one column is unlike its neighbours") {
  SKIP_UNLESS(multiplies_in_pairs(paired_config()), kNoPairs);
  PairedProduct p;
  const std::int64_t column = GENERATE(3, 28);
  SECTION("it has a huge weight for an input that is always zero") {
    for (std::int64_t i = 0; i < p.kRows; ++i) p.x_at(i, 0) = 0;
    p.w_at(0, column) = 1e6F;
  }
  SECTION("all its weights are as tiny as those of a huge input") {
    // In the last pair, or a plain sum too would round each tiny term against its product.
    const std::int64_t huge = p.kDepth - 3;
    for (std::int64_t k = 0; k < p.kDepth; ++k) p.w_at(k, column) *= 1e-6F;
    for (std::int64_t i = 0; i < p.kRows; ++i) p.x_at(i, huge) = 1e6F;
    for (std::int64_t j = 0; j < p.kColumns; ++j) p.w_at(huge, j) = 1e-6F;
  }
  CHECK(p.worst_error() < 1e-6);
}

TEST_CASE("a MatMul keeps the digits of a small result beside huge ones") {
  constexpr std::int64_t kDepth = 208;
  constexpr std::int64_t kColumns = 160;
  Tensor x = random_tensor({48, kDepth}, 1);
  Tensor w = random_tensor({kDepth, kColumns}, 2);
  // The first column alone ignores a huge feature.
  x.values<float>()[0] = 1e6F;
  w.values<float>()[0] = 0;
  GraphMaker maker;
  const auto y = maker.op("MatMul", {maker.input(x.shape()), maker.constant(w)});
  const Network network = maker.finish({y});
  const float expected = floats(run(network, on_devices({"reference"}), {x})[0])[0];
  CHECK(std::abs(floats(run(network, paired_config(), {x})[0])[0] - expected) < 1e-5);
}

TEST_CASE("pairs let a sparse matrix select exactly") {
  SKIP_UNLESS(multiplies_in_pairs(paired_config()), kNoPairs);
  PairedProduct p;
  std::ranges::fill(p.w.values<float>(), 0.F);
  for (std::int64_t j = 0; j < p.kColumns; ++j) p.w_at(j * 5 % p.kDepth, j) = 1;
  CHECK(p.worst_error() == 0);
}

TEST_CASE("with pairs, no row's result depends on another row") {
  SKIP_UNLESS(multiplies_in_pairs(paired_config()), kNoPairs);
  PairedProduct p;
  const std::vector<float> before = p.multiply();
  p.x_at(0, 3) = GENERATE(NAN, 1e30F, 0.F);
  CHECK(std::equal(before.begin() + p.kColumns, before.end(), p.multiply().begin() + p.kColumns));
}

TEST_CASE("random layers by pairs match the reference", "[large]") {
  SKIP_UNLESS(multiplies_in_pairs(paired_config()), kNoPairs);
  const unsigned seed = GENERATE(range(0U, 15U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<std::int64_t>(random() % count); };
  const bool has_window = seed % 5 == 0;
  const std::int64_t channels = has_window ? 24 + 8 * below(3) : 192 + 8 * below(8);
  const std::int64_t columns = 250 + below(7);
  const Shape shape{1 + below(2), channels, 14, 7 + below(2)};
  GraphMaker maker;
  graph::ValueId x = maker.input(shape);
  std::string method = "paired gemm";
  graph::ValueId y = graph::kNoValue;
  if (has_window) {
    y = maker.conv(x, columns, 3, 3, {{"strides", graph::Ints{1, 2}}, {"pads", graph::Ints(4, 1)}});
  } else if (seed % 5 == 1) {
    const auto gates = maker.input({shape[0], channels, 1, 1});
    x = maker.op("Mul", below(2) == 0 ? std::vector{x, gates} : std::vector{gates, x});
    y = maker.conv(x, columns, 1, 1);
    method = "gate and paired gemm";
  } else if (seed % 5 == 2) {
    x = maker.conv(x, channels, 3, 3, {{"group", channels}, {"pads", graph::Ints(4, 1)}});
    y = maker.conv(x, columns, 1, 1);
    method = "paired gemm in bands";
  } else if (seed % 5 == 3) {
    const auto sibling = maker.conv(x, 9 + below(8), 1, 1);
    const Network network = maker.finish({maker.conv(x, columns, 1, 1), sibling});
    run_by(method, network, random_inputs(network), 2);
    CHECK(error_against_reference(network, paired_config(2)) < 1e-6);
    return;
  } else {
    y = maker.conv(x, columns, 1, 1);
  }
  if (below(2) == 0) y = maker.op("Add", {y, maker.input(maker.shape(y))});
  const Network network = maker.finish({maker.op(below(2) == 0 ? "Relu" : "HardSwish", {y})});
  const std::vector<Tensor> inputs = random_inputs(network);
  CHECK(relative_error(run_by(method, network, inputs, 1 + seed % 2),
                       run(network, on_devices({"reference"}), inputs)[0]) < 1e-6);
}

}  // namespace
}  // namespace tandem::test
