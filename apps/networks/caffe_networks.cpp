// LeNet-5, AlexNet and GoogLeNet, with the names of their Caffe models.
#include <algorithm>

#include "networks/definitions.hpp"

namespace tandem::networks {
namespace {

using namespace layers;

/// These networks take pixels unscaled, so random weights must shrink them in the first layer.
constexpr float kPixelGain = 1.0F / 256;

struct Options {
  int stride = 1;
  int pad = 0;
  int groups = 1;
  float gain = 1;
};

class Caffe {
 public:
  explicit Caffe(const Weights& weights) : weights_(weights) {}

  Convolution conv(const std::string& name, int channels, int kernel, Options options = {}) const {
    return {.name = name,
            .channels = channels,
            .kernel = square(kernel),
            .stride = square(options.stride),
            .padding = all_sides(options.pad),
            .groups = options.groups,
            .weights = weights_.kernel(file(name, "_w"), options.gain),
            .bias = weights_.offset(file(name, "_b"))};
  }

  FullyConnected dense(const std::string& name, int outputs) const {
    return {name, outputs, weights_.kernel(file(name, "_w")), weights_.offset(file(name, "_b"))};
  }

  /// GoogLeNet's convolution "a/b", which keeps the size at stride 1, and its ReLU, "a/relu_b".
  Layers conv_relu(const std::string& name, int channels, int kernel, Options options = {}) const {
    options.pad = kernel / 2;
    return {conv(name, channels, kernel, options),
            Activation{std::string(name).insert(name.find('/') + 1, "relu_")}};
  }

 private:
  /// Layer "a/b" has the files "a/a_b_w" and "a/a_b_b".
  static std::string file(std::string layer, const char* suffix) {
    const std::string folder = layer.substr(0, layer.find('/') + 1);
    std::ranges::replace(layer, '/', '_');
    return folder + layer + suffix;
  }

  const Weights& weights_;
};

Pooling halving_pool(const std::string& name, int kernel, Rounding rounding = Rounding::kFloor) {
  return {.name = name, .kernel = square(kernel), .stride = square(2), .rounding = rounding};
}

LocalResponseNormalization lrn(const std::string& name) {
  return {.name = name, .size = 5, .alpha = 1e-4F, .beta = 0.75F};
}

struct InceptionWidths {
  int one, three_reduce, three, five_reduce, five, pool_projection;
};

}  // namespace

// clang-format off
void lenet5(Stream& net, const Weights& weights) {
  const Caffe c(weights);
  net << c.conv("conv1", 20, 5, {.gain = kPixelGain}) << halving_pool("pool1", 2)
      << c.conv("conv2", 50, 5) << halving_pool("pool2", 2)
      << c.dense("ip1", 500) << Activation{"relu"}
      << c.dense("ip2", 10);
}

void alexnet(Stream& net, const Weights& weights) {
  const Caffe c(weights);
  net << c.conv("conv1", 96, 11, {.stride = 4, .gain = kPixelGain}) << Activation{"relu1"}
      << lrn("norm1") << halving_pool("pool1", 3)
      << c.conv("conv2", 256, 5, {.pad = 2, .groups = 2}) << Activation{"relu2"}
      << lrn("norm2") << halving_pool("pool2", 3)
      << c.conv("conv3", 384, 3, {.pad = 1}) << Activation{"relu3"}
      << c.conv("conv4", 384, 3, {.pad = 1, .groups = 2}) << Activation{"relu4"}
      << c.conv("conv5", 256, 3, {.pad = 1, .groups = 2}) << Activation{"relu5"}
      << halving_pool("pool5", 3)
      << c.dense("fc6", 4096) << Activation{"relu6"}
      << c.dense("fc7", 4096) << Activation{"relu7"}
      << c.dense("fc8", 1000);
}

void googlenet(Stream& net, const Weights& weights) {
  const Caffe c(weights);
  const auto pool = [](const char* name) { return halving_pool(name, 3, Rounding::kCeil); };
  const auto inception = [&](const std::string& id, const InceptionWidths& widths) {
    const std::string block = "inception_" + id + "/";
    return Concat{block + "output", {
        net.branch() << c.conv_relu(block + "1x1", widths.one, 1),
        net.branch() << c.conv_relu(block + "3x3_reduce", widths.three_reduce, 1)
                     << c.conv_relu(block + "3x3", widths.three, 3),
        net.branch() << c.conv_relu(block + "5x5_reduce", widths.five_reduce, 1)
                     << c.conv_relu(block + "5x5", widths.five, 5),
        net.branch() << Pooling{.name = block + "pool", .kernel = square(3), .padding = all_sides(1)}
                     << c.conv_relu(block + "pool_proj", widths.pool_projection, 1)}};
  };

  net << c.conv_relu("conv1/7x7_s2", 64, 7, {.stride = 2, .gain = kPixelGain})
      << pool("pool1/3x3_s2") << lrn("pool1/norm1")
      << c.conv_relu("conv2/3x3_reduce", 64, 1) << c.conv_relu("conv2/3x3", 192, 3)
      << lrn("conv2/norm2") << pool("pool2/3x3_s2");
  net << inception("3a", {64, 96, 128, 16, 32, 32});
  net << inception("3b", {128, 128, 192, 32, 96, 64}) << pool("pool3/3x3_s2");
  net << inception("4a", {192, 96, 208, 16, 48, 64});
  net << inception("4b", {160, 112, 224, 24, 64, 64});
  net << inception("4c", {128, 128, 256, 24, 64, 64});
  net << inception("4d", {112, 144, 288, 32, 64, 64});
  net << inception("4e", {256, 160, 320, 32, 128, 128}) << pool("pool4/3x3_s2");
  net << inception("5a", {256, 160, 320, 32, 128, 128});
  net << inception("5b", {384, 192, 384, 48, 128, 128});
  net << Pooling{.name = "pool5/7x7_s1", .type = Pool::kAverage, .kernel = square(7)}
      << c.dense("loss3/classifier", 1000);
}
// clang-format on

}  // namespace tandem::networks
