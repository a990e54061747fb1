// ResNet-18 and ResNet-50, with timm's names.
#include <array>

#include "networks/definitions.hpp"

namespace tandem::networks {
namespace {

using namespace layers;

enum class BlockKind { kBasic, kBottleneck };

/// With random weights, each block's own path is kept small, or the sums would grow with depth.
constexpr float kResidualGain = 0.25F;

Layers conv_norm(const Weights& weights, const std::string& conv, const std::string& norm,
                 std::int64_t channels, int kernel, int stride = 1, float gain = 1) {
  return {Convolution{.name = conv,
                      .channels = channels,
                      .kernel = square(kernel),
                      .stride = square(stride),
                      .padding = all_sides(kernel / 2),
                      .weights = weights.kernel(conv + ".weight")},
          BatchNormalization{.name = norm,
                             .mean = weights.offset(norm + ".running_mean"),
                             .variance = weights.factor(norm + ".running_var"),
                             .gamma = weights.factor(norm + ".weight", gain),
                             .beta = weights.offset(norm + ".bias"),
                             .epsilon = 1e-5F}};
}

void add_block(Stream& net, const Weights& weights, BlockKind kind, const std::string& block,
               int width, int stride) {
  Stream path = net.branch();
  if (kind == BlockKind::kBasic)
    path << conv_norm(weights, block + "conv1", block + "bn1", width, 3, stride)
         << Activation{block + "act1"}
         << conv_norm(weights, block + "conv2", block + "bn2", width, 3, 1, kResidualGain);
  else
    path << conv_norm(weights, block + "conv1", block + "bn1", width, 1)
         << Activation{block + "act1"}
         << conv_norm(weights, block + "conv2", block + "bn2", width, 3, stride)
         << Activation{block + "act2"}
         << conv_norm(weights, block + "conv3", block + "bn3", 4 * width, 1, 1, kResidualGain);

  Stream shortcut = net.branch();
  if (shortcut.shape() != path.shape())
    shortcut << conv_norm(weights, block + "downsample.0", block + "downsample.1", path.shape()[1],
                          1, stride);

  net << Elementwise{block + "add", Operation::kAdd, path, shortcut}
      << Activation{block + (kind == BlockKind::kBasic ? "act2" : "act3")};
}

void resnet(Stream& net, const Weights& weights, BlockKind kind, const std::array<int, 4>& depths) {
  net << conv_norm(weights, "conv1", "bn1", 64, 7, 2) << Activation{"act1"}
      << Pooling{
             .name = "maxpool", .kernel = square(3), .stride = square(2), .padding = all_sides(1)};
  for (int stage = 0; stage < 4; ++stage)
    for (int index = 0; index < depths[stage]; ++index) {
      const std::string block =
          "layer" + std::to_string(stage + 1) + "." + std::to_string(index) + ".";
      add_block(net, weights, kind, block, 64 << stage, stage > 0 && index == 0 ? 2 : 1);
    }
  net << GlobalPooling{"global_pool"}
      << FullyConnected{"fc", 1000, weights.kernel("fc.weight", kResidualGain),
                        weights.offset("fc.bias")};
}

}  // namespace

void resnet18(Stream& net, const Weights& weights) {
  resnet(net, weights, BlockKind::kBasic, {2, 2, 2, 2});
}

void resnet50(Stream& net, const Weights& weights) {
  resnet(net, weights, BlockKind::kBottleneck, {3, 4, 6, 3});
}

}  // namespace tandem::networks
