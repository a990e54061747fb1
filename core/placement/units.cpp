#include "placement/units.hpp"

#include <algorithm>
#include <map>

#include "backends/registry.hpp"
#include "base/elements.hpp"
#include "graph/operators.hpp"

namespace tandem::placement {
namespace {

using graph::NodeId;
using graph::ValueId;

/// The layer before, if this one is an activation or the like that every device fuses into it.
NodeId fused_into(const graph::Graph& graph, const graph::Uses& uses, const graph::Node& node) {
  std::vector<ValueId> computed;
  for (const ValueId id : node.inputs) {
    if (id != graph::kNoValue && !graph.values[id].constant) computed.push_back(id);
  }
  if (!node.domain.empty() || computed.size() != 1) return graph::kNoNode;
  const ValueId input = computed[0];
  const std::size_t elements = element_count(graph.values[input].shape);
  const bool is_light = element_count(graph.values[node.outputs[0]].shape) == elements &&
                        estimate_work(graph, node) <= 2.0 * static_cast<double>(elements);
  const bool is_only_reader = uses.readers[input].size() == 1 && !uses.is_output[input];
  return is_light && is_only_reader ? uses.producer[input] : graph::kNoNode;
}

}  // namespace

Units::Units(const graph::Graph& graph, const std::vector<partition::Choice>& listed,
             const std::deque<DeviceCosts>& costs,
             const std::vector<partition::DevicePtr>& eligible)
    : graph_(graph), uses_(graph), costs_(costs) {
  std::vector<std::vector<bool>> open_to_node(graph.nodes.size(), std::vector<bool>(costs.size()));
  for (std::size_t device = 0; device < costs.size(); ++device) {
    const partition::DevicePtr& handle = costs[device].device();
    if (backends::is_reference(*handle) || std::ranges::count(eligible, handle) == 0) continue;
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      open_to_node[id][device] = !listed[id].is_fixed && costs[device].answer(id).supported;
    }
  }

  // A plugin's group is a unit if its layers follow each other, which keeps units in running order.
  const auto is_grouped_with_previous = [&](NodeId id) {
    return id != 0 && !listed[id].is_fixed && !listed[id - 1].is_fixed &&
           std::ranges::any_of(costs, [&](const DeviceCosts& device) {
             return device.answer(id).group != 0 &&
                    device.answer(id).group == device.answer(id - 1).group;
           });
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    std::vector<bool>& open = open_to_node[id];
    if (std::ranges::count(open, true) == 0) open[number_of(listed[id].device)] = true;

    const NodeId before =
        is_grouped_with_previous(id) ? id - 1 : fused_into(graph, uses_, graph.nodes[id]);
    const bool joins = before != graph::kNoNode && open_[unit_of_[before]] == open &&
                       (before + 1 != id || unit_of_[before] + 1 == members_.size() ||
                        !is_grouped_with_previous(id));
    if (!joins) {
      members_.emplace_back();
      open_.push_back(open);
    }
    unit_of_.push_back(joins ? unit_of_[before] : members_.size() - 1);
    members_[unit_of_.back()].push_back(id);
  }
}

std::size_t Units::number_of(const partition::DevicePtr& device) const {
  return std::ranges::find_if(
             costs_,
             [&](const DeviceCosts& known) { return known.device()->name() == device->name(); }) -
         costs_.begin();
}

bool Units::has_a_choice() const {
  return std::ranges::any_of(open_,
                             [](const auto& open) { return std::ranges::count(open, true) > 1; });
}

CostModel Units::model() const {
  CostModel model;
  std::map<std::string, std::uint32_t> resources;
  for (const DeviceCosts& costs : costs_) {
    model.devices.push_back(costs.links());
    model.devices.back().resource =
        resources.try_emplace(costs.device()->hardware(), resources.size()).first->second;
  }

  model.units.resize(members_.size(), {std::vector<double>(costs_.size())});
  std::vector<std::uint32_t> value_of(graph_.values.size());
  const auto add_value = [&](ValueId id, std::uint32_t producer) {
    value_of[id] = model.add_value(producer, static_cast<double>(graph_.values[id].bytes()));
    model.values.back().is_output = uses_.is_output[id];
  };
  for (const graph::Port& port : graph_.inputs) add_value(port.value, kCaller);
  for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
    const std::uint32_t unit = unit_of_[id];
    for (std::size_t device = 0; device < costs_.size(); ++device) {
      model.units[unit].cost[device] +=
          open_[unit][device] ? costs_[device].nanoseconds(id) : kNever;
    }
    for (const ValueId input : graph_.nodes[id].inputs) {
      if (input == graph::kNoValue || graph_.values[input].constant) continue;
      if (model.values[value_of[input]].producer != unit) model.connect(value_of[input], unit);
    }
    for (const ValueId output : graph_.nodes[id].outputs) add_value(output, unit);
  }
  return model;
}

void Units::correct(CostModel& model, const Assignment& assignment,
                    const std::vector<backends::StepTime>& steps) const {
  const auto known = [&](NodeId id) {
    return costs_[assignment[unit_of_[id]]].nanoseconds(id) + 1;
  };
  std::map<std::uint32_t, double> times;
  double unshared = 0;
  for (const backends::StepTime& step : steps) {
    unshared += step.nanoseconds;  // A step without layers counts towards the next.
    if (step.nodes.empty()) continue;
    double total = 0;
    for (const NodeId id : step.nodes) total += known(id);
    for (const NodeId id : step.nodes) times[unit_of_[id]] += unshared * known(id) / total;
    unshared = 0;
  }
  for (const auto& [unit, time] : times) model.units[unit].cost[assignment[unit]] = time;
}

std::vector<Sharer> Units::sharers(const CostModel& model) const {
  std::vector<Sharer> sharers;
  for (std::size_t device = 0; device < costs_.size(); ++device) {
    Sharer& sharer =
        sharers.emplace_back(Sharer{costs_[device].device()->name(), model.devices[device]});
    double measured = 1;
    double scaled = 1;
    for (const CostModel::Unit& unit : model.units)
      scaled += unit.cost[device] == kNever ? 0 : unit.cost[device];
    for (NodeId id = 0; id < unit_of_.size(); ++id) {
      const bool has_a_choice = std::ranges::count(open_[unit_of_[id]], true) > 1;
      const double time = is_open_to(id, device) ? costs_[device].nanoseconds(id) : 0;
      measured += time;
      sharer.layer_ns.push_back(is_open_to(id, device) && has_a_choice ? time : kNever);
    }
    sharer.step_scale = scaled / measured;
    for (double& time : sharer.layer_ns) time *= sharer.step_scale;
  }
  return sharers;
}

std::vector<partition::DevicePtr> Units::devices(const Assignment& assignment) const {
  std::vector<partition::DevicePtr> devices;
  devices.reserve(unit_of_.size());
  for (const std::uint32_t unit : unit_of_) devices.push_back(costs_[assignment[unit]].device());
  return devices;
}

Assignment Units::assignment(const std::vector<partition::Choice>& choices) const {
  Assignment assignment;
  for (const auto& nodes : members_) assignment.push_back(number_of(choices[nodes[0]].device));
  return assignment;
}

}  // namespace tandem::placement
