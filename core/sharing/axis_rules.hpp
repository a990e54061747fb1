// For each operator, what a range along one axis of its result needs of its inputs.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::sharing {

/// In place of an axis: all of a tensor.
constexpr int kWhole = -1;

struct Range {
  graph::Dim begin;
  graph::Dim end;

  graph::Dim size() const { return end - begin; }
};

struct Region {
  int axis = kWhole;
  Range range{};
};

struct AxisRule {
  /// A range of the result needs that range times `times` over `over`, plus `shift`, of the input.
  struct Input {
    int axis = kWhole;
    std::int64_t times = 1;
    std::int64_t over = 1;
    graph::Dim shift{};
  };

  int axis = kWhole;
  std::vector<Input> inputs;
  std::int64_t granule = 1;  ///< A range starts and ends at a multiple of this.
  bool slides = false;       ///< The first input is read through a window instead.
};

/// Unset if the layer cannot compute a range of that axis by itself. It records no guard.
std::optional<AxisRule> rule_for(const graph::Graph& graph, const graph::Node& node, int axis);

/// One for each input.
std::vector<Region> needs_of(const graph::Graph& graph, const graph::Node& node,
                             const AxisRule& rule, const Range& range);

/// The attributes with which the layer computes that range from just those regions.
graph::Attributes narrowed_attributes(const graph::Graph& graph, const graph::Node& node,
                                      const AxisRule& rule, const Range& range);

bool is_convolution(const graph::Node& node);
/// Whether it is a convolution, a matrix product or attention, which are what is worth dividing.
bool is_heavy(const graph::Node& node);
/// Whether a device can usually run it without moving any data.
bool is_view(const graph::Node& node);

}  // namespace tandem::sharing
