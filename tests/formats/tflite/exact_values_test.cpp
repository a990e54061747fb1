// Other types than float32, scales that a run finds, and slices whose ends are offsets.
#include "formats/exact_values.hpp"

#include <fstream>

#include "support/catch.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

int input_like(FileMaker& maker, const Tensor& x) {
  const int id = maker.input(x.shape());
  maker.tensors[id].type = x.type();
  return id;
}

/// What the device declines runs on `reference`.
Tensor run_file(const FileMaker& maker, const std::string& device, const Tensor& x) {
  std::vector devices{device};
  if (device != "reference") devices.emplace_back("reference");
  return run(maker.load(), on_devices(devices), {x}).at(0);
}

/// One operator that reads `x` and then these constants, and keeps the type.
Tensor run_operator(const std::string& device, Code code, const Tensor& x,
                    const std::vector<Tensor>& constants, const Options& options = {}) {
  FileMaker maker;
  std::vector operands{input_like(maker, x)};
  for (const Tensor& content : constants) operands.push_back(maker.constant(content));
  maker.op(code, operands, options, x.type());
  return run_file(maker, device, x);
}

TEST_CASE("CAST rounds to float16") {
  const std::string device = GENERATE(from_range(built_devices()));
  FileMaker maker;
  maker.op(kCast, {maker.op(kCast, {maker.input({2})}, {}, DataType::kFloat16)}, {},
           DataType::kInt32);
  CHECK(values_of<int>(run_file(maker, device, tensor_of<float>({2.9999F, 2049}))) ==
        std::vector{3, 2048});
}

TEST_CASE("integer operators keep their type, and round once") {
  const std::string device = GENERATE(from_range(built_devices()));
  const auto result = [&](Code code, const Tensor& x, const std::vector<Tensor>& constants,
                          const Options& options = {}) {
    return values_of<int>(run_operator(device, code, x, constants, options));
  };
  constexpr int kBig = (1 << 24) + 1;
  const Tensor x = tensor_of<int>({-3, kBig});
  CHECK(result(kMean, tensor_of<int>({1, 2, 2, 3}, Shape{2, 2}), {tensor_of<int>({0, 1})}) ==
        std::vector{2});
  CHECK(result(kAdd, x, {scalar_of(0)}, {kAddOptions, {1}}) == std::vector{0, kBig});
  CHECK(result(kAdd, x, {scalar_of(0)}, {kAddOptions, {2}}) == std::vector{-1, 1});
  CHECK(result(kAdd, x, {scalar_of(0)}, {kAddOptions, {3}}) == std::vector{0, 6});
  CHECK(result(kPadV2, x, {tensor_of<int>({1, 0}, Shape{1, 2}), scalar_of(kBig)}) ==
        std::vector{kBig, -3, kBig});
  CHECK(result(kFloorDiv, tensor_of<int>({INT32_MIN, 7}), {scalar_of(3)}) ==
        std::vector{-715'827'883, 2});
  CHECK(result(kResizeNearest, tensor_of<int>({kBig}, Shape{1, 1, 1, 1}),
               {tensor_of<int>({1, 2})}) == std::vector{kBig, kBig});
  CHECK_THROWS_WITH(result(kLogistic, x, {}),
                    contains("(LOGISTIC): takes float32, but 't0' is int32"));
}

TEST_CASE("FULLY_CONNECTED with int8 weights gives each row of an image its own scale") {
  const std::string device = GENERATE(from_range(built_devices()));
  FileMaker maker;
  const int image = maker.channels_first(maker.input({1, 1, 3, 2}));
  const int weights = maker.constant(tensor_of<std::int8_t>({2, 2}, Shape{1, 2}));
  maker.tensors[weights].has_scale = true;
  maker.op(kFullyConnected, {image, weights}, {kFullyConnectedOptions, {0}});
  const auto y =
      floats(run_file(maker, device, float_tensor({1, 1, 3, 2}, {127e3, 1e3, 127, -1, 0, 0})));
  CHECK(y[0] == Approx(128e3));
  CHECK(y[1] == Approx(126));
  CHECK(y[2] == 0);
}

TEST_CASE("the offset of a STRIDED_SLICE counts from the resolved begin") {
  const std::string device = GENERATE(from_range(built_devices()));
  const auto slice = [&](int begin, int offset, int stride, int begin_mask, int end_mask) {
    return floats(
        run_operator(device, kStridedSlice, tensor_of<float>({0, 1, 2, 3, 4, 5}),
                     {tensor_of<int>({begin}), tensor_of<int>({offset}), tensor_of<int>({stride})},
                     {kStridedSliceOptions, {begin_mask, end_mask, 0, 0, 0, 1}}));
  };
  CHECK(slice(2, 3, 1, 1, 0) == std::vector<float>{0, 1, 2});
  CHECK(slice(-2, 2, 1, 0, 0) == std::vector<float>{4, 5});
  CHECK(slice(-9, 2, 1, 0, 0) == std::vector<float>{0, 1});
  CHECK(slice(0, -2, -1, 1, 0) == std::vector<float>{5, 4});
  CHECK(slice(2, -3, -1, 0, 0) == std::vector<float>{2, 1, 0});
  CHECK(slice(-3, 2, 1, 0, 1) == std::vector<float>{3, 4});
  CHECK(slice(-3, 0, 1, 0, 1) == std::vector<float>{3, 4, 5});
}

TEST_CASE("what follows the flatbuffer is not read while loading") {
  const auto bytes_read = [] {
    std::string name;
    std::size_t count = 0;
    std::ifstream("/proc/self/io") >> name >> count;
    return count;
  };
  SKIP_UNLESS(bytes_read() != 0, "this kernel does not count the bytes that a process reads");
  FileMaker maker;
  maker.weights_outside = true;
  maker.op(kAdd, {maker.input({1}), maker.numbers({1}, {2})});
  maker.load();
  constexpr std::size_t kFileBytes = 256 << 20;
  std::filesystem::resize_file(maker.path(), kFileBytes);
  const std::size_t before = bytes_read();
  const Network network = Network::load(maker.path());
  CHECK(bytes_read() - before < kFileBytes / 64);
  CHECK(floats(run(network, on_devices({"reference"}), {tensor_of<float>({1})})[0])[0] == 3);
}

TEST_CASE("a flatbuffer of several megabytes is read whole") {
  const Tensor weights = random_tensor({700'000}, 1);
  CHECK(floats(run_operator("cpu", kAdd, tensor_of<float>({0}), {weights})) == floats(weights));
}

}  // namespace
}  // namespace tandem::test
