// Checks of the settings for a model that has no graph until a request brings a value or a shape.
#pragma once

#include <string_view>

#include "backends/registry.hpp"
#include "graph/source.hpp"

namespace tandem {

/// Throws what the first request would, as far as that does not depend on its shapes.
void check_settings(const graph::Source& source, const Config& config, std::string_view saved_plan,
                    backends::Registry& registry);

}  // namespace tandem
