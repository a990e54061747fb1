#include <algorithm>
#include <numeric>
#include <tandem/common/layer_graph.hpp>
#include <utility>

#include "parsing.hpp"

namespace tandem::common {
namespace {

/// Longer chains would save little more, and each link is checked against all before it.
constexpr std::size_t kMaxLinks = 16;

bool same_dims(const sdk::Value& a, const sdk::Value& b) {
  return std::ranges::equal(a.dims(), b.dims());
}

bool multiplies_float_matrices(const Layer& layer) {
  return layer.op == Op::kGemm || layer.op == Op::kMatMul || layer.op == Op::kBlockMatMul;
}

/// x * gate(x) as one function, if it has a name.
std::optional<Function> gated(const Activation& gate) {
  if (gate.function == Function::kSigmoid) return Function::kSwish;
  if (gate == Activation{Function::kHardSigmoid, 1.F / 6, 0.5F}) return Function::kHardSwish;
  return std::nullopt;
}

/// Each function is given a layer, and tries to fuse it into the producer of one of its inputs. The
/// fused layer takes the later position, where all its operands exist.
class Fuser {
 public:
  Fuser(const sdk::Graph& graph, LayerGraph& fused, const LayerGraph::CanCompute& can_compute)
      : can_compute_(can_compute), values_(graph) {
    for (Layer& layer : fused.layers) {
      Uses& output = values_[layer.output];
      output = {&layer,
                fused.readers(layer.output).size() + (fused.is_output(layer.output) ? 1 : 0)};
      layer.for_each_operand([&](const sdk::Value& operand) {
        output.depth = std::max(output.depth, values_[operand].depth + 1);
      });
    }
  }

  void fuse_gate(Layer& product) {
    if (product.op != Op::kMul) return;
    for (const int side : {0, 1}) {
      Layer* gate = sole_producer(product.inputs[side]);
      const sdk::Value x = product.inputs[1 - side];
      if (gate == nullptr || gate->op != Op::kFunction || gate->inputs[0] != x) continue;
      const std::optional<Function> function = gated(gate->activation);
      if (!function || !absorb(*gate, product, gate->activation, {*function, 0, 0})) continue;
      --values_[x].readers;
      return;
    }
  }

  bool fuse_sum(Layer& sum) {
    if (sum.op != Op::kAdd && sum.op != Op::kQAdd) return false;
    // The deeper side takes the sum, so that a shortcut can run beside the main branch.
    const int deeper = values_[sum.inputs[1]].depth > values_[sum.inputs[0]].depth ? 1 : 0;
    for (const int side : {deeper, 1 - deeper}) {
      Layer* layer = sole_producer(sum.inputs[side]);
      if (layer == nullptr || (!layer->has(kProduct) && layer->op != Op::kBlockMatMul) ||
          layer->addend || !layer->activation.is_identity() ||
          layer->has(kQuantised) != sum.has(kQuantised) || !same_dims(layer->output, sum.output)) {
        continue;
      }
      const std::optional<sdk::Value> term = sum.inputs[1 - side];
      const bool is_bias =
          multiplies_float_matrices(*layer) && !layer->bias && is_row_of(*term, sum.output);
      if (is_bias && absorb(*layer, sum, layer->bias, term)) return true;
      if (absorb(*layer, sum, layer->addend, term)) return true;
    }
    return false;
  }

  bool fuse_activation(Layer& function) {
    if (function.op != Op::kFunction) return false;
    Layer* layer = sole_producer(function.inputs[0]);
    if (layer == nullptr || layer->has(kQuantised)) return false;
    Activation& last = layer->chain.empty() ? layer->activation : layer->chain.back().activation;
    return last.is_identity() && absorb(*layer, function, last, function.activation);
  }

  void fuse_link(Layer& next) {
    if ((next.op != Op::kFunction && !next.has(kArithmetic)) ||
        next.output.type() != TANDEM_FLOAT32)
      return;
    for (std::size_t side = 0; side < next.inputs.size(); ++side) {
      Layer* layer = sole_producer(next.inputs[side]);
      // A broadcast would compute the earlier links again for each element that it repeats.
      if (layer == nullptr || !layer->has(kElementwise) || layer->has(kQuantised) ||
          layer->chain.size() == kMaxLinks || !same_dims(layer->output, next.output)) {
        continue;
      }
      Link& link =
          layer->chain.emplace_back(Link{next.op, std::nullopt, side == 1, next.activation});
      if (next.has(kArithmetic)) link.operand = next.inputs[1 - side];
      if (can_compute_(*layer)) return merge(*layer, next);
      layer->chain.pop_back();
    }
  }

