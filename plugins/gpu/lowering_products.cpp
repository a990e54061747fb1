// The part of Lowering that handles convolutions and matrix products.
#include <algorithm>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

std::optional<sdk::Value> constant_bias(const Layer& layer) {
  return has_computed_bias(layer) ? std::nullopt : layer.bias;
}

std::int64_t depth_of(const Layer& layer) {
  return layer.transposes_left ? layer.inputs[0].dim(0) : layer.inputs[0].dims().back();
}

/// The `count` pieces of the last axis from `begin` on, as a new first axis.
View in_pieces(const View& view, std::int64_t begin, std::int64_t count, std::int64_t piece) {
  View pieces = view.sliced(view.rank() - 1, begin, piece);
  pieces.dims.insert(0, {count});
  pieces.strides.insert(0, {piece * view.strides.back()});
  return pieces;
}

}  // namespace

/// A float's rounding errors grow with the number of terms, so a very long sum is cut into pieces,
/// as far as their results fit 64 MiB. So is a moderately long one with few results, which would
/// leave most of a GPU idle anyway.
std::int64_t piece_of_depth(const Layer& layer) {
  const std::int64_t depth = depth_of(layer);
  const std::int64_t results = product(layer.output.dims());
  if (depth <= 4096 || (depth <= 32768 && depth < 64 * results)) return depth;
  std::int64_t piece = 128;
  while (piece < depth && divide_up(depth, piece) * results > 1 << 24) piece *= 2;
  return piece;
}

std::optional<Lowering::Matrices> Lowering::find_matrix(const View& view, std::size_t batch_axes,
                                                        int alignment, bool wide) const {
  const auto batch_pitch = view.joint_stride(0, batch_axes);
  const auto pitch = view.joint_stride(batch_axes, view.rank() - 1);
  const int space = wide ? steps_.space(view) : steps_.operand_space(view);
  if (space != kArena || !batch_pitch || !pitch) return std::nullopt;
  if (view.strides.back() != 1 && view.dims.back() != 1) return std::nullopt;
  if ((view.place.offset | *pitch | *batch_pitch | view.dims.back()) % alignment != 0)
    return std::nullopt;
  return Matrices{view, *pitch, *batch_pitch};
}

Lowering::Matrices Lowering::as_matrix(const View& view, std::size_t batch_axes, int alignment,
                                       bool wide) {
  const auto describe = [&](const View& v) { return find_matrix(v, batch_axes, alignment, wide); };
  if (const auto matrix = describe(view)) return *matrix;
  Dims padded = view.dims;
  padded.back() = round_up(padded.back(), alignment);
  for (const auto& [original, copy] : matrix_copies_) {
    const bool is_half = steps_.half() && steps_.operand_space(copy) == kArena;
    if (original == view && copy.dims == padded && is_half == (steps_.half() && !wide))
      return *describe(copy);
  }
  const View copy = wide ? steps_.wide_scratch(padded) : steps_.scratch(padded);
  steps_.copy(view, copy);
  matrix_copies_.emplace_back(view, copy);
  return *describe(copy);
}

View Lowering::as_weights(View view, const Dims& padded, const Dims& order, int offset,
                          std::int64_t joined) {
  View packed = View::packed({-1, offset}, padded, order);
  const std::int64_t elements = packed.elements();
  if (const auto constant = packable(view)) {
    if (joined > 1) {
      // The channels of each group follow those of the group before.
      view = view.split(0, padded[0] / joined);
      packed = packed.split(0, padded[0] / joined);
      packed.strides[1] += view.dims.back();
    }
    packed.place.buffer =
        steps_.add_storage(packed_weights(*constant, view, packed, elements, steps_.half()));
  } else {
    packed.place.buffer = steps_.add_scratch(elements);
    steps_.copy(view, packed);
  }
  return start_of(packed.place.buffer);
}

