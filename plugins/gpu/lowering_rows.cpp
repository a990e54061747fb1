// The part of Lowering that adds up many elements: reductions, normalisations and pooling. A very
// long sum is taken in stages, so that no work-item loops for long and the whole device has work.
#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

constexpr std::int64_t kRowPiece = 4096;
constexpr int kLargestWindow = 8192;

}  // namespace

bool Lowering::is_long_row(std::int64_t length) const {
  // With fast local memory, a work-group shares each row.
  return length > (limits_.fast_local_memory ? 1 << 20 : 1 << 14);
}

void Lowering::reduce(int operation, const View& source, std::size_t axis, const View& target) {
  const std::int64_t length = source.dims[axis];
  if (!is_long_row(length)) {
    steps_.list.push_back(steps_.walk(Kind::kRows, {source}, target.broadcast(source.dims), axis));
    steps_.list.back().job.operation = operation;
    return;
  }
  if (operation == kMean) {
    const auto count = static_cast<float>(length);
    const View divisor =
        start_of(steps_.add_storage(table_for_shape(std::as_bytes(std::span(&count, 1)))));
    steps_.map(kDivide, {reduced(kAdd, source, axis), divisor.broadcast(target.dims)}, target);
    return;
  }
  Dims dims = source.dims;
  dims[axis] = divide_up(length, kRowPiece);
  const View partial = steps_.wide_scratch(dims);
  const std::int64_t whole = length / kRowPiece;
  reduce(operation, source.sliced(axis, 0, whole * kRowPiece).split(axis, whole), axis + 1,
         partial.sliced(axis, 0, whole).split(axis, whole));
  if (whole < dims[axis]) {
    reduce(operation, source.sliced(axis, whole * kRowPiece, length % kRowPiece), axis,
           partial.sliced(axis, whole, 1));
  }
  reduce(operation, partial, axis, target);
}

View Lowering::reduced(int operation, const View& source, std::size_t axis) {
  View result = steps_.wide_scratch(source.sliced(axis, 0, 1).dims);
  reduce(operation, source, axis, result);
  return result;
}

View Lowering::combined(int operation, const View& a, const View& b) {
  View result = steps_.wide_scratch(a.dims);
  steps_.map(operation, {a, b.broadcast(a.dims)}, result);
  return result;
}

bool Lowering::feeds_softmax(const sdk::Value& value) const {
  const auto reader = fused_.sole_reader(value);
  return reader && fused_.layers[*reader].op == Op::kSoftmax &&
         !is_long_row(value.dim(fused_.layers[*reader].axis));
}

void Lowering::lower_softmax(const Layer& layer) {
  auto& [operation, sources] = scores_[layer.inputs[0]];
  if (sources.empty()) sources.push_back(view(layer.inputs[0]));
  const View& source = sources[0];
  const View& target = place(layer.output);
  if (!is_long_row(source.dims[layer.axis])) {
    steps_.keep_one_input(sources);
    steps_.list.push_back(steps_.walk(Kind::kSoftmax, sources, target, layer.axis));
    steps_.list.back().job.operation = operation;
    return;
  }
  const View powers = combined(kSubtract, source, reduced(kMaximum, source, layer.axis));
  steps_.list.back().job.activation = {static_cast<int>(common::Function::kExp)};
  steps_.map(kDivide, {powers, reduced(kAdd, powers, layer.axis).broadcast(target.dims)}, target);
}

void Lowering::lower_layer_norm(const Layer& layer) {
  const std::size_t axis = layer.axis;
  // The output is never laid out with its channels last, so flattening it copies nothing.
  const View target = flattened(place(layer.output), axis);
  std::vector<View> sources{flattened(view(layer.inputs[0]), axis)};
  for (const sdk::Value& parameter : std::span(layer.inputs).subspan(1)) {
    sources.push_back(flattened(view(parameter), 0).broadcast(target.dims));
  }
  if (is_long_row(target.dims.back())) return normalise_long_rows(sources, target, layer.epsilon);
  steps_.keep_one_input(sources);
  Step step = steps_.walk(Kind::kRows, sources, target, axis);
  step.job.operation = kNormalise;
  step.job.gamma = layer.epsilon;
  steps_.list.push_back(step);
}

void Lowering::normalise_long_rows(const std::vector<View>& sources, const View& target,
                                   float epsilon) {
  const std::size_t axis = target.rank() - 1;
  // Measuring from the first element keeps the digits of a row that lies far from zero.
  const View shifted = combined(kSubtract, sources[0], sources[0].sliced(axis, 0, 1));
  const View centred = combined(kSubtract, shifted, reduced(kMean, shifted, axis));
  const View variance = reduced(kMean, combined(kMultiply, centred, centred), axis);
  const View factor = steps_.wide_scratch(variance.dims);
  steps_.copy(variance, factor).job.activation = {kInverseSqrt, epsilon};
  std::vector<View> operands = sources;
  operands[0] = combined(kMultiply, centred, factor);
  steps_.map(sources.size() == 1   ? kCopy
             : sources.size() == 2 ? kMultiply
                                   : kMultiplyAdd,
             operands, target);
}

void Lowering::lower_pool(const Layer& layer) {
  const View& source = view(layer.inputs[0]);
  const View& target = place(layer.output);
  if (layer.window.y.taps * layer.window.x.taps <= kLargestWindow) {
    steps_.list.push_back(window_step(Kind::kPool, layer, window_of(layer), source, target));
    return;
  }
  // Both a maximum and a mean can be taken across, and then down.
  Dims dims = source.dims;
  dims[3] = target.dims[3];
  const View lines = View::channels_last(steps_.wide_scratch(dims).place.buffer, dims);
  pool_along(layer, 3, source, lines);
  pool_along(layer, 2, lines, target);
}

void Lowering::pool_along(const Layer& layer, std::size_t axis, const View& source,
                          const View& target) {
  Window w = window_of(layer);
  w.height = static_cast<int>(source.dims[2]);
  w.width = static_cast<int>(source.dims[3]);
  w.output_height = make_divisor(target.dims[2]);
  if (axis == 3) {
    w.kernel_height = w.stride_y = w.dilation_y = 1;
    w.pad_top = w.pad_bottom = 0;
  } else {
    w.kernel_width = make_divisor(1);
    w.stride_x = w.dilation_x = 1;
    w.pad_left = w.pad_right = 0;
  }
  const int taps = w.kernel_height * w.kernel_width.value;
  const bool is_whole_axis = taps == source.dims[axis] && w.dilation_y == 1 && w.dilation_x == 1 &&
                             (w.pad_top | w.pad_left | w.pad_bottom | w.pad_right) == 0;
  if (is_whole_axis && taps > kLargestWindow) {
    return reduce(operation_of(layer) == kMaxPool ? kMaximum : kMean, source, axis, target);
  }
  steps_.list.push_back(window_step(Kind::kPool, layer, w, source, target));
}

}  // namespace tandem::gpu
