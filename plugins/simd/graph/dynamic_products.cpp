#include "simd/graph/dynamic_products.hpp"

#include <algorithm>

#include "simd/graph/cpu_graph.hpp"

namespace tandem::simd {
namespace {

/// Whether it has one number for each column of the product, or one for all.
bool goes_by_column(const Value& value, const Layer& product) {
  if (value.elements() == 1) return true;
  const size_t back = columns_from_end(product);
  const std::int64_t columns = product.output.dims()[product.output.rank() - back];
  return value.rank() >= back && value.dims()[value.rank() - back] == columns &&
         value.elements() == static_cast<size_t>(columns);
}

bool has_same_dims(const Value& a, const Value& b) {
  return std::ranges::equal(a.dims(), b.dims());
}

void take_nodes(Layer& product, Layer& part) {
  product.nodes.insert(product.nodes.end(), part.nodes.begin(), part.nodes.end());
  part.nodes.clear();
}

class DynamicFuser {
 public:
  DynamicFuser(const sdk::Graph& graph, common::LayerGraph& fused)
      : fused_(fused), producers_(graph) {
    for (Layer& layer : fused.layers) producers_[layer.output] = &layer;
  }

  /// Gives the layers in their new order. A product moves down to the layer that scales it, where
  /// all the operands that it takes over exist.
  std::vector<Layer> run() {
    std::vector<Layer*> waiting(fused_.layers.size());
    for (Layer& layer : fused_.layers) {
      if (layer.nodes.empty() || !take_cast(layer)) continue;
      const auto reader = fused_.sole_reader(layer.output);
      if (!reader || waiting[*reader] != nullptr || !take_epilogue(layer, fused_.layers[*reader]))
        continue;
      // A chain has too few views for the scales, the bias and a residual together.
      const size_t sum = fused_.sole_reader(layer.output).value_or(*reader);
      const bool takes_sum =
          sum != *reader && waiting[sum] == nullptr && take_residual(layer, fused_.layers[sum]);
      waiting[takes_sum ? sum : *reader] = &layer;
    }
    std::vector<Layer> ordered;
    ordered.reserve(waiting.size());
    for (size_t i = 0; i < waiting.size(); ++i) {
      if (waiting[i] != nullptr) ordered.push_back(std::move(*waiting[i]));
      if (std::ranges::count(moved_, &fused_.layers[i]) == 0)
        ordered.push_back(std::move(fused_.layers[i]));
    }
    return ordered;
  }

 private:
  Layer* feeding(const Value& value, Op op) const {
    Layer* producer = producers_[value];
    const bool fits = producer != nullptr && !producer->nodes.empty() && producer->op == op;
    return fits && fused_.sole_reader(value) ? producer : nullptr;
  }

  /// If `last` is the Cast of a product's sums, it becomes that product.
  bool take_cast(Layer& last) {
    if (last.op != Op::kCast || last.inputs[0].type() != TANDEM_INT32 ||
        last.output.type() != TANDEM_FLOAT32)
      return false;
    Layer* product = feeding(last.inputs[0], Op::kQMatMul);
    if (product == nullptr) product = feeding(last.inputs[0], Op::kQConv);
    if (product == nullptr) return take_zero_point(last);
    if (product->op == Op::kQConv && product->is_depthwise()) return false;
    take_nodes(*product, last);
    product->chain = {{.op = Op::kCast}};
    product->output = last.output;
    std::swap(last, *product);
    return true;
  }

