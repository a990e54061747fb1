#include "simd/graph/lower.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "simd/graph/cpu_graph.hpp"
#include "simd/graph/lower_blocks.hpp"
#include "simd/graph/lower_quantised.hpp"
#include "simd/graph/methods.hpp"
#include "simd/graph/tensor_places.hpp"
#include "simd/steps/attention.hpp"
#include "simd/steps/elementwise.hpp"
#include "simd/steps/normalize.hpp"
#include "simd/steps/number_rows.hpp"
#include "simd/steps/numbers.hpp"
#include "simd/steps/paired_gemm.hpp"
#include "simd/steps/recurrence.hpp"
#include "simd/steps/roi_align.hpp"
#include "simd/steps/sliding.hpp"
#include "simd/steps/strassen.hpp"
#include "simd/steps/taps.hpp"
#include "simd/steps/upsample.hpp"
#include "simd/steps/winograd.hpp"

namespace tandem::simd {
namespace {

/// With leading axes of extent 1 added.
View with_rank(const View& view, size_t rank) {
  Dims dims = view.dims;
  dims.insert(0, Dims(rank - view.rank(), 1));
  return view.broadcast(dims);
}

/// The axes of `order` outside `last`, then those in it.
Dims ending_with(const Dims& order, Range last) {
  Dims moved;
  for (const size_t axis : order) {
    if (!last.holds(axis)) moved.push_back(axis);
  }
  for (size_t axis = last.begin; axis < last.end; ++axis) moved.push_back(axis);
  return moved;
}

Lrn lrn_of(const Layer& layer, size_t channels) {
  const auto& [size, alpha, beta, bias] = layer.lrn;
  return {std::min((size - 1) / 2, channels), std::min(size / 2, channels),
          alpha / static_cast<float>(size), bias, beta};
}

}  // namespace

class Partition::Lowering {
 public:
  Lowering(Partition& partition, Schedule& schedule)
      : schedule_(schedule),
        partition_(partition),
        graph_(partition.graph_),
        tensors_(graph_, partition.tables_, schedule),
        quantised_(graph_, partition.flips_, tensors_, schedule, partition.is_open_),
        lowered_(graph_.layers.size()) {}

  void run() {
    for (size_t i = 0; i < graph_.layers.size(); ++i) {
      if (lowered_[i]) continue;
      schedule_.begin_step();
      lower_layer(take(i));
    }
    tensors_.deliver_outputs();
  }

 private:
  /// Makes a layer part of the current step.
  const Layer& take(size_t index) {
    const Layer& layer = graph_.layers[index];
    lowered_[index] = true;
    std::vector<std::uint32_t>& nodes = schedule_.step_nodes;
    nodes.insert(nodes.end(), layer.nodes.begin(), layer.nodes.end());
    return layer;
  }

  /// Whether a layer can be computed now, given its first input.
  bool is_ready(size_t index) const {
    const Layer& layer = graph_.layers[index];
    bool ready = !lowered_[index];
    layer.for_each_operand([&](const Value& operand) {
      ready &= &operand == layer.inputs.data() || tensors_.exists(operand);
    });
    return ready;
  }

  std::optional<Place> bias_of(const Layer& layer) {
    if (!layer.bias) return std::nullopt;
    return tensors_.read_rows(*layer.bias, dense_order(layer.bias->rank())).place;
  }

  OutputFunction function_of(const Layer& layer) const {
    OutputFunction function{layer.activation};
    for (const common::Link& link : layer.chain)
      (link.op == Op::kMul ? function.scale : function.shift) = tensors_[*link.operand].place;
    return function;
  }

  Destination destination_of(const Layer& layer, const Dims& order) {
    Destination destination{.bias = bias_of(layer), .function = function_of(layer)};
    if (layer.addend) {
      View addend = tensors_[*layer.addend];
      if (layer.addend_scale != 1) {
        const View scaled = schedule_.add_temporary(addend.dims, addend.order());
        add_activation(schedule_, {.function = Function::kScale, .alpha = layer.addend_scale},
                       addend, scaled);
        addend = scaled;
      }
      addend = addend.broadcast(graph_.dims[layer.output]).permuted(order);
      destination.addend = as_rows(schedule_, addend).matrix();
    }
    destination.output = *tensors_.write_rows(layer.output, order).matrix();
    return destination;
  }

