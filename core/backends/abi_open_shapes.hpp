// What may change in an open graph, in the structs of the plugin ABI.
#pragma once

#include <tandem/plugin.h>

#include <map>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::backends {

class AbiOpenShapes {
 public:
  explicit AbiOpenShapes(const graph::Graph& graph);
  AbiOpenShapes(const AbiOpenShapes&) = delete;
  AbiOpenShapes& operator=(const AbiOpenShapes&) = delete;

  const TandemOpenShapes& abi() const { return abi_; }
  /// One for each open dimension. Together they decide all the graph's shapes and attributes.
  const graph::Dims& variables() const { return variables_; }

 private:
  std::uint32_t number_of(const graph::Dim& dim, graph::Symbols* symbols);

  std::map<const graph::Expression*, std::uint32_t> numbers_;
  graph::Dims variables_;
  std::vector<TandemOpenDimension> dimensions_;
  std::vector<std::vector<std::uint32_t>> axes_;
  std::vector<std::vector<std::uint32_t>> attributes_;
  std::vector<const TandemOpenDimension*> dimension_table_;
  std::vector<const std::uint32_t*> axis_table_;
  std::vector<const std::uint32_t*> attribute_table_;
  TandemOpenShapes abi_{};
};

}  // namespace tandem::backends
