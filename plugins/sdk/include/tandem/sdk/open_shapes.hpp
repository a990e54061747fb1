// A view of what may change in the graph that the host passes to `compile_open`. It is valid only
// during that call.
#pragma once

#include <tandem/plugin.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tandem/sdk/graph.hpp>

namespace tandem::sdk {

class OpenShapes {
 public:
  OpenShapes(const TandemGraph& graph, const TandemOpenShapes& open)
      : graph_(&graph), open_(&open) {}

  const TandemOpenShapes& abi() const { return *open_; }

  /// 0 for a fixed extent. Axes that share any other number are equal in every shape.
  std::uint32_t dimension(const Value& value, std::size_t axis) const {
    return open_->axes[value.index()][axis];
  }
  bool is_open(const Value& value, std::size_t axis) const { return dimension(value, axis) != 0; }
  bool is_open(const Value& value) const {
    for (std::size_t axis = 0; axis < value.rank(); ++axis) {
      if (is_open(value, axis)) return true;
    }
    return false;
  }
  /// False for an attribute that the node lacks.
  bool is_open(const Node& node, std::string_view attribute) const {
    const TandemNode& raw = *graph_->nodes[node.index()];
    for (std::uint32_t i = 0; i < raw.attribute_count; ++i) {
      if (attribute == raw.attributes[i]->name) return open_->attributes[node.index()][i] != 0;
    }
    return false;
  }

  /// The bounds of an extent, which are equal for a fixed one. `max` is INT64_MAX if none is known.
  std::int64_t min(const Value& value, std::size_t axis) const {
    return is_open(value, axis) ? bounds(value, axis).min : value.dim(axis);
  }
  std::int64_t max(const Value& value, std::size_t axis) const {
    return is_open(value, axis) ? bounds(value, axis).max : value.dim(axis);
  }

 private:
  const TandemOpenDimension& bounds(const Value& value, std::size_t axis) const {
    return *open_->dimensions[dimension(value, axis) - 1];
  }

  const TandemGraph* graph_;
  const TandemOpenShapes* open_;
};

}  // namespace tandem::sdk
