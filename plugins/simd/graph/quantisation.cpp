#include "simd/graph/quantisation.hpp"

#include "simd/graph/network.hpp"

namespace tandem::simd {
namespace {

int as_unsigned(std::int64_t number, const sdk::Value& tensor) {
  return static_cast<int>(number) + flip_of(tensor.type());
}

Scales parse_scales(const sdk::Node& node, const sdk::Value& integers) {
  const auto scales = node.reals("scale");
  Scales parsed{.scales = {scales.begin(), scales.end()},
                .axis = static_cast<size_t>(node.integer("axis"))};
  for (const std::int64_t zero : node.integers("zero"))
    parsed.quants.push_back({as_unsigned(zero, integers)});
  return parsed;
}

/// Its output holds the bytes of its inputs, so they must be stored alike.
bool moves_bytes(Kind kind) {
  switch (kind) {
    case Kind::kQMaxPool:
    case Kind::kQPad:
    case Kind::kConcat:
    case Kind::kReshape:
    case Kind::kTranspose:
    case Kind::kSlice:
    case Kind::kExpand: return true;
    default: return false;
  }
}

}  // namespace

Quantisation parse_quantisation(const sdk::Node& node, const Layer& layer) {
  const sdk::Value x = node.input(0);
  const sdk::Value y = node.output();
  if (sdk::element_size(x.type()) == 0 || sdk::element_size(y.type()) == 0)
    throw sdk::Unsupported("unknown element type");
  Quantisation parsed;
  if (layer.kind != Kind::kDequantize) node.acknowledge("to");
  switch (layer.kind) {
    case Kind::kQuantize: return {.scales = parse_scales(node, y)};
    case Kind::kDequantize: return {.scales = parse_scales(node, x)};
    case Kind::kLookup:
      for (size_t i = 0; i < 256; ++i)
        parsed.table.push_back(as_unsigned(node.integers("table")[i ^ flip_of(x.type())], y));
      return parsed;
    case Kind::kQMaxPool: return parsed;
    case Kind::kQPad:
      return {.output = {as_unsigned(static_cast<std::int64_t>(node.real("value")), y)}};
    case Kind::kQAdd:
      parsed.factors[0] = static_cast<int>(node.integer("a_factor"));
      parsed.factors[1] = static_cast<int>(node.integer("b_factor"));
      [[fallthrough]];
    case Kind::kQMul:
      parsed.input_zeros[0] = as_unsigned(node.integer("a_zero"), x);
      parsed.input_zeros[1] = as_unsigned(node.integer("b_zero"), node.input(1));
      break;
    case Kind::kQConv:
    case Kind::kQMatMul:
      parsed.weight_zero_points.assign(node.integers("w_zero").begin(),
                                       node.integers("w_zero").end());
      [[fallthrough]];
    default: parsed.input_zeros[0] = as_unsigned(node.integer("x_zero"), x);
  }
  parsed.multipliers.assign(node.reals("multiplier").begin(), node.reals("multiplier").end());
  parsed.output = {.zero_point = as_unsigned(node.integer("y_zero"), y),
                   .min = as_unsigned(node.integer("min"), y),
                   .max = as_unsigned(node.integer("max"), y)};
  return parsed;
}

std::vector<Byte> choose_flips(const sdk::Graph& graph, const Network& network, Byte native) {
  // Tensors that must be stored alike form a tree, by union-find.
  Dims parents = dense_order(graph.value_count());
  const auto root = [&](size_t tensor) {
    while (parents[tensor] != tensor) tensor = parents[tensor] = parents[parents[tensor]];
    return tensor;
  };
  Dims exposed(graph.inputs().begin(), graph.inputs().end());
  exposed.insert(exposed.end(), graph.outputs().begin(), graph.outputs().end());
  for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
    if (graph.value(i).is_constant()) exposed.push_back(i);
  }
  for (const Layer& layer : network.layers) {
    if (moves_bytes(layer.kind)) {
      for (const size_t input : layer.inputs) parents[root(input)] = root(layer.output);
    } else if (layer.kind == Kind::kQConv || layer.kind == Kind::kQMatMul) {
      exposed.push_back(layer.inputs[1]);
    } else if (!layer.is_quantised()) {
      exposed.insert(exposed.end(), layer.inputs.begin(), layer.inputs.end());
      exposed.push_back(layer.output);
    }
  }
  std::vector<bool> keeps_its_type(parents.size());
  for (const size_t tensor : exposed) keeps_its_type[root(tensor)] = true;
  std::vector<Byte> flips(parents.size());
  for (std::uint32_t i = 0; i < flips.size(); ++i)
    flips[i] = keeps_its_type[root(i)] ? flip_of(graph.value(i).type()) : native;
  return flips;
}

}  // namespace tandem::simd
