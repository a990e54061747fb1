#include "simd/graph/lower_movement.hpp"

#include <algorithm>
#include <string>

#include "simd/steps/number_rows.hpp"
#include "simd/steps/numbers.hpp"
#include "simd/steps/short_weights.hpp"

namespace tandem::simd {

void MovementLowering::lower_scatter(const Layer& layer) {
  const TypedView target{tensors_.write_elements(layer.output, tensors_[layer.inputs[0]].order()),
                         layer.output.type()};
  tensors_.copy(layer.inputs[0], target.view);
  add_scatter_elements(schedule_, target, layer.axis, tensors_.typed(layer.inputs[1]),
                       tensors_[layer.inputs[2]],
                       layer.reduction ? scatter_update(*layer.reduction, target.type) : nullptr,
                       std::string(layer.node.name()));
}

void MovementLowering::alias(const Layer& layer, View view) {
  if (is_open_) view.place = schedule_.as_variable(view.place);
  tensors_.alias(layer.output, view);
  // At once, so that the tensor which it views need not live to the end.
  if (graph_.is_output(layer.output)) tensors_.deliver(layer.output);
}

void MovementLowering::lower_reshape(const Layer& layer) {
  const View input = tensors_[layer.inputs[0]];
  const Dims& dims = graph_.dims[layer.output];
  std::optional<View> view = input.reshaped(dims);
  if (!view) {
    view = tensors_.read_dense(layer.inputs[0], dense_order(input.dims.size())).view.reshaped(dims);
  }
  alias(layer, *view);
}

void MovementLowering::lower_slice(const Layer& layer) {
  TypedView part = tensors_.typed(layer.inputs[0]);
  const Dims order = part.view.order();
  for (size_t axis = 0; axis < layer.starts.size(); ++axis) {
    part.view = part.view.sliced(axis, layer.starts[axis], graph_.dims[layer.output][axis],
                                 layer.steps[axis]);
  }
  if (std::ranges::all_of(layer.steps, [](std::int64_t step) { return step > 0; })) {
    return alias(layer, part.view);
  }
  add_scalar_copy(schedule_, part, tensors_.write_elements(layer.output, order));
}

void MovementLowering::lower_gather(const Layer& layer) {
  const size_t rank = graph_.dims[layer.inputs[0]].size();
  const size_t output_rank = graph_.dims[layer.output].size();
  // A list of indices keeps the rank, so the data can keep its layout.
  const bool keeps_layout = layer.op == Op::kGather && rank == output_rank;
  const Dims order = keeps_layout ? tensors_[layer.inputs[0]].order() : dense_order(rank);
  const auto axis = static_cast<size_t>(std::ranges::find(order, layer.axis) - order.begin());
  const TypedView input = tensors_.read_dense(layer.inputs[0], order);
  const View output =
      tensors_.write_dense(layer.output, keeps_layout ? order : dense_order(output_rank));
  if (layer.op == Op::kGather && short_type_of(schedule_, input.view)) {
    return add_short_table_gather(schedule_, input.view, axis, tensors_.typed(layer.inputs[1]),
                                  output, std::string(layer.node.name()));
  }
  const auto add = layer.op == Op::kGather ? add_gather : add_gather_elements;
  add(schedule_, input, axis, tensors_.typed(layer.inputs[1]), output,
      std::string(layer.node.name()));
}

}  // namespace tandem::simd