 private:
  struct Uses {
    Layer* producer = nullptr;
    std::size_t readers = 0;
    int depth = 0;  ///< The layers on the longest path to it.
  };

  Layer* sole_producer(const sdk::Value& value) const {
    return values_[value].readers == 1 ? values_[value].producer : nullptr;
  }

  /// Sets one part of the producer's epilogue, unless the plugin cannot compute the result.
  template <class Part>
  bool absorb(Layer& producer, Layer& consumer, Part& part, Part value) {
    std::swap(part, value);
    if (!can_compute_(producer)) {
      part = value;
      return false;
    }
    merge(producer, consumer);
    return true;
  }

  static void merge(Layer& producer, Layer& consumer) {
    producer.nodes.insert(producer.nodes.end(), consumer.nodes.begin(), consumer.nodes.end());
    producer.output = consumer.output;
    std::swap(consumer, producer);
    producer.nodes.clear();
  }

  const LayerGraph::CanCompute& can_compute_;
  PerValue<Uses> values_;
};

}  // namespace

LayerGraph::LayerGraph(const sdk::Graph& graph, CanCompute can_compute)
    : can_compute_(std::move(can_compute)),
      is_output_(graph),
      first_reader_(graph.value_count() + 1) {
  layers.reserve(graph.node_count());
  for (std::uint32_t i = 0; i < graph.node_count(); ++i) layers.emplace_back(graph.node(i));
  for (const std::uint32_t output : graph.outputs()) is_output_[graph.value(output)] = true;
  update_readers();
  Fuser fuser(graph, *this, can_compute_);
  // A gate reads its input twice, which would keep it out of the layer before it.
  for (Layer& layer : layers) fuser.fuse_gate(layer);
  for (Layer& layer : layers) {
    if (layer.nodes.empty() || fuser.fuse_sum(layer) || fuser.fuse_activation(layer)) continue;
    fuser.fuse_link(layer);
  }
  update_readers();
}

bool LayerGraph::rebind(const sdk::Graph& graph) {
  const auto move = [&](sdk::Value& value) { value = graph.value(value.index()); };
  for (Layer& layer : layers) {
    layer.node = graph.node(layer.nodes.front());
    for (sdk::Value& input : layer.inputs) move(input);
    if (layer.bias) move(*layer.bias);
    if (layer.addend) move(*layer.addend);
    for (Link& link : layer.chain) {
      if (link.operand) move(*link.operand);
    }
    move(layer.output);
    for (sdk::Value& output : layer.further_outputs) move(output);
    read_lists_again(layer);
    if (layer.bias && multiplies_float_matrices(layer) && !is_row_of(*layer.bias, layer.output))
      return false;
    if (layer.nodes.size() == 1) continue;
    // A sum that was fused may now broadcast the layer's own result.
    const sdk::Value last = graph.node(layer.nodes.back()).output();
    if (!same_dims(layer.node.output(), last) || !can_compute_(layer)) return false;
  }
  return true;
}

std::optional<std::size_t> LayerGraph::sole_reader(const sdk::Value& value) const {
  if (is_output(value) || readers(value).size() != 1) return std::nullopt;
  return readers(value)[0];
}

void LayerGraph::update_readers() {
  std::erase_if(layers, [](const Layer& layer) { return layer.nodes.empty(); });
  // A counting sort. Each value's entry goes from the end of its readers down to their start.
  std::ranges::fill(first_reader_, 0);
  for (const Layer& layer : layers)
    layer.for_each_operand([&](const sdk::Value& value) { ++first_reader_[value.index()]; });
  std::partial_sum(first_reader_.begin(), first_reader_.end(), first_reader_.begin());
  readers_.resize(first_reader_.back());
  for (auto i = static_cast<std::uint32_t>(layers.size()); i-- > 0;) {
    layers[i].for_each_operand(
        [&](const sdk::Value& value) { readers_[--first_reader_[value.index()]] = i; });
  }
}

}  // namespace tandem::common
