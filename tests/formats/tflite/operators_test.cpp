// Each operator against values worked out by hand or by the standard library.
#include <algorithm>
#include <cmath>
#include <functional>

#include "formats/tflite/import.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/open_graphs.hpp"
#include "support/tflite/file_maker.hpp"

namespace tandem::test {
namespace {

using Values = std::vector<float>;
/// Adds operators that read x, an image whose pixels are (1, 2) (3, 4) above (5, 6) (7, 8).
using Body = std::function<void(FileMaker& m, int x)>;

const Shape kImage{1, 2, 2, 2};
const Values kPixels{1, 2, 3, 4, 5, 6, 7, 8};
constexpr int kFusedRelu6 = 3;

/// The open graph must agree with a fixed one at each size that it admits.
void check_with_open_axes(const std::filesystem::path& file, const Tensor& image) {
  graph::Source source = tflite::open(file);
  source.inputs[0].shape.assign(4, graph::kOpen);
  const OpenGraph open(source, {image});
  std::vector<std::vector<Tensor>> runs{{image}};
  for (const Shape& other : {Shape{3, 2, 2, 2}, Shape{1, 5, 4, 2}, Shape{2, 1, 3, 4}})
    if (const Tensor x = random_tensor(other, 1, 1, 8); open.admits({x})) runs.push_back({x});
  count_variants(source, runs);
}

/// In both layouts in which the importer may hold x.
void check(const std::string& name, const Body& body, const Shape& shape, const Values& expected,
           const Values& pixels = kPixels) {
  static const Runtime runtime(on_devices({"reference"}));
  for (const bool channels_first : {false, true}) {
    CAPTURE(name, channels_first);
    FileMaker maker;
    const int x = maker.input(kImage);
    body(maker, channels_first ? maker.channels_first(x) : x);
    const std::vector inputs{float_tensor(kImage, pixels)};
    const Tensor y = runtime.load(maker.load()).run(inputs).back().converted(DataType::kFloat32);
    CAPTURE(y.shape(), floats(y));
    CHECK(relative_error(y, float_tensor(shape, expected)) < 1e-6);
    check_with_open_axes(maker.path(), inputs[0]);
  }
}

/// One operator that reads x, and then these lists of integers.
Body with_lists(Code code, const std::vector<Values>& lists = {}, const Options& options = {},
                DataType type = DataType::kFloat32) {
  return [=](FileMaker& m, int x) {
    std::vector operands{x};
    for (const Values& list : lists) operands.push_back(m.list(list));
    m.op(code, operands, options, type);
  };
}

/// One operator that reads x and a constant.
Body with_weights(Code code, const Shape& shape, const Values& weights, const Options& options = {},
                  DataType type = DataType::kFloat32) {
  return [=](FileMaker& m, int x) { m.op(code, {x, m.numbers(shape, weights)}, options, type); };
}

/// Gives the last operator a second output, which is the one that is checked.
void add_output(FileMaker& m, DataType type = DataType::kFloat32) {
  m.outputs.push_back(m.tensor({}, type));
  m.operators.back().outputs = m.outputs;
}

void check_function(Code code, double (*function)(double), const Options& options = {}) {
  const bool needs_positive = code == kLog || code == kSqrt || code == kRsqrt;
  const Values pixels = needs_positive ? kPixels : Values{-4, -1.5, -0.25, 0, 0.5, 1.25, 2.5, 7};
  Values expected(pixels.size());
  std::ranges::transform(pixels, expected.begin(), function);
  check(std::to_string(code), with_lists(code, {}, options), kImage, expected, pixels);
}

/// With 3 for the first channel, and -4 for the second.
void check_function(Code code, double (*function)(double, double),
                    DataType type = DataType::kFloat32) {
  const Values pixels{1, -2, 3, -4, -5, 6, 7, 8};
  const Values others{3, -4};
  Values expected(pixels.size());
  for (std::size_t i = 0; i < pixels.size(); ++i) expected[i] = function(pixels[i], others[i % 2]);
  check(std::to_string(code), with_weights(code, {2}, others, {}, type), kImage, expected, pixels);
}

TEST_CASE("functions of one tensor") {
  check_function(kAbs, std::fabs);
  check_function(kCeil, std::ceil);
  check_function(kFloor, std::floor);
  check_function(kRound, std::nearbyint);
  check_function(kSin, std::sin);
  check_function(kCos, std::cos);
  check_function(kExp, std::exp);
  check_function(kLog, std::log);
  check_function(kSqrt, std::sqrt);
  check_function(kTanh, std::tanh);
  check_function(kNeg, [](double x) { return -x; });
  check_function(kSign, [](double x) { return x == 0 ? 0 : x / std::abs(x); });
  check_function(kSquare, [](double x) { return x * x; });
  check_function(kRsqrt, [](double x) { return 1 / std::sqrt(x); });
  check_function(kLogistic, [](double x) { return 1 / (1 + std::exp(-x)); });
  check_function(kElu, [](double x) { return x > 0 ? x : std::expm1(x); });
  check_function(kRelu, [](double x) { return std::max(x, 0.); });
  check_function(kRelu6, [](double x) { return std::clamp(x, 0., 6.); });
  check_function(kRelu0To1, [](double x) { return std::clamp(x, 0., 1.); });
  check_function(kReluN1To1, [](double x) { return std::clamp(x, -1., 1.); });
  check_function(kHardSwish, [](double x) { return x * std::clamp(x + 3, 0., 6.) / 6; });
  check_function(kLeakyRelu, [](double x) { return std::max(x, x / 4); },
                 {kLeakyReluOptions, {0.25F}});
  check_function(kGelu, [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2)); });
  check_function(
      kGelu,
      [](double x) { return x / 2 * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))); },
      {kGeluOptions, {1}});
}

