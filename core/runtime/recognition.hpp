// Joins the layers that spell out Attention or RMSNormalization, where the devices gain from that.
#pragma once

#include <string_view>
#include <tandem/config.hpp>

#include "backends/registry.hpp"
#include "graph/graph.hpp"

namespace tandem {

/// Layers stay apart if a setting or the saved plan tells them apart, if no device takes the joined
/// layer, or if one that could run them declines it.
void join_transformer_layers(graph::Graph& graph, const Config& config, std::string_view saved_plan,
                             backends::Registry& registry);

}  // namespace tandem
