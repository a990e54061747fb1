// Two passes. The first gives each shared layer an axis: a product has its own, and the layers
// around it take that over. The second goes backwards, and has each device compute what its later
// parts read. Where those ranges would overlap too far, the layer is cut by the shares instead, and
// the devices meet to exchange the parts.

#include "sharing/division.hpp"

#include <cmath>
#include <map>
#include <utility>

#include "backends/device.hpp"
#include "sharing/notation.hpp"

namespace tandem::sharing {
namespace {

using graph::NodeId;
using graph::ValueId;

class Divider {
 public:
  Divider(const graph::Graph& graph, const std::vector<partition::Choice>& choices)
      : graph_(graph), uses_(graph), choices_(choices), divisions_(graph.nodes.size()) {}

  std::vector<Division> divide() && {
    const auto count = static_cast<NodeId>(graph_.nodes.size());
    for (NodeId id = 0; id < count; ++id) {
      follow_inputs(id);
      if (is_heavy(graph_.nodes[id])) choose_own_axis(id);
    }
    for (NodeId id = count; id-- > 0;) follow_readers(id);
    for (NodeId id = 0; id < count; ++id) follow_inputs(id);
    for (NodeId id = count; id-- > 0;) make_parts(id);
    return std::move(divisions_);
  }

 private:
  const Plan::Sharing& sharing(NodeId id) const { return choices_[id].sharing; }
  const graph::Value& result(NodeId id) const { return graph_.values[graph_.nodes[id].outputs[0]]; }
  bool is_read(ValueId value) const {
    return uses_.is_output[value] || !uses_.readers[value].empty();
  }
  bool in_one_run(NodeId a, NodeId b) const {
    return sharing(a).by == sharing(b).by && sharing(a).shares == sharing(b).shares;
  }

  // ---- Axes ----

  bool lacks_an_axis(NodeId id) const {
    const auto further = std::span(graph_.nodes[id].outputs).subspan(1);
    return sharing(id).shares.size() > 1 && !divisions_[id].rule &&
           std::ranges::none_of(further, [&](ValueId value) { return is_read(value); });
  }

  std::optional<AxisRule> rule_along(NodeId id, int axis) const {
    std::optional<AxisRule> rule = rule_for(graph_, graph_.nodes[id], axis);
    return rule && result(id).shape[axis] > rule->granule ? rule : std::nullopt;
  }

  /// Whether the layer takes only some of its input along the axis, as a Slice does.
  bool selects(NodeId id, const AxisRule& rule) const {
    const graph::Node& node = graph_.nodes[id];
    return node.is("Slice") &&
           graph_.values[node.inputs[0]].shape[rule.axis] != result(id).shape[rule.axis];
  }

  void follow_inputs(NodeId id) {
    const graph::Node& node = graph_.nodes[id];
    for (int axis = 0; axis < std::ssize(result(id).shape) && lacks_an_axis(id); ++axis) {
      const std::optional<AxisRule> rule = rule_along(id, axis);
      // Channels that are split into heads are left to the attention, which may group the heads.
      if (!rule || selects(id, *rule) || (node.is("Reshape") && rule->inputs[0].times > 1))
        continue;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId source = uses_.producer[node.inputs[i]];
        if (source != graph::kNoNode && sharing(source).by == sharing(id).by &&
            divisions_[source].rule && divisions_[source].rule->axis == rule->inputs[i].axis)
          divisions_[id].rule = rule;
      }
    }
  }

  void choose_own_axis(NodeId id) {
    if (!lacks_an_axis(id)) return;
    const graph::Node& node = graph_.nodes[id];
    const int last = static_cast<int>(result(id).shape.size()) - 1;
    int axis = 0;
    if (sharing(id).by == kByRows) axis = last - 1;
    if (sharing(id).by == kByChannels)
      axis = is_convolution(node) || node.is("Attention") ? 1 : last;
    // The guard gives larger sizes a variant in which the layer is divided.
    if (result(id).dims()[axis] > 1) divisions_[id].rule = rule_along(id, axis);
  }

