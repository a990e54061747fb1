#include "simd/graph/lower_quantised.hpp"

#include <numeric>

#include "simd/graph/dynamic_products.hpp"
#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

Byte flip_of(const Value& tensor) { return tensor.type() == TANDEM_INT8 ? kSignFlip : 0; }

/// The kernels' numbers are those of unsigned tensors, as in integer_kernels.hpp.
int as_unsigned(std::int64_t number, const Value& tensor) {
  return static_cast<int>(number) + flip_of(tensor);
}

/// Its output holds the bytes of its inputs, so they must be stored alike.
bool moves_bytes(const Layer& layer) {
  return layer.op == Op::kMaxPool || (layer.has(common::kMovesData) && layer.op != Op::kGather &&
                                      layer.op != Op::kGatherElements);
}

}  // namespace

PerValue<Byte> choose_flips(const CpuGraph& graph, Byte native) {
  const sdk::Graph& source = graph.source;
  // Tensors that must be stored alike form a tree, by union-find.
  std::vector<std::uint32_t> parents(source.value_count());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](std::uint32_t tensor) {
    while (parents[tensor] != tensor) tensor = parents[tensor] = parents[parents[tensor]];
    return tensor;
  };
  std::vector<std::uint32_t> exposed(source.inputs().begin(), source.inputs().end());
  exposed.insert(exposed.end(), source.outputs().begin(), source.outputs().end());
  for (std::uint32_t i = 0; i < source.value_count(); ++i) {
    if (source.value(i).is_constant()) exposed.push_back(i);
  }
  for (const Layer& layer : graph.layers) {
    if (moves_bytes(layer)) {
      for (const Value& input : layer.inputs)
        parents[root(input.index())] = root(layer.output.index());
    } else if (!layer.has(common::kQuantised)) {
      for (const Value& input : layer.inputs) exposed.push_back(input.index());
      exposed.push_back(layer.output.index());
    } else if (layer.has(common::kProduct)) {
      exposed.push_back(layer.inputs[1].index());
      for (const common::Link& link : layer.chain) {
        if (link.operand) exposed.push_back(link.operand->index());
      }
    }
  }
  std::vector<bool> keeps_its_type(parents.size());
  for (const std::uint32_t tensor : exposed) keeps_its_type[root(tensor)] = true;
  PerValue<Byte> flips(source);
  for (std::uint32_t i = 0; i < parents.size(); ++i)
    flips[source.value(i)] = keeps_its_type[root(i)] ? flip_of(source.value(i)) : native;
  return flips;
}

QuantisedLowering::QuantisedLowering(const CpuGraph& graph, const PerValue<Byte>& flips,
                                     TensorPlaces& tensors, Schedule& schedule, bool is_open)
    : graph_(graph), tensors_(tensors), schedule_(schedule), flips_(flips), is_open_(is_open) {}

QuantParams QuantisedLowering::input_quant(const Layer& layer, size_t input) const {
  return {as_unsigned(layer.quantisation.input_zeros[input], layer.inputs[input]),
          flips_[layer.inputs[input]]};
}

QuantParams QuantisedLowering::output_quant(const Layer& layer) const {
  const common::Quantisation& numbers = layer.quantisation;
  const Value own = layer.node.output();
  return {.zero_point = as_unsigned(numbers.output_zero, own),
          .flip = flips_[layer.output],
          .min = as_unsigned(numbers.min, own),
          .max = as_unsigned(numbers.max, own)};
}

Residual QuantisedLowering::residual_of(const Layer& layer) const {
  const Layer sum(graph_.source.node(layer.nodes.back()));
  const size_t other = sum.inputs[0] == *layer.addend ? 0 : 1;
  const common::Quantisation& numbers = sum.quantisation;
  return {input_quant(sum, 1 - other).zero_point,
          numbers.factors[1 - other],
          input_quant(sum, other),
          numbers.factors[other],
          numbers.scales[0],
          output_quant(sum)};
}

ByteView QuantisedLowering::image_rows(const Layer& layer) {
  return {tensors_.read_rows(layer.inputs[0], kChannelsLast), input_quant(layer)};
}

