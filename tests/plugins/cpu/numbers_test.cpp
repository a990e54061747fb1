// The CPU's loops for numbers other than float32, at the ends of each type's range.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/catch.hpp"
#include "support/networks.hpp"

namespace tandem::test {
namespace {

using graph::ValueId;

constexpr DataType kNumberTypes[] = {
    DataType::kFloat32, DataType::kFloat64, DataType::kInt8,   DataType::kUint8, DataType::kInt16,
    DataType::kUint16,  DataType::kInt32,   DataType::kUint32, DataType::kInt64, DataType::kUint64};

/// All but the last are nonzero.
template <class T>
std::vector<T> edge_numbers() {
  using Limits = std::numeric_limits<T>;
  const auto number = [](int x) { return static_cast<T>(x); };
  return {Limits::max(),
          Limits::is_signed ? Limits::lowest() : number(100),
          Limits::has_quiet_NaN ? Limits::quiet_NaN() : number(64),
          number(-1),
          number(-7),
          1,
          2,
          5,
          0};
}

bool same_numbers(const Tensor& a, const Tensor& b) {
  const auto same = [](auto x, auto y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  if (a.type() == DataType::kFloat32)
    return std::ranges::equal(a.values<float>(), b.values<float>(), same);
  if (a.type() == DataType::kFloat64)
    return std::ranges::equal(a.values<double>(), b.values<double>(), same);
  return std::ranges::equal(a.bytes(), b.bytes());
}

/// Each number meets each nonzero one in every operator.
template <class T>
void check_edge_numbers(DataType type) {
  const std::vector<T> numbers = edge_numbers<T>();
  const std::int64_t count = std::ssize(numbers);
  std::vector<Tensor> inputs{Tensor(type, {count, 1}), Tensor(type, {count - 1})};
  for (Tensor& input : inputs)
    std::memcpy(input.bytes().data(), numbers.data(), input.bytes().size());

  GraphMaker maker;
  const ValueId a = maker.graph.add_input("a", type, inputs[0].shape());
  const ValueId b = maker.graph.add_input("b", type, inputs[1].shape());
  std::vector<ValueId> results;
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "LessOrEqual"})
    results.push_back(maker.op(op, {a, b}));
  for (const char* op : {"Abs", "Neg", "Sign"}) results.push_back(maker.op(op, {a}));
  for (const std::int64_t flag : {0, 1}) {
    results.push_back(maker.op("Mod", {a, b}, {{"fmod", flag}}));
    for (const std::int64_t k : {1, 5})
      results.push_back(
          maker.op("TopK", {a}, {{"axis", std::int64_t{0}}, {"k", k}, {"largest", flag}}));
  }
  const ValueId less = maker.op("Less", {b, a});
  results.push_back(maker.op("Where", {maker.op("Or", {less, maker.op("Equal", {a, b})}), a, b}));
  results.push_back(maker.op("Cast", {a}, {{"to", static_cast<std::int64_t>(DataType::kBool)}}));
  for (const DataType to : kNumberTypes) {
    for (const ValueId x : {a, less})
      results.push_back(maker.op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}}));
  }
  if constexpr (std::is_integral_v<T>) {
    results.push_back(maker.op("Pow", {b, a}));
    for (const char* op : {"ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax"})
      results.push_back(maker.op(op, {results[0]}, {{"axis", std::int64_t{0}}}));
    // The reference's sum has 64 bits of mantissa, so it is exact only for narrower types.
    if (sizeof(T) < sizeof(std::int64_t))
      results.push_back(maker.op("ReduceMean", {results[0]}, {{"axis", std::int64_t{0}}}));
  }

  const Network network = maker.finish(results);
  const std::vector<Tensor> expected = run(network, on_devices({"reference"}), inputs);
  const std::vector<Tensor> actual = run(network, on_devices({"cpu"}), inputs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    CAPTURE(to_string(type), i);
    CHECK(same_numbers(actual[i], expected[i]));
  }
}

TEST_CASE("every type of number gives the reference's results") {
  check_edge_numbers<float>(DataType::kFloat32);
  check_edge_numbers<double>(DataType::kFloat64);
  check_edge_numbers<std::int8_t>(DataType::kInt8);
  check_edge_numbers<std::uint8_t>(DataType::kUint8);
  check_edge_numbers<std::int16_t>(DataType::kInt16);
  check_edge_numbers<std::uint16_t>(DataType::kUint16);
  check_edge_numbers<std::int32_t>(DataType::kInt32);
  check_edge_numbers<std::uint32_t>(DataType::kUint32);
  check_edge_numbers<std::int64_t>(DataType::kInt64);
  check_edge_numbers<std::uint64_t>(DataType::kUint64);
}

TEST_CASE("an integer division by zero fails the run and names its layer") {
  const std::string op = GENERATE("Div", "Mod");
  GraphMaker maker;
  const ValueId x = maker.graph.add_input("x", DataType::kInt32, {3});
  const Network network = maker.finish({maker.op(op, {x, x})});
  Tensor input(DataType::kInt32, {3});
  std::ranges::copy(std::array{4, 0, 2}, input.values<std::int32_t>().begin());
  CHECK_THROWS_WITH(run(network, on_devices({"cpu"}), {input}),
                    contains("'" + op + "_0': an integer is divided by zero"));
}

}  // namespace
}  // namespace tandem::test
