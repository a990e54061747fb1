#include "simd/graph/methods.hpp"

#include <algorithm>

#include "simd/steps/strassen.hpp"

namespace tandem::simd {
namespace {

/// Weights may grow by this multiple of their size, plus the allowance.
constexpr double kMostGrowth = 1.5;
constexpr double kAllowanceFloats = 6 << 20;

}  // namespace

std::string obstacle_to_hint(const Schedule& schedule, const sdk::Node& node, const Layer& layer,
                             bool allow_winograd) {
  if (layer.kind != Kind::kConv) return "only a convolution has a choice of method";
  if (layer.method == Method::kAny) return "the methods are gemm, direct and winograd";
  const ConvolutionShape shape = shape_of(layer, dims_of(node.input(0)), dims_of(node.output()));
  if (shape.is_depthwise()) {
    return layer.method == Method::kDirect ? "" : "a depthwise convolution is always direct";
  }
  if (layer.method != Method::kWinograd) return "";
  if (!allow_winograd) return "the option 'winograd' is false";
  if (!node.input(1).is_constant()) return "Winograd needs constant weights";
  if (!plan_winograd(schedule, shape)) {
    return "there is no Winograd transform for this kernel size, stride and dilation";
  }
  return "";
}

std::vector<std::optional<WinogradPlan>> choose_winograd(const Schedule& schedule,
                                                         const sdk::Graph& graph,
                                                         const Network& network) {
  double spare = kAllowanceFloats;
  for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
    if (!graph.value(i).is_constant()) continue;
    const bool strassen = std::ranges::any_of(network.readers[i], [&](size_t layer) {
      return network.suits_strassen(network.layers[layer]);
    });
    spare += (kMostGrowth - (strassen ? kStrassenGrowth : 0)) *
             static_cast<double>(graph.value(i).elements());
  }
  // Memory gets dearer until the plans fit, so the layers that gain least from it give way first.
  for (double price = 0;; price = std::max(price * 1.5, 1e-3)) {
    std::vector<std::optional<WinogradPlan>> plans(network.layers.size());
    double growth = 0;
    for (size_t i = 0; i < plans.size(); ++i) {
      const Layer& layer = network.layers[i];
      if (layer.kind != Kind::kConv || layer.method == Method::kGemm ||
          layer.method == Method::kDirect) {
        continue;
      }
      const sdk::Value weights = graph.value(static_cast<std::uint32_t>(layer.inputs[1]));
      if (!weights.is_constant()) continue;
      const ConvolutionShape shape = network.shape(layer);
      plans[i] = plan_winograd(schedule, shape, price);
      if (!plans[i] || layer.method == Method::kWinograd) continue;
      const auto added = static_cast<double>(plans[i]->weight_floats - weights.elements());
      const size_t columns =
          shape.groups * round_up(shape.group_outputs(), schedule.kernels().lanes);
      const size_t depth =
          shape.depth() / (schedule.half_for(shape.group_inputs()) != nullptr ? 2 : 1);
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
