// Networks that are made in code. Structs are filled both by name and by position.
#include <numeric>
#include <tandem/builder.hpp>
#include <tandem/layers.hpp>
#include <tandem/npy.hpp>
#include <tandem/stream.hpp>

#include "checks.hpp"

namespace released {
namespace {

using namespace tandem;
using namespace tandem::layers;

static_assert(std::is_same_v<decltype(Size::name_the_fields), NameTheFields> &&
              std::is_same_v<decltype(Padding::name_the_fields), NameTheFields>);
static_assert(square(3).height == 3 && square(3).width == 3 && Size().height == 1 &&
              Size().width == 1);
static_assert(all_sides(2).top + all_sides(2).left + all_sides(2).bottom + all_sides(2).right == 8);
static_assert(half_of({.height = 3, .width = 7}).bottom == 1 &&
              half_of({.height = 3, .width = 7}).left == 3);

const Floats kNine{1, 2, 3, 4, 5, 6, 7, 8, 9};

Floats result_of(const Network& network, const Floats& input) {
  const Model model = Runtime(on({"cpu", "reference"})).load(network);
  return floats(model.run({tensor_of(model.inputs().at(0).shape, input)}).at(0));
}

bool gives(const Layer& layer, const Shape& shape, const Floats& input, const Floats& expected) {
  Stream net;
  net << Input{"x", shape} << layer << Output{"y"};
  return near(result_of(net.network(), input), expected);
}

/// 1, 2, 3 and so on.
Accessor counting() {
  const Accessor::Callback fill = [](const Shape&, std::span<float> values) {
    std::iota(values.begin(), values.end(), 1.0F);
  };
  return Accessor::callback(fill);
}

Floats values_of(const Accessor& accessor) {
  Stream net;
  net << Input{.name = "x", .shape = {1, 4}};
  const Stream weights = net.branch() << Constant{.name = "w", .shape = {1, 4}, .values = accessor};
  net << Elementwise{.name = "sum", .left = net, .right = weights} << Output{.name = "y"};
  return result_of(net.network(), Floats(4, 0));
}

void check_accessors() {
  CHECK(values_of(counting()) == Floats{1, 2, 3, 4});
  CHECK(values_of(Accessor::constant(2.5F)) == Floats(4, 2.5F));
  save_npy("weights.npy", tensor_of({4}, {4, 3, 2, 1}));
  CHECK(values_of(Accessor::npy("weights.npy")) == Floats{4, 3, 2, 1});
  // A seed gives the same weights in every release.
  CHECK(near(values_of(Accessor::uniform(2, 3, 7)), {2.52435F, 2.04195F, 2.30214F, 2.91779F}));
  CHECK(near(values_of(Accessor::random(7)), {0.05964F, -1.12199F, -0.48466F, 1.02336F}));
  CHECK(near(values_of(Accessor::random(7, 2)), {0.11927F, -2.24397F, -0.96932F, 2.04673F}));
}

void check_weighted_layers() {
  const Accessor one = Accessor::constant(1);
  const Size two_rows{.height = 2, .width = 1};
  const Size two_columns{.height = 1, .width = 2};
  const Padding corner{.top = 1, .left = 1, .bottom = 0, .right = 0};
  CHECK(gives(Convolution{.name = "c",
                          .channels = 1,
                          .kernel = two_columns,
                          .stride = two_rows,
                          .dilation = two_columns,
                          .padding = corner,
                          .groups = 1,
                          .weights = counting(),
                          .bias = one},
              {1, 1, 3, 3}, kNine, {1, 1, 11, 17}));
  CHECK(gives(Convolution{"c", 1, two_columns, two_rows, two_columns, corner, 1, counting(), one},
              {1, 1, 3, 3}, kNine, {1, 1, 11, 17}));
  CHECK(gives(Convolution{.name = "c", .channels = 2, .groups = 2, .weights = counting()},
              {1, 2, 1, 1}, {3, 4}, {3, 8}));
  CHECK(gives(DepthwiseConvolution{.name = "d",
                                   .kernel = two_columns,
                                   .stride = two_rows,
                                   .dilation = two_columns,
                                   .padding = corner,
                                   .multiplier = 2,
                                   .weights = counting(),
                                   .bias = one},
              {1, 1, 3, 3}, kNine, {1, 1, 11, 17, 1, 1, 21, 37}));
  CHECK(gives(
      DepthwiseConvolution{"d", two_columns, two_rows, two_columns, corner, 1, counting(), one},
      {1, 1, 3, 3}, kNine, {1, 1, 11, 17}));
  CHECK(gives(DepthwiseConvolution{.name = "d", .weights = counting()}, {1, 2, 1, 1}, {3, 4},
              {3, 8}));
  CHECK(gives(FullyConnected{.name = "f", .outputs = 2, .weights = counting(), .bias = one},
              {1, 2, 1, 1}, {1, 10}, {22, 44}));
  CHECK(gives(FullyConnected{"f", 2, counting()}, {1, 2}, {1, 10}, {21, 43}));

  const Accessor three = Accessor::constant(3);
  CHECK(gives(BatchNormalization{.name = "b",
                                 .mean = counting(),
                                 .variance = three,
                                 .gamma = counting(),
                                 .beta = one,
                                 .epsilon = 1},
              {1, 2, 1, 1}, {5, 8}, {3, 7}));
  CHECK(
      gives(BatchNormalization{"b", one, three, counting(), one, 1}, {1, 2, 1, 1}, {5, 8}, {3, 8}));
  CHECK(gives(BatchNormalization{"b", one, Accessor::constant(0.009F)}, {1, 1, 1, 1}, {2}, {10}));
}

void check_activations() {
  const auto maps = [](const Activation& activation, const Floats& expected) {
    return gives(activation, {1, 2}, {-1, 4}, expected);
  };
  CHECK(maps({"a"}, {0, 4}) && maps({"a", Function::kRelu}, {0, 4}));
  CHECK(maps({"a", Function::kBoundedRelu, 3}, {0, 3}));
  CHECK(maps({.name = "a", .function = Function::kLowerUpperBoundedRelu, .a = 3, .b = 1}, {1, 3}));
  CHECK(maps({"a", Function::kLeakyRelu, 0.25F}, {-0.25F, 4}));
  CHECK(maps({"a", Function::kLogistic}, {0.268941F, 0.982014F}));
  CHECK(maps({"a", Function::kTanh}, {-0.761594F, 0.999329F}));
  CHECK(maps({"a", Function::kTanh, 2, 0.5F}, {-0.924234F, 1.928055F}));
  CHECK(maps({"a", Function::kSoftRelu}, {0.313262F, 4.018150F}));
  CHECK(maps({"a", Function::kElu}, {-0.632121F, 4}));
  CHECK(maps({"a", Function::kAbs}, {1, 4}));
  CHECK(maps({"a", Function::kSquare}, {1, 16}));
  CHECK(gives(Activation{"a", Function::kSqrt}, {1, 2}, {4, 9}, {2, 3}));
  CHECK(maps({"a", Function::kLinear, 2, 1}, {-1, 9}));
  CHECK(maps({"a", Function::kHardSwish}, {-0.333333F, 4}));
  CHECK(maps({"a", Function::kSwish}, {-0.268941F, 3.928055F}));
  CHECK(maps({"a", Function::kGelu}, {-0.158655F, 3.999873F}));
}

void check_windows() {
  const Shape map{1, 1, 3, 3};
  const Padding corner{.top = 1, .left = 1};
  CHECK(gives(Pooling{.name = "p", .kernel = square(2)}, map, kNine, {5, 6, 8, 9}));
  CHECK(gives(Pooling{"p", Pool::kMax, square(2), square(2), {}, Rounding::kCeil}, map, kNine,
              {5, 6, 8, 9}));
  CHECK(gives(Pooling{"p", Pool::kAverage, square(2), square(2), corner, Rounding::kFloor, true},
              map, kNine, {1, 2.5F, 5.5F, 7}));
  CHECK(gives(Pooling{.name = "p",
                      .type = Pool::kAverage,
                      .kernel = square(2),
                      .stride = square(2),
                      .padding = corner,
                      .rounding = Rounding::kFloor,
                      .exclude_padding = false},
              map, kNine, {0.25F, 1.25F, 2.75F, 7}));
  CHECK(gives(GlobalPooling{"g"}, map, kNine, {5}));
  CHECK(gives(GlobalPooling{"g", Pool::kMax}, map, kNine, {9}));
  CHECK(gives(GlobalPooling{.name = "g", .type = Pool::kL2}, {1, 1, 1, 2}, {1, 7}, {5}));

  CHECK(gives(LocalResponseNormalization{"n"}, {1, 1, 1, 1}, {400}, {400 / std::sqrt(4.2F)}));
  CHECK(gives(LocalResponseNormalization{"n", Region::kAcrossChannels, 3, 3, 1, 5}, {1, 2, 1, 1},
              {1, 2}, {0.1F, 0.2F}));
  CHECK(gives(LocalResponseNormalization{"n", Region::kWithinRow, 3, 3, 1, 5}, {1, 1, 1, 2}, {1, 2},
              {0.1F, 0.2F}));
  CHECK(gives(
      LocalResponseNormalization{
          .name = "n", .region = Region::kWithinMap, .size = 3, .alpha = 9, .beta = 1, .kappa = 5},
      {1, 1, 2, 1}, {1, 2}, {0.1F, 0.2F}));
  CHECK(gives(Softmax{"s"}, {1, 2}, {0, std::log(3.0F)}, {0.25F, 0.75F}));
  CHECK(gives(Softmax{"s", 2, 0}, {2, 1}, {0, std::log(3.0F)}, {0.1F, 0.9F}));
  CHECK(
      gives(Softmax{.name = "s", .beta = 2, .axis = 0}, {2, 1}, {0, std::log(3.0F)}, {0.1F, 0.9F}));
}

void check_streams() {
  Stream net;
  net << Input{"x", {1, 2, 1, 1}};
  const Layers unit{Activation{"square", Function::kSquare},
                    Activation{"shift", Function::kLinear, 1, 1}};
  net << Concat{"join", {net.branch(), net.branch() << unit}};
  CHECK(net.shape() == Shape{1, 4, 1, 1});
  net << Concat{.name = "twice", .branches = {net, net}, .axis = 3} << Flatten{"flat"};
  CHECK(net.shape() == Shape{1, 8});
  net << Reshape{"fold", {0, 2, -1}};
  CHECK(net.shape() == Shape{1, 2, 4});
  net << Reshape{.name = "unfold", .shape = {1, 8}} << Flatten{.name = "again"};
  const Stream two = net.branch() << Constant{"two", {1}, Accessor::constant(2)};
  net << Elementwise{"times", Operation::kMultiply, net, two};
  net << Elementwise{.name = "minus", .operation = Operation::kSubtract, .left = net, .right = two};
  net << Elementwise{"plus", Operation::kAdd, net, net} << Output{"y"};
  CHECK(result_of(net.network(), {2, 3}) == Floats{4, 4, 8, 8, 16, 16, 36, 36});
  CHECK(throws([&] { net << Reshape{"misfit", {7}}; }, "misfit"));
}

void check_hints() {
  const auto conv = [](const char* name) {
    return Convolution{.name = name,
                       .channels = 1,
                       .kernel = square(3),
                       .padding = all_sides(1),
                       .weights = counting()};
  };
  Stream net;
  net << Input{"x", {1, 1, 4, 4}} << Device{"released-cpp:1"};
  net << Method::kGemm << conv("a") << Method::kWinograd << conv("b");
  net << Device{.name = "released-cpp:2"} << Method::kDirect << conv("c");
  net << Device{} << Method::kDefault << conv("d") << Output{"y"};
  const Plan plan =
      Runtime(on({"reference", "released-cpp:1", "released-cpp:2"})).plan(net.network());
  CHECK(warns_of(layer_named(plan, "a"), "lacks gemm"));
  CHECK(warns_of(layer_named(plan, "b"), "lacks winograd"));
  CHECK(layer_named(plan, "c").device == "released-cpp:2" &&
        layer_named(plan, "c").warnings.empty());
  CHECK(layer_named(plan, "d").device != "released-cpp:2");
}

void check_builder() {
  const Hints there{"released-cpp:1", Method::kDefault};
  const Hints oracle{.device = "reference", .method = Method::kDirect};
  Builder builder;
  const Builder::Value x = builder.input({"x", {1, 2}});
  const Builder::Value weights = builder.constant({"w", {1, 2}, counting()});
  const Builder::Value positive = builder.add(x, Activation{"rectify"}, there);
  const Builder::Value sum = builder.elementwise("sum", Operation::kAdd, positive, weights);
  const Builder::Value product =
      builder.elementwise("product", Operation::kMultiply, x, weights, oracle);
  const Builder::Value wide = builder.concat("wide", {sum, product});
  const Builder::Value tall = builder.concat("tall", {wide, wide}, 0, oracle);
  CHECK(wide.shape() == Shape{1, 4} && tall.shape() == Shape{2, 4});
  builder.output(builder.add(tall, Activation{"size", Function::kAbs}), {"y"});

  const Model model = Runtime(on({"cpu", "released-cpp:1", "reference"})).load(builder.network());
  CHECK(floats(model.run({tensor_of({1, 2}, {-3, 4})}).at(0)) == Floats{1, 6, 3, 8, 1, 6, 3, 8});
  CHECK(layer_named(model.plan(), "rectify").device == "released-cpp:1");
  CHECK(layer_named(model.plan(), "product").device == "reference:0");
  CHECK(layer_named(model.plan(), "tall").device == "reference:0");
}

}  // namespace

void check_building() {
  check_accessors();
  check_weighted_layers();
  check_activations();
  check_windows();
  check_streams();
  check_hints();
  check_builder();
}

}  // namespace released
