#include "passes/quantise/qdq_form.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "passes/quantise/quantised.hpp"

namespace tandem::passes {
namespace {

using graph::Graph;
using graph::Grid;
using graph::Ints;
using graph::kNoValue;
using graph::Node;
using graph::ValueId;

bool is_clamp(const Node& node) { return node.is("Relu") || node.is("Clip"); }
bool keeps_its_grid(const Node& node) {
  return node.has(graph::Trait::kSelectsFromFirst) || node.is("Concat");
}

/// The tensors that must be 8-bit for the layer to work on integers; none if it cannot.
std::vector<ValueId> byte_operands(const Graph& graph, const Node& node) {
  if (has_weights_to_quantise(graph, node) || node.has(graph::Trait::kSelectsFromFirst) ||
      node.is("AveragePool"))
    return {node.inputs[0]};
  if (node.is("Concat")) return node.inputs;
  if (!node.has(graph::Trait::kElementwise)) return {};
  std::vector<ValueId> operands = node.inputs;
  std::erase_if(operands, [&](ValueId id) {
    return graph.values[id].constant && element_count(graph.values[id].shape) == 1;
  });
  const bool has_operator =
      operands.size() == 1 || node.is("Add") || node.is("Sub") || node.is("Mul");
  return has_operator ? operands : std::vector<ValueId>{};
}

Grid grid_between(float low, float high, DataType type) {
  Grid grid{type, high / 255 - low / 255};
  if (!std::isnormal(grid.scale)) grid.scale = 1;
  grid.zero = grid.lowest() + std::clamp(std::lrint(-low / grid.scale), 0L, 255L);
  return grid;
}

class QdqWriter {
 public:
  explicit QdqWriter(const Graph& from)
      : from_(from), reals_(from.values.size(), kNoValue), rounded_(reals_) {
    to_.symbols = from.symbols;
    for (const graph::Port& port : from.inputs) {
      reals_[port.value] = static_cast<ValueId>(to_.values.size());
      to_.values.push_back(from.values[port.value]);
      to_.inputs.push_back({port.name, reals_[port.value], port.type});
    }
  }

  /// Adds a Quantize and a Dequantize. If all readers take their result, the layer before can fuse.
  void round(ValueId value, const Grid& grid, bool for_all_readers) {
    const std::string& name = from_.values[value].name;
    const ValueId bytes =
        to_.add_node({name + "/quantize", "Quantize", {real(value)}, grid.quantize_attributes()});
    rounded_[value] =
        to_.add_node({name + "/dequantize", "Dequantize", {bytes}, grid.dequantize_attributes()});
    scales_[value] = grid.scale;
    if (for_all_readers) reals_[value] = rounded_[value];
  }

  void add(const Node& original, bool in_integers) {
    Node node = original;
    node.outputs.clear();
    for (ValueId& input : node.inputs) {
      if (input != kNoValue)
        input = in_integers && rounded_[input] != kNoValue ? rounded_[input] : real(input);
    }
    if (in_integers && has_weights_to_quantise(from_, original)) quantise_weights(original, node);
    std::vector<TensorInfo> results;
    results.reserve(original.outputs.size());
    for (const ValueId id : original.outputs)
      results.push_back({from_.values[id].name, from_.values[id].type, from_.values[id].shape});
    const auto added = node.domain.empty() ? std::vector{to_.add_node(node, results[0].name)}
                                           : to_.add_custom_node(node, results);
    for (std::size_t i = 0; i < added.size(); ++i) {
      reals_[original.outputs[i]] = added[i];
      if (!node.domain.empty())
        to_.values[added[i]].set_dims(from_.values[original.outputs[i]].dims());
    }
  }

  Graph finish() && {
    for (const graph::Port& port : from_.outputs)
      to_.add_output(port.name, real(port.value), port.type);
    to_.removed_layers = from_.removed_layers;
    return std::move(to_);
  }

 private:
  ValueId real(ValueId id) {
    if (reals_[id] == kNoValue)
      reals_[id] = to_.add_constant(from_.values[id].name, *from_.values[id].constant);
    return reals_[id];
  }

  ValueId add_dequantised(const std::string& name, const Tensor& integers,
                          const std::vector<float>& scales, std::int64_t axis) {
    return to_.add_node({name + "/dequantize",
                         "Dequantize",
                         {to_.add_constant(name, graph::Constant(integers))},
                         {{"scale", scales}, {"zero", Ints(scales.size())}, {"axis", axis}}});
  }

  void quantise_weights(const Node& original, Node& node) {
    const Tensor weights = from_.values[original.inputs[1]].constant->read();
    const Shape& shape = weights.shape();
    const bool channels_first =
        node.is("Conv") || (node.is("Gemm") && node.get<std::int64_t>("transB") == 1);
    const std::int64_t axis = channels_first ? 0 : std::ssize(shape) - 1;
    const std::span<const float> reals = weights.values<float>();
    const std::size_t channels = shape[axis];
    const std::size_t run = channels_first ? reals.size() / channels : 1;
    const float input_scale = scales_.at(original.inputs[0]);

    std::vector<float> scales(channels, 0);
    for (std::size_t i = 0; i < reals.size(); ++i) {
      if (!std::isfinite(reals[i])) fail("layer '{}' has a weight that is not finite", node.name);
      scales[i / run % channels] = std::max(scales[i / run % channels], std::abs(reals[i]) / 127);
    }
    std::ranges::replace(scales, 0.F, 1.F / 127);
    const bool has_bias =
        node.inputs.size() == 3 && from_.values[original.inputs[2]].shape == Shape{shape[axis]};
    if (has_bias) {
      const Tensor bias = from_.values[original.inputs[2]].constant->read();
      Tensor steps(DataType::kInt32, bias.shape());
      std::vector<float> units(channels);
      for (std::size_t c = 0; c < channels; ++c) {
        const float term = bias.values<float>()[c];
        // A channel that batch norm has all but switched off gets coarser weights, so its bias
        // fits.
        scales[c] = std::max({scales[c], std::abs(term) / input_scale * 0x1p-24F, 0x1p-40F});
        units[c] = scales[c] * input_scale;
        steps.values<std::int32_t>()[c] = static_cast<std::int32_t>(std::lrint(term / units[c]));
      }
      node.inputs[2] = add_dequantised(node.name + "/bias", steps, units, 0);
    }
    Tensor bytes(DataType::kInt8, shape);
    for (std::size_t i = 0; std::int8_t& byte : bytes.values<std::int8_t>()) {
      byte = static_cast<std::int8_t>(
          std::clamp(std::nearbyint(reals[i] / scales[i / run % channels]), -127.F, 127.F));
      ++i;
    }
    node.inputs[1] = add_dequantised(node.name + "/weights", bytes, scales, axis);
  }

