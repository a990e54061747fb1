#include "graph/patterns.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace tandem::graph {
namespace {

bool matches_name(const std::string& pattern, const std::string& name) {
  // Equality first, since exporters put brackets in names.
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches_node(const std::string& pattern, const Node& node) {
  const auto matches = [&](const std::string& name) { return matches_name(pattern, name); };
  return matches(node.name) || std::ranges::any_of(node.merged_names, matches);
}

}  // namespace

bool matches_a_layer(const Graph& graph, const std::string& pattern) {
  return std::ranges::any_of(graph.nodes,
                             [&](const Node& node) { return matches_node(pattern, node); });
}

std::vector<NodeId> match_layers(const Graph& graph, const std::string& pattern,
                                 const std::string& context, bool warns_if_folded) {
  const auto matches = [&](const std::string& name) { return matches_name(pattern, name); };
  std::vector<NodeId> matched;
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    if (matches_node(pattern, graph.nodes[id])) matched.push_back(id);
  if (!matched.empty()) return matched;
  if (std::ranges::none_of(graph.removed_layers, matches)) {
    fail("{} matches no layer; `tandem plan` lists their names", context);
  }
  if (warns_if_folded)
    log_warning(context + " has no effect: its layers were folded away and do not run");
  return {};
}

}  // namespace tandem::graph