TEST_CASE("functions of two tensors") {
  check_function(kAdd, [](double a, double b) { return a + b; });
  check_function(kSub, [](double a, double b) { return a - b; });
  check_function(kMul, [](double a, double b) { return a * b; });
  check_function(kDiv, [](double a, double b) { return a / b; });
  check_function(kPow, std::pow);
  check_function(kMinimum, std::fmin);
  check_function(kMaximum, std::fmax);
  check_function(kFloorDiv, [](double a, double b) { return std::floor(a / b); });
  check_function(kFloorMod, [](double a, double b) { return a - b * std::floor(a / b); });
  check_function(kPrelu, [](double a, double b) { return a < 0 ? a * b : a; });
  check_function(kSquaredDifference, [](double a, double b) { return (a - b) * (a - b); });
  constexpr DataType kBool = DataType::kBool;
  check_function(kEqual, [](double a, double b) -> double { return a == b; }, kBool);
  check_function(kNotEqual, [](double a, double b) -> double { return a != b; }, kBool);
  check_function(kLess, [](double a, double b) -> double { return a < b; }, kBool);
  check_function(kLessEqual, [](double a, double b) -> double { return a <= b; }, kBool);
  check_function(kGreater, [](double a, double b) -> double { return a > b; }, kBool);
  check_function(kGreaterEqual, [](double a, double b) -> double { return a >= b; }, kBool);
  check("sum of three", [](FileMaker& m, int x) { m.op(kAddN, {x, x, x}); }, kImage,
        {3, 6, 9, 12, 15, 18, 21, 24});
}

TEST_CASE("conditions and casts") {
  const auto above = [](FileMaker& m, int x, float bound) {
    return m.op(kGreater, {x, m.numbers({}, {bound})}, {}, DataType::kBool);
  };
  const auto logic = [&](Code code) {
    return [=](FileMaker& m, int x) {
      const int low = m.op(kLogicalNot, {above(m, x, 3)}, {}, DataType::kBool);
      m.op(code, {low, above(m, x, code == kLogicalAnd ? 1 : 6)}, {}, DataType::kBool);
    };
  };
  check("and", logic(kLogicalAnd), kImage, {0, 1, 1, 0, 0, 0, 0, 0});
  check("or", logic(kLogicalOr), kImage, {1, 1, 1, 0, 0, 0, 1, 1});
  for (const Code code : {kSelect, kSelectV2}) {
    check("select", [&](FileMaker& m, int x) { m.op(code, {above(m, x, 5), x, m.op(kNeg, {x})}); },
          kImage, {-1, -2, -3, -4, -5, 6, 7, 8});
  }
  check("cast", with_lists(kCast, {}, {}, DataType::kInt32), kImage, {1, -1, 0, 2, 5, 6, 7, 8},
        {1.9, -1.9, 0.5, 2, 5, 6, 7, 8});
}

