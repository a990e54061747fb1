#include "simd/graph/network.hpp"

#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

/// The fused layer takes the later one's position, where all its inputs are ready.
void merge(Layer& fused, Layer& later) {
  fused.nodes.insert(fused.nodes.end(), later.nodes.begin(), later.nodes.end());
  fused.output = later.output;
  later = fused;
  fused.nodes.clear();
}

bool is_arithmetic(const Layer& layer, Arithmetic arithmetic) {
  return layer.kind == Kind::kArithmetic && layer.arithmetic == arithmetic;
}

size_t other_input(const Layer& layer, size_t input) {
  return layer.inputs[layer.inputs[0] == input ? 1 : 0];
}

}  // namespace

Network::Network(const sdk::Graph& graph) : is_output(graph.value_count()) {
  for (std::uint32_t i = 0; i < graph.value_count(); ++i) dims.push_back(dims_of(graph.value(i)));
  for (std::uint32_t i = 0; i < graph.node_count(); ++i) {
    layers.push_back(parse_layer(graph.node(i)));
  }
  for (const std::uint32_t output : graph.outputs()) is_output[output] = true;
  index_readers();
  rewrite_pairs(&Network::fuse_swish);
  rewrite_pairs(&Network::fuse_bias);
  rewrite_pairs(&Network::fuse_addend);
  rewrite_pairs(&Network::fuse_residual);
  rewrite_pairs(&Network::fuse_activation);
  rewrite_pairs(&Network::pool_after_pointwise);
}

std::optional<size_t> Network::sole_reader(size_t tensor) const {
  if (is_output[tensor] || readers[tensor].size() != 1) return std::nullopt;
  return readers[tensor][0];
}

ConvolutionShape Network::shape(const Layer& layer) const {
  return shape_of(layer, dims[layer.inputs[0]], dims[layer.output]);
}

bool Network::is_pointwise(const Layer& layer) {
  return layer.kind == Kind::kConv && layer.groups == 1 && layer.window.is_pointwise();
}

bool Network::slides_bytes(const Layer& layer) const {
  return shape(layer).is_depthwise() && !layer.quantisation.multipliers.empty();
}

bool Network::suits_strassen(const Layer& layer) const {
  // It mixes pairs of rows. Those of a MatMul may be unrelated requests, along any axis.
  return is_pointwise(layer) && layer.method != Method::kGemm && layer.method != Method::kDirect;
}

void Network::index_readers() {
  readers.assign(dims.size(), {});
  is_output.resize(dims.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const size_t input : layers[i].all_inputs()) readers[input].push_back(i);
  }
}

void Network::rewrite_pairs(void (Network::*rewrite)(Layer&, Layer&)) {
  // Going backwards, the later of two convolutions takes their sum, and each layer moves only once.
  for (size_t i = layers.size(); i-- > 0;) {
    const auto reader = sole_reader(layers[i].output);
    if (reader && !layers[*reader].nodes.empty()) (this->*rewrite)(layers[i], layers[*reader]);
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.nodes.empty(); });
  index_readers();
}

void Network::fuse_swish(Layer& gate, Layer& product) {
  if (gate.kind != Kind::kActivation || !is_arithmetic(product, Arithmetic::kMul) ||
      other_input(product, gate.output) != gate.inputs[0]) {
    return;
  }
  const Activation& function = gate.activation;
  if (function.function == Function::kSigmoid) {
    gate.activation = {Function::kSwish};
  } else if (function.function == Function::kHardSigmoid && function.alpha == 1.F / 6 &&
             function.beta == 0.5F) {
    gate.activation = {Function::kHardSwish};
  } else {
    return;
  }
  merge(gate, product);
}

void Network::fuse_bias(Layer& layer, Layer& sum) {
  if (layer.kind != Kind::kMatMul || !is_arithmetic(sum, Arithmetic::kAdd)) return;
  const size_t vector = other_input(sum, layer.output);
  if (dims[vector] != Dims{dims[layer.output].back()}) return;
  layer.bias = vector;
  merge(layer, sum);
}

void Network::fuse_addend(Layer& layer, Layer& sum) {
  const bool is_product = layer.kind == Kind::kGemm || layer.kind == Kind::kMatMul ||
                          (layer.kind == Kind::kConv && !shape(layer).is_depthwise());
  if (!is_product || layer.addend || !is_arithmetic(sum, Arithmetic::kAdd) ||
      dims[sum.output] != dims[layer.output]) {
    return;
  }
  layer.addend = other_input(sum, layer.output);
  merge(layer, sum);
}

void Network::fuse_residual(Layer& layer, Layer& sum) {
  if (layer.kind != Kind::kQConv || slides_bytes(layer) || layer.addend ||
      sum.kind != Kind::kQAdd || dims[sum.inputs[0]] != dims[sum.inputs[1]]) {
    return;
  }
  const size_t own = sum.inputs[0] == layer.output ? 0 : 1;
  const Quantisation& add = sum.quantisation;
  layer.addend = sum.inputs[1 - own];
  layer.quantisation.residual = {add.input_zeros[own],       add.factors[own],
                                 {add.input_zeros[1 - own]}, add.factors[1 - own],
                                 add.multipliers[0],         add.output};
  merge(layer, sum);
}

void Network::fuse_activation(Layer& layer, Layer& activation) {
  if (activation.kind != Kind::kActivation) return;
  switch (layer.kind) {
    case Kind::kConv:
    case Kind::kConvTranspose:
    case Kind::kGemm:
    case Kind::kMatMul:
    case Kind::kMaxPool:
    case Kind::kAveragePool:
    case Kind::kBatchNorm:
    case Kind::kArithmetic:
      layer.activation = activation.activation;
      merge(layer, activation);
      break;
    default: break;
  }
}

/// Both are linear, so they commute, and the mean is cheaper over fewer channels. The convolution
/// can then join its siblings too.
void Network::pool_after_pointwise(Layer& pool, Layer& pointwise) {
  if (pool.kind != Kind::kAveragePool || !is_identity(pool.activation) || pool.bias ||
      !is_pointwise(pointwise) || pointwise.inputs[0] != pool.output || pointwise.addend ||
      dims[pool.output] != dims[pool.inputs[0]] ||
      dims[pointwise.output][1] >= dims[pool.output][1]) {
    return;
  }
  // The weights may be computed between the two.
  for (const Layer* between = &pool; between != &pointwise; ++between) {
    if (between->output == pointwise.inputs[1]) return;
  }
  const size_t middle = pool.output;
  dims[middle] = dims[pointwise.output];
  std::swap(pool.inputs[0], pointwise.inputs[0]);
  std::swap(pool.output, pointwise.output);
  std::swap(pool.bias, pointwise.bias);
  std::swap(pool.activation, pointwise.activation);
  std::swap(pool, pointwise);
}

}  // namespace tandem::simd
