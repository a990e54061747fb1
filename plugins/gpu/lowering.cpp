#include "gpu/lowering.hpp"

#include <algorithm>

#include "gpu/half_storage.hpp"
#include "gpu/packing.hpp"
#include "gpu/tokens.hpp"

namespace tandem::gpu {
namespace {

constexpr std::size_t kUsualNodes = 6;  ///< In a step.

/// Whether the layer's bools come out the same if it reads its inputs as floats.
bool decides_in_floats(const Layer& layer) {
  if (layer.op == Op::kAnd || layer.op == Op::kOr || layer.op == Op::kCast) return true;
  const int type = element_type(layer.inputs[0]);
  return (layer.op == Op::kEqual || layer.op == Op::kLess || layer.op == Op::kLessOrEqual) &&
         type != kInt64 && type != kInt32;
}

void move_to(std::vector<std::uint32_t>& target, std::vector<std::uint32_t>& nodes) {
  for (const std::uint32_t node : nodes) target.push_back(node);
  nodes.clear();
}

}  // namespace

LayerPlan::LayerPlan(const sdk::Graph& graph)
    : fused(fused_layers(graph)),
      half(wants_half(graph)),
      halves(choose_halves(graph, fused.layers)),
      numbers(graph),
      mapped(graph),
      packings(graph.node_count()) {
  find_maps();
  for (const Layer& layer : fused.layers) {
    const auto block = find_excitation(fused, layer);
    packings[layer.nodes[0]].excites = block && pays(*block);
    packings[layer.nodes[0]].reads_cache = reads_cache_in_place(fused, layer);
  }
  for (std::uint32_t index = 0; index < graph.value_count(); ++index) {
    const sdk::Value value = graph.value(index);
    if (value.is_constant() && value.type() == TANDEM_FLOAT32 && value.elements() == 1)
      value.read_into(&numbers[value].emplace());
  }
}

void LayerPlan::find_maps() {
  const auto is_mapped = [&](std::uint32_t reader) -> bool {
    return mapped[fused.layers[reader].output];
  };
  for (std::size_t i = fused.layers.size(); i-- > 0;) {
    const Layer& layer = fused.layers[i];
    const sdk::Value& output = layer.output;
    if (output.type() != TANDEM_BOOL) {
      mapped[output] = is_float_map(layer) || (output.type() == TANDEM_FLOAT32 &&
                                               (layer.op == Op::kWhere || layer.op == Op::kCast));
      continue;
    }
    // Truth is a float in an expression, and only other expressions can read that.
    mapped[output] = decides_in_floats(layer) && !fused.is_output(output) &&
                     std::ranges::all_of(fused.readers(output), is_mapped);
  }
}

Lowering::Lowering(const sdk::Graph& graph, const LayerPlan& layers, const Limits& limits)
    : graph_(graph),
      limits_(limits),
      fused_(layers.fused),
      channels_last_(graph),
      halves_(layers.halves),
      numbers_(layers.numbers),
      mapped_(layers.mapped),
      shares_(graph),
      views_(graph),
      pending_(graph),
      postponed_(graph),
      unreported_(graph),
      steps_(layers.half) {
  steps_.list.reserve(fused_.layers.size() + graph.outputs().size());
  steps_.storages.reserve(2 * graph.value_count());
  unread_results_.reserve(fused_.layers.size());
}

Steps Lowering::lower(const sdk::Graph& graph, const LayerPlan& layers, const Limits& limits) {
  Lowering self(graph, layers, limits);
  self.choose_layouts();
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const sdk::Value input = graph.value(graph.inputs()[i]);
    self.views_[input] = self.edge_view(kInput, i, input);
  }

  for (const Layer& layer : self.fused_.layers) {
    self.packing_ = layers.packings[layer.nodes[0]];
    self.add_layer(layer);
  }

  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const sdk::Value output = graph.value(graph.outputs()[i]);
    const View& result = self.view(output);
    if (self.steps_.space(result) == kOutput) continue;
    self.steps_.copy(result, self.edge_view(kOutput, i, output));
    self.report(output);
  }
  return std::move(self.steps_);
}

