#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "base/digest.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "passes/passes.hpp"
#include "passes/weight_budget.hpp"

namespace tandem::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::ValueId;

using Channels = std::vector<double>;

/// y = x * scale + shift along axis 1.
struct Scaling {
  Channels scale;
  Channels shift;
};

/// One number for each channel, if that is what `id` gives when broadcast to `shape`.
std::optional<Channels> per_channel(const Graph& graph, ValueId id, const Shape& shape) {
  const graph::Value& value = graph.values[id];
  if (!value.constant || value.shape.size() > shape.size()) return std::nullopt;
  for (std::size_t i = 0; i < value.shape.size(); ++i) {
    const bool is_channel_axis = shape.size() - value.shape.size() + i == 1;
    if (value.shape[i] != 1 && !(is_channel_axis && value.shape[i] == shape[1]))
      return std::nullopt;
  }
  const Tensor content = value.constant->read();
  const auto numbers = content.values<float>();
  return numbers.size() == 1 ? Channels(shape[1], numbers[0])
                             : Channels(numbers.begin(), numbers.end());
}

std::optional<Channels> channel_vector(const Graph& graph, ValueId id, std::int64_t channels) {
  return per_channel(graph, id, {1, channels});
}

std::optional<Scaling> batch_norm_scaling(const Graph& graph, const Node& node,
                                          std::int64_t channels) {
  auto scale = channel_vector(graph, node.inputs[1], channels);
  auto shift = channel_vector(graph, node.inputs[2], channels);
  const auto mean = channel_vector(graph, node.inputs[3], channels);
  const auto variance = channel_vector(graph, node.inputs[4], channels);
  if (!scale || !shift || !mean || !variance) return std::nullopt;
  for (std::int64_t c = 0; c < channels; ++c) {
    (*scale)[c] /= std::sqrt((*variance)[c] + node.get<float>("epsilon"));
    (*shift)[c] -= (*mean)[c] * (*scale)[c];
  }
  return Scaling{*std::move(scale), *std::move(shift)};
}

std::optional<Scaling> scaling_of(const Graph& graph, const Node& node, ValueId x) {
  const Shape& shape = graph.values[x].shape;
  if (node.is("BatchNormalization")) return batch_norm_scaling(graph, node, shape[1]);
  if (!node.is("Add") && !node.is("Mul")) return std::nullopt;
  auto operand = per_channel(graph, node.inputs[node.inputs[0] == x ? 1 : 0], shape);
  if (!operand) return std::nullopt;
  if (node.is("Add")) return Scaling{Channels(shape[1], 1), *std::move(operand)};
  return Scaling{*std::move(operand), Channels(shape[1], 0)};
}

bool is_weighted_layer(const Graph& graph, const Node& node) {
  const bool is_plain_product =
      node.is("MatMul") && graph.values[node.outputs[0]].shape.size() == 2;
  const bool is_plain_transposed = node.is("ConvTranspose") && node.get<std::int64_t>("group") == 1;
  return (node.is("Conv") || node.is("Gemm") || is_plain_product || is_plain_transposed) &&
         graph.values[node.inputs[1]].constant;
}

std::optional<Channels> bias_of(const Graph& graph, const Node& layer, std::int64_t channels) {
  if (layer.inputs.size() < 3) return Channels(channels, 0);
  auto bias = channel_vector(graph, layer.inputs[2], channels);
  if (bias && layer.is("Gemm")) {
    for (double& number : *bias) number *= layer.get<float>("beta");
  }
  return bias;
}

/// The factors for the weights of one input channel of a ConvTranspose.
Channels by_tap(const Channels& scale, const Shape& weights) {
  Channels factors;
  for (const double factor : scale) factors.insert(factors.end(), weights[2] * weights[3], factor);
  return factors;
}

/// Changes nothing, and says so, if the budget has no room for the scaled weights.
bool scale_weights(Graph& graph, Node& layer, const Channels& scale, WeightBudget& budget) {
  if (std::ranges::all_of(scale, [](double factor) { return factor == 1; })) return true;
  const graph::Value weights = graph.values[layer.inputs[1]];
  const bool channels_first =
      layer.is("Conv") || (layer.is("Gemm") && layer.get<std::int64_t>("transB") == 1);
  const graph::Constant variant = scaled(
      *weights.constant,
      layer.is("ConvTranspose") ? by_tap(scale, weights.constant->shape()) : scale, channels_first);
  if (!budget.admits(*weights.constant, variant)) return false;
  layer.inputs[1] = graph.add_constant(weights.name, variant);
  return true;
}

void set_bias(Graph& graph, Node& layer, const Channels& bias, const Scaling& scaling) {
  if (layer.is("MatMul")) {
    layer.op = "Gemm";
    layer.attributes = {{"alpha", 1.F}, {"transA", std::int64_t{0}}, {"transB", std::int64_t{0}}};
  }
  if (layer.is("Gemm")) layer.attributes["beta"] = 1.F;

  Tensor new_bias(DataType::kFloat32, {std::ssize(bias)});
  const auto numbers = new_bias.values<float>();
  for (std::size_t c = 0; c < bias.size(); ++c) {
    numbers[c] = static_cast<float>(bias[c] * scaling.scale[c] + scaling.shift[c]);
  }
  layer.inputs.resize(3);
  layer.inputs[2] = graph.add_constant(layer.name + "/bias", graph::Constant::derived(new_bias));
}

}  // namespace

graph::Constant scaled(const graph::Constant& weights, const Channels& scale, bool channels_first) {
  const std::size_t run = channels_first ? element_count(weights.shape()) / scale.size() : 1;
  const std::vector<float> factors(scale.begin(), scale.end());
  const std::string recipe =
      fmt::format("scaled {} {} {}", weights.id(), run, digest(std::as_bytes(std::span(factors))));
  return graph::Constant::derived(
      weights.type(), weights.shape(), recipe,
      [=](std::span<std::byte> destination) {
        weights.read_into(destination);
        auto* number = reinterpret_cast<float*>(destination.data());
        const auto* end = reinterpret_cast<float*>(std::to_address(destination.end()));
        while (number != end) {
          for (const float factor : factors) {
            for (std::size_t i = 0; i < run; ++i) *number++ *= factor;
          }
        }
      },
      &weights);
}

void fold_channel_scaling(Graph& graph) {
  const graph::Uses uses(graph);
  WeightBudget budget;
  for (Node& layer : graph.nodes) {
    if (!is_weighted_layer(graph, layer)) continue;
    for (ValueId x = layer.outputs[0]; uses.readers[x].size() == 1 && !uses.is_output[x];
         x = layer.outputs[0]) {
      Node& next = graph.nodes[uses.readers[x][0]];
      const auto scaling = scaling_of(graph, next, x);
      if (!scaling) break;
      const auto bias = bias_of(graph, layer, graph.values[x].shape[1]);
      // An infinite factor would turn a sum of mixed signs into NaN.
      const auto is_finite = [](double factor) { return std::abs(factor) <= FLT_MAX; };
      if (!bias || !std::ranges::all_of(scaling->scale, is_finite)) break;
      if (!scale_weights(graph, layer, scaling->scale, budget)) break;
      set_bias(graph, layer, *bias, *scaling);
      layer.merged_names.push_back(next.name);
      layer.outputs = std::exchange(next.outputs, {});
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  remove_dead_code(graph);
}

}  // namespace tandem::passes
