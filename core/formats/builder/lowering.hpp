// Writes the builder's layers as core operators.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tandem/layers.hpp>

#include "formats/layer_writer.hpp"

namespace tandem {

class WeightedLayerWriter : public LayerWriter {
 public:
  using LayerWriter::LayerWriter;

  /// The accessor sees `shape`; the graph gets `graph_shape`, if one is given.
  graph::ValueId weight(std::string_view role, const Accessor& accessor, const Shape& shape,
                        const std::optional<Shape>& graph_shape = {});

  [[noreturn]] void refuse(const std::string& reason) const;
};

graph::ValueId lower_layer(WeightedLayerWriter& writer, graph::ValueId input,
                           const layers::Layer& layer);

}  // namespace tandem
