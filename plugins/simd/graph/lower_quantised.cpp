#include "simd/graph/lower_quantised.hpp"

namespace tandem::simd {

QuantisedLowering::QuantisedLowering(const sdk::Graph& graph, const Network& network,
                                     Placement& tensors, Schedule& schedule)
    : network_(network),
      tensors_(tensors),
      schedule_(schedule),
      flips_(choose_flips(graph, network, schedule.integers().native_flip)) {}

QuantParams QuantisedLowering::input_quant(const Layer& layer, size_t input) const {
  return {layer.quantisation.input_zeros[input], flips_[layer.inputs[input]]};
}

QuantParams QuantisedLowering::output_quant(const Layer& layer) const {
  QuantParams quant = layer.quantisation.output;
  quant.flip = flips_[layer.output];
  return quant;
}

ByteView QuantisedLowering::image_rows(const Layer& layer) {
  return {tensors_.read_rows(layer.inputs[0], kChannelsLast), input_quant(layer)};
}

ByteFilter QuantisedLowering::filter_of(const Layer& layer, const Dims& order) {
  const Quantisation& numbers = layer.quantisation;
  ByteFilter filter{.weights = tensors_[layer.inputs[1]],
                    .weight_zero_points = numbers.weight_zero_points,
                    .multipliers = numbers.multipliers,
                    .quant = output_quant(layer),
                    .residual = numbers.residual};
  if (layer.bias) filter.bias = tensors_.read_rows(*layer.bias, {0}).place;
  if (layer.addend) {
    filter.addend = *tensors_.read_rows(*layer.addend, order).matrix();
    filter.residual->other.flip = flips_[*layer.addend];
    filter.residual->output.flip = flips_[layer.output];
  }
  filter.output = *tensors_.write_rows(layer.output, order).matrix();
  return filter;
}

void QuantisedLowering::lower_convolution(const Layer& layer) {
  const ConvolutionShape shape = network_.shape(layer);
  ByteView image{tensors_[layer.inputs[0]].permuted(kChannelsLast), input_quant(layer)};
  if (!network_.slides_bytes(layer))
    return add_byte_convolution(schedule_, shape, image, filter_of(layer, kChannelsLast));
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
  const Dims& dims = network_.dims[layer.output];
  const size_t rank = dims.size() - 2;
  const size_t columns = dims.back();
  const size_t depth = network_.dims[layer.inputs[0]].back();
  ByteFilter filter = filter_of(layer, dense_order(dims.size()));
  const auto stack = [&](const View& view, size_t height, size_t width) {
    Dims all(dims.begin(), dims.end() - 2);
    all.insert(all.end(), {height, width});
    return view.broadcast(all);
  };
  const View rows =
      tensors_.read_rows(layer.inputs[0], dense_order(network_.dims[layer.inputs[0]].size()));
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
  }
}

void QuantisedLowering::lower_pool(const Layer& layer) {
  const ByteView image = image_rows(layer);
  const View output = tensors_.write_rows(layer.output, kChannelsLast);
  if (layer.kind == Kind::kQMaxPool)
    return add_byte_maximum(schedule_, network_.shape(layer), image, output);
  add_byte_average(schedule_, network_.shape(layer), image, layer.counts_padding,
                   layer.quantisation.multipliers[0], {output, output_quant(layer)});
}

void QuantisedLowering::lower_elementwise(const Layer& layer) {
  const Quantisation& numbers = layer.quantisation;
  const View output = tensors_.write_like_inputs(layer);
  const View input = tensors_[layer.inputs[0]].broadcast(output.dims);
  const Byte input_flip = flips_[layer.inputs[0]];
  if (layer.kind == Kind::kLookup) {
    ByteTable table;
    for (size_t i = 0; i < table.size(); ++i)
      table[i ^ input_flip] = numbers.table[i] ^ flips_[layer.output];
    return add_lookup(schedule_, table, input, output);
  }
  if (layer.inputs.size() == 2) {
    const BytePair pair{.multiplies = layer.kind == Kind::kQMul,
                        .a = {.quant = input_quant(layer, 0), .factor = numbers.factors[0]},
                        .b = {.quant = input_quant(layer, 1), .factor = numbers.factors[1]},
                        .multiplier = numbers.multipliers[0],
                        .quant = output_quant(layer)};
    return add_byte_pair(schedule_, pair, input, tensors_[layer.inputs[1]].broadcast(output.dims),
                         output);
  }
  Scales scales = numbers.scales;
  for (QuantParams& quant : scales.quants)
    quant.flip = layer.kind == Kind::kQuantize ? flips_[layer.output] : input_flip;
  if (layer.kind == Kind::kQuantize) return add_quantize(schedule_, scales, input, output);
  add_dequantize(schedule_, scales, input, tensors_.type(layer.inputs[0]) == TANDEM_INT32, output);
}

void QuantisedLowering::lower(const Layer& layer) {
  switch (layer.kind) {
    case Kind::kQConv: return lower_convolution(layer);
    case Kind::kQMatMul: return lower_matrix_product(layer);
    case Kind::kQMaxPool:
    case Kind::kQAveragePool: return lower_pool(layer);
    case Kind::kQPad: {
      const View input = tensors_[layer.inputs[0]];
      return add_byte_pad(schedule_, input, layer.starts,
                          layer.quantisation.output.zero_point ^ flips_[layer.output],
                          tensors_.write_elements(layer.output, input.order()));
    }
    default: return lower_elementwise(layer);
  }
}

}  // namespace tandem::simd
