#include "simd/graph/cpu_graph.hpp"

#include <algorithm>
#include <utility>

#include "simd/graph/dynamic_products.hpp"
#include "simd/steps/loop_nest.hpp"
#include "simd/steps/number_types.hpp"
#include "simd/steps/numbers.hpp"

namespace tandem::simd {
namespace {

/// Those that a chain's loops must walk. A single number needs no strides.
size_t walked_operands(const Layer& layer) {
  return layer.inputs.size() + std::ranges::count_if(layer.chain, [&](const common::Link& link) {
           return link.operand && link.operand->elements() > 1 &&
                  std::ranges::count(layer.inputs, *link.operand) == 0;
         });
}

/// Moves a product and a sum with constant numbers, which reparameterised networks put after their
/// activations, into the chain of the convolution before them.
void take_affine(Layer& convolution, Layer& next) {
  if (convolution.op != Op::kConv || (next.op != Op::kMul && next.op != Op::kAdd)) return;
  std::vector<common::Link> links{
      {next.op, next.inputs[next.inputs[0] == convolution.output ? 1 : 0], false, next.activation}};
  links.insert(links.end(), next.chain.begin(), next.chain.end());
  const auto is_plain = [](const common::Link& link) {
    return link.operand && link.operand->is_constant() && link.operand->elements() == 1 &&
           link.activation.is_identity();
  };
  const bool is_affine = links.size() == 1 ||
                         (links.size() == 2 && links[0].op == Op::kMul && links[1].op == Op::kAdd);
  if (!is_affine || !std::ranges::all_of(links, is_plain) ||
      next.output.rank() != convolution.output.rank())
    return;
  convolution.chain = std::move(links);
  convolution.output = next.output;
  convolution.nodes.insert(convolution.nodes.end(), next.nodes.begin(), next.nodes.end());
  next.nodes.clear();
}

bool can_compute(const Layer& layer) {
  if (layer.op == Op::kQConv && layer.chain.empty())
    return !layer.is_depthwise() && std::ranges::equal(layer.addend->dims(), layer.output.dims());
  if (layer.output.type() != TANDEM_FLOAT32 || uses_number_loops(layer)) return false;
  if (layer.has(common::kElementwise) && !layer.chain.empty() &&
      walked_operands(layer) >= kMaxViews)
    return false;
  switch (layer.op) {
    case Op::kConv: return !layer.addend || !layer.is_depthwise();
    case Op::kConvTranspose: return !layer.addend;
    case Op::kQConv:
    case Op::kQMatMul: return is_valid_dynamic_product(layer);
    case Op::kBlockMatMul:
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

bool uses_number_loops(const Layer& layer) {
  if (!layer.has(common::kElementwise) || layer.has(common::kQuantised)) return false;
  return layer.op == Op::kCast || layer.output.type() != TANDEM_FLOAT32 ||
         (layer.op == Op::kMod && !layer.is_fmod);
}

void require_kernel(const Layer& layer) {
  const Op op = layer.op;
  if (computes_bytes(layer) || (layer.has(common::kMovesData) && op != Op::kPad)) return;
  if (op == Op::kRoiAlign || op == Op::kBitCast) return;
  if (op == Op::kBlockMatMul || op == Op::kBlockGather) return;
  if (op == Op::kScatterElements && !layer.reduction) return;
  if (uses_number_loops(layer)) {
    number_loops(layer);
  } else if (layer.has(common::kReduction) || op == Op::kTopK || op == Op::kCumSum ||
             op == Op::kCumProd || op == Op::kScatterElements) {
    visit_number_type(layer.inputs[0].type(), [](auto) {});
  } else if (op != Op::kWhere) {
    layer.node.require_type(TANDEM_FLOAT32, "float32");
  }
}

bool is_pointwise(const Layer& layer) {
  return layer.op == Op::kConv && layer.groups == 1 && layer.window.is_pointwise();
}

bool asks_for_plain_gemm(const Layer& layer) {
  return layer.method == Method::kGemm || layer.method == Method::kDirect;
}

bool suits_strassen(const Layer& layer) {
  // It mixes pairs of rows. Those of a MatMul may be unrelated requests, along any axis.
  return is_pointwise(layer) && !asks_for_plain_gemm(layer);
}

ConvolutionShape shape_of(const Layer& layer, const Dims& input, const Dims& output) {
  const auto channels_last = [](const Dims& d) { return Dims{d[0], d[2], d[3], d[1]}; };
  return {layer.window, layer.groups, channels_last(input), channels_last(output)};
}

CpuGraph::CpuGraph(const sdk::Graph& graph)
    : LayerGraph(graph, can_compute),
      source(graph),
      dims(graph),
      resized_(graph.value_count()),
      has_zero_points_(graph.node_count()) {
  for (std::uint32_t i = 0; i < graph.value_count(); ++i)
    dims[graph.value(i)] = graph.value(i).dims();
  for (const Layer& layer : layers) {
    require_kernel(layer);
    has_zero_points_[layer.node.index()] =
        std::ranges::any_of(layer.quantisation.zeros, [](std::int64_t zero) { return zero != 0; });
  }
  for (size_t i = layers.size(); i-- > 0;) {
    if (const auto reader = sole_reader(layers[i].output))
      pool_after_pointwise(layers[i], layers[*reader]);
  }
  if (!swaps_.empty()) update_readers();
  for (Layer& layer : layers) {
    if (const auto reader = sole_reader(layer.output)) take_affine(layer, layers[*reader]);
  }
  update_readers();
  fuse_dynamic_products(graph, *this);
  layers.shrink_to_fit();
  computed_.assign(graph.inputs().begin(), graph.inputs().end());
  for (const Layer& layer : layers) {
    computed_.push_back(layer.output.index());
    for (const Value& output : layer.further_outputs) computed_.push_back(output.index());
  }
}

bool CpuGraph::reshape(const sdk::Graph& graph) {
  source = graph;
  read_dims();
  if (!rebind(graph)) return false;
  // A convolution's pads may depend on the shape, and with any it does not commute with a pool.
  return std::ranges::none_of(layers, [&](const Layer& layer) {
    return layer.op == Op::kConv && !is_pointwise(layer) &&
           std::ranges::count(swaps_, layer.output.index(), &Swap::between) != 0;
  });
}

void CpuGraph::read_dims() {
  for (const std::uint32_t i : computed_) {
    const std::span<const std::int64_t> given = source.value(i).dims();
    Dims& own = dims[source.value(i)];
    resized_[i] = !std::equal(given.begin(), given.end(), own.begin());
    std::ranges::copy(given, own.begin());
  }
  for (const Swap& swap : swaps_) {
    Dims& between = dims[source.value(swap.between)];
    between = source.value(swap.image).dims();
    between[1] = swap.channels;
  }
}

/// Both are linear, so they commute, and the mean is cheaper over fewer channels. The convolution
/// can then join its siblings too.
void CpuGraph::pool_after_pointwise(Layer& pool, Layer& pointwise) {
  if (pool.op != Op::kAveragePool || !pool.activation.is_identity() || pool.bias ||
      !is_pointwise(pointwise) || pointwise.inputs[0] != pool.output || pointwise.addend ||
      dims[pool.output] != dims[pool.inputs[0]] ||
      dims[pointwise.output][1] >= dims[pool.output][1]) {
    return;
  }
  // The weights may be computed between the two.
  for (const Layer* between = &pool; between != &pointwise; ++between) {
    if (between->output == pointwise.inputs[1]) return;
  }
  dims[pool.output] = dims[pointwise.output];
  swaps_.push_back({pool.output.index(), pool.inputs[0].index(), dims[pool.output][1]});
  std::swap(pool.inputs[0], pointwise.inputs[0]);
  std::swap(pool.output, pointwise.output);
  std::swap(pool.bias, pointwise.bias);
  std::swap(pool.activation, pointwise.activation);
  std::swap(pool, pointwise);
}

}  // namespace tandem::simd