void Lowering::bind_bias(Step& step, const std::optional<sdk::Value>& bias) {
  // One quad of zeros serves any number of columns.
  if (!bias) {
    if (zero_bias_ < 0) zero_bias_ = steps_.add_storage(packed_bias({}, 1, 1));
    return steps_.bind(step, kBias, start_of(zero_bias_), 0);
  }
  // Each group of a convolution has a row of its own, and a stack of matrices shares one.
  const int columns = step.job.columns;
  const std::int64_t rows = product(bias->dims()) / columns;
  const int storage = steps_.add_storage(packed_bias(bias, rows, columns));
  steps_.bind(step, kBias, start_of(storage), 1, rows > 1 ? round_up(columns, 4) : 0);
}

bool Lowering::uses_matrix_units(const Layer& layer) const {
  return steps_.half() && limits_.matrix_units && limits_.local_bytes > 0 &&
         layer.method != Method::kDirect;
}

/// Narrow groups would leave most of a tile empty, so neighbours are joined to fill one.
Lowering::Product Lowering::grouped_product(const Layer& layer, const View& target,
                                            std::int64_t groups, bool may_join) {
  constexpr std::int64_t kNarrowestTile = 32;
  const View weights = view(layer.inputs[1]).split(0, groups).permuted({0, 1, 3, 4, 2});
  std::int64_t joined = 1;
  if (may_join && weights.dims[1] % 4 == 0 && packable(weights)) {
    joined = std::max<std::int64_t>(kNarrowestTile / std::max(weights.dims[1], weights.dims[4]), 1);
    while (groups % joined != 0) --joined;
  }
  return {.source = by_group(view(layer.inputs[0]), groups / joined),
          .weights = weights,
          .target = by_group(target, groups / joined),
          .batch_axes = 1,
          .window = window_of(layer),
          .joined = joined};
}

Lowering::Product Lowering::convolution(const Layer& layer, const View& target) {
  const bool may_pad = uses_matrix_units(layer) && layer.inputs[1].is_constant();
  Product p = grouped_product(layer, target, static_cast<std::int64_t>(layer.groups), may_pad);
  if (may_pad) pair_pixels(p, steps_.chunk());
  return p;
}

/// A picture's three channels would be padded to a whole chunk. At an even stride, half a chunk is
/// enough, which about halves the work of a network's first layer.
void Lowering::pair_pixels(Product& p, int chunk, int zero_point) {
  Window& window = p.window;
  if (p.source.dims.back() > chunk / 2 || p.joined > 1) return;
  if (window.stride_x % 2 != 0 || window.dilation_x != 1) return;
  Dims dims = p.source.dims;
  dims[3] = round_up(dims[3], 2);
  dims[4] = chunk / 2;
  const int type = steps_.type(p.source);
  // Beside 8-bit channels may lie anything, since their weights are zero.
  const bool is_in_place =
      type != kFloat && steps_.space(p.source) == kArena &&
      p.source == View::dense(p.source.place.buffer, dims).sliced(4, 0, p.source.dims[4]);
  const View padded = is_in_place ? p.source : steps_.scratch(dims, type);
  if (!is_in_place) {
    Job& job = steps_.copy(p.source, padded).job;
    job.zeros[kSource] = job.zeros[kTarget] = zero_point;
  }
  dims[3] /= 2;
  dims[4] *= 2;
  p.source = View::dense(padded.place.buffer, dims);
  p.blank_taps = window.pad_left % 2;
  window.width = static_cast<int>(dims[3]);
  window.stride_x /= 2;
  window.pad_left = (window.pad_left + 1) / 2;
  window.kernel_width = make_divisor(divide_up(window.kernel_width.value + *p.blank_taps, 2));
}

Dims Lowering::padded_weights(const Product& p, int channels) {
  Dims padded = p.weights.dims;
  padded.back() = channels;
  if (p.blank_taps) {
    padded[3] = 2 * p.window.kernel_width.value;
    padded[4] = channels / 2;
  }
  padded[p.batch_axes] = round_up(padded[p.batch_axes], 4);
  return padded;
}

