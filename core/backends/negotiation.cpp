#include "backends/negotiation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/decomposition.hpp"

namespace tandem::backends {
namespace {

using graph::NodeId;

/// A graph with some layers decomposed, and a device's answers for its nodes.
struct Proposal {
  Proposal(const Device& device, graph::Graph layers, const std::vector<bool>& in_parts)
      : parts(std::move(layers)),
        origins(graph::decompose(parts, in_parts)),
        answers(device.query(AbiGraph(parts))) {}

  graph::Graph parts;
  std::vector<NodeId> origins;
  std::vector<Answer> answers;
};

/// A layer is placed as one, so the groups that its parts belong to become one group.
class GroupUnion {
 public:
  std::uint32_t root(std::uint32_t group) const {
    while (parents_.contains(group)) group = parents_.at(group);
    return group;
  }
  std::uint32_t join(std::uint32_t a, std::uint32_t b) {
    if (a == 0 || b == 0) return std::max(a, b);
    if (root(a) != root(b)) parents_.emplace(root(b), root(a));
    return a;
  }

 private:
  std::map<std::uint32_t, std::uint32_t> parents_;
};

/// Sets the answer for each layer whose nodes were all accepted.
void sum_answers(const Proposal& proposal, const std::vector<bool>& in_parts,
                 std::vector<Answer>& answers) {
  GroupUnion groups;
  for (NodeId id = 0; id < proposal.origins.size(); ++id) {
    const NodeId layer = proposal.origins[id];
    const Answer& part = proposal.answers[id];
    Answer& whole = answers[layer];
    if (in_parts[layer] && id > 0 && proposal.origins[id - 1] == layer) {
      whole.cost_ns += part.cost_ns;
      whole.group = groups.join(whole.group, part.group);
      if ((whole.followed_hints & ~part.followed_hints) != 0) whole.reason = part.reason;
      whole.followed_hints &= part.followed_hints;
    } else if (part.supported || whole.supported) {
      whole = part;
    }
  }
  for (Answer& answer : answers) answer.group = groups.root(answer.group);
}

struct Agreement {
  std::vector<bool> in_parts;
  std::vector<Answer> answers;
};

Agreement negotiate(const Device& device, const AbiGraph& whole) {
  const graph::Graph& layers = whole.source();
  Agreement agreement{std::vector<bool>(layers.nodes.size()), device.query(whole)};
  auto& [in_parts, answers] = agreement;
  for (NodeId id = 0; id < in_parts.size(); ++id)
    in_parts[id] = !answers[id].supported && graph::has_decomposition(layers.nodes[id]);

  // A layer with a declined part is offered whole again, so that no group counts on its other
  // parts.
  while (std::ranges::count(in_parts, true) != 0) {
    const Proposal proposal(device, layers, in_parts);
    bool is_settled = true;
    for (NodeId id = 0; id < proposal.origins.size(); ++id) {
      const NodeId layer = proposal.origins[id];
      if (!in_parts[layer] || proposal.answers[id].supported) continue;
      answers[layer].reason +=
          fmt::format(", and declines the {} in its decomposition: {}", proposal.parts.nodes[id].op,
                      proposal.answers[id].reason);
      in_parts[layer] = false;
      is_settled = false;
    }
    if (!is_settled) continue;
    sum_answers(proposal, in_parts, answers);
    break;
  }
  return agreement;
}

}  // namespace

std::vector<Answer> offer_layers(const Device& device, const AbiGraph& graph) {
  return negotiate(device, graph).answers;
}

std::vector<NodeId> decompose_declined(const Device& device, graph::Graph& graph) {
  if (std::ranges::any_of(graph.nodes, graph::has_decomposition))
    return graph::decompose(graph, negotiate(device, AbiGraph(graph)).in_parts);
  std::vector<NodeId> origins(graph.nodes.size());
  std::iota(origins.begin(), origins.end(), 0);
  return origins;
}

}  // namespace tandem::backends
