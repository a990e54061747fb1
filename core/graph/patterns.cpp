#include "graph/patterns.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace tandem::graph {

std::vector<NodeId> match_layers(const Graph& graph, const std::string& pattern,
                                 const std::string& context, bool warns_if_folded) {
  // Equality first, since exporters put brackets in names.
  const auto matches = [&](const std::string& name) {
    return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  std::vector<NodeId> matched;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (matches(node.name) || std::ranges::any_of(node.merged_names, matches))
      matched.push_back(id);
  }
  if (!matched.empty()) return matched;
  if (std::ranges::none_of(graph.removed_layers, matches)) {
    fail("{} matches no layer; `tandem plan` lists their names", context);
  }
  if (warns_if_folded)
    log_warning(context + " has no effect: its layers were folded away and do not run");
  return {};
}

}  // namespace tandem::graph
