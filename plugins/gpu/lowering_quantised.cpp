// The part of Lowering for the quantised operators.
#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

Storage scale_table(const common::Quantisation& numbers) {
  std::vector<Scale> table(numbers.zeros.size());
  for (std::size_t i = 0; i < table.size(); ++i) {
    const float scale = numbers.scales.empty() ? 1 : numbers.scales[i];
    table[i] = {scale, 1 / scale, static_cast<int>(numbers.zeros[i])};
  }
  return table_of_words(std::as_bytes(std::span(table)));
}

void set_zero_points(const common::Quantisation& numbers, Job& job) {
  job.zeros[kSource] = numbers.input_zeros[0];
  job.zeros[kWeights] = numbers.input_zeros[1];
  job.zeros[kTarget] = numbers.output_zero;
  job.activation = {kClamp, static_cast<float>(numbers.min - numbers.output_zero),
                    static_cast<float>(numbers.max - numbers.output_zero)};
}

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

Job& Lowering::add_byte_step(const Layer& layer, const Product& p, Storage scales) {
  std::vector<View> sources{p.source};
  if (layer.inputs.size() > 1) sources.push_back(p.weights);
  if (layer.bias) sources.push_back(view(*layer.bias));
  steps_.keep_one_input(sources);

  Step step(Kind::kBytes);
  Job& job = step.job;
  job.operation = operation_of(layer);
  job.window = p.window;
  job.batches =
      static_cast<int>(product({p.target.dims.begin(), p.target.dims.begin() + p.batch_axes}));
  job.columns = static_cast<int>(p.target.dims.back());
  job.rows = static_cast<int>(product(p.target.dims) / job.batches / job.columns);
  job.channels = make_divisor(p.source.dims.back());
  job.depth = p.window.kernel_height * p.window.kernel_width.value;
  const auto bind_matrix = [&](int role, const View& operand) {
    const Matrices matrix = as_byte_matrix(operand, p.batch_axes);
    steps_.bind(step, role, matrix.view, matrix.pitch, matrix.batch_pitch);
    job.types[role] = steps_.type(operand);
  };
  bind_matrix(kSource, sources[0]);
  bind_matrix(kTarget, p.target);
  if (layer.inputs.size() > 1) bind_matrix(kWeights, sources[1]);
  // Groups have channels of their own, and a stack of matrices shares them.
  const std::int64_t channels_apart = layer.op == Op::kQConv ? job.columns : 0;
  if (layer.bias) steps_.bind(step, kBias, sources[2], sources[2].strides[0], channels_apart);
  steps_.bind(step, kScales, start_of(steps_.add_storage(std::move(scales))), 0, channels_apart);
  if (layer.op != Op::kMaxPool) set_zero_points(layer.quantisation, job);
  return steps_.list.emplace_back(step).job;
}

void Lowering::lower_byte_conv(const Layer& layer) {
  const bool slides = layer.inputs[1].dim(1) == 1 && layer.output.dim(1) == layer.inputs[0].dim(1);
  const std::int64_t groups = slides ? 1 : static_cast<std::int64_t>(layer.groups);
  Job& job =
      add_byte_step(layer,
                    {.source = by_group(view(layer.inputs[0]), groups),
                     .weights = view(layer.inputs[1]).split(0, groups).permuted({0, 3, 4, 2, 1}),
                     .target = by_group(place(layer.output), groups),
                     .batch_axes = 1,
                     .window = window_of(layer)},
                    scale_table(layer.quantisation));
  if (slides) job.operation = kDepthwise;
}

void Lowering::lower_byte_matrix_product(const Layer& layer) {
  const View& target = place(layer.output);
  const std::size_t batch_axes = target.rank() - 2;
  const auto stacked = [&](const sdk::Value& matrices) {
    Dims dims(target.dims.begin(), target.dims.end() - 2);
    dims.insert(batch_axes, matrices.dims().last(2));
    return view(matrices).broadcast(dims);
  };
  add_byte_step(layer,
                {stacked(layer.inputs[0]), stacked(layer.inputs[1]), target, batch_axes,
                 pointwise_window(target.dims[batch_axes])},
                scale_table(layer.quantisation));
}

void Lowering::lower_byte_pool(const Layer& layer) {
  // A device's division need not be exact, so the host gives the multiplier for each divisor.
  std::vector<float> multipliers(1);
  if (layer.op != Op::kMaxPool) {
    multipliers.resize(layer.window.y.taps * layer.window.x.taps + 1);
    const float whole = layer.quantisation.scales[0];
    for (std::size_t i = 1; i < multipliers.size(); ++i)
      multipliers[i] = whole / static_cast<float>(i);
  }
  add_byte_step(layer,
                {.source = by_group(view(layer.inputs[0]), 1),
                 .target = by_group(place(layer.output), 1),
                 .batch_axes = 1,
                 .window = window_of(layer)},
                table_for_shape(std::as_bytes(std::span(multipliers))));
}

void Lowering::lower_byte_map(const Layer& layer) {
  const common::Quantisation& numbers = layer.quantisation;
  const auto dims = layer.output.dims();
  const View first = view(layer.inputs[0]).broadcast(dims);
  if (layer.inputs.size() == 2) {
    Job& job = steps_
                   .map(operation_of(layer), {first, view(layer.inputs[1]).broadcast(dims)},
                        place(layer.output))
                   .job;
    job.alpha = static_cast<float>(numbers.factors[0]);
    job.beta = static_cast<float>(numbers.factors[1]);
    job.gamma = numbers.scales[0];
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
  steps_.map(operation_of(layer), {first, table}, place(layer.output));
}

}  // namespace tandem::gpu
