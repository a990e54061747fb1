#include "runtime/recognition.hpp"

#include <algorithm>
#include <set>
#include <string>

#include "passes/passes.hpp"
#include "placement/layer_names.hpp"
#include "placement/plan_file.hpp"
#include "placement/whole_layers.hpp"

namespace tandem {
namespace {

bool settings_agree_on(const std::vector<graph::Node>& parts, const Config& config) {
  const auto tells_apart = [&](const auto& rule) {
    // A plan lists the joined layer under this name.
    if (rule.pattern == parts.back().name) return false;
    const auto count = std::ranges::count_if(parts, [&](const graph::Node& part) {
      return placement::matches_a_name(rule.pattern, {part.name}) ||
             placement::matches_a_name(rule.pattern, part.merged_names);
    });
    return count != 0 && count != std::ssize(parts);
  };
  const auto has_other_hints = [&](const graph::Node& part) {
    return part.hints != parts[0].hints || part.device_hint != parts[0].device_hint;
  };
  return std::ranges::none_of(config.pins, tells_apart) &&
         std::ranges::none_of(config.layer_precisions, tells_apart) &&
         std::ranges::none_of(parts, has_other_hints);
}

/// A plan that was saved with the layers joined names only one of them.
bool plan_agrees_on(const std::vector<graph::Node>& parts, const placement::PlanEntries& plan) {
  return std::ranges::all_of(plan, [&](const auto& device_of) {
    std::set<std::string> devices;
    for (const graph::Node& part : parts) {
      if (device_of.contains(part.name)) devices.insert(device_of.at(part.name));
    }
    return devices.size() <= 1;
  });
}

}  // namespace

void join_transformer_layers(graph::Graph& graph, const Config& config, std::string_view saved_plan,
                             backends::Registry& registry) {
  const auto may_be_a_part = [](const graph::Node& node) {
    return node.is("Softmax") || node.is("ReduceMean");
  };
  if (std::ranges::none_of(graph.nodes, may_be_a_part)) return;

  placement::PlanEntries plan;
  if (config.plan_file && !saved_plan.empty())
    plan = placement::entries_of_plan(config.plan_file->string(), saved_plan);
  std::set<std::string> unwelcome;
  std::size_t joins = 0;
  const passes::MayJoin may_join = [&](const std::vector<graph::Node>& parts) {
    if (unwelcome.contains(parts.back().name) || !settings_agree_on(parts, config) ||
        !plan_agrees_on(parts, plan)) {
      return false;
    }
    ++joins;
    return true;
  };
  const auto join = [&](graph::Graph& target) {
    passes::recognise_attention(target, may_join);
    passes::recognise_rms_norms(target, may_join);
  };
  // The devices can only be asked about layers that exist, so the first attempt is on a copy.
  graph::Graph joined = graph;
  join(joined);
  if (joins == 0) return;
  unwelcome = placement::find_unwelcome(joined, graph, config, registry);
  if (unwelcome.empty()) {
    graph = std::move(joined);
  } else {
    join(graph);
  }
}

}  // namespace tandem
