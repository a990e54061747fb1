#include "gpu/lowering.hpp"

#include <algorithm>

#include "gpu/half_storage.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {

LayerPlan::LayerPlan(const sdk::Graph& graph)
    : fused(fused_layers(graph)),
      half(wants_half(graph)),
      halves(choose_halves(graph, fused.layers)),
      packings(graph.node_count()) {}

Lowering::Lowering(const sdk::Graph& graph, const LayerPlan& layers, const Limits& limits)
    : graph_(graph),
      limits_(limits),
      fused_(layers.fused),
      channels_last_(graph),
      halves_(layers.halves),
      shares_(graph),
      views_(graph),
      scores_(graph),
      steps_(layers.half) {
  steps_.list.reserve(fused_.layers.size() + graph.outputs().size());
  steps_.storages.reserve(2 * graph.value_count());
}

Steps Lowering::lower(const sdk::Graph& graph, const LayerPlan& layers, const Limits& limits) {
  Lowering self(graph, layers, limits);
  self.choose_layouts();
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const sdk::Value input = graph.value(graph.inputs()[i]);
    self.views_[input] = self.edge_view(kInput, i, input);
  }

  // A layer that moves no data is reported with the step before it, or else with the first.
  std::vector<Step>& steps = self.steps_.list;
  std::vector<std::uint32_t> unreported;
  const auto report = [&] {
    if (steps.empty()) return;
    steps.back().nodes.insert(steps.back().nodes.end(), unreported.begin(), unreported.end());
    unreported.clear();
  };
  for (const Layer& layer : self.fused_.layers) {
    const std::size_t first = steps.size();
    self.packing_ = layers.packings[layer.nodes[0]];
    self.lower_layer(layer);
    for (Step& step : std::span(steps).subspan(first)) step.layer = layer.nodes[0];
    unreported.insert(unreported.end(), layer.nodes.begin(), layer.nodes.end());
    report();
  }

  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const sdk::Value output = graph.value(graph.outputs()[i]);
    const View& result = self.view(output);
    if (self.steps_.space(result) == kOutput) continue;
    self.steps_.copy(result, self.edge_view(kOutput, i, output));
    report();
  }
  return std::move(self.steps_);
}

void Lowering::choose_layouts() {
  for (const std::uint32_t input : graph_.inputs()) {
    channels_last_[graph_.value(input)] = graph_.value(input).channels_last();
  }
  for (const Layer& layer : fused_.layers) {
    const Op op = layer.op;
    const bool follows_inputs = op != Op::kMatMul && op != Op::kQMatMul && op != Op::kReshape &&
                                op != Op::kTranspose && op != Op::kLayerNorm;
    bool inherits = false;
    layer.for_each_operand([&](const sdk::Value& operand) { inherits |= channels_last_[operand]; });
    // A quantised picture then needs no copy of its own.
    if (const auto reader = fused_.sole_reader(layer.output); reader && op == Op::kQuantize)
      inherits |= fused_.layers[*reader].op == Op::kQConv;
    const bool channels_last =
        layer.has(common::kWindowed) || op == Op::kResize || (follows_inputs && inherits);
    channels_last_[layer.output] = channels_last && layer.output.rank() == 4;
    if (op != Op::kConcat || layer.axis != 1 || !channels_last_[layer.output]) continue;
    // An input that is no layer's result never asks for its place, and is copied.
    std::int64_t channel = 0;
    for (const sdk::Value& input : layer.inputs) {
      if (channels_last_[input] && halves_[input] == halves_[layer.output] && !shares_[input]) {
        shares_[input] = {layer.output, channel};
      }
      channel += input.dim(1);
    }
  }
}

View Lowering::edge_view(int space, int edge, const sdk::Value& value) {
  const auto bytes = static_cast<int>(sdk::element_size(value.type()));
  const int storage =
      steps_.add_storage({space, product(value.dims()), bytes, edge, element_type(value)});
  return value.channels_last() ? View::channels_last(storage, value.dims())
                               : View::dense(storage, value.dims());
}

View Lowering::dense_scratch(const sdk::Value& value, const Dims& dims) {
  return halves_[value] ? steps_.scratch(dims) : steps_.wide_scratch(dims, element_type(value));
}

View Lowering::scratch_like(const sdk::Value& value) {
  const int type = element_type(value);
  if (channels_last_[value] && (type == kUint8 || type == kInt8))
    return byte_image(value.dims(), type);
  const View dense = dense_scratch(value, value.dims());
  return channels_last_[value] ? View::channels_last(dense.place.buffer, dense.dims) : dense;
}

View Lowering::wide_scratch_like(const sdk::Value& value) {
  const View dense = steps_.wide_scratch(value.dims());
  return channels_last_[value] ? View::channels_last(dense.place.buffer, dense.dims) : dense;
}

const View& Lowering::view(const sdk::Value& value) {
  std::optional<View>& known = views_[value];
  if (!known) known = View::dense(steps_.add_storage(plain_constant(value)), value.dims());
  return *known;
}

std::optional<sdk::Value> Lowering::packable(const View& view) const {
  return packing_.at_run_time ? std::nullopt : steps_.storages[view.place.buffer].origin;
}

const View& Lowering::place(const sdk::Value& value) {
  std::optional<View>& known = views_[value];
  if (known) return *known;
  if (shares_[value]) {
    const auto& [whole, channel] = *shares_[value];
    // The whole stays in the arena, where other layers can read this part.
    if (!views_[whole] && !shares_[whole]) views_[whole] = scratch_like(whole);
    return known.emplace(place(whole).sliced(1, channel, value.dim(1)));
  }
  if (fused_.is_output(value) && fused_.readers(value).empty()) {
    const bool one_pixel = value.rank() == 4 && value.dim(2) * value.dim(3) == 1;
    if (value.channels_last() == channels_last_[value] || one_pixel) {
      const auto outputs = graph_.outputs();
      const auto edge = std::ranges::find(outputs, value.index()) - outputs.begin();
      return known.emplace(edge_view(kOutput, static_cast<int>(edge), value));
    }
  }
  return known.emplace(scratch_like(value));
}

