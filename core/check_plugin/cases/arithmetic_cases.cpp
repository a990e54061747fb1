// Edge cases of arithmetic itself: NaN, far tails, a factor of zero, and integers that wrap.
#include <limits>

#include "check_plugin/cases/adder.hpp"

namespace tandem::check {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Few enough NaNs that some windows have none.
Fill with_some_nans() {
  std::vector<float> values{kNan, -std::numeric_limits<float>::infinity()};
  for (int i = -9; i <= 9; ++i) values.push_back(static_cast<float>(i) / 4);
  return one_of(values);
}

void add_nan_cases(Cases& cases) {
  const CaseInput image = in({1, 19, 4, 17}, with_some_nans());
  const Adder pool{cases, "MaxPool", Accuracy::kExact};
  pool("nan", {image}, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}});
  pool("nan-2x2", {image}, {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}});
  for (const std::string op : {"Min", "Max"}) {
    Adder{cases, op, Accuracy::kExact}("nan", {image, image});
    Adder{cases, "Reduce" + op, Accuracy::kExact}("nan", {image}, {{"axis", 3}});
  }

  Case& c = cases.emplace_back(kGraphs, "nan-through-fused-clamps", Accuracy::kSummed);
  const ValueId pooled = c.pool("MaxPool", c.input(image.shape, image.fill), square(2, 2));
  c.output(c.op("Clip", {c.op("Relu", {pooled})}, {{"min", 0.5F}, {"max", 2.F}}));
}

void add_wrapping_casts(Cases& cases) {
  using enum DataType;
  const Adder cast{cases, "Cast", Accuracy::kExact};
  for (const auto& [from, to] : {std::pair(kInt32, kUint8), std::pair(kInt32, kInt8),
                                 std::pair(kInt64, kInt32), std::pair(kInt8, kUint8)}) {
    cast(std::string(to_string(from)).append("-wraps-to-").append(to_string(to)),
         {typed({83}, from)}, {{"to", static_cast<std::int64_t>(to)}});
  }
}

}  // namespace

void add_arithmetic_cases(Cases& cases) {
  add_nan_cases(cases);
  add_wrapping_casts(cases);
  Adder{cases, "Gemm", Accuracy::kSummed}(
      "beta-0", {in({3, 8}), fixed({8, 5}), in({3, 5}, one_of({kNan, 1}))}, {{"beta", 0.F}});
  Adder{cases, "Gelu", Accuracy::kPointwise}("tanh-tails",
                                             {in({83}, one_of({-1e9F, -1e4F, -20, 1, 20, 1e9F}))},
                                             {{"approximate", std::string("tanh")}});
}

}  // namespace tandem::check
