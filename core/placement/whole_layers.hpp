// Which layers stay whole for the planner, and which give way to their decompositions.
#pragma once

#include <set>
#include <string>
#include <tandem/config.hpp>

#include "graph/custom_results.hpp"

namespace tandem::backends {
class Registry;
}

namespace tandem::placement {

/// Decomposes the layers that no allowed device but `reference` takes whole, and those with a part
/// that a setting names. Their parts can then be rewritten and placed like any other layer. Says
/// whether there were any. If `reference` is the only device, it gets its layers whole.
bool decompose_unclaimed(graph::Graph& graph, const Config& config, backends::Registry& registry);

/// The names that the whole layers of `joined` answer to, for those that no allowed device takes,
/// or that a device declines although it takes their products or reductions in `apart`.
std::set<std::string> find_unwelcome(const graph::Graph& joined, const graph::Graph& apart,
                                     const Config& config, backends::Registry& registry);

/// False if all allowed devices are Tandem's own, which take only core operators.
bool may_take_custom_operators(const Config& config, backends::Registry& registry);

/// Asks the allowed devices in their order, and takes the first answer.
graph::ResultRule result_rule(const Config& config, backends::Registry& registry);

/// Those of the `offered` custom layers that an allowed device takes. Only its own device is asked
/// about a pinned layer, and none about a layer with a pinned part.
std::set<std::string> find_claimed(const graph::Graph& graph, const std::set<std::string>& offered,
                                   const Config& config, backends::Registry& registry);

}  // namespace tandem::placement