DynamicOutput QuantisedLowering::dynamic_output_of(const Layer& layer, const Dims& order) {
  DynamicOutput output{.activation = layer.activation};
  if (const auto& zero_point = layer.chain[0].operand)
    output.zero_point = tensors_[*zero_point].place;
  for (size_t i = 1; i < layer.chain.size(); ++i) {
    const View& numbers = tensors_[*layer.chain[i].operand];
    (layer.chain[i].op == Op::kMul ? output.factors[i - 1] : output.shift) = ColumnNumbers{
        numbers.place,
        numbers.elements() == 1 ? 0 : numbers.strides[numbers.rank() - columns_from_end(layer)]};
  }
  if (layer.addend) output.addend = tensors_.read_rows(*layer.addend, order).matrix();
  return output;
}

ByteFilter QuantisedLowering::filter_of(const Layer& layer, const Dims& order) {
  const common::Quantisation& numbers = layer.quantisation;
  ByteFilter filter{.weights = tensors_[layer.inputs[1]],
                    .weight_zero_points = graph_.has_weight_zero_points(layer)
                                              ? numbers.zeros
                                              : numbers.zeros.first(0),
                    .multipliers = {numbers.scales.begin(), numbers.scales.end()},
                    .quant = output_quant(layer)};
  if (layer.bias)
    filter.bias = tensors_.read_rows(*layer.bias, dense_order(layer.bias->rank())).place;
  if (!layer.chain.empty()) {
    filter.dynamic = dynamic_output_of(layer, order);
  } else if (layer.addend) {
    filter.addend = *tensors_.read_rows(*layer.addend, order).matrix();
    filter.residual = residual_of(layer);
  }
  filter.output = *tensors_.write_rows(layer.output, order).matrix();
  return filter;
}

void QuantisedLowering::lower_convolution(const Layer& layer) {
  ConvolutionShape shape = graph_.shape(layer);
  ByteView image{tensors_[layer.inputs[0]].permuted(kChannelsLast), input_quant(layer)};
  if (!layer.is_depthwise()) {
    ByteFilter filter = filter_of(layer, kChannelsLast);
    // Packed weights must serve every shape.
    if (!is_open_) drop_idle_taps(shape, filter.weights);
    return add_byte_convolution(schedule_, shape, image, filter);
  }
  if (const size_t multiplier = shape.group_outputs(); multiplier == 1) {
    image = image_rows(layer);
  } else {
    image.view.dims.push_back(multiplier);
    image.view.strides.push_back(0);
    const View repeated = schedule_.add_byte_temporary(image.view.dims, dense_order(5));
    add_byte_copy(schedule_, image.view, repeated);
    image.view =
        *repeated.reshaped({shape.input[0], shape.input[1], shape.input[2], shape.output[3]});
  }
  add_byte_depthwise(schedule_, shape, image, filter_of(layer, kChannelsLast));
}

// As a pointwise convolution of an image one pixel wide, for each matrix of weights.
void QuantisedLowering::lower_matrix_product(const Layer& layer) {
  const Dims& dims = graph_.dims[layer.output];
  const size_t rank = dims.size() - 2;
  const size_t columns = dims.back();
  const size_t depth = graph_.dims[layer.inputs[0]].back();
  ByteFilter filter = filter_of(layer, dense_order(dims.size()));
  const auto stack = [&](const View& view, size_t height, size_t width) {
    Dims all(dims.begin(), dims.end() - 2);
    all.insert(rank, {height, width});
    return view.broadcast(all);
  };
  const View rows =
      tensors_.read_rows(layer.inputs[0], dense_order(graph_.dims[layer.inputs[0]].size()));
  const View lefts = stack(rows, dims[rank], depth);
  const View rights = stack(filter.weights, depth, columns);
  const size_t count =
      filter.weights.elements() == depth * columns ? 1 : product_of(dims) / dims[rank] / columns;
  const size_t height = product_of(dims) / columns / count;
  const size_t stride = rows.matrix()->stride;
  for (size_t i = 0; i < count; ++i) {
    const View image{
        lefts.place + lefts.offset_of(i, rank), {1, height, 1, depth}, {0, stride, stride, 1}};
    filter.weights = {rights.place + rights.offset_of(i, rank),
                      {columns, depth, 1, 1},
                      {rights.strides[rank + 1], rights.strides[rank], 0, 0}};
    add_byte_convolution(schedule_, {{}, 1, image.dims, {1, height, 1, columns}},
                         {image, input_quant(layer)}, filter);
    filter.output = filter.output.from(height, 0);
    if (filter.dynamic && filter.dynamic->addend)
      filter.dynamic->addend = filter.dynamic->addend->from(height, 0);
  }
}

