// The planner's view of a graph: the layers that move together, and the devices open to them.
#pragma once

#include <deque>
#include <vector>

#include "placement/costs.hpp"
#include "placement/share_search.hpp"

namespace tandem::placement {

class Units {
 public:
  /// `listed` is the placement by pins, hints and order. It stands for the layers that those fix,
  /// and for any that no `eligible` device but the reference takes.
  Units(const graph::Graph& graph, const std::vector<partition::Choice>& listed,
        const std::deque<DeviceCosts>& costs, const std::vector<partition::DevicePtr>& eligible);

  /// Whether any unit can run on more than one device.
  bool has_a_choice() const;
  std::uint32_t unit_of(graph::NodeId id) const { return unit_of_[id]; }
  bool is_open_to(graph::NodeId id, std::size_t device) const {
    return open_[unit_of_[id]][device];
  }

  /// From the costs as they are now. Devices are numbered as those.
  CostModel model() const;
  /// Replaces the costs of units on their devices with their shares of these steps.
  void correct(CostModel& model, const Assignment& assignment,
               const std::vector<backends::StepTime>& steps) const;
  /// Each device with its layers' times, scaled as they are in `model`.
  std::vector<Sharer> sharers(const CostModel& model) const;
  /// A device for each node.
  std::vector<partition::DevicePtr> devices(const Assignment& assignment) const;
  /// The reverse, with a unit going where its first layer does.
  Assignment assignment(const std::vector<partition::Choice>& choices) const;

 private:
  std::size_t number_of(const partition::DevicePtr& device) const;

  const graph::Graph& graph_;
  const graph::Uses uses_;
  const std::deque<DeviceCosts>& costs_;
  std::vector<std::vector<graph::NodeId>> members_;
  std::vector<std::uint32_t> unit_of_;
  std::vector<std::vector<bool>> open_;
};

}  // namespace tandem::placement
