#include "simd/graph/methods.hpp"

#include <algorithm>

#include "simd/steps/sliding.hpp"
#include "simd/steps/strassen.hpp"

namespace tandem::simd {
namespace {

/// Weights may grow by this multiple of their size, plus the allowance.
constexpr double kMostGrowth = 1.5;
constexpr double kAllowanceFloats = 6 << 20;

}  // namespace

std::string obstacle_to_hint(const Schedule& schedule, const Layer& layer, bool allow_winograd) {
  if (layer.op != Op::kConv) return "only a convolution has a choice of method";
  if (layer.method == Method::kAny) return "the methods are gemm, direct and winograd";
  const ConvolutionShape shape = shape_of(layer, layer.inputs[0].dims(), layer.output.dims());
  if (shape.is_depthwise()) {
    return layer.method == Method::kDirect ? "" : "a depthwise convolution is always direct";
  }
  if (layer.method != Method::kWinograd) return "";
  if (!allow_winograd) return "the option 'winograd' is false";
  if (!layer.inputs[1].is_constant()) return "Winograd needs constant weights";
  if (!plan_winograd(schedule, shape)) {
    return "there is no Winograd transform for this kernel size, stride and dilation";
  }
  return "";
}

bool slides(const Schedule& schedule, const Layer& layer, const ConvolutionShape& shape) {
  return shape.is_depthwise() || (layer.method == Method::kAny && !layer.addend &&
                                  SlidingWindow::suits_groups(schedule, shape));
}

std::optional<size_t> gated_input(const CpuGraph& graph, const Layer& product) {
  const Dims& dims = graph.dims[product.output];
  if (dims.size() != 4 || !product.chain.empty() || !product.activation.is_identity()) return {};
  for (const size_t side : {0, 1}) {
    if (graph.dims[product.inputs[side]] == dims &&
        graph.dims[product.inputs[1 - side]] == Dims{dims[0], dims[1], 1, 1})
      return side;
  }
  return {};
}

WinogradPlans choose_winograd(const Schedule& schedule, const CpuGraph& graph,
                              const sdk::OpenShapes* open) {
  double spare = kAllowanceFloats;
  for (std::uint32_t i = 0; i < graph.source.value_count(); ++i) {
    const Value value = graph.source.value(i);
    if (!value.is_constant()) continue;
    const bool strassen = std::ranges::any_of(
        graph.readers(value), [&](size_t layer) { return suits_strassen(graph.layers[layer]); });
    spare +=
        (kMostGrowth - (strassen ? kStrassenGrowth : 0)) * static_cast<double>(value.elements());
  }
  // Memory gets dearer until the plans fit, so the layers that gain least from it give way first.
  for (double price = 0;; price = std::max(price * 1.5, 1e-3)) {
    WinogradPlans plans(graph.source.node_count());
    double growth = 0;
    for (const Layer& layer : graph.layers) {
      const size_t i = layer.node.index();
      if (layer.op != Op::kConv || asks_for_plain_gemm(layer)) continue;
      const Value& weights = layer.inputs[1];
      if (!weights.is_constant()) continue;
      const ConvolutionShape shape = graph.shape(layer);
      if (slides(schedule, layer, shape)) continue;
      plans[i] = plan_winograd(schedule, shape, price,
                               open == nullptr ? OpenImage{}
                                               : OpenImage{open->is_open(layer.output, 2),
                                                           open->is_open(layer.output, 3)});
      if (!plans[i] || layer.method == Method::kWinograd) continue;
      const auto added = static_cast<double>(plans[i]->weight_floats - weights.elements());
      const size_t columns =
          shape.groups * round_up(shape.group_outputs(), schedule.kernels().lanes);
      // A faster GEMM in 16 bits counts as a shorter one.
      const HalfKernels* half = schedule.half_for(shape.group_inputs());
      const double speed = half == nullptr
                               ? 1
                               : std::max(2.0, half->tiling.multiplications_per_ns /
                                                   schedule.kernels().multiplications_per_ns);
      const auto depth = static_cast<size_t>(static_cast<double>(shape.depth()) / speed);
      if (plans[i]->cost_ns + price * added <
          gemm_cost_ns(schedule, shape.pixels(), depth, columns)) {
        growth += added;
      } else {
        plans[i].reset();
      }
    }
    if (growth <= spare) return plans;
  }
}

}  // namespace tandem::simd
