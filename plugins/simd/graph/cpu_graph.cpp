#include "simd/graph/cpu_graph.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "simd/steps/loop_nest.hpp"
#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

/// Those that a chain's loops must walk. A single number needs no strides.
size_t walked_operands(const Layer& layer) {
  return layer.inputs.size() + std::ranges::count_if(layer.chain, [&](const common::Link& link) {
           return link.operand && link.operand->elements() > 1 &&
                  std::ranges::count(layer.inputs, *link.operand) == 0;
         });
}

bool can_compute(const Layer& layer) {
  if (layer.op == Op::kQConv)
    return !slides_bytes(layer) && std::ranges::equal(layer.addend->dims(), layer.output.dims());
  if (layer.output.type() != TANDEM_FLOAT32) return false;
  if (!layer.chain.empty() && walked_operands(layer) >= kMaxViews) return false;
  switch (layer.op) {
    case Op::kConv: return !layer.addend || !layer.is_depthwise();
    case Op::kConvTranspose: return !layer.addend;
    case Op::kGemm:
    case Op::kMatMul:
    case Op::kMaxPool:
    case Op::kAveragePool:
    case Op::kBatchNorm:
    case Op::kFunction: return true;
    default: return layer.has(common::kElementwise) && arithmetic_of(layer.op);
  }
}

}  // namespace

bool computes_bytes(const Layer& layer) {
  return layer.has(common::kQuantised) ||
         ((layer.op == Op::kMaxPool || layer.op == Op::kPad) && is_8_bit(layer.output.type()));
}

std::optional<Arithmetic> arithmetic_of(Op op) {
  switch (op) {
    case Op::kReduceSum:
    case Op::kReduceMean:
    case Op::kAdd: return Arithmetic::kAdd;
    case Op::kReduceProd:
    case Op::kMul: return Arithmetic::kMul;
    case Op::kReduceMin:
    case Op::kMin: return Arithmetic::kMin;
    case Op::kReduceMax:
    case Op::kMax: return Arithmetic::kMax;
    case Op::kSub: return Arithmetic::kSub;
    case Op::kDiv: return Arithmetic::kDiv;
    case Op::kPow: return Arithmetic::kPow;
    case Op::kMod: return Arithmetic::kMod;
    case Op::kPRelu: return Arithmetic::kPRelu;
    case Op::kWhere: return Arithmetic::kWhere;
    default: return std::nullopt;
  }
}

void require_kernel(const Layer& layer) {
  const Op op = layer.op;
  const std::int32_t type = layer.output.type();
  if (computes_bytes(layer) || (layer.has(common::kMovesData) && op != Op::kPad)) return;
  if (op == Op::kCast) {
    if (can_cast(layer.inputs[0].type(), type)) return;
    throw sdk::Unsupported("has no cast between these two types");
  }
  if (layer.has(common::kElementwise) && op != Op::kFunction && !arithmetic_of(op))
    throw sdk::Unsupported("has no kernel for the operator " + std::string(layer.node.op()));
  if (op == Op::kMod && !layer.is_fmod) throw sdk::Unsupported("takes Mod only with fmod");
  if (type == TANDEM_INT32 && (op == Op::kAdd || op == Op::kSub || op == Op::kMul)) return;
  if (op != Op::kWhere || type != TANDEM_FLOAT32)
    layer.node.require_type(TANDEM_FLOAT32, "float32");
}

bool is_pointwise(const Layer& layer) {
  return layer.op == Op::kConv && layer.groups == 1 && layer.window.is_pointwise();
}

bool slides_bytes(const Layer& layer) {
  return layer.is_depthwise() && !layer.quantisation.scales.empty();
}

bool suits_strassen(const Layer& layer) {
  // It mixes pairs of rows. Those of a MatMul may be unrelated requests, along any axis.
  return is_pointwise(layer) && layer.method != Method::kGemm && layer.method != Method::kDirect;
}

ConvolutionShape shape_of(const Layer& layer, const Dims& input, const Dims& output) {
  const auto channels_last = [](const Dims& d) { return Dims{d[0], d[2], d[3], d[1]}; };
  return {layer.window, layer.groups, channels_last(input), channels_last(output)};
}

CpuGraph::CpuGraph(const sdk::Graph& graph)
    : LayerGraph(graph, can_compute), source(graph), dims(graph) {
  for (std::uint32_t i = 0; i < graph.value_count(); ++i)
    dims[graph.value(i)] = graph.value(i).dims();
  for (const Layer& layer : layers) require_kernel(layer);
  bool swapped = false;
  for (size_t i = layers.size(); i-- > 0;) {
    if (const auto reader = sole_reader(layers[i].output))
      swapped |= pool_after_pointwise(layers[i], layers[*reader]);
  }
  if (swapped) update_readers();
}

/// Both are linear, so they commute, and the mean is cheaper over fewer channels. The convolution
/// can then join its siblings too.
bool CpuGraph::pool_after_pointwise(Layer& pool, Layer& pointwise) {
  if (pool.op != Op::kAveragePool || !pool.activation.is_identity() || pool.bias ||
      !is_pointwise(pointwise) || pointwise.inputs[0] != pool.output || pointwise.addend ||
      dims[pool.output] != dims[pool.inputs[0]] ||
      dims[pointwise.output][1] >= dims[pool.output][1]) {
    return false;
  }
  // The weights may be computed between the two.
  for (const Layer* between = &pool; between != &pointwise; ++between) {
    if (between->output == pointwise.inputs[1]) return false;
  }
  dims[pool.output] = dims[pointwise.output];
  std::swap(pool.inputs[0], pointwise.inputs[0]);
  std::swap(pool.output, pointwise.output);
  std::swap(pool.bias, pointwise.bias);
  std::swap(pool.activation, pointwise.activation);
  std::swap(pool, pointwise);
  return true;
}

}  // namespace tandem::simd