TEST_CASE("fused activations") {
  const auto fused = [](int activation) {
    return with_weights(kAdd, {}, {-1}, {kAddOptions, {activation}});
  };
  const Values pixels{-2, 1, 1, 1, 1, 1, 1, 9};
  check("relu", fused(1), kImage, {0, 0, 0, 0, 0, 0, 0, 8}, pixels);
  check("to one", fused(2), kImage, {-1, 0, 0, 0, 0, 0, 0, 1}, pixels);
  check("relu6", fused(3), kImage, {0, 0, 0, 0, 0, 0, 0, 6}, pixels);
  check("tanh", fused(4), kImage, {std::tanh(-3.F), 0, 0, 0, 0, 0, 0, std::tanh(8.F)}, pixels);
}

TEST_CASE("convolutions") {
  const Values taps{1, 0, 0, 10};  // The first channel of a pixel, and the second of the next.
  check("SAME pads at the end",
        with_weights(kConv, {1, 1, 2, 2}, taps, {kConvOptions, {kSame, 1, 1}}), {1, 2, 2, 1},
        {41, 3, 85, 7});
  check("VALID, down", with_weights(kConv, {1, 2, 1, 2}, taps, {kConvOptions, {kValid, 1, 1}}),
        {1, 1, 2, 1}, {61, 83});
  check("a stride across", with_weights(kConv, {1, 1, 2, 2}, taps, {kConvOptions, {kSame, 2, 1}}),
        {1, 2, 1, 1}, {41, 85});
  check("dilated across",
        with_weights(kConv, {1, 1, 2, 2}, taps, {kConvOptions, {kSame, 1, 1, 0, 2, 1}}),
        {1, 2, 2, 1}, {40, 1, 80, 5});
  check("groups", with_weights(kConv, {2, 1, 1, 1}, {1, 10}, {kConvOptions, {kSame, 2, 2}}),
        {1, 1, 1, 2}, {1, 20});
  check("a multiplier of 2, a bias and an activation",
        [](FileMaker& m, int x) {
          const int weights = m.numbers({1, 1, 2, 4}, {1, 2, 0, 0, 0, 0, 1, 2});
          m.op(kDepthwiseConv, {x, weights, m.numbers({4}, {-2, 0, 1, -3})},
               {kDepthwiseOptions, {kValid, 1, 2, 2, kFusedRelu6}});
        },
        {1, 1, 1, 4}, {0, 2, 5, 5});
  const auto transposed = [&](int padding, int stride, float width) {
    return [=](FileMaker& m, int x) {
      m.op(kTransposeConv, {m.list({1, 2, width, 1}), m.numbers({1, 1, 2, 2}, taps), x},
           {kTransposeConvOptions, {padding, stride, 1}});
    };
  };
  check("overlapping", transposed(kValid, 1, 3), {1, 2, 3, 1}, {1, 23, 40, 5, 67, 80});
  check("cropped", transposed(kSame, 2, 3), {1, 2, 3, 1}, {1, 20, 3, 5, 60, 7});
  check("extended", transposed(kValid, 2, 5), {1, 2, 5, 1}, {1, 20, 3, 40, 0, 5, 60, 7, 80, 0});
}

TEST_CASE("pooling and resizing") {
  const Options across{kPoolOptions, {kSame, 1, 1, 2, 1}};
  check("mean", with_lists(kAveragePool, {}, across), kImage, {2, 3, 3, 4, 6, 7, 7, 8});
  check("max", with_lists(kMaxPool, {}, across), kImage, {3, 4, 3, 4, 7, 8, 7, 8});
  check("L2", with_lists(kL2Pool, {}, {kPoolOptions, {kValid, 1, 1, 2, 2}}), {1, 1, 1, 2},
        {std::sqrt(21.F), std::sqrt(30.F)});
  const auto resize = [](Code code, const Options& options) {
    return [=](FileMaker& m, int x) {
      const int row = m.op(kSlice, {x, m.list({0, 0, 0, 0}), m.list({1, 1, 2, 1})});
      m.op(code, {row, m.list({1, code == kResizeBilinear ? 4.F : 5.F})}, options);
    };
  };
  const Shape four{1, 1, 4, 1};
  check("asymmetric", resize(kResizeBilinear, {}), four, {1, 2, 3, 3});
  check("corners", resize(kResizeBilinear, {kBilinearOptions, {0, 0, 1}}), four,
        {1, 5 / 3.F, 7 / 3.F, 3});
  check("half pixel", resize(kResizeBilinear, {kBilinearOptions, {0, 0, 0, 1}}), four,
        {1, 1.5, 2.5, 3});
  const Shape five{1, 1, 5, 1};
  check("nearest", resize(kResizeNearest, {}), five, {1, 1, 1, 3, 3});
  check("nearest corners", resize(kResizeNearest, {kNearestOptions, {1}}), five, {1, 1, 3, 3, 3});
  check("nearest half", resize(kResizeNearest, {kNearestOptions, {0, 1}}), five, {1, 1, 3, 3, 3});
}

