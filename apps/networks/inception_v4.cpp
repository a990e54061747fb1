// InceptionV4, with the names of its TensorFlow-Slim model.
#include <algorithm>

#include "networks/definitions.hpp"

namespace tandem::networks {
namespace {

using namespace layers;

constexpr Size k1x1 = square(1), k3x3 = square(3);
constexpr Size k1x3{.width = 3}, k3x1{.height = 3}, k1x7{.width = 7}, k7x1{.height = 7};

/// What a convolution does to the map's size: kept by padding, trimmed without it, or halved.
enum Effect { kKeep, kTrim, kHalve };

/// A stream whose layers are named under a prefix, such as "Mixed_5b/Branch_2/".
struct Branch {
  /// Convolution, batch norm and ReLU. `step` "0b" with a 1x7 kernel is named "Conv2d_0b_1x7".
  Branch conv(const char* step, int channels, Size kernel, Effect effect = kKeep) const {
    const std::string name = prefix + "Conv2d_" + step + "_" + std::to_string(kernel.height) + "x" +
                             std::to_string(kernel.width);
    std::string file = name;
    std::ranges::replace(file, '/', '_');
    return then({Convolution{.name = name + "/Conv2D",
                             .channels = channels,
                             .kernel = kernel,
                             .stride = square(effect == kHalve ? 2 : 1),
                             .padding = effect == kKeep ? half_of(kernel) : Padding{},
                             .weights = weights.kernel(file + "_weights")},
                 BatchNormalization{.name = name + "/BatchNorm",
                                    .mean = weights.offset(file + "_BatchNorm_moving_mean"),
                                    .variance = weights.factor(file + "_BatchNorm_moving_variance"),
                                    .beta = weights.offset(file + "_BatchNorm_beta")},
                 Activation{name + "/Relu"}});
  }

  Branch max_pool(const char* step) const {
    const std::string name = prefix + "MaxPool_" + step + "_3x3/MaxPool";
    return then({Pooling{.name = name, .kernel = k3x3, .stride = square(2)}});
  }

  Branch average_pool() const {
    return then({Pooling{.name = prefix + "AvgPool_0a_3x3/AvgPool",
                         .type = Pool::kAverage,
                         .kernel = k3x3,
                         .padding = all_sides(1),
                         .exclude_padding = true}});
  }

  Branch then(const Layers& unit) const { return {stream.branch() << unit, prefix, weights}; }

  Stream stream;
  std::string prefix;
  const Weights& weights;
};

/// A block's input: `in(2)` starts its Branch_2.
struct BlockInput {
  Branch operator()(int number) const {
    return {net.branch(), name + "/Branch_" + std::to_string(number) + "/", weights};
  }

  const Stream& net;
  std::string name;
  const Weights& weights;
};

using Branches = std::vector<Branch>;

// clang-format off
Branches mixed_3a(const BlockInput& in) {
  return {in(0).max_pool("0a"),
          in(1).conv("0a", 96, k3x3, kHalve)};
}

Branches mixed_4a(const BlockInput& in) {
  return {in(0).conv("0a", 64, k1x1).conv("1a", 96, k3x3, kTrim),
          in(1).conv("0a", 64, k1x1).conv("0b", 64, k1x7).conv("0c", 64, k7x1)
               .conv("1a", 96, k3x3, kTrim)};
}

Branches mixed_5a(const BlockInput& in) {
  return {in(0).conv("1a", 192, k3x3, kHalve),
          in(1).max_pool("1a")};
}

Branches inception_a(const BlockInput& in) {
  return {in(0).conv("0a", 96, k1x1),
          in(1).conv("0a", 64, k1x1).conv("0b", 96, k3x3),
          in(2).conv("0a", 64, k1x1).conv("0b", 96, k3x3).conv("0c", 96, k3x3),
          in(3).average_pool().conv("0b", 96, k1x1)};
}

Branches reduction_a(const BlockInput& in) {
  return {in(0).conv("1a", 384, k3x3, kHalve),
          in(1).conv("0a", 192, k1x1).conv("0b", 224, k3x3).conv("1a", 256, k3x3, kHalve),
          in(2).max_pool("1a")};
}

Branches inception_b(const BlockInput& in) {
  return {in(0).conv("0a", 384, k1x1),
          in(1).conv("0a", 192, k1x1).conv("0b", 224, k1x7).conv("0c", 256, k7x1),
          in(2).conv("0a", 192, k1x1).conv("0b", 192, k7x1).conv("0c", 224, k1x7)
               .conv("0d", 224, k7x1).conv("0e", 256, k1x7),
          in(3).average_pool().conv("0b", 128, k1x1)};
}

Branches reduction_b(const BlockInput& in) {
  return {in(0).conv("0a", 192, k1x1).conv("1a", 192, k3x3, kHalve),
          in(1).conv("0a", 256, k1x1).conv("0b", 256, k1x7).conv("0c", 320, k7x1)
               .conv("1a", 320, k3x3, kHalve),
          in(2).max_pool("1a")};
}

Branches inception_c(const BlockInput& in) {
  const Branch one = in(1).conv("0a", 384, k1x1);
  const Branch two = in(2).conv("0a", 384, k1x1).conv("0b", 448, k3x1).conv("0c", 512, k1x3);
  return {in(0).conv("0a", 256, k1x1),
          one.conv("0b", 256, k1x3), one.conv("0c", 256, k3x1),
          two.conv("0d", 256, k1x3), two.conv("0e", 256, k3x1),
          in(3).average_pool().conv("0b", 256, k1x1)};
}
// clang-format on

}  // namespace

void inception_v4(Stream& net, const Weights& weights) {
  const auto mixed = [&](const std::string& id, Branches (*block)(const BlockInput&)) {
    Concat concat{"Mixed_" + id + "/concat"};
    for (const Branch& branch : block({net, "Mixed_" + id, weights}))
      concat.branches.push_back(branch.stream);
    net << concat;
  };

  const Branch stem{net, "", weights};
  net = stem.conv("1a", 32, k3x3, kHalve).conv("2a", 32, k3x3, kTrim).conv("2b", 64, k3x3).stream;
  mixed("3a", mixed_3a);
  mixed("4a", mixed_4a);
  mixed("5a", mixed_5a);
  for (const char* id : {"5b", "5c", "5d", "5e"}) mixed(id, inception_a);
  mixed("6a", reduction_a);
  for (const char* id : {"6b", "6c", "6d", "6e", "6f", "6g", "6h"}) mixed(id, inception_b);
  mixed("7a", reduction_b);
  for (const char* id : {"7b", "7c", "7d"}) mixed(id, inception_c);
  net << GlobalPooling{"Logits/AvgPool_1a/AvgPool"} << Flatten{"Logits/Flatten"}
      << FullyConnected{"Logits/MatMul", 1001, weights.kernel("Logits_Logits_weights"),
                        weights.offset("Logits_Logits_biases")};
}

}  // namespace tandem::networks
