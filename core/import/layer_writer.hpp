// Writes one layer of a user's network as core operators. Every front end goes through it.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.hpp"

namespace tandem {

class UniqueNames {
 public:
  bool contains(const std::string& name) const { return uses_.contains(name); }
  /// `wanted` if it is free, or else with "_2", "_3"... after it.
  std::string claim(const std::string& wanted);

 private:
  std::unordered_map<std::string, std::size_t> uses_;
};

class LayerWriter {
 public:
  /// `name` is already claimed in `names`.
  LayerWriter(graph::Graph& graph, UniqueNames& names, std::string name);

  const std::string& name() const { return name_; }
  Shape shape(graph::ValueId value) const { return graph_.values[value].shape; }

  graph::ValueId add(std::string op, std::vector<graph::ValueId> inputs,
                     graph::Attributes attributes = {});
  graph::ValueId scalar(float value);
  /// Adds nothing if `value` has that shape.
  graph::ValueId reshape(graph::ValueId value, const Shape& shape);
  /// `value` times `factor`; adds nothing for 1.
  graph::ValueId scale(graph::ValueId value, float factor);

  /// Leaves the layer's name on its first node that computes. Its other nodes become "NAME/Op" and
  /// answer to the layer's pins. A layer that added no node is recorded as removed.
  void finish();

 protected:
  graph::Graph& graph_;

 private:
  UniqueNames& names_;
  std::string name_;
  std::size_t first_node_;
};

}  // namespace tandem