TEST_CASE("matrix products") {
  check("an image as a row", with_weights(kFullyConnected, {1, 8}, {0, 1, 10, 0, 100, 0, 0, 0}),
        {1, 1}, {532});
  check("each row of pixels", with_weights(kFullyConnected, {1, 4}, {0, 1, 10, 0}), {2, 1},
        {32, 76});
  check("each pixel",
        with_weights(kFullyConnected, {1, 2}, {10, 1}, {kFullyConnectedOptions, {0, 0, 1}}),
        {1, 2, 2, 1}, {12, 34, 56, 78});
  check("batched", with_weights(kBatchMatMul, {2, 1}, {10, 1}), {1, 2, 2, 1}, {12, 34, 56, 78});
  check("transposed", with_weights(kBatchMatMul, {1, 2}, {10, 1}, {kBatchMatMulOptions, {1, 1}}),
        {1, 2, 2, 1}, {13, 24, 57, 68});
}

TEST_CASE("normalisations and reductions") {
  const auto alternating = [](float a, float b) { return Values{a, b, a, b, a, b, a, b}; };
  const float low = 1 / (1 + std::exp(2.F));
  check("softmax", with_lists(kSoftmax, {}, {kSoftmaxOptions, {2.F}}), kImage,
        alternating(low, 1 - low));
  check("log softmax", with_lists(kLogSoftmax), kImage,
        alternating(std::log(low), std::log(1 - low)), alternating(1000, 1002));
  check("L2", with_lists(kL2Normalization), kImage, {0.6, 0.8, 0, 0, 1, 0, 0, -1},
        {3, 4, 0, 0, 2, 0, 0, -5});
  check("LRN", with_lists(kLrn, {}, {kLrnOptions, {1, 25.F, 3.F, 0.5F}}), kImage,
        alternating(0.3, 0.4), alternating(3, 4));
  check("mean of an image", with_lists(kMean, {{1, 2}}), {1, 2}, {4, 5});
  check("mean of channels", with_lists(kMean, {{-1}}), {1, 2, 2}, {1.5, 3.5, 5.5, 7.5});
  check("sum", with_lists(kSum, {{1, 3}}, {kReducerOptions, {1}}), {1, 1, 2, 1}, {14, 22});
  check("max", with_lists(kReduceMax, {{2, 1}}), {1, 2}, {7, 8});
  check("min", with_lists(kReduceMin, {{2}}), {1, 2, 2}, {1, 2, 5, 6});
  check("product", with_lists(kReduceProd, {{1}}), {1, 2, 2}, {5, 12, 21, 32});
  const Values mixed{1, 2, 4, 3, 5, 5, 7, 8};
  check("argmax", with_lists(kArgMax, {{3}}, {}, DataType::kInt32), {1, 2, 2}, {1, 0, 0, 1}, mixed);
  check("argmin", with_lists(kArgMin, {{3}}, {}, DataType::kInt32), {1, 2, 2}, {0, 1, 0, 0}, mixed);
  check(
      "top k",
      [](FileMaker& m, int x) {
        m.op(kTopK, {x, m.list({2})});
        add_output(m, DataType::kInt32);
        m.outputs.pop_back();
      },
      kImage, {2, 1, 4, 3, 5, 5, 8, 7}, mixed);
}

TEST_CASE("changes of shape") {
  check("reshape", with_lists(kReshape, {{-1, 4}}), {2, 4}, kPixels);
  check("squeeze", with_lists(kSqueeze), {2, 2, 2}, kPixels);
  check("expand", with_lists(kExpandDims, {{-1}}), {1, 2, 2, 2, 1}, kPixels);
  check("transpose", with_lists(kTranspose, {{3, 0, 2, 1}}), {2, 1, 2, 2},
        {1, 5, 3, 7, 2, 6, 4, 8});
  check("shape", with_lists(kShape, {}, {}, DataType::kInt32), {4}, {1, 2, 2, 2});
  check("space to depth", with_lists(kSpaceToDepth, {}, {kSpaceToDepthOptions, {2}}), {1, 1, 1, 8},
        kPixels);
  check("depth to space",
        [](FileMaker& m, int x) {
          const int deep = m.channels_first(m.op(kReshape, {x, m.list({1, 1, 2, 4})}));
          m.op(kDepthToSpace, {deep}, {kDepthToSpaceOptions, {2}});
        },
        {1, 2, 4, 1}, {1, 2, 5, 6, 3, 4, 7, 8});
  check("space to batch", with_lists(kSpaceToBatch, {{1, 3}, {0, 0, 1, 0}}), {3, 2, 1, 2},
        {0, 0, 0, 0, 1, 2, 5, 6, 3, 4, 7, 8});
  check("batch to space",
        [](FileMaker& m, int x) {
          const int batch = m.op(kReshape, {x, m.list({2, 1, 2, 2})});
          m.op(kBatchToSpace, {batch, m.list({1, 2}), m.list({0, 0, 1, 0})});
        },
        {1, 1, 3, 2}, {5, 6, 3, 4, 7, 8});
}