  void follow_readers(NodeId id) {
    if (!lacks_an_axis(id)) return;
    const ValueId value = graph_.nodes[id].outputs[0];
    int axis = kWhole;
    for (const NodeId reader : uses_.readers[value]) {
      const graph::Node& node = graph_.nodes[reader];
      const std::optional<AxisRule>& rule = divisions_[reader].rule;
      if (!rule && node.has(graph::Trait::kRearranges)) continue;
      if (!rule || selects(reader, *rule)) return;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != value) continue;
        const int wanted = rule->inputs[i].axis;
        if (wanted == kWhole || (axis != kWhole && axis != wanted)) return;
        axis = wanted;
      }
    }
    divisions_[id].rule = rule_along(id, axis);
  }

  // ---- Ranges ----

  /// For each device of the layer's run, the range that covers all that it reads of the result.
  struct Demand {
    std::map<std::string, Range> ranges;
    bool has_other_readers = false;
  };

  Demand demand_for(NodeId id) const {
    const std::optional<AxisRule>& rule = divisions_[id].rule;
    const Range all{0, rule ? result(id).dims()[rule->axis] : 1};
    Demand demand;
    const auto add = [&](const std::string& device, const Region& need) {
      const Range& range = rule && need.axis == rule->axis ? need.range : all;
      Range& hull = demand.ranges.try_emplace(device, range).first->second;
      hull = {min(hull.begin, range.begin), max(hull.end, range.end)};
    };
    for (const ValueId value : graph_.nodes[id].outputs) {
      demand.has_other_readers |= uses_.is_output[value];
      for (const NodeId reader : uses_.readers[value]) {
        demand.has_other_readers |= !in_one_run(id, reader);
        const std::vector<ValueId>& inputs = graph_.nodes[reader].inputs;
        for (const Part& part : divisions_[reader].parts) {
          for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (inputs[i] == value) add(part.device, part.needs[i]);
          }
        }
      }
    }
    return demand;
  }

  std::vector<Part> cut_by_shares(NodeId id) const {
    constexpr std::int64_t kDenominator = 256;
    // Parts of whole vectors waste no lanes.
    constexpr std::int64_t kLanes = 16;
    const AxisRule& rule = *divisions_[id].rule;
    const graph::Dim extent = result(id).dims()[rule.axis];
    const bool in_vectors = sharing(id).by == kByChannels && extent.sample() >= 8 * kLanes &&
                            kLanes % rule.granule == 0;
    const std::int64_t step = in_vectors ? kLanes : rule.granule;
    std::vector<Part> parts;
    graph::Dim begin = 0;
    double sum = 0;
    for (const Plan::Share& share : sharing(id).shares) {
      sum += share.fraction;
      const std::int64_t numerator = std::llround(sum * kDenominator);
      graph::Dim end =
          (extent * numerator + kDenominator / 2 * step) / (kDenominator * step) * step;
      if (&share == &sharing(id).shares.back() || end >= extent) end = extent;
      if (end <= begin) continue;
      parts.push_back({share.device, {begin, end}});
      begin = end;
    }
    return parts;
  }

  std::vector<Part> cut_by_demand(NodeId id, const Demand& demand) const {
    const std::int64_t granule = divisions_[id].rule ? divisions_[id].rule->granule : 1;
    std::vector<Part> parts;
    for (const Plan::Share& share : sharing(id).shares) {
      const auto found = demand.ranges.find(share.device);
      if (found == demand.ranges.end()) continue;
      const auto& [begin, end] = found->second;
      parts.push_back(
          {share.device, {begin / granule * granule, (end + granule - 1) / granule * granule}});
    }
    return parts;
  }

  bool is_within_overlap(NodeId id, const std::vector<Part>& parts) const {
    for (std::size_t i = 1; i < parts.size(); ++i) {
      const std::int64_t twice = parts[i - 1].range.end.sample() - parts[i].range.begin.sample();
      if (std::cmp_greater(twice, sharing(id).overlap)) return false;
    }
    return parts.size() > 1;
  }

  void make_parts(NodeId id) {
    const graph::Node& node = graph_.nodes[id];
    Division& division = divisions_[id];
    if (!sharing(id).shares.empty() && node.domain.empty()) {
      const Demand demand = demand_for(id);
      division.parts = cut_by_demand(id, demand);
      // A view costs nothing, so the devices meet before it, where the data lies as it was written.
      const bool suffices = !demand.has_other_readers && !division.parts.empty() &&
                            (is_view(node) || is_within_overlap(id, division.parts));
      division.tiles = division.rule && !suffices;
      if (division.tiles) division.parts = cut_by_shares(id);
    }
    if (division.parts.empty()) division.parts = {{choices_[id].device->name()}};
    for (Part& part : division.parts) {
      part.needs.resize(node.inputs.size());
      if (!division.rule) continue;
      part.needs = needs_of(graph_, node, *division.rule, part.range);
      part.portion = static_cast<double>(part.range.size().sample()) /
                     static_cast<double>(result(id).shape[division.rule->axis]);
    }
  }

  const graph::Graph& graph_;
  const graph::Uses uses_;
  const std::vector<partition::Choice>& choices_;
  std::vector<Division> divisions_;
};

}  // namespace

std::vector<Division> divide(const graph::Graph& graph,
                             const std::vector<partition::Choice>& choices) {
  return Divider(graph, choices).divide();
}

}  // namespace tandem::sharing
