// Turns a convolution or matrix product of dequantised tensors into one of their integers.
#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "passes/quantise/quantised.hpp"

namespace tandem::passes {
namespace {

using graph::Ints;
using graph::Node;
using graph::ValueId;

/// A Dequantize's lists, with one number for each channel.
struct ChannelScales {
  ChannelScales(const Node& dequantize, std::size_t channels)
      : scale(dequantize.get<std::vector<float>>("scale")), zero(dequantize.get<Ints>("zero")) {
    scale.resize(channels, float{scale[0]});
    zero.resize(channels, std::int64_t{zero[0]});
  }

  std::vector<float> scale;
  Ints zero;
};

/// The bias in units of the sums, if it is a constant with one number for each channel or for all,
/// and whole units change it by no more than `slack`.
std::optional<std::vector<double>> bias_in_steps(const Rewriter& graph, ValueId bias,
                                                 const std::vector<float>& units, float slack) {
  const auto source = graph.producer(bias, "Dequantize");
  const ValueId stored = source ? source->inputs[0] : bias;
  if (!graph.is_constant(stored)) return {};
  const Shape shape = graph.shape(stored);
  const std::size_t count = element_count(shape);
  const bool is_row = count == units.size() && !shape.empty() && shape.back() == std::ssize(units);
  if (count != 1 && !is_row) return {};

  const Tensor content = graph.constant(stored).read().converted(DataType::kFloat64);
  std::optional<ChannelScales> own;
  if (source) own.emplace(*source, units.size());
  std::vector<double> steps;
  for (std::size_t c = 0; c < units.size(); ++c) {
    const double number = content.values<double>()[c % count] - (own ? own->zero[c] : 0);
    const double ratio = (own ? own->scale[c] : 1.0) / units[c];
    // A bias that was written for this product is taken as it is.
    const double exact = std::abs(ratio - 1) < 1e-6 ? number : number * ratio;
    steps.push_back(std::nearbyint(exact));
    if (!(std::abs(steps.back() - exact) * units[c] <= slack)) return {};
  }
  return steps;
}

/// Shrinks the bias until no sum can overflow, unless that changes a result by more than `slack`.
/// Quantisers give a channel whose weights have died a tiny scale, and so a huge bias.
bool fit_sums(std::size_t terms, const ChannelScales& sums, float slack,
              std::vector<double>& bias) {
  for (std::size_t c = 0; c < bias.size(); ++c) {
    const auto largest_weight =
        static_cast<double>(std::max(127 - sums.zero[c], sums.zero[c] + 128));
    const double room = INT32_MAX - 255 * largest_weight * static_cast<double>(terms);
    if (room < 0 || !((std::abs(bias[c]) - room) * sums.scale[c] <= slack)) return false;
    bias[c] = std::clamp(bias[c], -room, room);
  }
  return true;
}

std::optional<ValueId> keep_sums(Rewriter& graph, const Node& node) {
  auto product = as_integer_product(graph, node, 0);
  // A bias that is no whole number of the sums' units is added to the scaled result.
  const bool adds_bias = !product && is_plain_product(node) && node.inputs.size() == 3;
  if (adds_bias) {
    // Plugins' depthwise 8-bit kernels must requantise, and float32 is faster than going without.
    const bool is_depthwise = node.is("Conv") && node.get<std::int64_t>("group") > 1 &&
                              surely_equal(graph.dims(node.inputs[1])[1], 1);
    if (is_depthwise) return {};
    Node unbiased = node;
    unbiased.inputs.pop_back();
    product = as_integer_product(graph, unbiased, 0);
  }
  if (!product) return {};
  product->node.attributes["to"] = static_cast<std::int64_t>(DataType::kInt32);
  const ValueId sums =
      graph.add(node, product->node.op, product->node.inputs, product->node.attributes);
  const std::int64_t channels = std::ssize(product->scales);
  Tensor scales(DataType::kFloat32, node.is("Conv") ? Shape{channels, 1, 1} : Shape{channels});
  std::ranges::copy(product->scales, scales.values<float>().begin());
  const auto part = [&](const char* op, std::vector<ValueId> inputs,
                        graph::Attributes attributes = {}) {
    Node named = node;
    named.name += std::string("/") + op;
    named.merged_names.push_back(node.name);
    return graph.add(named, op, std::move(inputs), std::move(attributes));
  };
  const ValueId reals =
      part("Cast", {sums}, {{"to", static_cast<std::int64_t>(DataType::kFloat32)}});
  const ValueId result = part(
      "Mul", {reals, graph.add_constant(node.name + "/scales", graph::Constant::derived(scales))});
  if (!adds_bias) return result;
  const ValueId bias = node.inputs[2];
  return part("Add", {result, node.is("Conv") ? part("Reshape", {bias}, {{"shape", scales.shape()}})
                                              : bias});
}

}  // namespace

bool is_plain_product(const Node& node) {
  return node.is("Conv") || node.is("MatMul") ||
         (node.is("Gemm") && node.get<float>("alpha") == 1 && node.get<float>("beta") == 1);
}

std::optional<IntegerProduct> as_integer_product(Rewriter& graph, const Node& node, float slack) {
  if (!is_plain_product(node)) return {};
  const auto x = dequantised(graph, node.inputs[0]);
  const auto weights = graph.producer(node.inputs[1], "Dequantize");
  if (!x || !weights || !graph::is_8_bit(graph.type(weights->inputs[0]))) return {};
  const auto is_set = [&](const char* flag) {
    return node.is("Gemm") && node.get<std::int64_t>(flag) == 1;
  };
  ValueId w = weights->inputs[0];
  const graph::Dims shape = graph.dims(w);
  const std::int64_t axis = node.is("Conv") || is_set("transB") ? 0 : std::ssize(shape) - 1;
  if (weights->get<Ints>("zero").size() > 1 && weights->get<std::int64_t>("axis") != axis)
    return {};

  // The attributes have a number for each channel, so their count cannot be open.
  if (!shape[axis].is_fixed()) return {};
  const std::int64_t channels = shape[axis].sample();

  ChannelScales sums(*weights, channels);
  auto& [scales, w_zero] = sums;
  for (float& scale : scales) scale *= x->grid.scale;
  if (!std::ranges::all_of(scales, [](float scale) { return std::isnormal(scale) && scale > 0; }))
    return {};
  const bool is_unsigned = graph.type(w) == DataType::kUint8;
  for (std::int64_t& zero : w_zero) zero -= is_unsigned ? 128 : 0;
  const bool has_bias = node.inputs.size() == 3;
  auto bias = has_bias ? bias_in_steps(graph, node.inputs[2], scales, slack)
                       : std::vector<double>(scales.size(), 0);
  const graph::Dim terms = node.is("MatMul") ? shape[axis - 1] : shape.count() / channels;
  constexpr std::int64_t kMostOpenTerms = 1 << 15;  // No sum of so many overflows.
  if (!terms.is_fixed() && terms > kMostOpenTerms) return {};
  if (!bias || !fit_sums(terms.is_fixed() ? terms.sample() : kMostOpenTerms, sums, slack, *bias))
    return {};

  if (is_unsigned) w = graph.add(*weights, "Lookup", {w}, graph::lookup_to_int8());
  if (is_set("transB")) w = graph.add(*weights, "Transpose", {w});
  IntegerProduct product{node, scales};
  product.node.op = node.is("Conv") ? "QConv" : "QMatMul";
  product.node.inputs = {is_set("transA") ? graph.add(node, "Transpose", {x->value}) : x->value, w};
  if (has_bias) {
    Tensor content(DataType::kInt32, {channels});
    std::ranges::copy(*bias, content.values<std::int32_t>().begin());
    product.node.inputs.push_back(
        graph.add_constant(node.name + "/bias", graph::Constant::derived(content)));
  }
  if (node.is("Gemm")) product.node.attributes.clear();
  product.node.attributes.insert({{"x_zero", x->grid.zero}, {"w_zero", w_zero}});
  return product;
}

void sum_in_integers(graph::Graph& graph) { Rewriter::apply(graph, keep_sums); }

}  // namespace tandem::passes