TEST_CASE("parts and wholes") {
  check("concatenate",
        with_weights(kConcatenation, {1, 2, 2, 1}, {-1, -2, -3, -4}, {kConcatenationOptions, {-1}}),
        {1, 2, 2, 3}, {1, 2, -1, 3, 4, -2, 5, 6, -3, 7, 8, -4});
  check("pack", with_weights(kPack, kImage, Values(8), {kPackOptions, {2, 2}}), {1, 2, 2, 2, 2},
        {1, 2, 3, 4, 0, 0, 0, 0, 5, 6, 7, 8, 0, 0, 0, 0});
  const auto second_of = [](const Body& body) {
    return [=](FileMaker& m, int x) { body(m, x), add_output(m); };
  };
  check("unpack", second_of(with_lists(kUnpack, {}, {kUnpackOptions, {2, 2}})), {1, 2, 2},
        {3, 4, 7, 8});
  check("split", second_of([](FileMaker& m, int x) { m.op(kSplit, {m.list({3}), x}); }),
        {1, 2, 2, 1}, {2, 4, 6, 8});
  check("split by sizes", second_of(with_lists(kSplitV, {{1, -1}, {1}})), {1, 1, 2, 2},
        {5, 6, 7, 8});
  check("slice", with_lists(kSlice, {{0, 0, 1, 0}, {1, -1, 1, 2}}), {1, 2, 1, 2}, {3, 4, 7, 8});
  check("[..., -1, None, ::-1]",
        with_lists(kStridedSlice, {{0, -1, 0, 0}, {0, 0, 0, 0}, {1, 1, 1, -1}},
                   {kStridedSliceOptions, {8, 8, 1, 4, 2}}),
        {1, 2, 1, 2}, {4, 3, 8, 7});
  check("reverse", with_lists(kReverse, {{1, 3}}), kImage, {6, 5, 8, 7, 2, 1, 4, 3});
  check("gather", with_lists(kGather, {{1, 1, 0}}, {kGatherOptions, {3}}), {1, 2, 2, 3},
        {2, 2, 1, 4, 4, 3, 6, 6, 5, 8, 8, 7});
  check("tile", with_lists(kTile, {{1, 1, 2, 1}}), {1, 2, 4, 2},
        {1, 2, 3, 4, 1, 2, 3, 4, 5, 6, 7, 8, 5, 6, 7, 8});
  check("broadcast", with_lists(kBroadcastTo, {{2, 2, 2, 2}}), {2, 2, 2, 2},
        {1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8});
  check("fill", [](FileMaker& m, int) { m.op(kFill, {m.list({1, 3}), m.numbers({}, {7})}); },
        {1, 3}, {7, 7, 7});
}

TEST_CASE("padding") {
  const Values left{0, 0, 0, 0, 1, 0, 0, 0};
  const Shape wider{1, 2, 3, 2};
  check("zeros", with_lists(kPad, {left}), wider, {0, 0, 1, 2, 3, 4, 0, 0, 5, 6, 7, 8});
  check("a value",
        [&](FileMaker& m, int x) { m.op(kPadV2, {x, m.list(left), m.numbers({}, {9})}); }, wider,
        {9, 9, 1, 2, 3, 4, 9, 9, 5, 6, 7, 8});
  check("reflect", with_lists(kMirrorPad, {left}), wider, {3, 4, 1, 2, 3, 4, 7, 8, 5, 6, 7, 8});
  check("symmetric", with_lists(kMirrorPad, {left}, {kMirrorPadOptions, {1}}), wider,
        {1, 2, 1, 2, 3, 4, 5, 6, 5, 6, 7, 8});
}

}  // namespace
}  // namespace tandem::test