  /// The same if the sums are corrected for a zero point first.
  bool take_zero_point(Layer& last) {
    Layer* difference = feeding(last.inputs[0], Op::kSub);
    if (difference == nullptr) return false;
    Layer* product = feeding(difference->inputs[0], Op::kQMatMul);
    Layer* correction = feeding(difference->inputs[1], Op::kMul);
    if (product == nullptr || correction == nullptr || product->bias) return false;
    Layer* widening = feeding(correction->inputs[1], Op::kCast);
    const Value sums = correction->inputs[0];
    if (widening == nullptr || widening->inputs[0].type() != TANDEM_UINT8 ||
        widening->inputs[0].rank() != 0 || !product->inputs[1].is_constant() ||
        !sums.is_constant() || !goes_by_column(sums, *product) ||
        sums.elements() != static_cast<size_t>(product->output.dims().back()) ||
        !has_same_dims(product->output, last.output)) {
      return false;
    }
    for (Layer* part : {widening, correction, difference, &last}) take_nodes(*product, *part);
    product->bias = sums;
    product->chain = {{.op = Op::kSub, .operand = widening->inputs[0]}};
    product->output = last.output;
    std::swap(last, *product);
    return true;
  }

  /// A product of two factors is cheaper to compute for each panel than as a step.
  void take_scales(Layer& product, const Value& scales) {
    Layer* factors = feeding(scales, Op::kMul);
    if (factors == nullptr || !factors->chain.empty() || !factors->activation.is_identity()) {
      product.chain.push_back({Op::kMul, scales});
      return;
    }
    for (const Value& factor : factors->inputs) product.chain.push_back({Op::kMul, factor});
    // The last node must remain the one that gives the output.
    product.nodes.insert(product.nodes.begin() + 1, factors->nodes.begin(), factors->nodes.end());
    factors->nodes.clear();
  }

  /// Takes the scales, bias, residual and activation from the start of an element-wise chain.
  bool take_epilogue(Layer& product, Layer& next) {
    const Value sums = product.output;
    if (next.nodes.empty() || next.op != Op::kMul || std::ranges::count(next.inputs, sums) == 0 ||
        !has_same_dims(next.output, sums))
      return false;
    const Value scales = next.inputs[next.inputs[0] == sums ? 1 : 0];
    if (!goes_by_column(scales, product)) return false;
    take_scales(product, scales);
    product.activation = next.activation;
    auto link = next.chain.begin();
    const auto is_sum = [&] {
      return link != next.chain.end() && link->op == Op::kAdd && product.activation.is_identity();
    };
    if (is_sum() && goes_by_column(*link->operand, product)) {
      product.chain.push_back({Op::kAdd, link->operand});
      product.activation = link++->activation;
    }
    if (is_sum() && has_same_dims(*link->operand, sums)) {
      product.addend = link->operand;
      product.activation = link++->activation;
    }
    moved_.push_back(&product);
    if (link == next.chain.end()) {
      product.output = next.output;
      take_nodes(product, next);
      return true;
    }
    next.op = link->op;
    next.inputs = {sums};
    if (link->operand)
      next.inputs.insert(link->is_reversed ? next.inputs.begin() : next.inputs.end(),
                         *link->operand);
    next.activation = link->activation;
    next.chain.erase(next.chain.begin(), link + 1);
    return true;
  }

  static bool take_residual(Layer& product, Layer& sum) {
    if (sum.nodes.empty() || sum.op != Op::kAdd || !sum.chain.empty() || product.addend ||
        !product.activation.is_identity() || !has_same_dims(sum.inputs[0], sum.inputs[1]))
      return false;
    product.addend = sum.inputs[sum.inputs[0] == product.output ? 1 : 0];
    product.activation = sum.activation;
    product.output = sum.output;
    take_nodes(product, sum);
    return true;
  }

  common::LayerGraph& fused_;
  PerValue<Layer*> producers_;
  std::vector<const Layer*> moved_;
};

}  // namespace

void fuse_dynamic_products(const sdk::Graph& graph, common::LayerGraph& fused) {
  if (std::ranges::none_of(fused.layers, [](const Layer& layer) {
        return layer.op == Op::kQMatMul || layer.op == Op::kQConv;
      }))
    return;
  fused.layers = DynamicFuser(graph, fused).run();
  fused.update_readers();
}

bool is_valid_dynamic_product(const Layer& layer) {
  return (!layer.addend || has_same_dims(*layer.addend, layer.output)) &&
         std::ranges::all_of(layer.chain, [&](const common::Link& link) {
           return !link.operand || goes_by_column(*link.operand, layer);
         });
}

}  // namespace tandem::simd