void Lowering::add_layer(const Layer& layer) {
  layer_ = layer.nodes[0];
  const sdk::Value& output = layer.output;
  lower_layer(layer);

  const bool waits = pending_[output] || postponed_[output] != nullptr;
  std::vector<std::uint32_t>& nodes = waits ? unreported_[output] : reported_nodes();
  layer.for_each_operand([&](const sdk::Value& operand) { move_to(nodes, unreported_[operand]); });
  for (const std::uint32_t node : layer.nodes) nodes.push_back(node);

  const bool multiplies = layer.op == Op::kConv || layer.op == Op::kMatMul || layer.op == Op::kGemm;
  if ((multiplies || layer.op == Op::kAttention) && !waits && !shares_[output]) {
    const Step& step = steps_.list.back();
    if (step.kind == Kind::kProduct || step.kind == Kind::kDepthwise ||
        step.kind == Kind::kAttention)
      unread_results_.push_back(step.storages[kTarget]);
  }
  settle(output);
  name_steps();
}

void Lowering::name_steps() {
  for (; named_steps_ < steps_.list.size(); ++named_steps_)
    steps_.list[named_steps_].layer = layer_;
}

std::vector<std::uint32_t>& Lowering::reported_nodes() {
  // A layer that moves no data is reported with the step before it, or else with the first.
  if (steps_.list.empty()) return stepless_nodes_;
  std::vector<std::uint32_t>& nodes = steps_.list.back().nodes;
  nodes.reserve(kUsualNodes);
  move_to(nodes, stepless_nodes_);
  return nodes;
}

void Lowering::report(const sdk::Value& value) { move_to(reported_nodes(), unreported_[value]); }

void Lowering::choose_layouts() {
  for (const std::uint32_t input : graph_.inputs()) {
    channels_last_[graph_.value(input)] = graph_.value(input).channels_last();
  }
  for (const Layer& layer : fused_.layers) {
    if (layer.output.rank() != 4) continue;
    const Op op = layer.op;
    const bool follows_inputs = op != Op::kMatMul && op != Op::kQMatMul && op != Op::kReshape &&
                                op != Op::kTranspose && op != Op::kAttention &&
                                op != Op::kBlockMatMul && !is_normalisation(layer);
    bool inherits = false;
    layer.for_each_operand([&](const sdk::Value& operand) { inherits |= channels_last_[operand]; });
    // A quantised picture then needs no copy of its own.
    if (const auto reader = fused_.sole_reader(layer.output); reader && op == Op::kQuantize)
      inherits |= fused_.layers[*reader].op == Op::kQConv;
    channels_last_[layer.output] =
        layer.has(common::kWindowed) || op == Op::kResize || (follows_inputs && inherits);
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
  if (pending_[value]) write_pending(value);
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
  if (absorbed_[layer.output]) return;
  if (postponed_[layer.output] != nullptr || postpone_excitation(layer)) return;
  for (std::size_t i = 0; layer.op == Op::kMul && i < layer.inputs.size(); ++i) {
    if (const Layer* pool = postponed_[layer.inputs[i]])
      return lower_excitation(*find_excitation(fused_, *pool));
  }
  if (mapped_[layer.output]) return lower_elementwise(layer);
  if (layer.has(common::kReduction)) return lower_reduction(layer);
  if (is_normalisation(layer)) return lower_normalisation(layer);
  switch (layer.op) {
    case Op::kSoftmax: return lower_softmax(layer);
    case Op::kConcat: return lower_concat(layer);
    case Op::kReshape: return lower_reshape(layer);
    case Op::kTranspose: return lower_transpose(layer);
    case Op::kSlice:
      if (!is_reordered(layer.inputs[0])) return lower_slice(layer);
      postponed_[layer.output] = &layer;
      return;
    default: break;
  }
  // The others read only from memory.
  layer.for_each_operand([&](const sdk::Value& operand) {
    if (pending_[operand] && !is_block_prologue(operand)) write_pending(operand);
  });
  switch (layer.op) {
    case Op::kAttention: return lower_attention(layer);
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
    case Op::kLrn: return lower_lrn(layer);
    case Op::kPad: return lower_pad(layer);
    case Op::kGather:
    case Op::kGatherElements: return lower_gather(layer);
    case Op::kBlockMatMul: return lower_block_product(layer);
    case Op::kBlockGather: return lower_block_gather(layer);
    case Op::kQConv:
    case Op::kQMatMul: return lower_byte_product(layer);
    case Op::kExpand:
      views_[layer.output] = view(layer.inputs[0]).broadcast(layer.output.dims());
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
  const Expression scaled = *Expression::combined(kMultiply, sources[0], sources[1]);
  define(layer.output,
         Expression::combined(kAdd, scaled, sources[2])->activate(activation_of(layer)));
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
