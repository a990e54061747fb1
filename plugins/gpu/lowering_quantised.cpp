// The part of Lowering for the quantised operators.
#include <algorithm>
#include <cmath>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

constexpr int kChunkBytes = 16;
// The window kernels add floats, which are exact up to 2^24.
constexpr int kMostExactProducts = (1 << 24) / (255 * 255);
constexpr int kMostExactTerms = (1 << 24) / 255;

Storage scale_table(const common::Quantisation& numbers) {
  std::vector<Scale> table(numbers.zeros.size());
  for (std::size_t i = 0; i < table.size(); ++i) {
    const float scale = numbers.scales.empty() ? 1 : numbers.scales[i];
    table[i] = {scale, 1 / scale, static_cast<int>(numbers.zeros[i])};
  }
  return table_of_words(std::as_bytes(std::span(table)));
}

Activation bounds_of(const common::Quantisation& numbers) {
  return {kClamp, static_cast<float>(numbers.min - numbers.output_zero),
          static_cast<float>(numbers.max - numbers.output_zero)};
}

void set_zero_points(const common::Quantisation& numbers, Job& job) {
  job.zeros[kSource] = numbers.input_zeros[0];
  job.zeros[kWeights] = numbers.input_zeros[1];
  job.zeros[kTarget] = numbers.output_zero;
  job.activation = bounds_of(numbers);
}

/// Of a QAdd or a QMul.
void set_factors(const common::Quantisation& numbers, Job& job) {
  job.alpha = static_cast<float>(numbers.factors[0]);
  job.beta = static_cast<float>(numbers.factors[1]);
  job.gamma = numbers.scales[0];
}

/// The numbers of the QAdd that is fused into a product, with the product as its first input.
common::Quantisation fused_sum(const sdk::Graph& graph, const Layer& product) {
  const Layer sum(graph.node(product.nodes.back()));
  common::Quantisation numbers = sum.quantisation;
  if (sum.inputs[0] != product.node.output()) {
    std::ranges::reverse(numbers.input_zeros);
    std::ranges::reverse(numbers.factors);
  }
  return numbers;
}

/// A Lookup's results for each number of steps from its input's zero point, by the last eight bits.
std::vector<int> table_by_steps(const Layer& look_up, int zero) {
  std::vector<int> results(256);
  for (int x = 0; x < 256; ++x)
    results[(x - zero) & 255] = static_cast<int>(look_up.quantisation.table[x]);
  return results;
}

/// The Lookup that alone reads the value, or null.
const Layer* sole_look_up(const LayerGraph& graph, const sdk::Value& value) {
  const auto reader = graph.sole_reader(value);
  return reader && graph.layers[*reader].op == Op::kLookup ? &graph.layers[*reader] : nullptr;
}

int tap_count(const Window& window) { return window.kernel_height * window.kernel_width.value; }

}  // namespace

Lowering::Matrices Lowering::as_byte_matrix(const View& view, std::size_t batch_axes) {
  const std::size_t last = view.rank() - 1;
  const auto pitch = view.joint_stride(batch_axes, last);
  const auto batch_pitch = view.joint_stride(0, batch_axes);
  if (pitch && batch_pitch && (view.dims[last] == 1 || view.strides[last] == 1))
    return {view, *pitch, *batch_pitch};
  if (const auto constant = packable(view)) {
    return as_byte_matrix(View::dense(steps_.add_storage(packed_bytes(*constant, view)), view.dims),
                          batch_axes);
  }
  const View copy = steps_.scratch(view.dims, steps_.type(view));
  steps_.copy(view, copy);
  return as_byte_matrix(copy, batch_axes);
}

View Lowering::byte_image(const Dims& dims, int type) {
  Dims padded = dims;
  // Two pixels of few channels can share a chunk.
  padded[1] = round_up(dims[1], dims[1] <= kChunkBytes / 2 ? kChunkBytes / 2 : kChunkBytes);
  return View::channels_last(steps_.scratch(padded, type).place.buffer, padded)
      .sliced(1, 0, dims[1]);
}

