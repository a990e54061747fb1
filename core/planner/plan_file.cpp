// A plan names layers and devices and nothing else, so it survives new weights, other input shapes
// and releases that fold or lower layers differently.

#include "planner/plan_file.hpp"

#include <map>
#include <set>

#include "backends/toml_file.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"

namespace tandem {
namespace planner {
namespace {

using backends::toml_string;

constexpr std::int64_t kFormatVersion = 1;

/// Layers of one name are told apart by " #2", " #3" and so on.
template <class Layers>
std::vector<std::string> distinct_names(const Layers& layers) {
  std::set<std::string> taken;
  std::map<std::string, int> repeats;
  std::vector<std::string> names;
  for (const auto& layer : layers) {
    std::string name = layer.name;
    while (!taken.insert(name).second)
      name = fmt::format("{} #{}", layer.name, ++repeats[layer.name] + 1);
    names.push_back(std::move(name));
  }
  return names;
}

DeviceNames read_placement(const backends::TomlFile& file, const toml::node& item,
                           const graph::Graph& graph) {
  const toml::table& layers = file.table(item, "a placement");
  const std::vector<std::string> names = distinct_names(graph.nodes);
  std::set<std::string_view> known(names.begin(), names.end());
  known.insert(graph.removed_layers.begin(), graph.removed_layers.end());
  for (const graph::Node& node : graph.nodes) {
    known.insert(node.merged_names.begin(), node.merged_names.end());
  }
  for (const auto& [name, device] : layers) {
    if (known.contains(name.str())) continue;
    file.reject(device, fmt::format("the plan is for another model: this one has no layer '{}'",
                                    name.str()));
  }

  DeviceNames devices;
  for (std::size_t id = 0; id < names.size(); ++id) {
    const toml::node* device = layers.get(names[id]);
    for (const std::string& merged : graph.nodes[id].merged_names) {
      if (device == nullptr) device = layers.get(merged);
    }
    if (device == nullptr) {
      file.reject(item,
                  fmt::format("the plan is for another model: it lacks layer '{}'", names[id]));
    }
    devices.push_back(file.text(*device, "a layer's device"));
  }
  return devices;
}

Plan::Candidate read_candidate(const backends::TomlFile& file, const toml::node& item) {
  const toml::table& fields = file.table(item, "a candidate");
  file.allow_keys(fields, {"description", "predicted_ms", "measured_ms"});
  Plan::Candidate candidate;
  for (const auto& [key, value] : fields) {
    if (key == "description") candidate.description = file.text(value, "'description'");
    if (key == "predicted_ms") candidate.predicted_ms = file.amount(value, "a time");
    if (key == "measured_ms") candidate.measured_ms = file.amount(value, "a time");
  }
  return candidate;
}

}  // namespace

std::string plan_text(const Plan& plan) {
  std::string text = fmt::format("version = {}\n", kFormatVersion);
  text += "\n# What the planner compared, best first. For the reader only.\n";
  for (const Plan::Candidate& candidate : plan.candidates) {
    text += fmt::format("[[candidates]]\ndescription = {}\npredicted_ms = {:.4f}\n",
                        toml_string(candidate.description), candidate.predicted_ms);
    if (candidate.measured_ms)
      text += fmt::format("measured_ms = {:.4f}\n", *candidate.measured_ms);
    text += '\n';
  }
  text += "# A device for each layer. Further placements take submitted requests in turn.";
  const std::vector<std::string> names = distinct_names(plan.layers);
  for (std::size_t placement = 0; placement <= plan.replicas.size(); ++placement) {
    text += "\n[[placements]]\n";
    for (std::size_t id = 0; id < names.size(); ++id) {
      const std::string& device =
          placement == 0 ? plan.layers[id].device : plan.replicas[placement - 1].at(id);
      text += fmt::format("{} = {}\n", toml_string(names[id]), toml_string(device));
    }
  }
  return text;
}

SavedPlan parse_plan(const std::string& name, std::string_view text, const graph::Graph& graph) {
  const backends::TomlFile file(name, text, kFormatVersion);
  file.allow_keys(file.root(), {"version", "candidates", "placements"});
  SavedPlan plan;
  for (const toml::node& item : file.list_at(file.root(), "placements")) {
    plan.placements.push_back(read_placement(file, item, graph));
  }
  if (plan.placements.empty()) fail("{}: has no [[placements]], so it is no plan", name);
  for (const toml::node& item : file.list_at(file.root(), "candidates")) {
    plan.candidates.push_back(read_candidate(file, item));
  }
  return plan;
}

}  // namespace planner

void Plan::save(const std::filesystem::path& toml_file) const {
  replace_file(toml_file, planner::plan_text(*this));
}

}  // namespace tandem