Step Lowering::product_step(const Layer& layer, const Product& p) {
  const std::size_t batch_axes = p.batch_axes;
  const std::span<const std::int64_t> target_dims(p.target.dims);
  Step step(Kind::kProduct);
  if (obstacle(layer, layer.method, steps_.half(), limits_) == nullptr) step.method = layer.method;
  step.for_matrix_units = uses_matrix_units(layer);
  Job& job = step.job;
  job.operation = kConvolve;
  job.window = p.window;
  job.batches = static_cast<int>(product(target_dims.first(batch_axes)));
  job.columns = static_cast<int>(target_dims.back());
  job.rows = static_cast<int>(product(target_dims) / job.batches / job.columns);

  const int chunk = step.for_matrix_units ? steps_.chunk() : 4;
  const Matrices source = as_matrix(p.source, batch_axes, chunk);
  job.channels = make_divisor(source.view.dims.back());
  job.depth = job.channels.value * p.window.kernel_height * p.window.kernel_width.value;
  steps_.bind(step, kSource, source.view, source.pitch, source.batch_pitch);

  const Dims padded = padded_weights(p, job.channels.value);
  Dims order = Dims::dense_order(padded.size());
  auto* const columns = order.begin() + batch_axes;
  if (!step.for_matrix_units) std::rotate(columns, columns + 1, order.end());
  steps_.bind(step, kWeights,
              as_weights(p.weights, padded, order, 4 * p.blank_taps.value_or(0), p.joined),
              step.for_matrix_units ? job.depth : padded[batch_axes],
              job.depth * padded[batch_axes] * p.joined);

  steps_.bind(step, kTarget, p.target, *p.target.joint_stride(batch_axes, p.target.rank() - 1),
              *p.target.joint_stride(0, batch_axes));
  return step;
}

Step Lowering::depthwise_step(const Layer& layer, const View& target) {
  const auto groups = static_cast<std::int64_t>(layer.groups);
  View source = view(layer.inputs[0]);
  if (const std::int64_t channels = target.dims[1]; channels != groups) {
    // Each input channel is repeated for each of its filters.
    const Dims dims{source.dims[0], channels, source.dims[2], source.dims[3]};
    const View repeated = View::channels_last(steps_.add_scratch(product(dims)), dims);
    const View by_filter = repeated.split(1, groups);
    steps_.copy(source.split(1, groups).broadcast(by_filter.dims), by_filter);
    source = repeated;
  }
  Step step = window_step(Kind::kDepthwise, layer, window_of(layer), source, target);
  Dims padded = layer.inputs[1].dims();
  padded[0] = round_up(padded[0], 4);
  steps_.bind(step, kTaps, as_weights(view(layer.inputs[1]), padded, {1, 2, 3, 0}), padded[0]);
  return step;
}

void Lowering::lower_conv(const Layer& layer) {
  // What the kernel cannot add, or would have to round to halves first, is added after it.
  std::optional<View> late;
  if (has_computed_bias(layer)) {
    late = view(*layer.bias).split(0, layer.output.dim(1)).split(1, 1);
  } else if (layer.addend && steps_.half() && !halves_[layer.output] &&
             steps_.operand_space(view(*layer.addend)) != kArena) {
    late = view(*layer.addend);
  }
  const View target = late ? wide_scratch_like(layer.output) : place(layer.output);
  Step step = layer.is_depthwise() ? depthwise_step(layer, target)
                                   : product_step(layer, convolution(layer, target));
  step.may_use_winograd = obstacle(layer, Method::kWinograd, steps_.half(), limits_) == nullptr;
  bind_bias(step, constant_bias(layer));
  if (layer.addend && !late) {
    const Matrices addend = as_matrix(by_group(view(*layer.addend), step.job.batches), 1, 1);
    steps_.bind(step, kAddend, addend.view, addend.pitch, addend.batch_pitch);
  }
  steps_.list.push_back(std::move(step));
  if (late) {
    Expression sum = *Expression::combined(kAdd, target, late->broadcast(target.dims));
    return define(layer.output, sum.activate(activation_of(layer)));
  }
  steps_.list.back().job.activation = activation_of(layer);
}

void Lowering::multiply_in_pieces(const Layer& layer, const Product& whole, std::int64_t piece) {
  const std::int64_t depth = whole.source.dims.back();
  const View total = whole.target.split(0, 1);
  Dims dims = total.dims;
  dims[0] = divide_up(depth, piece);
  const View partial = steps_.wide_scratch(dims);
  const auto multiply = [&](std::int64_t first, std::int64_t count, std::int64_t length) {
    Step step =
        product_step(layer, {in_pieces(whole.source, first * piece, count, length),
                             in_pieces(whole.weights, first * piece, count, length),
                             partial.sliced(0, first, count), whole.batch_axes + 1, whole.window});
    bind_bias(step, std::nullopt);
    steps_.list.push_back(std::move(step));
  };
  multiply(0, depth / piece, piece);
  if (depth % piece != 0) multiply(depth / piece, 1, depth % piece);
  reduce(kAdd, partial, 0, total);
}