Lowering::Matrices Lowering::as_byte_rows(const View& view, std::size_t batch_axes, int alignment) {
  View widened = view;
  widened.dims.back() = round_up(view.dims.back(), alignment);
  if (view.dims.back() == 1) widened.strides.back() = 1;
  if (const auto matrix = find_matrix(widened, batch_axes, alignment)) return *matrix;
  const View copy = steps_.scratch(widened.dims, steps_.type(view));
  steps_.copy(view, copy);
  return *find_matrix(copy, batch_axes, alignment);
}

Lowering::Product Lowering::byte_product(const Layer& layer, const View& target, bool is_tiled) {
  const View& source = view(layer.inputs[0]);
  const View& weights = view(layer.inputs[1]);
  if (layer.op == Op::kQConv) {
    const std::int64_t groups = slides(layer) ? 1 : static_cast<std::int64_t>(layer.groups);
    return grouped_product(layer, target, groups, is_tiled);
  }
  Product p = matrix_product(source, weights.with_last_two_swapped(), target.dims);
  p.target = target;
  return p;
}

Step Lowering::byte_step(Kind kind, const Layer& layer, const Product& p) {
  Step step(kind);
  step.bytes = kind != Kind::kBytes;
  Job& job = step.job;
  job.operation = slides(layer) ? kDepthwise : operation_of(layer);
  job.window = p.window;
  job.batches =
      static_cast<int>(product({p.target.dims.begin(), p.target.dims.begin() + p.batch_axes}));
  job.columns = static_cast<int>(p.target.dims.back());
  job.rows = static_cast<int>(product(p.target.dims) / job.batches / job.columns);
  job.channels = make_divisor(p.source.dims.back());
  job.depth = tap_count(p.window);
  job.types[kSource] = steps_.type(p.source);
  job.types[kTarget] = steps_.type(p.target);
  const Matrices target = as_byte_matrix(p.target, p.batch_axes);
  steps_.bind(step, kTarget, target.view, target.pitch, target.batch_pitch);
  if (layer.op != Op::kMaxPool) set_zero_points(layer.quantisation, job);
  return step;
}

void Lowering::add_untiled_byte_step(const Layer& layer, const Product& p, Storage scales) {
  std::vector<View> sources{p.source};
  if (layer.inputs.size() > 1) {
    // The kernel has the columns last.
    Dims order = Dims::dense_order(p.weights.rank());
    std::rotate(order.begin() + p.batch_axes, order.begin() + p.batch_axes + 1, order.end());
    sources.push_back(p.weights.permuted(order));
  }
  if (layer.bias) sources.push_back(view(*layer.bias));
  steps_.keep_one_input(sources);

  Step step = byte_step(Kind::kBytes, layer, p);
  const auto bind_matrix = [&](int role, const View& operand) {
    const Matrices matrix = as_byte_matrix(operand, p.batch_axes);
    steps_.bind(step, role, matrix.view, matrix.pitch, matrix.batch_pitch);
  };
  bind_matrix(kSource, sources[0]);
  if (layer.inputs.size() > 1) bind_matrix(kWeights, sources[1]);
  // Groups have channels of their own, and a stack of matrices shares them.
  const std::int64_t channels_apart = layer.op == Op::kQConv ? step.job.columns : 0;
  if (layer.bias) steps_.bind(step, kBias, sources[2], sources[2].strides[0], channels_apart);
  steps_.bind(step, kScales, start_of(steps_.add_storage(std::move(scales))), 0, channels_apart);
  steps_.list.push_back(std::move(step));
}

