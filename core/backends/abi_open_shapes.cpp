#include "backends/abi_open_shapes.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "graph/symbols.hpp"

namespace tandem::backends {

AbiOpenShapes::AbiOpenShapes(const graph::Graph& graph) {
  graph::Symbols* const symbols = graph.symbols.get();
  for (const graph::Value& value : graph.values) {
    std::vector<std::uint32_t>& axes = axes_.emplace_back(value.shape.size());
    for (std::size_t i = 0; i < value.open_dims.size(); ++i)
      axes[i] = number_of(value.open_dims[i], symbols);
  }
  // The plugin is told only of the axes' dimensions, since an attribute's may be below 1.
  const auto dimension_count = static_cast<std::uint32_t>(dimensions_.size());
  for (const graph::Node& node : graph.nodes) {
    std::vector<std::uint32_t>& are_open = attributes_.emplace_back();
    for (const auto& attribute : node.attributes) {
      are_open.push_back(0);
      const auto* open = std::get_if<graph::OpenInts>(&attribute.second);
      if (open == nullptr) continue;
      for (const graph::Dim& dim : open->dims) {
        if (number_of(dim, symbols) != 0) are_open.back() = 1;
      }
    }
  }
  for (const TandemOpenDimension& dimension : dimensions_) dimension_table_.push_back(&dimension);
  for (const auto& row : axes_) axis_table_.push_back(row.data());
  for (const auto& row : attributes_) attribute_table_.push_back(row.data());
  abi_ = {.size = sizeof abi_,
          .dimension_count = dimension_count,
          .dimensions = dimension_table_.data(),
          .axes = axis_table_.data(),
          .attributes = attribute_table_.data()};
}

std::uint32_t AbiOpenShapes::number_of(const graph::Dim& dim, graph::Symbols* symbols) {
  if (dim.expression() == nullptr) return 0;
  // Guards that came after the expression may have fixed it, or made it equal to another.
  const graph::Dim simplest = symbols->simplified(dim);
  if (simplest.expression() == nullptr) return 0;
  const auto [entry, is_new] =
      numbers_.try_emplace(simplest.expression(), static_cast<std::uint32_t>(numbers_.size() + 1));
  if (is_new) {
    constexpr auto kMost = static_cast<double>(kMaxElements);
    const graph::Bounds bounds = symbols->bounds(simplest);
    variables_.push_back(dim);
    dimensions_.push_back({.size = sizeof(TandemOpenDimension),
                           .min = static_cast<std::int64_t>(std::clamp(bounds.low, 1.0, kMost)),
                           .max = bounds.high < kMost
                                      ? static_cast<std::int64_t>(std::max(bounds.high, 1.0))
                                      : INT64_MAX});
  }
  return entry->second;
}

}  // namespace tandem::backends
