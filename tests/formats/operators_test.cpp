// The meanings of ONNX's operators where its own test data does not show them.
#include <numeric>

#include "formats/layer_writer.hpp"
#include "formats/models.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"

using namespace tandem;
using namespace tandem::test;
using Floats = std::vector<float>;

namespace {

Tensor counting(const Shape& shape) {
  Tensor tensor(DataType::kFloat32, shape);
  std::iota(tensor.values<float>().begin(), tensor.values<float>().end(), 0.0F);
  return tensor;
}

Tensor int64s(const graph::Ints& values) {
  Tensor tensor(DataType::kInt64, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<std::int64_t>().begin());
  return tensor;
}

}  // namespace

TEST_CASE("Softmax spans the later axes before opset 13") {
  const std::string device = GENERATE(from_range(built_devices()));
  const auto [opset, share] = GENERATE(std::pair(11, 1.0 / 12), std::pair(13, 1.0 / 3));
  const OnnxFile file(opset, {2, 3, 4}, {{"", "Softmax", {"x"}, {"y"}, {{"axis", integer(1)}}}});
  const Tensor y = file.run(Tensor(DataType::kFloat32, {2, 3, 4}), device);
  REQUIRE(y.shape() == Shape{2, 3, 4});
  for (const float value : floats(y)) CHECK(value == Approx(share));
}

TEST_CASE("auto_pad puts the odd pad on the side that it names") {
  const std::string device = GENERATE(from_range(built_devices()));
  const auto [mode, expected] =
      GENERATE(std::pair("SAME_UPPER", Floats{6, 7}), std::pair("SAME_LOWER", Floats{3, 9}),
               std::pair("VALID", Floats{6}));
  OnnxFile file(
      11, {1, 1, 4},
      {{"", "Conv", {"x", "w"}, {"y"}, {{"auto_pad", text(mode)}, {"strides", integers({2})}}}});
  file.weight("w", float_tensor({1, 1, 3}, {1, 1, 1}));
  const Tensor y = file.run(float_tensor({1, 1, 4}, {1, 2, 3, 4}), device);
  CHECK(y.shape() == Shape{1, 1, std::ssize(expected)});
  CHECK(floats(y) == expected);
}

TEST_CASE("a ceil-mode window that starts in the padding is dropped") {
  const std::string device = GENERATE(from_range(built_devices()));
  const OnnxFile file(12, {1, 1, 5, 5},
                      {{"",
                        "MaxPool",
                        {"x"},
                        {"y", "unread_indices"},
                        {{"kernel_shape", integers({2, 2})},
                         {"strides", integers({2, 2})},
                         {"pads", integers({1, 1, 1, 1})},
                         {"ceil_mode", integer(1)}}}});
  const Tensor y = file.run(random_tensor({1, 1, 5, 5}, 1, -2, -1), device);
  REQUIRE(y.shape() == Shape{1, 1, 3, 3});
  for (const float value : floats(y)) CHECK(value < 0);
}

TEST_CASE("ReduceMean takes any axes, as an attribute or an input") {
  const Tensor x = counting({2, 2, 2, 2});
  const auto mean = [&](const graph::Ints& axes) {
    OnnxFile file(18, x.shape(),
                  {{"", "ReduceMean", {"x", "axes"}, {"y"}, {{"keepdims", integer(0)}}}});
    const OnnxFile old(
        13, x.shape(),
        {{"", "ReduceMean", {"x"}, {"y"}, {{"keepdims", integer(0)}, {"axes", integers(axes)}}}});
    const Tensor y = file.weight("axes", int64s(axes)).run(x);
    CHECK(y.shape() == Shape{2, 2});
    CHECK(floats(old.run(x)) == floats(y));
    return floats(y);
  };
  CHECK(mean({-1, -2}) == Floats{1.5, 5.5, 9.5, 13.5});
  CHECK(mean({1, 2}) == Floats{3, 4, 11, 12});
  CHECK(mean({0, 3}) == Floats{4.5, 6.5, 8.5, 10.5});
}

TEST_CASE("MatMul takes vectors on either side") {
  const auto product = [](const Shape& a, const Shape& b) {
    OnnxFile file(13, a, {{"", "MatMul", {"x", "w"}, {"y"}}});
    const Tensor y = file.weight("w", counting(b)).run(counting(a));
    return std::pair(y.shape(), floats(y));
  };
  CHECK(product({3}, {3}) == std::pair(Shape{}, Floats{5}));
  CHECK(product({2, 3}, {3}) == std::pair(Shape{2}, Floats{5, 14}));
  CHECK(product({2}, {2, 2, 1}) == std::pair(Shape{2, 1}, Floats{1, 3}));
}

TEST_CASE("constant inputs of Clip, Squeeze, Unsqueeze and Reshape become attributes") {
  OnnxFile file(13, {1, 4},
                {{"", "Constant", {}, {"six"}, {{"value_int", integer(6)}}},
                 {"", "Cast", {"six"}, {"max"}, {{"to", integer(1)}}},
                 {"", "Clip", {"x", "", "max"}, {"a"}},
                 {"", "Squeeze", {"a"}, {"b"}},
                 {"", "Unsqueeze", {"b", "axes"}, {"c"}},
                 {"", "Reshape", {"c", "shape"}, {"y"}}});
  file.weight("axes", int64s({-1, 0})).weight("shape", int64s({0, 2, -1}));
  const Tensor y = file.run(float_tensor({1, 4}, {-9, 1, 6, 7}));
  CHECK(y.shape() == Shape{1, 2, 2});
  CHECK(floats(y) == Floats{-9, 1, 6, 6});
  CHECK(Internals::graph(file.load()).nodes.size() == 4);
}