void Lowering::place_for_reshape(const sdk::Value& value, std::size_t batch_axes) {
  const auto transpose = fused_.sole_reader(value);
  if (!transpose || fused_.layers[*transpose].op != Op::kTranspose) return;
  const auto reshape = fused_.sole_reader(fused_.layers[*transpose].output);
  if (!reshape || fused_.layers[*reshape].op != Op::kReshape) return;
  View target = View::packed({}, value.dims(), fused_.layers[*transpose].permutation);
  if (target.strides.back() != 1 || !target.joint_stride(0, batch_axes) ||
      !target.joint_stride(batch_axes, target.rank() - 1)) {
    return;
  }
  target.place = dense_scratch(value, target.dims).place;
  views_[value] = target;
}

Lowering::Product Lowering::matrix_product(const View& a, const View& b,
                                           std::span<const std::int64_t> dims) {
  const auto in_batches = [&](const View& matrix) {
    Dims batched = dims.first(dims.size() - 2);
    batched.insert(batched.size(), {matrix.dims.end() - 2, matrix.dims.end()});
    return matrix.broadcast(batched);
  };
  // With one matrix of weights, the batches are simply more rows.
  const auto last = std::ssize(b.dims) - 1;
  Product p{in_batches(a), b.permuted({last - 1, last})};
  if (product(b.dims) != product(p.weights.dims)) {
    p.weights = in_batches(b);
    p.batch_axes = dims.size() - 2;
  }
  p.window = pointwise_window(product(dims.subspan(p.batch_axes)) / dims.back());
  return p;
}

void Lowering::lower_matrix_product(const Layer& layer) {
  const auto dims = layer.output.dims();
  const std::int64_t depth = depth_of(layer);
  const std::int64_t piece = packing_.piece > 0 ? packing_.piece : piece_of_depth(layer);

  View a = view(layer.inputs[0]);
  View b = view(layer.inputs[1]);
  if (layer.transposes_left) a = a.with_last_two_swapped();
  if (!layer.transposes_right) b = b.with_last_two_swapped();
  Product p = matrix_product(a, b, dims);

  // What the kernel cannot add, or would have to copy first, is added after it.
  const bool is_plain = layer.product_scale == 1 && piece == depth;
  const std::optional<sdk::Value> bias = is_plain ? constant_bias(layer) : std::nullopt;
  std::optional<Expression> late;
  std::optional<Matrices> addend;
  if (layer.addend) {
    const View term = view(*layer.addend).broadcast(dims);
    if (is_plain && layer.addend_scale == 1) addend = find_matrix(term, p.batch_axes, 1);
    if (!addend) late = Expression(term).apply(kMultiply, layer.addend_scale);
  }
  if (layer.bias && !bias) {
    const View row = view(*layer.bias).broadcast(dims);
    late = late ? *Expression::combined(kAdd, *late, row) : row;
  }
  const bool needs_map = late || !is_plain;
  if (!needs_map) place_for_reshape(layer.output, p.batch_axes);
  p.target = needs_map ? steps_.wide_scratch(dims) : place(layer.output);

  if (piece < depth) {
    multiply_in_pieces(layer, p, piece);
  } else {
    Step step = product_step(layer, p);
    bind_bias(step, bias);
    if (addend) steps_.bind(step, kAddend, addend->view, addend->pitch, addend->batch_pitch);
    steps_.list.push_back(std::move(step));
  }
  if (!needs_map) {
    steps_.list.back().job.activation = activation_of(layer);
    return;
  }
  Expression result = Expression(p.target).apply(kMultiply, layer.product_scale);
  if (late) result = *Expression::combined(kAdd, result, *late);
  define(layer.output, result.activate(activation_of(layer)));
}

}  // namespace tandem::gpu
