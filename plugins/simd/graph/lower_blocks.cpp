#include "simd/graph/lower_blocks.hpp"

#include <algorithm>

#include "simd/steps/blocks.hpp"

namespace tandem::simd {
namespace {

BlockMatrix block_matrix_of(const TensorPlaces& tensors, const Layer& layer) {
  return {layer.blocks.bits, layer.blocks.length, tensors[layer.inputs[1]],
          tensors[layer.inputs[2]],
          layer.inputs.size() > 3 ? std::optional(tensors.typed(layer.inputs[3])) : std::nullopt};
}

bool rounds_input(const Schedule& schedule, const Layer& layer) {
  const BlockInputs wish = schedule.block_inputs();
  return (wish == BlockInputs::kAsInFile ? layer.blocks.may_round : wish == BlockInputs::kInt8) &&
         layer.blocks.length % kRoundedLength == 0 &&
         (layer.inputs.size() < 4 || layer.inputs[3].type() == TANDEM_UINT8);
}

/// The layer that alone reads both results, if it only multiplies them.
std::optional<size_t> find_gating(const CpuGraph& graph, const Layer& gate, const Layer& value) {
  const auto reader = graph.sole_reader(gate.output);
  if (&gate == &value || !reader || reader != graph.sole_reader(value.output) ||
      !value.activation.is_identity() || graph.dims[gate.output] != graph.dims[value.output])
    return std::nullopt;
  const Layer& product = graph.layers[*reader];
  const bool is_plain =
      product.op == Op::kMul && product.chain.empty() && product.activation.is_identity();
  return is_plain ? reader : std::nullopt;
}

}  // namespace

void lower_block_products(const CpuGraph& graph, TensorPlaces& tensors, Schedule& schedule,
                          const Layer& layer, const LaterLayers& later) {
  const Value& input = layer.inputs[0];
  const bool rounds = rounds_input(schedule, layer);
  std::vector siblings{&layer};
  for (const size_t reader : graph.readers(input)) {
    const Layer& other = graph.layers[reader];
    if (other.op == Op::kBlockMatMul && other.inputs[0] == input &&
        rounds_input(schedule, other) == rounds && later.is_ready(reader))
      siblings.push_back(&later.take(reader));
  }

  const Dims order = dense_order(input.rank());
  const View rows = tensors.read_rows(input, order);
  std::vector<BlockProduct> products;
  products.reserve(siblings.size());
  const auto add = [&](const Layer& source, const Matrix& output, bool multiplies_previous) {
    Destination destination{.output = output, .function = {source.activation}};
    if (source.bias)
      destination.bias = tensors.read_rows(*source.bias, dense_order(source.bias->rank())).place;
    if (source.addend) {
      destination.addend =
          as_rows(schedule, tensors[*source.addend].broadcast(graph.dims[source.output])).matrix();
    }
    products.push_back({block_matrix_of(tensors, source), destination, multiplies_previous});
  };
  for (const Layer*& gate : siblings) {
    for (const Layer*& value : siblings) {
      if (gate == nullptr || value == nullptr) continue;
      const auto gating = find_gating(graph, *gate, *value);
      if (!gating) continue;
      const Matrix output = *tensors.write_rows(later.take(*gating).output, order).matrix();
      add(*gate, output, false);
      add(*value, output, true);
      gate = value = nullptr;
    }
  }
  for (const Layer* sibling : siblings) {
    if (sibling != nullptr)
      add(*sibling, *tensors.write_rows(sibling->output, order).matrix(), false);
  }
  add_block_products(schedule, rows, rounds, products);
}

void lower_block_gather(TensorPlaces& tensors, Schedule& schedule, const Layer& layer) {
  add_block_gather(schedule, block_matrix_of(tensors, layer), tensors.typed(layer.inputs[0]),
                   tensors.write_rows(layer.output, dense_order(layer.output.rank())),
                   std::string(layer.node.name()));
}

}  // namespace tandem::simd
