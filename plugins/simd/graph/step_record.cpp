#include "simd/graph/step_record.hpp"

#include <algorithm>
#include <iterator>
#include <span>

namespace tandem::simd {
namespace {

/// Whether its step depends on nothing but its own operands, and decides no other tensor's place.
bool stands_alone(const Layer& layer) {
  return !computes_bytes(layer) &&
         (layer.op == Op::kAttention || layer.op == Op::kGather || layer.has(common::kViewOnly) ||
          layer.has(common::kReduction) || layer.has(common::kElementwise));
}

template <class Visit>
void for_each_tensor(const Layer& layer, const Visit& visit) {
  layer.for_each_operand(visit);
  visit(layer.output);
  for (const Value& output : layer.further_outputs) visit(output);
}

template <class T>
void move_items(std::vector<T>& from, size_t end, std::vector<T>& to) {
  const std::span items = std::span(from).first(end).subspan(to.size());
  to.insert(to.end(), std::make_move_iterator(items.begin()), std::make_move_iterator(items.end()));
}

std::span<const std::int64_t> list_of(const sdk::Graph& graph, std::uint32_t node,
                                      std::uint32_t attribute) {
  const TandemAttribute& list = *graph.abi().nodes[node]->attributes[attribute];
  return {static_cast<const std::int64_t*>(list.data), static_cast<size_t>(list.count)};
}

}  // namespace

StepRecord::StepRecord(const sdk::Graph& graph, const sdk::OpenShapes* open) {
  for (std::uint32_t node = 0; open != nullptr && node < graph.node_count(); ++node) {
    // The result's size shows all that these lists say.
    if (graph.node(node).is("Reshape") || graph.node(node).is("Expand")) continue;
    for (std::uint32_t i = 0; i < graph.abi().nodes[node]->attribute_count; ++i) {
      if (open->abi().attributes[node][i] == 0) continue;
      const std::span list = list_of(graph, node, i);
      open_lists_.push_back({node, i, {list.begin(), list.end()}});
    }
  }
}

std::vector<bool> StepRecord::nodes_with_new_lists(const sdk::Graph& graph) {
  std::vector<bool> is_new(graph.node_count());
  for (auto& [node, attribute, content] : open_lists_) {
    const std::span list = list_of(graph, node, attribute);
    if (std::ranges::equal(list, content)) continue;
    content.assign(list.begin(), list.end());
    is_new[node] = true;
  }
  return is_new;
}

void StepRecord::find_changes(const CpuGraph& graph) {
  const std::vector<bool> has_new_list = nodes_with_new_lists(graph.source);
  std::vector<bool> moves = graph.resized();
  std::vector<bool> changes(graph.layers.size());
  for (size_t i = 0; i < graph.layers.size(); ++i) {
    const Layer& layer = graph.layers[i];
    bool is_changed =
        std::ranges::any_of(layer.nodes, [&](std::uint32_t node) { return has_new_list[node]; });
    for_each_tensor(layer, [&](const Value& tensor) { is_changed |= moves[tensor.index()]; });
    if (!is_changed) continue;
    if (!stands_alone(layer)) return forget();
    changes[i] = true;
    if (layer.has(common::kViewOnly)) moves[layer.output.index()] = true;
  }
  is_complete_ = is_complete_ && changes == layer_changes_ && moves == value_moves_;
  layer_changes_ = std::move(changes);
  value_moves_ = std::move(moves);
}

void StepRecord::forget() {
  is_complete_ = false;
  layer_changes_.clear();
}

void StepRecord::note_fixed(const Value& tensor, const TensorPlaces& tensors,
                            std::vector<FixedView>& views) const {
  if (!value_moves_[tensor.index()] && tensors.exists(tensor))
    views.push_back({tensor.index(), tensors[tensor]});
}

void StepRecord::start(const Schedule& schedule) {
  is_complete_ = false;
  start_ = Lengths(schedule);
  steps_.clear();
  outputs_.clear();
}

void StepRecord::begin_step(const CpuGraph& graph, size_t layer, const TensorPlaces& tensors) {
  if (layer_changes_.empty()) return;
  Step& step = steps_.emplace_back(Step{layer});
  if (!layer_changes_[layer]) return;
  graph.layers[layer].for_each_operand(
      [&](const Value& operand) { note_fixed(operand, tensors, step.before); });
}

void StepRecord::end_step(const CpuGraph& graph, const TensorPlaces& tensors,
                          const Schedule& schedule) {
  if (layer_changes_.empty()) return;
  Step& step = steps_.back();
  step.end = Lengths(schedule);
  if (!layer_changes_[step.layer]) return;
  const Layer& layer = graph.layers[step.layer];
  const bool took_later_layers =
      step.end.nodes != schedule.steps.back().first_node + layer.nodes.size();
  if (took_later_layers) return forget();
  for_each_tensor(layer, [&](const Value& tensor) { note_fixed(tensor, tensors, step.after); });
}

void StepRecord::finish(const CpuGraph& graph, const TensorPlaces& tensors,
                        const Schedule& schedule) {
  // An outlet lets a later step change an earlier one.
  if (layer_changes_.empty() || !schedule.outlets.empty()) return;
  for (const std::uint32_t output : graph.source.outputs())
    note_fixed(graph.source.value(output), tensors, outputs_);
  // Fewer, if a step that stays has taken in a layer that changes.
  is_complete_ = std::ranges::count_if(steps_, [&](const Step& step) {
                   return layer_changes_[step.layer];
                 }) == std::ranges::count(layer_changes_, true);
}

bool StepRecord::replay(const CpuGraph& graph, TensorPlaces& tensors, Schedule& earlier,
                        Schedule& schedule, const std::function<void(size_t)>& lower) const {
  const auto restore = [&](const std::vector<FixedView>& views) {
    for (const auto& [value, view] : views) tensors.alias(graph.source.value(value), view);
  };
  const auto is_as_before = [&](const FixedView& fixed) {
    const Value tensor = graph.source.value(fixed.value);
    const size_t buffer = fixed.view.place.buffer;
    return tensors.exists(tensor) && tensors[tensor] == fixed.view &&
           schedule.buffers[buffer].floats == earlier.buffers[buffer].floats;
  };
  if (Lengths(schedule) != start_) return false;
  for (const Step& step : steps_) {
    schedule.begin_step();
    if (layer_changes_[step.layer]) {
      restore(step.before);
      lower(step.layer);
      if (Lengths(schedule) != step.end || !std::ranges::all_of(step.after, is_as_before))
        return false;
    } else {
      move_items(earlier.buffers, step.end.buffers, schedule.buffers);
      move_items(earlier.phases, step.end.phases, schedule.phases);
      move_items(earlier.step_nodes, step.end.nodes, schedule.step_nodes);
    }
  }
  restore(outputs_);
  return schedule.outlets.empty();
}

}  // namespace tandem::simd