  const Graph& from_;
  Graph to_;
  // These go by the values of `from_`.
  std::vector<ValueId> reals_;
  std::vector<ValueId> rounded_;
  std::map<ValueId, float> scales_;
};

}  // namespace

bool has_weights_to_quantise(const Graph& graph, const Node& node) {
  if (!is_plain_product(node) || graph.values[node.inputs[0]].constant) return false;
  return std::ranges::all_of(std::span(node.inputs).subspan(1),
                             [&](ValueId id) { return graph.values[id].constant.has_value(); });
}

void ValueRange::include(const Tensor& content, const std::string& name) {
  for (const float real : content.values<float>()) {
    if (!std::isfinite(real)) fail("tensor '{}' holds {}, which 8 bits cannot", name, real);
    low = std::min(low, real);
    high = std::max(high, real);
  }
}

// A layer works on integers if it has weights, or lies on a path between two layers that have. So
// the last product's sums, and with them the scores, are never rounded to 8 bits.
QdqForm::QdqForm(const Graph& graph, const std::function<bool(const Node&)>& is_chosen,
                 const std::function<bool(const graph::Value&)>& has_a_range)
    : graph_(graph) {
  const graph::Uses uses(graph_);
  const auto fuses = [&](const Node& node, ValueId operand) {
    return is_clamp(node) && uses.readers[operand].size() == 1 && !uses.is_output[operand];
  };
  const auto operands_of = [&](const Node& node) {
    std::vector<ValueId> operands = byte_operands(graph_, node);
    const auto can_be_rounded = [&](ValueId id) {
      return fuses(node, id) || has_a_range(graph_.values[id]);
    };
    if (!std::ranges::all_of(operands, can_be_rounded)) operands.clear();
    return operands;
  };
  const auto leads = [&](const Node& node) {
    return has_weights_to_quantise(graph_, node) && is_chosen(node) && !operands_of(node).empty();
  };
  std::vector<bool> follows_weights(graph_.values.size());
  for (const Node& node : graph_.nodes) {
    const std::vector<ValueId> operands = operands_of(node);
    follows_weights[node.outputs[0]] =
        leads(node) || (!operands.empty() && std::ranges::all_of(operands, [&](ValueId id) {
          return follows_weights[id];
        }));
  }
  in_integers_.resize(graph_.nodes.size());
  shares_grid_with_.assign(graph_.values.size(), kNoValue);
  std::vector<bool> is_wanted(graph_.values.size());
  for (std::size_t id = graph_.nodes.size(); id-- > 0;) {
    const Node& node = graph_.nodes[id];
    const ValueId result = node.outputs[0];
    in_integers_[id] = leads(node) || (is_wanted[result] && follows_weights[result]);
    if (!in_integers_[id]) continue;
    for (const ValueId operand : byte_operands(graph_, node)) {
      is_wanted[operand] = true;
      if (fuses(node, operand)) continue;
      if (shares_grid_with_[operand] == kNoValue) shares_grid_with_[operand] = operand;
      if (keeps_its_grid(node) && shares_grid_with_[result] != kNoValue)
        shares_grid_with_[grid_owner(operand)] = grid_owner(result);
    }
  }
}

ValueId QdqForm::grid_owner(ValueId value) const {
  while (shares_grid_with_[value] != value) value = shares_grid_with_[value];
  return value;
}

std::vector<ValueId> QdqForm::rounded_values() const {
  std::vector<ValueId> values;
  for (ValueId value = 0; value < graph_.values.size(); ++value) {
    if (shares_grid_with_[value] != kNoValue) values.push_back(value);
  }
  return values;
}

Graph QdqForm::write(const std::function<ValueRange(ValueId)>& range_of, DataType type) const {
  std::map<ValueId, ValueRange> by_owner;
  for (const ValueId value : rounded_values()) {
    const auto [low, high] = range_of(value);
    ValueRange& shared = by_owner[grid_owner(value)];
    shared = {std::min(shared.low, low), std::max(shared.high, high)};
  }
  QdqWriter writer(graph_);
  const auto round_if_wanted = [&](ValueId value, bool for_all_readers) {
    if (shares_grid_with_[value] == kNoValue) return;
    const auto [low, high] = by_owner[grid_owner(value)];
    writer.round(value, grid_between(low, high, type), for_all_readers);
  };
  for (const graph::Port& port : graph_.inputs) round_if_wanted(port.value, false);
  for (std::size_t id = 0; id < graph_.nodes.size(); ++id) {
    writer.add(graph_.nodes[id], in_integers_[id]);
    for (const ValueId result : graph_.nodes[id].outputs) round_if_wanted(result, in_integers_[id]);
  }
  return std::move(writer).finish();
}

}  // namespace tandem::passes
