// Casts, and ONNX operators on other types than float32.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "formats/exact_values.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;

namespace {

onnx::Node cast_node(const std::string& from, const std::string& to, DataType type) {
  return {"", "Cast", {from}, {to}, {{"to", integer(static_cast<std::int64_t>(type))}}};
}

/// With every sign and exponent, and each way in which the dropped bits can lie around a tie.
Tensor floats_around_ties() {
  std::vector<float> numbers;
  for (std::uint32_t head = 0; head < 512; ++head)
    for (std::uint32_t bit = 12; bit < 24; ++bit)
      for (const std::uint32_t tie : {1U << bit, 3U << bit, 0U - (1U << bit)})
        for (const std::uint32_t tail : {tie - 1, tie, tie + 1})
          numbers.push_back(std::bit_cast<float>(head << 23 | (tail & 0x7FFFFF)));
  return tensor_of(numbers);
}

}  // namespace

TEST_CASE("a cast to 16 bits rounds to nearest even, and overflows to infinity") {
  const std::string device = GENERATE(from_range(built_devices()));
  const DataType half = GENERATE(DataType::kFloat16, DataType::kBfloat16);
  CAPTURE(device, to_string(half));
  const Tensor x = floats_around_ties();
  const OnnxFile file(17, x.shape(),
                      {cast_node("x", "h", half), cast_node("h", "y", DataType::kFloat32)});
  const std::vector<float> actual = floats(file.run(x, device));
  const std::vector<float> expected = floats(x.converted(half));
  std::vector<float> wrong;
  for (std::size_t i = 0; i < expected.size() && wrong.size() < 10; ++i) {
    const float given = x.values<float>()[i];
    // A GPU may take float32's own subnormal numbers for zero.
    if (device != "reference" && std::fpclassify(given) == FP_SUBNORMAL && actual[i] == 0) continue;
    if (std::isnan(given) ? !std::isnan(actual[i]) : actual[i] != expected[i])
      wrong.push_back(given);
  }
  CAPTURE(wrong);
  CHECK(wrong.empty());
}

TEST_CASE("what follows a cast to 16 bits sees the rounded number") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Tensor x = tensor_of<float>({2.9999F, 2049});
  const onnx::Node narrow = cast_node("x", "h", DataType::kFloat16);
  const onnx::Node to_integers = cast_node("h", "y", DataType::kInt32);
  const auto result = [&](const Tensor& input, std::vector<onnx::Node> nodes) {
    const Tensor halves = tensor_of<float>({1, 1}).converted(DataType::kFloat16);
    return floats(run_nodes(device, input, std::move(nodes), {{"c", halves}}));
  };
  const std::vector<float> rounded{3, 2048};
  CHECK(result(x, {narrow, to_integers}) == rounded);
  CHECK(result(x, {{"", "CastLike", {"x", "c"}, {"h"}}, to_integers}) == rounded);
  CHECK(result(x, {{"", "Neg", {"c"}, {"d"}}, {"", "CastLike", {"x", "d"}, {"h"}}, to_integers}) ==
        rounded);
  CHECK(result(x, {narrow, {"", "Floor", {"h"}, {"y"}}}) == rounded);
  CHECK(result(x, {narrow, {"", "Sub", {"h", "c"}, {"y"}}}) == std::vector<float>{2, 2047});
  CHECK(result(x.converted(DataType::kFloat64), {narrow, to_integers}) == rounded);
  CHECK(result(tensor_of<std::int32_t>({3, 2049}), {narrow, to_integers}) == rounded);
  const Tensor halves = tensor_of<float>({-1e-4F, 2048}).converted(DataType::kFloat16);
  CHECK(result(halves, {{"", "Add", {"x", "c"}, {"h"}}, to_integers}) ==
        std::vector<float>{1, 2048});
}

TEST_CASE("a cast to 16 bits rounds when 16-bit precision is asked for") {
  Config config = on_devices({GENERATE(from_range(built_devices()))});
  config.precision = Precision::kFloat16;
  const OnnxFile file(
      17, {3}, {cast_node("x", "h", DataType::kFloat16), cast_node("h", "y", DataType::kFloat32)});
  CHECK(floats(run(file.load(), config, {tensor_of<float>({2.9999F, 2049, -6e4F})})[0]) ==
        std::vector<float>{3, 2048, -6e4F});
}

TEST_CASE("the casts of an ordinary float16 model add no layer") {
  OnnxFile file(17, {2, 2},
                {cast_node("x", "a", DataType::kFloat16),
                 {"", "MatMul", {"a", "w"}, {"b"}},
                 cast_node("b", "c", DataType::kFloat32),
                 {"", "Softmax", {"c"}, {"d"}},
                 cast_node("d", "e", DataType::kFloat16),
                 {"", "Relu", {"e"}, {"f"}},
                 {"", "MatMul", {"f", "w"}, {"g"}},
                 cast_node("g", "y", DataType::kFloat32)});
  file.weight("w", random_tensor({2, 2}, 1).converted(DataType::kFloat16));
  CHECK(Internals::graph(file.load()).nodes.size() == 4);
}

