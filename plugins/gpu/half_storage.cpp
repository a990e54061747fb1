#include "gpu/half_storage.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace tandem::gpu {
namespace {

constexpr float kLargestHalf = 65504;
/// What a network's activations are taken to stay below.
constexpr float kActivationBound = 2048;
/// A constant outside this range is an offset, a mask or an epsilon, whose effect a half would
/// lose.
constexpr float kSmallestModerate = 0x1p-10F;
constexpr float kLargestModerate = 64;

/// The queries, the keys and the values.
constexpr std::size_t kAttentionFactors = 3;

/// What is known of a tensor's elements before a run.
struct Estimate {
  bool fits_half() const { return from_halves && !has_fine_digits && bound <= kLargestHalf; }

  float bound = 0;               ///< Of their magnitude. Infinite if it can be anything, or tiny.
  bool from_halves = false;      ///< They come from a product, and so have a half's error already.
  bool has_fine_digits = false;  ///< They hold a term that has no such error.
};

constexpr Estimate kGiven{kActivationBound, false, true};
/// Such as a sigmoid, whose tail lies far below the smallest half.
constexpr Estimate kGate{1, false, true};

Estimate of_constant(float magnitude) {
  const bool is_moderate =
      magnitude == 0 || (magnitude >= kSmallestModerate && magnitude <= kLargestModerate);
  return {is_moderate ? magnitude : kInfinity};
}

/// The least and the largest, leaving out infinities, which a half can hold.
std::pair<float, float> magnitudes_of(const sdk::Value& constant) {
  float least = kInfinity;
  float largest = 0;
  for (const float x : constant.read<float>()) {
    if (!std::isfinite(x)) continue;
    least = std::min(least, std::fabs(x));
    largest = std::max(largest, std::fabs(x));
  }
  return {least, largest};
}

/// Of a sum, or of a choice between the two.
Estimate joined(const Estimate& a, const Estimate& b) {
  return {std::max(a.bound, b.bound), a.from_halves || b.from_halves,
          a.has_fine_digits || b.has_fine_digits};
}

Estimate multiplied(const Estimate& a, const Estimate& b) {
  Estimate result = joined(a, b);
  if (std::isfinite(result.bound)) result.bound = a.bound * b.bound;
  // One rounded factor takes the fine digits of the other.
  if (a.fits_half() || b.fits_half()) result.has_fine_digits = false;
  return result;
}

Estimate unbounded(const Estimate& x) { return joined(x, {kInfinity}); }

Estimate activated(Estimate x, const common::Activation& activation) {
  if (activation.function == common::Function::kClamp) {
    if (std::isfinite(x.bound)) {
      x.bound = std::min(x.bound, std::max(-activation.alpha, activation.beta));
    }
    // A bound that keeps the result away from zero is a constant in it.
    return joined(x, of_constant(std::max({activation.alpha, -activation.beta, 0.0F})));
  }
  if (activation.function == common::Function::kSoftplus) return {x.bound, false, true};
  switch (common::info(activation.function).growth) {
    case common::Growth::kLinear: return x;
    case common::Growth::kBounded: return kGate;
    default: return unbounded(x);
  }
}

bool multiplies_matrices(const Layer& layer) {
  return layer.has(common::kProduct) && !layer.has(common::kQuantised);
}

/// Whether each result is one of the inputs' elements, or a mean of some.
bool selects(const Layer& layer) {
  switch (layer.op) {
    case Op::kMaxPool:
    case Op::kAveragePool:
    case Op::kResize:
    case Op::kReduceMean:
    case Op::kReduceMax:
    case Op::kReduceMin:
    case Op::kWhere: return true;
    default: return layer.has(common::kMovesData);
  }
}

class HalfChooser {
 public:
  HalfChooser(const sdk::Graph& graph, const std::vector<Layer>& layers)
      : graph_(graph),
        layers_(layers),
        estimates_(graph),
        is_factor_(graph),
        is_normalised_(graph),
        sum_bounds_(graph) {}

