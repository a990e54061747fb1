#include "simd/graph/lower_products.hpp"

#include "simd/steps/paired_gemm.hpp"
#include "simd/steps/short_weights.hpp"
#include "simd/steps/sliding.hpp"
#include "simd/steps/strassen.hpp"
#include "simd/steps/taps.hpp"
#include "simd/steps/upsample.hpp"
#include "simd/steps/winograd.hpp"

namespace tandem::simd {

std::optional<Place> ProductLowering::bias_of(const Layer& layer) {
  if (!layer.bias) return std::nullopt;
  return tensors_.read_rows(*layer.bias, dense_order(layer.bias->rank())).place;
}

OutputFunction ProductLowering::function_of(const Layer& layer) const {
  OutputFunction function{layer.activation};
  for (const common::Link& link : layer.chain)
    (link.op == Op::kMul ? function.scale : function.shift) = tensors_[*link.operand].place;
  return function;
}

Destination ProductLowering::destination_of(const Layer& layer, const Dims& order) {
  Destination destination{.bias = bias_of(layer), .function = function_of(layer)};
  if (layer.addend) {
    View addend = tensors_[*layer.addend];
    if (layer.addend_scale != 1) {
      const View scaled = schedule_.add_temporary(addend.dims, addend.order());
      add_activation(schedule_, {.function = Function::kScale, .alpha = layer.addend_scale}, addend,
                     scaled);
      addend = scaled;
    }
    addend = addend.broadcast(graph_.dims[layer.output]).permuted(order);
    destination.addend = as_rows(schedule_, addend).matrix();
  }
  destination.output = *tensors_.write_rows(layer.output, order).matrix();
  return destination;
}

Filter ProductLowering::filter_of(const Layer& layer) {
  return {tensors_[layer.inputs[1]], destination_of(layer, kChannelsLast)};
}

bool ProductLowering::allows_strassen(const Layer& layer) const {
  if (!allow_winograd_ || !suits_strassen(layer)) return false;
  return !must_stay_short(schedule_, tensors_[layer.inputs[1]]) &&
         schedule_.half_for(graph_.dims[layer.inputs[1]][1]) == nullptr;
}

void ProductLowering::lower_convolution(const Layer& layer) {
  const std::optional<WinogradPlan>& plan = winograd_[layer.node.index()];
  const ConvolutionShape shape = graph_.shape(layer);
  if (slides(schedule_, layer, shape)) return lower_sliding(layer, Reduction::kWeightedSum);
  const Value& input = layer.inputs[0];
  // A convolution that copies its input anyway, to pad it, changes the layout on the way.
  const bool pads = plan ? plan->folded : shape.window.is_padded();
  const View image =
      pads ? tensors_[input].permuted(kChannelsLast) : tensors_.read_rows(input, kChannelsLast);
  if (plan)
    return add_winograd(schedule_, plan_winograd(schedule_, shape, plan->y, plan->x), shape, image,
                        filter_of(layer));

  if (suits_taps(shape)) return add_convolution_by_taps(schedule_, shape, image, filter_of(layer));

  std::vector<size_t> siblings;
  bool strassen = allows_strassen(layer);
  bool is_plain = asks_for_plain_gemm(layer);
  for (const size_t reader : graph_.readers(input)) {
    const Layer& other = graph_.layers[reader];
    if (is_pointwise(layer) && is_pointwise(other) && other.inputs[0] == input && !other.addend &&
        later_.is_ready(reader)) {
      strassen &= allows_strassen(later_.take(reader));
      is_plain |= asks_for_plain_gemm(other);
      siblings.push_back(reader);
    }
  }
  std::vector<Filter> filters{filter_of(layer)};
  for (const size_t sibling : siblings) filters.push_back(filter_of(graph_.layers[sibling]));
  if (!is_plain && try_paired_gemm(schedule_, shape, image, filters)) return;
  if (strassen && try_strassen(schedule_, image, filters)) return;
  add_convolution(schedule_, shape, image, filters);
}

void ProductLowering::lower_sliding(const Layer& layer, Reduction reduction) {
  ConvolutionShape shape = graph_.shape(layer);
  const size_t multiplier = shape.output[3] / shape.input[3];
  const Value& input = layer.inputs[0];
  const View image =
      multiplier == 1
          ? tensors_.read_rows(input, kChannelsLast)
          : repeat_channels(schedule_, tensors_[input].permuted(kChannelsLast), multiplier);
  const SlidingWindow sliding(
      schedule_, reduction, shape, image,
      layer.op == Op::kConv ? std::optional(tensors_[layer.inputs[1]]) : std::nullopt,
      layer.counts_padding, bias_of(layer), function_of(layer));
  if (const auto reader = graph_.sole_reader(layer.output)) {
    const Layer& next = graph_.layers[*reader];
    if (is_pointwise(next) && next.inputs[0] == layer.output && later_.is_ready(*reader) &&
        SlidingWindow::suits_pointwise(schedule_, shape)) {
      return sliding.add_with_pointwise(schedule_, filter_of(later_.take(*reader)),
                                        allows_strassen(next));
    }
  }
  sliding.add_to(schedule_, *tensors_.write_rows(layer.output, kChannelsLast).matrix());
}

bool ProductLowering::lower_gate(const Layer& product) {
  const std::optional<size_t> side = gated_input(graph_, product);
  const auto reader = side ? graph_.sole_reader(product.output) : std::nullopt;
  if (!reader) return false;
  const Layer& next = graph_.layers[*reader];
  if (!suits_strassen(next) || next.inputs[0] != product.output || !later_.is_ready(*reader))
    return false;
  const auto blocks =
      PairedGemm::plan(schedule_, graph_.shape(next).pixels(), {{tensors_[next.inputs[1]]}});
  if (!blocks) return false;
  const View image = tensors_.read_rows(product.inputs[*side], kChannelsLast);
  const View gates = tensors_.read_rows(product.inputs[1 - *side], kChannelsLast);
  add_gated_convolution(schedule_, image, *gates.matrix(), filter_of(later_.take(*reader)),
                        *blocks);
  return true;
}

void ProductLowering::lower_matrix_product(const Layer& layer) {
  const Dims& dims = graph_.dims[layer.output];
  const auto operand = [&](size_t input, bool transposed) {
    const View& view = tensors_[layer.inputs[input]];
    return transposed ? view.permuted({1, 0}) : with_rank(view, dims.size());
  };
  const View left = operand(0, layer.transposes_left);
  const View right = operand(1, layer.transposes_right);
  const Destination destination = destination_of(layer, dense_order(dims.size()));
  add_matmul(schedule_, left, right, Dims(dims.begin(), dims.end() - 2), layer.product_scale,
             destination);
}

void ProductLowering::lower_upsampling(const Layer& layer) {
  const View image = tensors_.read_rows(layer.inputs[0], kChannelsLast);
  if (layer.op == Op::kResize) {
    return add_resize(schedule_, image, sdk::resize_taps(layer.node, 0),
                      sdk::resize_taps(layer.node, 1),
                      tensors_.write_rows(layer.output, kChannelsLast));
  }
  const Destination destination = destination_of(layer, kChannelsLast);
  add_transposed_convolution(schedule_, graph_.shape(layer), image, tensors_[layer.inputs[1]],
                             destination);
}

}  // namespace tandem::simd
