// MobileNetV1, with the names of its TensorFlow-Slim model.
#include <array>

#include "networks/definitions.hpp"

namespace tandem::networks {
namespace {

using namespace layers;

struct Block {
  int channels;
  int stride = 1;
};

constexpr std::array<Block, 13> kBlocks{{{64},
                                         {128, 2},
                                         {128},
                                         {256, 2},
                                         {256},
                                         {512, 2},
                                         {512},
                                         {512},
                                         {512},
                                         {512},
                                         {512},
                                         {1024, 2},
                                         {1024}}};

/// TensorFlow's SAME, for a 3x3 kernel on a map of even size.
constexpr Padding same_padding(int stride) {
  return stride == 1 ? all_sides(1) : Padding{.bottom = 1, .right = 1};
}

Layers norm_relu6(const Weights& weights, const std::string& name) {
  const std::string file = name + "_BatchNorm_";
  return {BatchNormalization{.name = name + "/BatchNorm",
                             .mean = weights.offset(file + "moving_mean"),
                             .variance = weights.factor(file + "moving_variance"),
                             .gamma = weights.factor(file + "gamma"),
                             .beta = weights.offset(file + "beta")},
          Activation{.name = name + "/Relu6", .function = Function::kBoundedRelu, .a = 6}};
}

void mobilenet(Stream& net, const Weights& weights, int width_percent) {
  net << Convolution{.name = "Conv2d_0",
                     .channels = 32 * width_percent / 100,
                     .kernel = square(3),
                     .stride = square(2),
                     .padding = same_padding(2),
                     .weights = weights.kernel("Conv2d_0_weights")}
      << norm_relu6(weights, "Conv2d_0");

  int number = 0;
  for (const auto& [channels, stride] : kBlocks) {
    const std::string block = "Conv2d_" + std::to_string(++number);
    net << DepthwiseConvolution{.name = block + "_depthwise/depthwise",
                                .kernel = square(3),
                                .stride = square(stride),
                                .padding = same_padding(stride),
                                .weights = weights.kernel(block + "_depthwise_depthwise_weights")}
        << norm_relu6(weights, block + "_depthwise")
        << Convolution{.name = block + "_pointwise/Conv2D",
                       .channels = channels * width_percent / 100,
                       .weights = weights.kernel(block + "_pointwise_weights")}
        << norm_relu6(weights, block + "_pointwise");
  }

  net << GlobalPooling{"Logits/AvgPool_1a"}
      << Convolution{.name = "Logits/Conv2d_1c_1x1",
                     .channels = 1001,
                     .weights = weights.kernel("Logits_Conv2d_1c_1x1_weights"),
                     .bias = weights.offset("Logits_Conv2d_1c_1x1_biases")}
      << Flatten{"Reshape"};
}

}  // namespace

void mobilenet_v1(Stream& net, const Weights& weights) { mobilenet(net, weights, 100); }

void mobilenet_v1_075(Stream& net, const Weights& weights) { mobilenet(net, weights, 75); }

}  // namespace tandem::networks