void Lowering::lower_layer(const Layer& layer) {
  if (layer.has(common::kReduction))
    return reduce(operation_of(layer), view(layer.inputs[0]), layer.axis, place(layer.output));
  switch (layer.op) {
    case Op::kConv: return lower_conv(layer);
    case Op::kGemm:
    case Op::kMatMul: return lower_matrix_product(layer);
    case Op::kMaxPool:
    case Op::kAveragePool:
    case Op::kQAveragePool:
      return computes_bytes(layer) ? lower_byte_pool(layer) : lower_pool(layer);
    case Op::kBatchNorm: return lower_batch_norm(layer);
    case Op::kConvTranspose: return lower_conv_transpose(layer);
    case Op::kResize: return lower_resize(layer);
    case Op::kLayerNorm: return lower_layer_norm(layer);
    case Op::kSoftmax: return lower_softmax(layer);
    case Op::kLrn: return lower_lrn(layer);
    case Op::kSlice: return lower_slice(layer);
    case Op::kPad: return lower_pad(layer);
    case Op::kGather:
    case Op::kGatherElements: return lower_gather(layer);
    case Op::kQConv:
    case Op::kQMatMul: return lower_byte_product(layer);
    case Op::kConcat: return lower_concat(layer);
    case Op::kReshape: return lower_reshape(layer);
    case Op::kExpand:
      views_[layer.output] = view(layer.inputs[0]).broadcast(layer.output.dims());
      return;
    case Op::kTranspose:
      views_[layer.output] = view(layer.inputs[0]).permuted(layer.permutation);
      return;
    default: return computes_bytes(layer) ? lower_byte_map(layer) : lower_elementwise(layer);
  }
}

void Lowering::lower_lrn(const Layer& layer) {
  const auto& [size, alpha, beta, bias] = layer.lrn;
  Step step = steps_.walk(Kind::kLrn, {view(layer.inputs[0])}, place(layer.output), 1);
  step.job.depth = static_cast<int>(std::min<std::size_t>(size, 2 * layer.output.dim(1)));
  step.job.alpha = alpha / static_cast<float>(size);
  step.job.beta = beta;
  step.job.gamma = bias;
  steps_.list.push_back(step);
}

void Lowering::lower_batch_norm(const Layer& layer) {
  const auto dims = layer.output.dims();
  const auto along_channels = [&](const View& vector) {
    View spread{vector.place, dims, Dims(dims.size())};
    spread.strides[1] = vector.strides[0];
    return spread;
  };
  const auto parameters = std::span(layer.inputs).subspan(1);
  std::vector<View> sources;
  if (std::ranges::all_of(parameters, &sdk::Value::is_constant)) {
    const View folded =
        View::dense(steps_.add_storage(folded_batch_norm(layer)), Dims{2 * dims[1]});
    sources = {view(layer.inputs[0]), along_channels(folded),
               along_channels(folded.sliced(0, dims[1], dims[1]))};
  } else {
    const View inverse = steps_.wide_scratch(parameters[0].dims());
    const View factor = steps_.wide_scratch(parameters[0].dims());
    const View centred = wide_scratch_like(layer.output);
    steps_.copy(view(parameters[3]), inverse).job.activation = {kInverseSqrt, layer.epsilon};
    steps_.map(kMultiply, {inverse, view(parameters[0])}, factor);
    steps_.map(kSubtract, {view(layer.inputs[0]), along_channels(view(parameters[2]))}, centred);
    sources = {centred, along_channels(factor), along_channels(view(parameters[1]))};
  }
  steps_.map(kMultiplyAdd, sources, place(layer.output)).job.activation = activation_of(layer);
}

void Lowering::lower_concat(const Layer& layer) {
  std::int64_t begin = 0;
  for (const sdk::Value& input : layer.inputs) {
    const View part = place(layer.output).sliced(layer.axis, begin, input.dim(layer.axis));
    if (view(input) != part) steps_.copy(view(input), part);
    begin += input.dim(layer.axis);
  }
}

void Lowering::lower_reshape(const Layer& layer) {
  const View& source = view(layer.inputs[0]);
  views_[layer.output] = source.reshaped(layer.output.dims());
  if (views_[layer.output]) return;
  const View dense = dense_scratch(layer.output, source.dims);
  steps_.copy(source, dense);
  views_[layer.output] = dense.reshaped(layer.output.dims());
}

Step Lowering::window_step(Kind kind, const Layer& layer, const Window& window, const View& source,
                           const View& target) {
  Step step(kind);
  step.job.operation = kind == Kind::kPool ? operation_of(layer) : kDepthwise;
  step.job.window = window;
  step.job.columns = static_cast<int>(target.dims[1]);
  step.job.rows = static_cast<int>(product(target.dims) / target.dims[1]);
  step.job.channels = make_divisor(target.dims[1]);
  step.job.depth = window.kernel_height * window.kernel_width.value;
  const bool wide =
      kind == Kind::kPool && (!halves_[layer.inputs[0]] || steps_.space(source) == kArena);
  const Matrices pixels = as_matrix(source.permuted({0, 2, 3, 1}), 0, 1, wide);
  steps_.bind(step, kSource, pixels.view, pixels.pitch);
  steps_.bind(step, kTarget, target, *target.permuted({0, 2, 3}).joint_stride(0, 3));
  return step;
}

}  // namespace tandem::gpu