  Filter filter_of(const Layer& layer) {
    return {tensors_[layer.inputs[1]], destination_of(layer, kChannelsLast)};
  }

  bool allows_strassen(const Layer& layer) const {
    if (!partition_.allow_winograd_ || !suits_strassen(layer)) return false;
    return schedule_.half_for(graph_.dims[layer.inputs[1]][1]) == nullptr;
  }

  void lower_convolution(const Layer& layer) {
    const std::optional<WinogradPlan>& plan = partition_.winograd_[layer.node.index()];
    const ConvolutionShape shape = graph_.shape(layer);
    if (slides(schedule_, layer, shape)) return lower_sliding(layer, Reduction::kWeightedSum);
    const Value& input = layer.inputs[0];
    // A convolution that copies its input anyway, to pad it, changes the layout on the way.
    const bool pads = plan ? plan->folded : shape.window.is_padded();
    const View image =
        pads ? tensors_[input].permuted(kChannelsLast) : tensors_.read_rows(input, kChannelsLast);
    if (plan)
      return add_winograd(schedule_, plan_winograd(schedule_, shape, plan->y, plan->x), shape,
                          image, filter_of(layer));

    if (suits_taps(shape))
      return add_convolution_by_taps(schedule_, shape, image, filter_of(layer));

    std::vector<size_t> siblings;
    bool strassen = allows_strassen(layer);
    bool is_plain = asks_for_plain_gemm(layer);
    for (const size_t reader : graph_.readers(input)) {
      const Layer& other = graph_.layers[reader];
      if (is_pointwise(layer) && is_pointwise(other) && other.inputs[0] == input && !other.addend &&
          is_ready(reader)) {
        strassen &= allows_strassen(take(reader));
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

  void lower_sliding(const Layer& layer, Reduction reduction) {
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
      if (is_pointwise(next) && next.inputs[0] == layer.output && is_ready(*reader) &&
          SlidingWindow::suits_pointwise(schedule_, shape)) {
        return sliding.add_with_pointwise(schedule_, filter_of(take(*reader)),
                                          allows_strassen(next));
      }
    }
    sliding.add_to(schedule_, *tensors_.write_rows(layer.output, kChannelsLast).matrix());
  }

  /// A product with a factor for each channel goes into the pointwise convolution that reads it.
  bool lower_gate(const Layer& product) {
    const std::optional<size_t> side = gated_input(graph_, product);
    const auto reader = side ? graph_.sole_reader(product.output) : std::nullopt;
    if (!reader) return false;
    const Layer& next = graph_.layers[*reader];
    if (!suits_strassen(next) || next.inputs[0] != product.output || !is_ready(*reader))
      return false;
    const auto blocks =
        PairedGemm::plan(schedule_, graph_.shape(next).pixels(), {{tensors_[next.inputs[1]]}});
    if (!blocks) return false;
    const View image = tensors_.read_rows(product.inputs[*side], kChannelsLast);
    const View gates = tensors_.read_rows(product.inputs[1 - *side], kChannelsLast);
    add_gated_convolution(schedule_, image, *gates.matrix(), filter_of(take(*reader)), *blocks);
    return true;
  }

  void lower_matrix_product(const Layer& layer) {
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

  void lower_along_axis(const Layer& layer, size_t axis) {
    const Dims order = ending_with(tensors_[layer.inputs[0]].order(), {axis, axis + 1});
    const View input = tensors_.read_rows(layer.inputs[0], order);
    const View output = tensors_.write_rows(layer.output, order);
    const TypedView typed{input, layer.inputs[0].type()};
    switch (layer.op) {
      case Op::kLrn: return add_lrn(schedule_, lrn_of(layer, input.dims.back()), input, output);
      case Op::kSoftmax: return add_softmax(schedule_, input, output);
      case Op::kTopK: return add_top_k(schedule_, layer.takes_largest, typed, output);
      case Op::kCumSum:
      case Op::kCumProd: return add_running_total(schedule_, layer.op, typed, output);
      default:
        if (typed.type != TANDEM_FLOAT32)
          return add_number_reduction(schedule_, layer.op, typed, output);
        return add_reduction(schedule_, *arithmetic_of(layer.op), layer.op == Op::kReduceMean,
                             input, output);
    }
  }

  /// Where other axes lie inside the reduced one, they fill the lanes, and nothing is transposed.
  void lower_reduction(const Layer& layer) {
    constexpr size_t kLeastInner = 8;
    const View& input = tensors_[layer.inputs[0]];
    const Dims order = input.order();
    const size_t extent = input.dims[layer.axis];
    const size_t inner = input.strides[layer.axis];
    if (layer.output.type() != TANDEM_FLOAT32 || layer.op == Op::kReduceMin ||
        layer.op == Op::kReduceProd || extent == 1 || inner < kLeastInner ||
        input != View::packed(input.place, input.dims, order))
      return lower_along_axis(layer, layer.axis);
    add_column_reduction(
        schedule_, layer.op,
        View::packed(input.place, {input.elements() / extent / inner, extent, inner},
                     dense_order(3)),
        {tensors_.write_dense(layer.output, order).place, inner});
  }

  void lower_layer_norm(const Layer& layer) {
    const Dims& dims = graph_.dims[layer.output];
    const auto parameter = [&](size_t i) -> std::optional<Place> {
      if (i >= layer.inputs.size()) return std::nullopt;
      return tensors_.read_dense(layer.inputs[i], dense_order(graph_.dims[layer.inputs[i]].size()))
          .view.place;
    };
    const Dims order = ending_with(tensors_[layer.inputs[0]].order(), {layer.axis, dims.size()});
    const size_t length = product_of({dims.begin() + layer.axis, dims.end()});
    const Dims rows{product_of(dims) / length, length};
    const View input = *tensors_.read_dense(layer.inputs[0], order).view.reshaped(rows);
    const std::optional<Place> scale = parameter(1);
    add_layer_norm(schedule_, layer.op == Op::kLayerNorm, input, scale, parameter(2), layer.epsilon,
                   *tensors_.write_dense(layer.output, order).reshaped(rows));
  }

  void lower_recurrence(const Layer& layer) {
    std::vector<View> inputs;
    inputs.reserve(layer.inputs.size());
    for (const Value& input : layer.inputs)
      inputs.push_back(tensors_.read_dense(input, dense_order(input.rank())).view);
    std::vector outputs{tensors_.write_dense(layer.output, dense_order(4))};
    if (layer.node.output_count() > 1)
      outputs.push_back(tensors_.write_dense(layer.node.output(1), dense_order(3)));
    add_recurrence(schedule_, layer.node, inputs, outputs);
  }

  void lower_attention(const Layer& layer) {
    enum Input : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue };
    constexpr size_t kSequence = 2;
    const size_t past =
        layer.inputs.size() > kPastKey ? graph_.dims[layer.inputs[kPastKey]][kSequence] : 0;
    const auto present = [&](Input added, Input before) -> KeySequence {
      const View& fresh = tensors_[layer.inputs[added]];
      if (past == 0) return {{}, fresh};
      const Value& joined = layer.further_outputs[added - kKey];
      if (graph_.is_output(joined) || !graph_.readers(joined).empty()) {
        const View all = tensors_.write_elements(joined, dense_order(4));
        tensors_.copy(layer.inputs[before], all.sliced(kSequence, 0, past));
        tensors_.copy(layer.inputs[added], all.sliced(kSequence, past, fresh.dims[kSequence]));
      }
      return {tensors_[layer.inputs[before]], fresh};
    };
    // The heads of a token lie together, which is how the next product reads them.
    Attention attention{.queries = tensors_[layer.inputs[kQuery]],
                        .keys = present(kKey, kPastKey),
                        .values = present(kValue, kPastValue),
                        .output = tensors_.write_elements(layer.output, {0, 2, 1, 3}),
                        .scale = layer.attention.scale,
                        .softcap = layer.attention.softcap,
                        .has_nan_guard = layer.attention.has_nan_guard};
    if (layer.attention.is_causal) attention.causal_offset = past;
    if (layer.inputs.size() > kMask) {
      Dims scores = attention.queries.dims;
      scores.back() = attention.keys.length();
      const View mask = with_rank(tensors_[layer.inputs[kMask]], scores.size());
      scores[0] = mask.dims[0];
      attention.mask = mask.broadcast(scores);
    }
    add_attention(schedule_, attention);
  }

  void lower_upsampling(const Layer& layer) {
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

  void lower_roi_align(const Layer& layer) {
    const View images = tensors_.read_rows(layer.inputs[0], kChannelsLast);
    const Place boxes = tensors_.read_dense(layer.inputs[1], {0, 1}).view.place;
    const Place numbers = tensors_.read_dense(layer.inputs[2], {0}).view.place;
    add_roi_align(schedule_, layer.node, images, boxes, numbers,
                  tensors_.write_rows(layer.output, kChannelsLast));
  }

  void lower_elementwise(const Layer& layer) {
    const View output = tensors_.write_like_inputs(layer);
    std::vector<View> inputs;
    inputs.reserve(layer.inputs.size());
    for (const Value& input : layer.inputs) {
      if (input.type() == TANDEM_BOOL) {
        const View condition = schedule_.add_temporary(graph_.dims[input], tensors_[input].order());
        add_number_loops(schedule_, "cast", cast_loops(TANDEM_BOOL, TANDEM_FLOAT32),
                         std::array{tensors_.typed(input)}, {condition, TANDEM_FLOAT32});
        inputs.push_back(condition.broadcast(output.dims));
        continue;
      }
      const bool is_statistic = layer.op == Op::kBatchNorm && !inputs.empty();
      inputs.push_back(is_statistic ? tensors_.read_rows(input, {0})
                                    : tensors_[input].broadcast(output.dims));
    }
    if (layer.op == Op::kFunction && layer.chain.empty()) {
      add_activation(schedule_, layer.activation, inputs[0], output);
    } else if (layer.op == Op::kBatchNorm) {
      add_batch_norm(schedule_, inputs, layer.epsilon, layer.activation, output);
    } else {
      std::vector<ChainLink> chain;
      chain.reserve(layer.chain.size());
      for (const common::Link& link : layer.chain) {
        chain.push_back({arithmetic_of(link.op),
                         link.operand ? tensors_[*link.operand].broadcast(output.dims) : View{},
                         link.is_reversed, link.activation});
      }
      add_arithmetic(schedule_, arithmetic_of(layer.op), std::move(inputs), layer.activation,
                     output, chain);
    }
  }

  void lower_numbers(const Layer& layer) {
    const View output = tensors_.write_like_inputs(layer);
    std::array<TypedView, 3> inputs;
    for (size_t i = 0; i < layer.inputs.size(); ++i)
      inputs[i] = {tensors_[layer.inputs[i]].broadcast(output.dims), layer.inputs[i].type()};
    if (layer.op == Op::kCast && inputs[0].type == TANDEM_FLOAT32 &&
        layer.output.type() == TANDEM_UINT8)
      return add_cast_to_uint8(schedule_, inputs[0].view, output);
    const bool may_divide = layer.op == Op::kDiv || layer.op == Op::kMod || layer.op == Op::kPow;
    add_number_loops(schedule_, layer.op == Op::kCast ? "cast" : "arithmetic", number_loops(layer),
                     std::span(inputs).first(layer.inputs.size()), {output, layer.output.type()},
                     may_divide ? layer.node.name() : "");
  }

  void lower_scatter(const Layer& layer) {
    const TypedView target{tensors_.write_elements(layer.output, tensors_[layer.inputs[0]].order()),
                           layer.output.type()};
    tensors_.copy(layer.inputs[0], target.view);
    add_scatter_elements(schedule_, target, layer.axis, tensors_.typed(layer.inputs[1]),
                         tensors_[layer.inputs[2]],
                         layer.reduction ? scatter_update(*layer.reduction, target.type) : nullptr,
                         std::string(layer.node.name()));
  }

  /// In an open graph, a view of a constant may change with the shape, and so cannot be packed
  /// once.
  void alias(const Layer& layer, View view) {
    if (partition_.is_open_) view.place = schedule_.as_variable(view.place);
    tensors_.alias(layer.output, view);
    // At once, so that the tensor which it views need not live to the end.
    if (graph_.is_output(layer.output)) tensors_.deliver(layer.output);
  }

  void lower_reshape(const Layer& layer) {
    const View input = tensors_[layer.inputs[0]];
    const Dims& dims = graph_.dims[layer.output];
    std::optional<View> view = input.reshaped(dims);
    if (!view) {
      view =
          tensors_.read_dense(layer.inputs[0], dense_order(input.dims.size())).view.reshaped(dims);
    }
    alias(layer, *view);
  }

  void lower_slice(const Layer& layer) {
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

  void lower_gather(const Layer& layer) {
    const size_t rank = graph_.dims[layer.inputs[0]].size();
    const size_t output_rank = graph_.dims[layer.output].size();
    // A list of indices keeps the rank, so the data can keep its layout.
    const bool keeps_layout = layer.op == Op::kGather && rank == output_rank;
    const Dims order = keeps_layout ? tensors_[layer.inputs[0]].order() : dense_order(rank);
    const auto axis = static_cast<size_t>(std::ranges::find(order, layer.axis) - order.begin());
    const TypedView input = tensors_.read_dense(layer.inputs[0], order);
    const View output =
        tensors_.write_dense(layer.output, keeps_layout ? order : dense_order(output_rank));
    const auto add = layer.op == Op::kGather ? add_gather : add_gather_elements;
    add(schedule_, input, axis, tensors_.typed(layer.inputs[1]), output,
        std::string(layer.node.name()));
  }

  void lower_layer(const Layer& layer) {
    if (computes_bytes(layer)) return quantised_.lower(layer);
    if (layer.has(common::kReduction)) return lower_reduction(layer);
    if (uses_number_loops(layer)) return lower_numbers(layer);
    if (layer.op == Op::kMul && lower_gate(layer)) return;
    const View& input = tensors_[layer.inputs[0]];
    switch (layer.op) {
      case Op::kConv: return lower_convolution(layer);
      case Op::kGemm:
      case Op::kMatMul: return lower_matrix_product(layer);
      case Op::kBlockMatMul:
        return lower_block_products(graph_, tensors_, schedule_, layer,
                                    {[this](size_t i) { return is_ready(i); },
                                     [this](size_t i) -> const Layer& { return take(i); }});
      case Op::kBlockGather: return lower_block_gather(tensors_, schedule_, layer);
      case Op::kMaxPool: return lower_sliding(layer, Reduction::kMax);
      case Op::kAveragePool: return lower_sliding(layer, Reduction::kMean);
      case Op::kLrn: return lower_along_axis(layer, 1);
      case Op::kTopK:
      case Op::kCumSum:
      case Op::kCumProd:
      case Op::kSoftmax: return lower_along_axis(layer, layer.axis);
      case Op::kScatterElements: return lower_scatter(layer);
      case Op::kAttention: return lower_attention(layer);
      case Op::kRmsNorm:
      case Op::kLayerNorm: return lower_layer_norm(layer);
      case Op::kRecurrence: return lower_recurrence(layer);
      case Op::kConvTranspose:
      case Op::kResize: return lower_upsampling(layer);
      case Op::kRoiAlign: return lower_roi_align(layer);
      case Op::kConcat: return tensors_.concatenate(layer);
      case Op::kReshape: return lower_reshape(layer);
      case Op::kSlice: return lower_slice(layer);
      case Op::kGather:
      case Op::kGatherElements: return lower_gather(layer);
      case Op::kBitCast: return alias(layer, input);
      case Op::kTranspose: return alias(layer, input.permuted(layer.permutation));
      case Op::kExpand: return alias(layer, input.broadcast(graph_.dims[layer.output]));
      case Op::kPad:
        return add_pad(schedule_, input, layer.pads.first(input.rank()), layer.fill,
                       tensors_.write_elements(layer.output, input.order()));

      default: return lower_elementwise(layer);
    }
  }

  Schedule& schedule_;
  const Partition& partition_;
  const CpuGraph& graph_;
  TensorPlaces tensors_;
  QuantisedLowering quantised_;
  std::vector<bool> lowered_;
};

Partition::Partition(const sdk::Graph& graph, const sdk::OpenShapes* open, bool allow_winograd,
                     const Schedule& schedule)
    : is_open_(open != nullptr),
      allow_winograd_(allow_winograd),
      graph_(graph),
      winograd_(allow_winograd ? choose_winograd(schedule, graph_, open)
                               : WinogradPlans(graph.node_count())),
      flips_(choose_flips(graph_, schedule.integers().native_flip)),
      tables_(graph) {}

void Partition::reshape(const sdk::Graph& graph) {
  if (!graph_.reshape(graph)) graph_ = CpuGraph(graph);
}

void Partition::lower(Schedule& schedule) {
  schedule.reserve(graph_.layers.size(), graph_.source.value_count());
  Lowering(*this, schedule).run();
}

}  // namespace tandem::simd