TEST_CASE("Swish and Mish are written with core operators") {
  const Tensor x = float_tensor({2}, {-1, 2});
  const OnnxFile swish(24, {2}, {{"", "Swish", {"x"}, {"y"}, {{"alpha", graph::Attribute(2.0F)}}}});
  const OnnxFile mish(18, {2}, {{"", "Mish", {"x"}, {"y"}}});
  CHECK(relative_error(swish.run(x), float_tensor({2}, {-0.1192029F, 1.9640276F})) < 1e-6);
  CHECK(relative_error(mish.run(x), float_tensor({2}, {-0.3034015F, 1.9439590F})) < 1e-6);
}

TEST_CASE("a layer that cannot be read as written is refused, with its name and the cause") {
  const auto [node, cause] = GENERATE(table<onnx::Node, std::string>({
      {{"it", "Relu", {"x"}, {"y"}, {{"slope", integer(2)}}}, "slope"},
      {{"it", "Flatten", {"x"}, {"y"}, {{"order", integer(2)}}}, "order"},
      {{"it", "Flatten", {"x"}, {"y"}, {{"axis", text("1")}}}, "wrong type"},
      {{"it", "Flatten", {"x"}, {"y"}, {{"axis", integer(5)}}}, "axis 5"},
      {{"it", "Squeeze", {"x"}, {"y"}, {{"axes", integers({1})}}}, "is not 1"},
      {{"it", "Unsqueeze", {"x"}, {"y"}, {{"axes", integers({1, 1})}}}, "repeats"},
      {{"it", "NonZero", {"x"}, {"y"}, {{"axis", integer(1)}}}, "axis"},
      {{"it", "Conv", {"x"}, {"y"}}, "input 1"},
      {{"it",
        "Conv",
        {"x", "x"},
        {"y"},
        {{"strides", integers({0, 1})}, {"auto_pad", text("SAME_UPPER")}}},
       "strides"},
      {{"it", "Conv", {"x", "x"}, {"y"}, {{"kernel_shape", integers({3, 3})}}}, "kernel_shape"},
      {{"it", "MaxPool", {"x"}, {"y"}}, "kernel_shape"},
      {{"it", "AveragePool", {"x"}, {"a", "y"}, {{"kernel_shape", integers({1, 1})}}}, "output 1"},
      {{"it", "BatchNormalization", {"x"}, {"y"}, {{"training_mode", integer(1)}}}, "training"},
      {{"it", "Cast", {"x"}, {"y"}, {{"to", integer(8)}}}, "type 8"},
      {{"it", "Relu", {"absent"}, {"y"}}, "'absent'"},
      {{"it", "Relu", {"y"}, {"y"}}, "'y'"},
  }));
  const OnnxFile file(14, {1, 2, 4, 4}, {node});
  CHECK_THROWS_WITH(file.load(), contains("model.onnx") && contains("'it'") && contains(cause));
}

TEST_CASE("a scatter with expanded indices moves whole rows") {
  const auto [reduction, expected] = GENERATE(table<std::string, std::vector<float>>({
      {"none", {5, 7, 6, 8, 1, 1, 1, 1, 1, 3, 2, 4}},
      {"add", {6, 8, 7, 9, 1, 1, 1, 1, 2, 4, 3, 5}},
  }));
  OnnxFile file(16, {2, 2, 2},
                {{"", "Transpose", {"x"}, {"updates"}, {{"perm", integers({0, 2, 1})}}},
                 {"", "Shape", {"x"}, {"shape"}},
                 {"", "Expand", {"rows", "shape"}, {"indices"}},
                 {"",
                  "ScatterElements",
                  {"ones", "indices", "updates"},
                  {"y"},
                  {{"reduction", text(reduction)}}}});
  file.model.inputs.push_back(onnx::describe({"rows", DataType::kInt64, {2, 1, 1}}));
  file.weight("ones", float_tensor({3, 2, 2}, std::vector<float>(12, 1)));
  const std::vector inputs{float_tensor({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}),
                           float_tensor({2, 1, 1}, {-1, 0}).converted(DataType::kInt64)};
  CHECK(floats(run(file.load(), on_devices({"cpu"}), inputs).at(0)) == expected);
}

TEST_CASE("GroupQueryAttention reads only the first position of a first prompt") {
  const auto keys_at = [](const graph::Ints& positions) {
    const graph::Attribute one = std::int64_t{1};
    OnnxFile file(17, {1, 3, 12},
                  {{.op = "GroupQueryAttention",
                    .inputs = {"x", "", "", "", "", "last", "total", "table", "table", "positions"},
                    .outputs = {"attended", "y"},
                    .attributes = {{"num_heads", one}, {"kv_num_heads", one}, {"do_rotary", one}},
                    .domain = "com.microsoft"}});
    file.model.opsets["com.microsoft"] = 1;
    file.weight("last", constant_of<std::int32_t>({2}, {1}).read())
        .weight("total", constant_of<std::int32_t>({3}, {1}).read())
        .weight("table", random_tensor({8, 2}, 1))
        .weight("positions", constant_of(positions, {1, 3}).read());
    return floats(file.run(random_tensor({1, 3, 12}, 2)));
  };
  CHECK(keys_at({3, 7, 0}) == keys_at({3, 4, 5}));
  CHECK(keys_at({0, 1, 2}) != keys_at({3, 4, 5}));
}
