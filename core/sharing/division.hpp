// Which range of each shared layer each device computes, and where the devices meet.
#pragma once

#include <string>
#include <vector>

#include "partition/choice.hpp"
#include "sharing/axis_rules.hpp"

namespace tandem::sharing {

struct Part {
  std::string device;
  Range range{};
  std::vector<Region> needs{};  ///< One for each input.
  double portion = 1;           ///< Of the layer's work, at the sample sizes.
};

struct Division {
  /// Without one, each part is the whole layer.
  std::optional<AxisRule> rule;
  std::vector<Part> parts;
  /// Whether the parts follow each other without gap or overlap, for any device to read. Otherwise
  /// each holds all that its own device reads.
  bool tiles = false;
};

/// One for each node. In an open graph it records guards, such as that no part is empty.
std::vector<Division> divide(const graph::Graph& graph,
                             const std::vector<partition::Choice>& choices);

}  // namespace tandem::sharing
