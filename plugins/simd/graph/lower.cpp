#include "simd/graph/lower.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "simd/graph/cpu_graph.hpp"
#include "simd/graph/lower_blocks.hpp"
#include "simd/graph/lower_movement.hpp"
#include "simd/graph/lower_products.hpp"
#include "simd/graph/lower_quantised.hpp"
#include "simd/graph/methods.hpp"
#include "simd/graph/tensor_places.hpp"
#include "simd/steps/attention.hpp"
#include "simd/steps/elementwise.hpp"
#include "simd/steps/normalize.hpp"
#include "simd/steps/number_rows.hpp"
#include "simd/steps/numbers.hpp"
#include "simd/steps/outlet.hpp"
#include "simd/steps/recurrence.hpp"
#include "simd/steps/roi_align.hpp"
#include "simd/steps/sliding.hpp"

namespace tandem::simd {
namespace {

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
        graph_(partition.graph_),
        tensors_(graph_, partition.tables_, schedule),
        products_(graph_, partition.winograd_, partition.allow_winograd_, tensors_, schedule,
                  later_),
        movement_(graph_, tensors_, schedule, partition.is_open_),
        quantised_(graph_, partition.flips_, tensors_, schedule, partition.is_open_),
        lowered_(graph_.layers.size()) {}

  void run(StepRecord& record) {
    record.start(schedule_);
    for (size_t i = 0; i < graph_.layers.size(); ++i) {
      if (lowered_[i]) continue;
      schedule_.begin_step();
      record.begin_step(graph_, i, tensors_);
      lower_layer(take(i));
      record.end_step(graph_, tensors_, schedule_);
    }
    record.finish(graph_, tensors_, schedule_);
    tensors_.deliver_outputs();
    Outlet::drop_unread_floats(schedule_);
  }

  bool replay(const StepRecord& record, Schedule& earlier) {
    const auto lower = [this](size_t i) { lower_layer(take(i)); };
    if (!record.replay(graph_, tensors_, earlier, schedule_, lower)) return false;
    tensors_.deliver_outputs();
    return true;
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

  void lower_layer(const Layer& layer) {
    if (computes_bytes(layer)) return quantised_.lower(layer);
    if (layer.has(common::kReduction)) return lower_reduction(layer);
    if (uses_number_loops(layer)) return lower_numbers(layer);
    if (layer.op == Op::kMul && products_.lower_gate(layer)) return;
    const View& input = tensors_[layer.inputs[0]];
    switch (layer.op) {
      case Op::kConv: return products_.lower_convolution(layer);
      case Op::kGemm:
      case Op::kMatMul: return products_.lower_matrix_product(layer);
      case Op::kBlockMatMul:
        return lower_block_products(graph_, tensors_, schedule_, layer, later_);
      case Op::kBlockGather: return lower_block_gather(tensors_, schedule_, layer);
      case Op::kMaxPool: return products_.lower_sliding(layer, Reduction::kMax);
      case Op::kAveragePool: return products_.lower_sliding(layer, Reduction::kMean);
      case Op::kLrn: return lower_along_axis(layer, 1);
      case Op::kTopK:
      case Op::kCumSum:
      case Op::kCumProd:
      case Op::kSoftmax: return lower_along_axis(layer, layer.axis);
      case Op::kScatterElements: return movement_.lower_scatter(layer);
      case Op::kAttention: return lower_attention(layer);
      case Op::kRmsNorm:
      case Op::kLayerNorm: return lower_layer_norm(layer);
      case Op::kRecurrence: return lower_recurrence(layer);
      case Op::kConvTranspose:
      case Op::kResize: return products_.lower_upsampling(layer);
      case Op::kRoiAlign: return lower_roi_align(layer);
      case Op::kConcat: return tensors_.concatenate(layer);
      case Op::kReshape: return movement_.lower_reshape(layer);
      case Op::kSlice: return movement_.lower_slice(layer);
      case Op::kGather:
      case Op::kGatherElements: return movement_.lower_gather(layer);
      case Op::kBitCast: return movement_.alias(layer, input);
      case Op::kTranspose: return movement_.alias(layer, input.permuted(layer.permutation));
      case Op::kExpand: return movement_.alias(layer, input.broadcast(graph_.dims[layer.output]));
      case Op::kPad:
        return add_pad(schedule_, input, layer.pads.first(input.rank()), layer.fill,
                       tensors_.write_elements(layer.output, input.order()));

      default: return lower_elementwise(layer);
    }
  }

  Schedule& schedule_;
  const CpuGraph& graph_;
  TensorPlaces tensors_;
  LaterLayers later_{[this](size_t i) { return is_ready(i); },
                     [this](size_t i) -> const Layer& { return take(i); }};
  ProductLowering products_;
  MovementLowering movement_;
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
      tables_(graph),
      record_(graph, open) {}

void Partition::reshape(const sdk::Graph& graph) {
  const bool fusions_hold = graph_.reshape(graph);
  if (!fusions_hold) graph_ = CpuGraph(graph);
  record_.find_changes(graph_);
  if (!fusions_hold) record_.forget();
}

void Partition::lower(Schedule& schedule) {
  schedule.reserve(graph_.layers.size(), graph_.source.value_count());
  Lowering(*this, schedule).run(record_);
}

bool Partition::lower_changes(Schedule earlier, Schedule& schedule) {
  if (!record_.can_replay()) return false;
  schedule.reserve(graph_.layers.size(), graph_.source.value_count());
  return Lowering(*this, schedule).replay(record_, earlier);
}

}  // namespace tandem::simd