void QuantisedLowering::lower_dynamic_quantize(const Layer& layer) {
  const Dims order = tensors_[layer.inputs[0]].order();
  const size_t columns = order.empty() ? 1 : graph_.dims[layer.output][order.back()];
  const Value zero_point = layer.further_outputs[1];
  add_dynamic_quantize(schedule_,
                       {.rows = layer.output.elements() / columns,
                        .columns = columns,
                        .input = tensors_.read_dense(layer.inputs[0], order).view.place,
                        .output = tensors_.write_dense(layer.output, order).place,
                        .flip = flips_[layer.output],
                        .scale = tensors_.write_dense(layer.further_outputs[0], {}).place,
                        .zero_point = tensors_.write_dense(zero_point, {}).place,
                        .zero_point_flip = flips_[zero_point]});
}

void QuantisedLowering::lower_pool(const Layer& layer) {
  const ByteView image = image_rows(layer);
  const View output = tensors_.write_rows(layer.output, kChannelsLast);
  if (layer.op == Op::kMaxPool)
    return add_byte_maximum(schedule_, graph_.shape(layer), image, output);
  add_byte_average(schedule_, graph_.shape(layer), image, layer.counts_padding,
                   layer.quantisation.scales[0], {output, output_quant(layer)});
}

void QuantisedLowering::lower_elementwise(const Layer& layer) {
  const common::Quantisation& numbers = layer.quantisation;
  const View output = tensors_.write_like_inputs(layer);
  const View input = tensors_[layer.inputs[0]].broadcast(output.dims);
  const Byte input_flip = flips_[layer.inputs[0]];
  if (layer.op == Op::kLookup) {
    ByteTable table;
    for (size_t i = 0; i < table.size(); ++i)
      table[i ^ input_flip] =
          as_unsigned(numbers.table[i ^ flip_of(layer.inputs[0])], layer.output) ^
          flips_[layer.output];
    return add_lookup(schedule_, table, input, output);
  }
  if (layer.inputs.size() == 2) {
    const BytePair pair{.multiplies = layer.op == Op::kQMul,
                        .a = {.quant = input_quant(layer, 0), .factor = numbers.factors[0]},
                        .b = {.quant = input_quant(layer, 1), .factor = numbers.factors[1]},
                        .multiplier = numbers.scales[0],
                        .quant = output_quant(layer)};
    return add_byte_pair(schedule_, pair, input, tensors_[layer.inputs[1]].broadcast(output.dims),
                         output);
  }
  const Value& integers = layer.op == Op::kQuantize ? layer.output : layer.inputs[0];
  Scales scales{.scales = {numbers.scales.begin(), numbers.scales.end()}, .axis = layer.axis};
  for (const std::int64_t zero : numbers.zeros)
    scales.quants.push_back({as_unsigned(zero, integers), flips_[integers]});
  if (layer.op == Op::kQuantize) return add_quantize(schedule_, scales, input, output);
  add_dequantize(schedule_, scales, input, layer.inputs[0].type() == TANDEM_INT32, output);
}

void QuantisedLowering::lower(const Layer& layer) {
  switch (layer.op) {
    case Op::kQConv: return lower_convolution(layer);
    case Op::kQMatMul: return lower_matrix_product(layer);
    case Op::kDynamicQuantize: return lower_dynamic_quantize(layer);
    case Op::kMaxPool:
    case Op::kQAveragePool: return lower_pool(layer);
    case Op::kPad: {
      const View input = tensors_[layer.inputs[0]];
      return add_byte_pad(
          schedule_, input, layer.pads.first(input.rank()),
          as_unsigned(static_cast<std::int64_t>(layer.fill), layer.output) ^ flips_[layer.output],
          tensors_.write_elements(layer.output, input.order()));
    }
    default: return lower_elementwise(layer);
  }
}

}  // namespace tandem::simd