std::optional<Lowering::Matrices> Lowering::find_drifting_groups(const View& source) const {
  const std::int64_t width = source.dims.back();
  std::optional<Matrices> groups = find_matrix(source, 1, 1);
  if (!groups || width % kChunkBytes == 0 || groups->batch_pitch != width ||
      (source.place.offset | groups->pitch) % kChunkBytes != 0) {
    return std::nullopt;
  }
  std::int64_t& read = groups->view.dims.back();
  for (std::int64_t group = 0; group < source.dims[0]; ++group)
    read = std::max(read, round_up(group * width % kChunkBytes + width, kChunkBytes));
  const std::int64_t last = (source.dims[0] - 1) * width / kChunkBytes * kChunkBytes;
  return last + read <= round_up(source.dims[0] * width, kChunkBytes) ? groups : std::nullopt;
}

Step Lowering::tiled_byte_step(const Layer& layer, Product p,
                               const std::optional<Dequantisation>& floats) {
  const ByteWeights weights{*packable(p.weights), p.weights, p.batch_axes, layer.quantisation,
                            layer.op == Op::kQMatMul};
  const int zero = layer.quantisation.input_zeros[0];
  const bool is_product = !slides(layer);
  if (is_product) pair_pixels(p, kChunkBytes, zero);
  const bool is_grouped = is_product && layer.op == Op::kQConv && p.source.dims[0] > 1;
  const std::optional<Matrices> groups = is_grouped ? find_drifting_groups(p.source) : std::nullopt;
  const Matrices source =
      groups ? *groups : as_byte_rows(p.source, p.batch_axes, is_product ? kChunkBytes : 4);
  if (is_product) p.source = source.view;
  Step step = byte_step(is_product ? Kind::kProduct : Kind::kDepthwise, layer, p);
  Job& job = step.job;
  const auto bind_table = [&](int role, Storage table, std::int64_t pitch) {
    const std::int64_t batch_pitch = table.elements / job.batches;
    steps_.bind(step, role, start_of(steps_.add_storage(std::move(table))), pitch, batch_pitch);
  };
  steps_.bind(step, kSource, source.view, source.pitch, source.batch_pitch);
  if (!is_product) {
    bind_table(kTaps, packed_byte_taps(weights), round_up(job.columns, 4));
    bind_table(kBias, packed_byte_bias(weights, layer.bias, 0, 0, floats), 4);
    return step;
  }
  step.for_matrix_units = limits_.byte_matrix_units && limits_.local_bytes > 0;
  job.depth *= job.channels.value * (weights.has_zero_points() ? 2 : 1);
  View to = View::dense(-1, padded_weights(p, job.channels.value));
  to.place.offset = std::int64_t{kChunkBytes / 2} * p.blank_taps.value_or(0);
  const std::int64_t drift = groups ? groups->batch_pitch : 0;
  bind_table(kWeights, packed_byte_weights(weights, to, p.joined, drift, step.for_matrix_units),
             step.for_matrix_units ? job.depth : round_up(job.columns, 4));
  const int shift = job.types[kSource] == kUint8 ? 128 : 0;
  bind_table(kBias, packed_byte_bias(weights, layer.bias, zero, shift, floats), 4);
  return step;
}

