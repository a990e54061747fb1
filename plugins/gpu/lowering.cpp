#include "gpu/lowering.hpp"

#include <algorithm>

#include "gpu/fusion.hpp"
#include "gpu/half_storage.hpp"
#include "gpu/operator_table.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {

Lowering::Lowering(const sdk::Graph& graph, const Limits& limits)
    : graph_(graph),
      limits_(limits),
      layers_(fused_layers(graph)),
      readers_(count_readers(graph, layers_)),
      channels_last_(graph.value_count()),
      halves_(choose_halves(graph, layers_)),
      steps_(wants_half(graph)) {}

Steps Lowering::lower(const sdk::Graph& graph, const Limits& limits) {
  Lowering self(graph, limits);
  self.choose_layouts();
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    self.views_[graph.inputs()[i]] = self.edge_view(kInput, i, graph.value(graph.inputs()[i]));
  }

  // A layer that moves no data is reported with the step before it, or else with the first.
  std::vector<Step>& steps = self.steps_.list;
  std::vector<std::uint32_t> unreported;
  const auto report = [&] {
    if (steps.empty()) return;
    steps.back().nodes.insert(steps.back().nodes.end(), unreported.begin(), unreported.end());
    unreported.clear();
  };
  for (const Layer& layer : self.layers_) {
    self.lower_layer(layer);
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
    channels_last_[input] = graph_.value(input).channels_last();
  }
  for (const Layer& layer : layers_) {
    const Op op = layer.op;
    const bool follows_inputs = op != Op::kMatMul && op != Op::kByteMatMul && op != Op::kReshape &&
                                op != Op::kTranspose && op != Op::kLayerNorm;
    const bool inherits = std::ranges::any_of(
        layer.inputs, [&](const sdk::Value& input) { return channels_last_[input.index()]; });
    const bool channels_last = op == Op::kConv || op == Op::kPool || op == Op::kConvTranspose ||
                               op == Op::kResize || op == Op::kByteConv || op == Op::kBytePool ||
                               (follows_inputs && inherits);
    channels_last_[layer.output.index()] = channels_last && layer.output.rank() == 4;
    if (op != Op::kConcat || layer.axis != 1 || !channels_last_[layer.output.index()]) continue;
    // An input that is no layer's result never asks for its place, and is copied.
    std::int64_t channel = 0;
    for (const sdk::Value& input : layer.inputs) {
      if (channels_last_[input.index()] &&
          halves_[input.index()] == halves_[layer.output.index()]) {
        shares_.insert({input.index(), {layer.output, channel}});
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

View Lowering::dense_scratch(const sdk::Value& value, std::span<const std::int64_t> dims) {
  return halves_[value.index()] ? steps_.scratch(dims)
                                : steps_.wide_scratch(dims, element_type(value));
}

View Lowering::scratch_like(const sdk::Value& value) {
  const View dense = dense_scratch(value, value.dims());
  return channels_last_[value.index()] ? View::channels_last(dense.storage, dense.dims) : dense;
}

View Lowering::wide_scratch_like(const sdk::Value& value) {
  const View dense = steps_.wide_scratch(value.dims());
  return channels_last_[value.index()] ? View::channels_last(dense.storage, dense.dims) : dense;
}

const View& Lowering::view(const sdk::Value& value) {
  if (!views_.contains(value.index())) {
    views_[value.index()] = View::dense(steps_.add_storage(plain_constant(value)), value.dims());
  }
  return views_[value.index()];
}

const View& Lowering::place(const sdk::Value& value) {
  const std::uint32_t index = value.index();
  if (const auto known = views_.find(index); known != views_.end()) return known->second;
  if (const auto share = shares_.find(index); share != shares_.end()) {
    const auto& [whole, channel] = share->second;
    // The whole stays in the arena, where other layers can read this part.
    if (!views_.contains(whole.index()) && !shares_.contains(whole.index())) {
      views_[whole.index()] = scratch_like(whole);
    }
    return views_[index] = place(whole).sliced(1, channel, value.dim(1));
  }
  const auto outputs = graph_.outputs();
  const auto output = std::ranges::find(outputs, index);
  if (output != outputs.end() && readers_[index] == 1) {
    const bool one_pixel = value.rank() == 4 && value.dim(2) * value.dim(3) == 1;
    if (value.channels_last() == channels_last_[index] || one_pixel) {
      return views_[index] = edge_view(kOutput, static_cast<int>(output - outputs.begin()), value);
    }
  }
  return views_[index] = scratch_like(value);
}

void Lowering::lower_layer(const Layer& layer) {
  switch (layer.op) {
    case Op::kConv: return lower_conv(layer);
    case Op::kGemm:
    case Op::kMatMul: return lower_matrix_product(layer);
    case Op::kPool: return lower_pool(layer);
    case Op::kBatchNorm: return lower_batch_norm(layer);
    case Op::kConvTranspose: return lower_conv_transpose(layer);
    case Op::kResize: return lower_resize(layer);
    case Op::kLayerNorm: return lower_layer_norm(layer);
    case Op::kReduce:
      return reduce(layer.operation, view(layer.inputs[0]), node_of(layer).integer("axis"),
                    place(layer.output));
    case Op::kSlice: return lower_slice(layer);
    case Op::kPad: return lower_pad(layer);
    case Op::kGather: return lower_gather(layer);
    case Op::kByteConv: return lower_byte_conv(layer);
    case Op::kByteMatMul: return lower_byte_matrix_product(layer);
    case Op::kBytePool: return lower_byte_pool(layer);
    case Op::kByteMap: return lower_byte_map(layer);
    case Op::kExpand:
      views_[layer.output.index()] = view(layer.inputs[0]).broadcast(layer.output.dims());
      return;
    case Op::kPick:
    case Op::kUnary:
    case Op::kBinary: return lower_elementwise(layer);
    case Op::kConcat: return lower_concat(layer);
    case Op::kReshape: return lower_reshape(layer);
    case Op::kTranspose:
      views_[layer.output.index()] = view(layer.inputs[0]).permuted(layer.permutation);
      return;
    case Op::kSoftmax: return lower_softmax(layer);
    case Op::kLrn: {
      Step step = steps_.walk(Kind::kLrn, {view(layer.inputs[0])}, place(layer.output), 1);
      step.job.depth = static_cast<int>(std::min(layer.size, 2 * layer.output.dim(1)));
      step.job.alpha = layer.alpha / static_cast<float>(layer.size);
      step.job.beta = layer.beta;
      step.job.gamma = layer.gamma;
      steps_.list.push_back(step);
    }
  }
}

void Lowering::lower_elementwise(const Layer& layer) {
  std::vector<View> sources;
  sources.reserve(layer.inputs.size());
  for (const sdk::Value& input : layer.inputs) {
    sources.push_back(view(input).broadcast(layer.output.dims()));
  }
  steps_.map(layer.operation, sources, place(layer.output)).job.activation = layer.activation;
}

void Lowering::lower_batch_norm(const Layer& layer) {
  const auto dims = layer.output.dims();
  const auto along_channels = [&](const View& vector) {
    View spread{vector.storage, vector.offset, {dims.begin(), dims.end()}, Dims(dims.size())};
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
    steps_.copy(view(parameters[3]), inverse).job.activation = {kInverseSqrt, layer.gamma};
    steps_.map(kMultiply, {inverse, view(parameters[0])}, factor);
    steps_.map(kSubtract, {view(layer.inputs[0]), along_channels(view(parameters[2]))}, centred);
    sources = {centred, along_channels(factor), along_channels(view(parameters[1]))};
  }
  steps_.map(kMultiplyAdd, sources, place(layer.output)).job.activation = layer.activation;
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
  View source = view(layer.inputs[0]);
  if (!source.is_dense()) {
    const View dense = dense_scratch(layer.output, source.dims);
    steps_.copy(source, dense);
    source = dense;
  }
  View& result = views_[layer.output.index()] = View::dense(source.storage, layer.output.dims());
  result.offset = source.offset;
}

Step Lowering::window_step(Kind kind, const Layer& layer, const View& source, const View& target) {
  Step step(kind);
  step.job.operation = layer.operation;
  step.job.window = layer.window;
  step.job.columns = static_cast<int>(target.dims[1]);
  step.job.rows = static_cast<int>(product(target.dims) / target.dims[1]);
  step.job.channels = make_divisor(target.dims[1]);
  step.job.depth = layer.window.kernel_height * layer.window.kernel_width.value;
  const bool wide =
      kind == Kind::kPool && (!halves_[layer.inputs[0].index()] || steps_.space(source) == kArena);
  const Matrix pixels = as_matrix(source.permuted({0, 2, 3, 1}), 0, 1, wide);
  steps_.bind(step, kSource, pixels.view, pixels.pitch);
  steps_.bind(step, kTarget, target, *target.permuted({0, 2, 3}).joint_stride(0, 3));
  return step;
}

}  // namespace tandem::gpu
