// A plan names layers and devices and nothing else, so it survives new weights, other input shapes
// and releases that fold or lower layers differently.

#include "placement/plan_file.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "config/toml_file.hpp"
#include "placement/layer_names.hpp"
#include "sharing/notation.hpp"

namespace tandem {
namespace placement {
namespace {

using backends::toml_string;

/// Version 2 adds [small_inputs] and shares. A plan without those says 1, so that every release
/// reads it.
constexpr std::int64_t kFormatVersion = 2;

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

using KnownNames = std::set<std::string_view>;

/// The name itself, without its " #2", and then those of the layers that it may be a step of.
std::vector<std::string_view> lineage_of(std::string_view name) {
  std::vector<std::string_view> names{name};
  if (const auto mark = name.rfind(" #"); mark != std::string_view::npos)
    names.push_back(name.substr(0, mark));
  while (const auto layer = layer_of_step(names.back())) names.push_back(*layer);
  return names;
}

/// Throws if most of the names are strange to the model, and else counts those that are.
std::size_t count_strangers(const backends::TomlFile& file, const toml::table& layers,
                            const KnownNames& known) {
  std::vector<std::string_view> strangers;
  for (const auto& [name, device] : layers) {
    const auto is_known = [&](std::string_view layer) { return known.contains(layer); };
    if (std::ranges::none_of(lineage_of(name.str()), is_known)) strangers.push_back(name.str());
  }
  if (2 * strangers.size() > layers.size()) {
    file.reject(*layers.get(strangers[0]),
                fmt::format("the plan is for another model: this one has no layer '{}', and lacks "
                            "{} of the plan's {} in all",
                            strangers[0], strangers.size(), layers.size()));
  }
  return strangers.size();
}

DeviceNames read_placement(const backends::TomlFile& file, const toml::node& item,
                           const graph::Graph& graph, bool is_own, SavedPlan& plan) {
  const toml::table& layers = file.table(item, "a placement");
  const std::vector<std::string> names = distinct_names(graph.nodes);
  KnownNames known(names.begin(), names.end());
  known.insert(graph.removed_layers.begin(), graph.removed_layers.end());
  for (const graph::Node& node : graph.nodes) {
    known.insert(node.merged_names.begin(), node.merged_names.end());
  }
  const std::size_t strangers = is_own ? 0 : count_strangers(file, layers, known);

  std::map<std::string_view, std::string> device_of;
  for (const auto& [name, device] : layers) {
    device_of[name.str()] = file.text(device, "a layer's device");
    if (device_of[name.str()].empty()) file.reject(device, "a layer's device has no name");
    try {
      sharing::parse_sharing(device_of[name.str()]);
    } catch (const Error& error) {
      file.reject(device, error.what());
    }
  }
  std::map<std::string_view, std::string> unused = device_of;
  // A layer that the plan knows only in steps goes where one of those did.
  for (const auto& [name, device] : unused) {
    for (const std::string_view layer : lineage_of(name)) device_of.try_emplace(layer, device);
  }

  DeviceNames devices(names.size());
  for (std::size_t id = 0; id < names.size(); ++id) {
    const auto follow = [&](const std::string& name) {
      const auto entry = device_of.find(name);
      if (entry == device_of.end()) return;
      if (devices[id].empty()) devices[id] = entry->second;
      if (devices[id] == entry->second) unused.erase(name);
    };
    follow(names[id]);
    std::ranges::for_each(graph.nodes[id].merged_names, follow);
  }
  for (const auto& [name, device] : unused) plan.lapsed.emplace(name);

  const std::size_t unnamed = std::ranges::count(devices, "");
  if (!is_own && 2 * unnamed > devices.size() && (strangers != 0 || layers.empty())) {
    file.reject(item, fmt::format("the plan is for another model: it lacks layer '{}', and {} of "
                                  "this one's {} in all",
                                  names[std::ranges::find(devices, "") - devices.begin()], unnamed,
                                  devices.size()));
  }
  return devices;
}

const toml::array& placements_in(const backends::TomlFile& file, const std::string& name) {
  file.allow_keys(file.root(), {"version", "candidates", "placements", "small_inputs"});
  const toml::array& placements = file.list_at(file.root(), "placements");
  if (placements.empty()) fail("{}: has no [[placements]], so it is no plan", name);
  return placements;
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

SavedPlan read_plan(const std::string& name, std::string_view text, const graph::Graph& graph,
                    bool is_own) {
  const backends::TomlFile file(name, text, kFormatVersion);
  SavedPlan plan;
  for (const toml::node& item : placements_in(file, name))
    plan.placements.push_back(read_placement(file, item, graph, is_own, plan));
  for (const toml::node& item : file.list_at(file.root(), "candidates")) {
    plan.candidates.push_back(read_candidate(file, item));
  }
  if (const toml::node* item = file.root().get("small_inputs")) {
    const toml::table& small = file.table(*item, "'small_inputs'");
    file.allow_keys(small, {"max_elements", "placement"});
    if (small.size() != 2) file.reject(*item, "'small_inputs' needs max_elements and a placement");
    plan.small_inputs = {file.count(*small.get("max_elements"), "'max_elements'"),
                         read_placement(file, *small.get("placement"), graph, is_own, plan)};
  }
  return plan;
}

}  // namespace

std::string plan_text(const Plan& plan) {
  std::vector<DeviceNames> placements(1);
  for (const Plan::Layer& layer : plan.layers)
    placements[0].push_back(sharing::placement_text(layer.device, layer.sharing));
  placements.insert(placements.end(), plan.replicas.begin(), plan.replicas.end());
  bool has_shares = false;
  for (const DeviceNames& devices : placements) {
    for (const std::string& device : devices) has_shares |= sharing::devices_in(device).size() > 1;
  }
  std::string text =
      fmt::format("version = {}\n", plan.small_inputs || has_shares ? kFormatVersion : 1);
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
  for (const DeviceNames& devices : placements) {
    text += "\n[[placements]]\n";
    for (std::size_t id = 0; id < names.size(); ++id) {
      const std::string& device = devices.at(id);
      if (device == kHost) continue;
      text += fmt::format("{} = {}\n", toml_string(names[id]), toml_string(device));
    }
  }
  if (const auto& small = plan.small_inputs) {
    text += fmt::format(
        "\n# For requests whose inputs have at most this many elements in all.\n[small_inputs]\n"
        "max_elements = {}\n\n[small_inputs.placement]\n",
        small->max_elements);
    for (std::size_t id = 0; id < names.size(); ++id)
      text += fmt::format("{} = {}\n", toml_string(names[id]), toml_string(small->devices.at(id)));
  }
  return text;
}

SavedPlan parse_plan(const std::string& name, std::string_view text, const graph::Graph& graph) {
  return read_plan(name, text, graph, false);
}

SavedPlan carry_plan(const std::string& name, std::string_view text, const graph::Graph& graph) {
  return read_plan(name, text, graph, true);
}

PlanEntries entries_of_plan(const std::string& name, std::string_view text) {
  const backends::TomlFile file(name, text, kFormatVersion);
  PlanEntries placements;
  const auto add = [&](const toml::node& item) {
    auto& entries = placements.emplace_back();
    for (const auto& [layer, device] : file.table(item, "a placement"))
      entries.emplace(layer.str(), file.text(device, "a layer's device"));
  };
  for (const toml::node& item : placements_in(file, name)) add(item);
  if (const toml::node* small = file.root()["small_inputs"]["placement"].node()) add(*small);
  return placements;
}

std::set<std::string> check_plan(const std::string& name, std::string_view text,
                                 const std::vector<std::string>& layers) {
  // Any layer may turn out to be folded away, so the plan need not name it.
  graph::Graph outline;
  outline.removed_layers = layers;
  parse_plan(name, text, outline);

  std::set<std::string> devices;
  for (const auto& entries : entries_of_plan(name, text)) {
    for (const auto& [layer, placed] : entries)
      std::ranges::copy(sharing::devices_in(placed), std::inserter(devices, devices.end()));
  }
  return devices;
}

}  // namespace placement

void Plan::save(const std::filesystem::path& toml_file) const {
  replace_file(toml_file, placement::plan_text(*this));
}

}  // namespace tandem