void Lowering::lower_byte_product(const Layer& layer) {
  const common::Quantisation& numbers = layer.quantisation;
  const bool is_exact = slides(layer) ? tap_count(window_of(layer)) <= kMostExactProducts
                                      : std::ranges::count(numbers.zeros, -128) == 0;
  if (!limits_.dot_products || !is_exact || !packable(view(layer.inputs[1])) ||
      has_computed_bias(layer)) {
    const sdk::Value result = layer.node.output();
    channels_last_[result] = layer.op == Op::kQConv;
    add_untiled_byte_step(layer, byte_product(layer, place(result), false), scale_table(numbers));
    if (layer.addend) lower_byte_map(Layer(graph_.node(layer.nodes.back())));
    return;
  }
  if (lower_dequantised_product(layer)) return;
  const Layer* look_up = sole_look_up(fused_, layer.output);
  const sdk::Value& result = look_up != nullptr ? look_up->output : layer.output;
  const Product p = byte_product(layer, place(result), true);
  Step step = tiled_byte_step(layer, p);
  // Filling the padding of an image lets the kernel store whole words.
  const bool is_padded = channels_last_[result] && !shares_[result] &&
                         result.type() != TANDEM_INT32 && steps_.space(p.target) == kArena;
  if (is_padded && step.job.batches == 1) step.job.aligned |= 1 << kTarget;
  if (layer.addend) {
    View term = view(*layer.addend);
    if (layer.op == Op::kQConv) term = by_group(term, step.job.batches);
    const Matrices addend = as_byte_rows(term, p.batch_axes, 4);
    steps_.bind(step, kAddend, addend.view, addend.pitch, addend.batch_pitch);
    const common::Quantisation sum = fused_sum(graph_, layer);
    Job& job = step.job;
    set_factors(sum, job);
    job.types[kAddend] = steps_.type(term);
    job.zeros[kWeights] = numbers.output_zero - sum.input_zeros[0];
    job.zeros[kAddend] = sum.input_zeros[1];
    job.zeros[kTarget] = sum.output_zero;
    job.tap_activation = bounds_of(sum);
  }
  if (look_up != nullptr) {
    const std::vector<int> table =
        table_by_steps(*look_up, std::exchange(step.job.zeros[kTarget], 0));
    const int storage = steps_.add_storage(table_of_words(std::as_bytes(std::span(table)), kInt32));
    steps_.bind(step, kScales, start_of(storage), 0);
    absorbed_[look_up->output] = true;
  }
  steps_.list.push_back(std::move(step));
}

void Lowering::lower_byte_pool(const Layer& layer) {
  const Product p{.source = by_group(view(layer.inputs[0]), 1),
                  .target = by_group(place(layer.output), 1),
                  .batch_axes = 1,
                  .window = window_of(layer)};
  // A device's division need not be exact, so the host gives the multiplier for each divisor.
  std::vector<float> multipliers(layer.op == Op::kMaxPool ? 1 : tap_count(p.window) + 1);
  for (std::size_t i = 1; i < multipliers.size(); ++i)
    multipliers[i] = layer.quantisation.scales[0] / static_cast<float>(i);
  Storage table = table_for_shape(std::as_bytes(std::span(multipliers)));
  if (multipliers.size() > kMostExactTerms)
    return add_untiled_byte_step(layer, p, std::move(table));
  const Matrices source = as_byte_rows(p.source, 1, 4);
  Step step = byte_step(Kind::kPool, layer, p);
  steps_.bind(step, kSource, source.view, source.pitch);
  steps_.bind(step, kScales, start_of(steps_.add_storage(std::move(table))), 0);
  steps_.list.push_back(std::move(step));
}

void Lowering::lower_byte_map(const Layer& layer) {
  if (layer.op == Op::kQuantize && fold_quantisation(layer)) return;
  const common::Quantisation& numbers = layer.quantisation;
  const auto dims = layer.output.dims();
  const View first = view(layer.inputs[0]).broadcast(dims);
  View target = place(layer.output);
  // Filling the padding of an image lets the kernel store whole words.
  if (channels_last_[layer.output] && !shares_[layer.output] && layer.op != Op::kDequantize &&
      steps_.space(target) == kArena) {
    target.dims[1] = round_up(target.dims[1], 4);
  }
  if (layer.inputs.size() == 2) {
    const View second = view(layer.inputs[1]).broadcast(dims);
    Job& job = steps_.map(operation_of(layer), {first, second}, target).job;
    set_factors(numbers, job);
    return set_zero_points(numbers, job);
  }
  View table = View{}.broadcast(dims);
  if (layer.op == Op::kLookup) {
    const std::vector<int> entries(numbers.table.begin(), numbers.table.end());
    table.place.buffer =
        steps_.add_storage(table_of_words(std::as_bytes(std::span(entries)), kInt32));
  } else {
    table.place.buffer = steps_.add_storage(scale_table(numbers));
    if (numbers.zeros.size() > 1) table.strides[layer.axis] = sizeof(Scale) / sizeof(float);
  }
  steps_.map(operation_of(layer), {first, table}, target);
}

}  // namespace tandem::gpu