TEST_CASE("an integer mean is rounded once") {
  const std::string device = GENERATE(from_range(built_devices()));
  const Tensor x = tensor_of<std::int32_t>({1, 2, -1, -2, 2, 3, -2, -3}, Shape{2, 2, 2});
  const Tensor y =
      run_nodes(device, x, {{"", "ReduceMean", {"x"}, {"y"}, {{"axes", integers({0, 2})}}}});
  CHECK(y.shape() == Shape{1, 2, 1});
  CHECK(values_of<std::int32_t>(y) == std::vector{2, -2});
}

TEST_CASE("int64 stays exact beyond 2^53") {
  const std::string device = GENERATE(from_range(built_devices()));
  constexpr std::int64_t kBig = (std::int64_t{1} << 53) + 1;
  using graph::Ints;
  const auto range = [&](std::int64_t start, std::int64_t limit, std::int64_t delta) {
    return values_of<std::int64_t>(
        run_nodes(device, scalar_of(start), {{"", "Range", {"x", "limit", "delta"}, {"y"}}},
                  {{"limit", scalar_of(limit)}, {"delta", scalar_of(delta)}}));
  };
  CHECK(range(kBig - 1, kBig + 2, 1) == Ints{kBig - 1, kBig, kBig + 1});
  CHECK(range(kBig + 2, kBig - 1, -2) == Ints{kBig + 2, kBig});
  CHECK(range(INT64_MIN, INT64_MAX, INT64_MAX) == Ints{INT64_MIN, -1, INT64_MAX - 1});

  const auto with = [&](const std::string& op, const std::vector<std::string>& inputs,
                        const Tensor& c) {
    return values_of<std::int64_t>(run_nodes(device, tensor_of(Ints{3}), {{"", op, inputs, {"y"}}},
                                             {{"c", c}, {"pads", tensor_of(Ints{1, 0})}}));
  };
  CHECK(with("Pad", {"x", "pads", "c"}, scalar_of(kBig)) == Ints{kBig, 3});
  CHECK(with("Clip", {"x", "c"}, scalar_of(kBig)) == Ints{kBig});
  CHECK(with("Pow", {"x", "c"}, scalar_of(39)) == Ints{4'052'555'153'018'976'267});
  CHECK(with("Pow", {"x", "c"}, scalar_of(39.F)) == Ints{4'052'555'153'018'976'267});
}

TEST_CASE("operators that become formulas keep float64") {
  const std::string device = GENERATE(from_range(built_devices()));
  const auto check = [&](const std::string& op, const std::vector<double>& x, double expected,
                         const std::vector<std::string>& inputs = {"x"}) {
    CAPTURE(op, x);
    const double y =
        values_of<double>(run_nodes(device, tensor_of(x), {{"", op, inputs, {"y"}}}))[0];
    CHECK((y == expected || std::abs(y / expected - 1) < 1e-13));
  };
  check("Mean", {0.1}, 0.1, {"x", "x", "x"});
  check("Reciprocal", {0.3}, 1 / 0.3);
  check("Softsign", {-0.3}, -0.3 / 1.3);
  check("PRelu", {-0.3}, 0.09, {"x", "x"});
  check("ReduceL2", {1e100, 1e100}, std::numbers::sqrt2 * 1e100);
  check("ReduceLogSum", {1e-300, 2e-300}, std::log(3e-300));
  check("ReduceLogSum", {0}, -std::numeric_limits<double>::infinity());
  check("ReduceLogSumExp", {1000, 1000}, 1000 + std::numbers::ln2);
  check("LogSoftmax", {0.1, 0.1}, -std::numbers::ln2);
}

TEST_CASE("operators that compute in floats keep an integer type") {
  const std::string device = GENERATE(from_range(built_devices()));
  const DataType type = GENERATE(DataType::kUint8, DataType::kInt8, DataType::kInt32);
  const auto check = [&](const onnx::Node& node, const std::vector<float>& expected) {
    const Tensor x = float_tensor({1, 1, 1, 2}, {0, 101}).converted(type);
    const Tensor y = run_nodes(device, x, {node}, {{"sizes", tensor_of(graph::Ints{1, 1, 1, 4})}});
    CHECK(y.type() == type);
    CHECK(floats(y) == expected);
  };
  check({"", "Resize", {"x", "", "", "sizes"}, {"y"}, {{"mode", text("linear")}}},
        {0, 25, 76, 101});
  check({"", "ReduceL2", {"x"}, {"y"}}, {101});
  check({"", "ReduceLogSum", {"x"}, {"y"}}, {4});
  check({"", "ReduceLogSumExp", {"x"}, {"y"}}, {101});
}

TEST_CASE("a type that is refused is named with the file's own layer and operator") {
  const std::string op = GENERATE("Mish", "Selu", "InstanceNormalization");
  const Tensor x(DataType::kInt32, {1, 1, 2, 2});
  CHECK_THROWS_WITH(run_nodes("reference", x, {{"mine", op, {"x"}, {"y"}}}),
                    contains("layer 'mine' (" + op + "): takes float32, but 'x' is int32"));
}