  PerValue<bool> choose() {
    find_uses();
    for (const Layer& layer : layers_) {
      const Estimate result = activated(result_of(layer), layer.activation);
      estimates_[layer.output] = settled(layer.output, result);
    }
    PerValue<bool> halves(graph_);
    PerValue<bool> wants_floats(graph_);
    for (const std::uint32_t output : graph_.outputs()) wants_floats[graph_.value(output)] = true;
    const auto decide = [&](const sdk::Value& value) {
      const bool is_half =
          value.type() == TANDEM_FLOAT32 && (estimate(value).fits_half() || !wants_floats[value]);
      halves[value] = is_half;
      return is_half;
    };
    for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
      const bool is_half = decide(layer->output);
      for (std::size_t i = 0; i < layer->inputs.size(); ++i) {
        if (!may_round(*layer, i, is_half)) wants_floats[layer->inputs[i]] = true;
      }
      for (const auto& term : {layer->bias, layer->addend}) {
        if (term && !is_half) wants_floats[*term] = true;
      }
    }
    for (const std::uint32_t input : graph_.inputs()) decide(graph_.value(input));
    return halves;
  }

 private:
  void find_uses() {
    for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
      const sdk::Value& first = layer->inputs[0];
      if (multiplies_matrices(*layer)) {
        is_factor_[first] = true;
        is_factor_[layer->inputs[1]] = true;
      }
      for (std::size_t i = 0; i < kAttentionFactors && layer->op == Op::kAttention; ++i)
        is_factor_[layer->inputs[i]] = true;
      const bool is_view = layer->has(common::kViewOnly);
      if (is_view && is_factor_[layer->output]) is_factor_[first] = true;
      if (layer->op == Op::kLayerNorm || (is_view && is_normalised_[layer->output])) {
        is_normalised_[first] = true;
      }
    }
  }

  Estimate estimate(const sdk::Value& value) {
    std::optional<Estimate>& known = estimates_[value];
    if (known) return *known;
    const bool is_float_constant = value.is_constant() && value.type() == TANDEM_FLOAT32;
    return known.emplace(is_float_constant ? of_constant(magnitudes_of(value).second) : kGiven);
  }

  /// A result of products that goes on to the next product or normalisation is an activation again.
  /// Otherwise one float would make floats of a whole chain of residual sums.
  Estimate settled(const sdk::Value& value, const Estimate& x) const {
    const bool settles = is_factor_[value] || (is_normalised_[value] && x.bound <= kLargestHalf);
    return x.from_halves && settles ? Estimate{std::min(x.bound, kActivationBound), true} : x;
  }

  Estimate product_of(const Layer& layer) {
    const std::vector<sdk::Value>& in = layer.inputs;
    Estimate result{kActivationBound, true};
    // Weights keep the scale of an activation, but a second activation squares it.
    if ((layer.op == Op::kMatMul || layer.op == Op::kGemm) && !in[0].is_constant() &&
        !in[1].is_constant()) {
      result.bound = std::min(estimate(in[0]).bound, kActivationBound) *
                     std::min(estimate(in[1]).bound, kActivationBound);
    }
    result.bound *= std::max(std::fabs(layer.product_scale), 1.0F);
    if (has_computed_bias(layer)) {
      result = joined(result, estimate(*layer.bias));
    } else if (layer.bias && magnitudes_of(*layer.bias).second > kLargestModerate) {
      result = unbounded(result);
    }
    if (std::fabs(layer.addend_scale) > 1) result = unbounded(result);
    return layer.addend ? joined(result, estimate(*layer.addend)) : result;
  }

  static Estimate calculated(Op op, const Estimate& a, const Estimate& b) {
    switch (op) {
      case Op::kPRelu: return a;
      case Op::kMul: return multiplied(a, b);
      case Op::kDiv:
      case Op::kPow: return unbounded(joined(a, b));
      default: return joined(a, b);
    }
  }

  Estimate calculated(Op op, const Estimate& a, const sdk::Value& b) {
    if (op != Op::kDiv || !b.is_constant()) return calculated(op, a, estimate(b));
    return multiplied(a, of_constant(1 / magnitudes_of(b).first));
  }

  Estimate selection_of(const Layer& layer) {
    // A table of embeddings can be too large to read for this.
    if ((layer.op == Op::kGather || layer.op == Op::kGatherElements) &&
        layer.inputs[0].is_constant())
      return kGiven;
    Estimate result;
    if (layer.op == Op::kPad && std::isfinite(layer.fill))
      result = of_constant(std::fabs(layer.fill));
    for (const sdk::Value& input : layer.inputs) {
      if (input.type() == TANDEM_FLOAT32) result = joined(result, estimate(input));
    }
    return result;
  }

  /// Whether the layer scales an 8-bit product's sums, to floats that surely suit a half.
  bool dequantises(const Layer& layer) {
    const std::vector<sdk::Value>& in = layer.inputs;
    if (layer.has(common::kProduct) && layer.output.type() == TANDEM_INT32) {
      const std::int64_t terms =
          layer.op == Op::kQConv ? product(in[1].dims().subspan(1)) : in[0].dims().back();
      sum_bounds_[layer.output] = 255.F * 255 * static_cast<float>(terms);
    }
    if (layer.op == Op::kCast) sum_bounds_[layer.output] = sum_bounds_[in[0]];
    if (layer.op != Op::kMul || sum_bounds_[in[0]] == 0 || !in[1].is_constant()) return false;
    const float bound = sum_bounds_[in[0]] * magnitudes_of(in[1]).second;
    return bound >= 1 && bound <= kLargestHalf;
  }

  /// Before the layer's activation.
  Estimate result_of(const Layer& layer) {
    if (multiplies_matrices(layer)) return product_of(layer);
    if (dequantises(layer)) return {kActivationBound, true};
    if (selects(layer)) return selection_of(layer);
    if (layer.inputs[0].type() == TANDEM_BOOL) return kGate;
    const Estimate x = estimate(layer.inputs[0]);
    if (layer.has(common::kArithmetic)) return calculated(layer.op, x, layer.inputs[1]);
    switch (layer.op) {
      case Op::kFunction: return x;
      case Op::kSoftmax: return kGate;
      case Op::kAttention: return {kActivationBound, true};
      case Op::kRmsNorm:
      case Op::kLayerNorm: return {kActivationBound, x.from_halves, !x.from_halves};
      case Op::kLrn:
      case Op::kBatchNorm: return joined(x, {kActivationBound});
      default: return layer.inputs[0].type() == TANDEM_FLOAT32 ? unbounded(x) : kGiven;
    }
  }

  /// Whether an input may be a half, as far as this reader is concerned.
  bool may_round(const Layer& layer, std::size_t input, bool result_is_half) {
    if (multiplies_matrices(layer)) return true;
    if (layer.op == Op::kAttention) return input < kAttentionFactors;
    if (!result_is_half || layer.activation.function != common::Function::kClamp) return false;
    if (selects(layer) || layer.op == Op::kFunction) return true;
    // A gate's tail vanishes in such a result too.
    return (layer.op == Op::kMul || layer.op == Op::kAdd) &&
           estimate(layer.inputs[input]).bound <= 1 &&
           estimate(layer.inputs[1 - input]).bound <= kLargestHalf;
  }

  const sdk::Graph& graph_;
  const std::vector<Layer>& layers_;
  PerValue<std::optional<Estimate>> estimates_;
  PerValue<bool> is_factor_;      ///< Of a product.
  PerValue<bool> is_normalised_;  ///< By a LayerNormalization.
  PerValue<float>
      sum_bounds_;  ///< Of the int32 sums of 8-bit products, and of their casts; else 0.
};

}  // namespace

PerValue<bool> choose_halves(const sdk::Graph& graph, const std::vector<Layer>& layers) {
  if (!wants_half(graph)) return PerValue<bool>(graph);
  return HalfChooser(graph, layers).choose();
}

}  // namespace tandem::gpu
