#include "gpu/fusion.hpp"

#include <algorithm>
#include <utility>

namespace tandem::gpu {
namespace {

/// A fused layer takes the place of its last node, where all its inputs exist. The layers that it
/// absorbed are left with no nodes.
class Fuser {
 public:
  Fuser(const sdk::Graph& graph, std::vector<Layer>& layers)
      : readers_(count_readers(graph, layers)),
        producers_(graph.value_count()),
        depths_(graph.value_count()) {
    for (Layer& layer : layers) {
      producers_[layer.output.index()] = &layer;
      int& depth = depths_[layer.output.index()];
      for (const sdk::Value& input : layer.inputs) {
        depth = std::max(depth, depths_[input.index()] + 1);
      }
    }
  }

  void fuse_swish(Layer& layer) {
    if (layer.op != Op::kBinary || layer.operation != kMultiply) return;
    for (const int side : {0, 1}) {
      Layer* gate = sole_producer(layer.inputs[side]);
      const std::uint32_t x = layer.inputs[1 - side].index();
      if (gate == nullptr || gate->op != Op::kUnary || gate->activation.kind != kSigmoid) continue;
      if (gate->inputs[0].index() != x) continue;
      gate->activation.kind = kSwish;
      --readers_[x];
      return absorb(*gate, layer);
    }
  }

  void fuse_addend(Layer& layer) {
    if (layer.op != Op::kBinary || layer.operation != kAdd) return;
    if (!std::ranges::equal(layer.inputs[0].dims(), layer.inputs[1].dims())) return;
    // The deeper side takes the sum, so that a shortcut can run beside the main branch.
    const int deeper = depths_[layer.inputs[1].index()] > depths_[layer.inputs[0].index()] ? 1 : 0;
    for (const int side : {deeper, 1 - deeper}) {
      Layer* conv = sole_producer(layer.inputs[side]);
      if (conv == nullptr || conv->op != Op::kConv || conv->has_computed_bias()) continue;
      if (conv->addend || !is_identity(conv->activation)) continue;
      conv->addend = layer.inputs[1 - side];
      return absorb(*conv, layer);
    }
  }

  void fuse_activation(Layer& layer) {
    if (layer.op != Op::kUnary || layer.nodes.empty()) return;
    Layer* producer = sole_producer(layer.inputs[0]);
    if (producer == nullptr || !is_identity(producer->activation)) return;
    const Op op = producer->op;
    if (op == Op::kConv || op == Op::kGemm || op == Op::kMatMul || op == Op::kBinary ||
        op == Op::kBatchNorm || op == Op::kConvTranspose) {
      producer->activation = layer.activation;
      absorb(*producer, layer);
    }
  }

 private:
  Layer* sole_producer(const sdk::Value& value) const {
    return readers_[value.index()] == 1 ? producers_[value.index()] : nullptr;
  }

  static void absorb(Layer& producer, Layer& consumer) {
    producer.nodes.insert(producer.nodes.end(), consumer.nodes.begin(), consumer.nodes.end());
    producer.output = consumer.output;
    consumer = producer;
    producer.nodes.clear();
  }

  std::vector<int> readers_;
  std::vector<Layer*> producers_;
  std::vector<int> depths_;
};

}  // namespace

std::vector<int> count_readers(const sdk::Graph& graph, const std::vector<Layer>& layers) {
  std::vector<int> readers(graph.value_count());
  for (const std::uint32_t output : graph.outputs()) ++readers[output];
  for (const Layer& layer : layers) {
    for (const sdk::Value& input : layer.inputs) ++readers[input.index()];
    if (layer.addend) ++readers[layer.addend->index()];
  }
  return readers;
}

std::vector<Layer> fused_layers(const sdk::Graph& graph) {
  std::vector<Layer> layers;
  layers.reserve(graph.node_count());
  for (std::uint32_t i = 0; i < graph.node_count(); ++i) layers.emplace_back(graph.node(i));
  Fuser fuser(graph, layers);
  for (Layer& layer : layers) fuser.fuse_swish(layer);
  for (Layer& layer : layers) {
    fuser.fuse_addend(layer);
    fuser.fuse_activation(layer);
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.nodes.empty(); });
  return layers;
}

}  // namespace tandem::gpu
