#include "placement/placer.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/registry.hpp"
#include "base/fail.hpp"
#include "graph/patterns.hpp"
#include "partition/partitions.hpp"
#include "sharing/notation.hpp"

namespace tandem::placement {
namespace {

using backends::Answer;
using graph::Node;
using graph::NodeId;

std::string title(const Node& node) {
  return fmt::format("layer '{}' ({}{}{})", node.name, node.domain,
                     node.domain.empty() ? "" : "::", node.op);
}

/// The device of a text or of its largest share, and any shares under their devices' own names.
std::pair<DevicePtr, Plan::Sharing> resolve(const std::string& text, backends::Registry& registry) {
  Plan::Sharing shared = sharing::parse_sharing(text);
  if (shared.shares.empty()) return {registry.find(text), {}};
  for (Plan::Share& share : shared.shares) {
    share.device = registry.find(share.device)->name();
    if (std::ranges::count(shared.shares, share.device, &Plan::Share::device) > 1)
      fail("'{}': {} has two shares", text, share.device);
  }
  const DevicePtr largest = registry.find(sharing::largest_share(shared).device);
  return {largest, shared.shares.size() > 1 ? std::move(shared) : Plan::Sharing()};
}

class Placer {
 public:
  Placer(const graph::Graph& graph, const Config& config, backends::Registry& registry,
         const Conditions& conditions)
      : graph_(graph),
        uses_(graph),
        config_(config),
        registry_(registry),
        conditions_(conditions),
        choices_(graph.nodes.size()),
        wishes_(graph.nodes.size()),
        refusals_(graph.nodes.size()) {
    for (const std::string& name : config.devices) listed_.push_back(registry.find(name));
  }

  std::vector<Choice> place(const Preference& preference) && {
    is_first_pass_ = preference.devices.empty() || preference.is_saved;
    for (const Pin& pin : config_.pins) wish_by_pin(pin);
    grant_wishes();
    if (preference.is_saved) follow(preference);
    for (NodeId id = 0; id < choices_.size(); ++id) wish_by_hint(id);
    grant_wishes();
    for (Choice& choice : choices_) choice.is_fixed = choice.device != nullptr;
    preference.is_saved ? fill_gaps_of(preference) : follow(preference);
    if (!is_strict() && first_unplaced() != graph::kNoNode) listed_ = registry_.default_devices();
    for (const DevicePtr& device : listed_) offer_the_rest(device);
    if (!preference.is_saved && first_unplaced() == graph::kNoNode) keep_indices_on_the_host();
    if (const NodeId id = first_unplaced(); id != graph::kNoNode) {
      fail("no device takes {}: {}", title(graph_.nodes[id]),
           listed_.empty() ? "there are none" : join(refusals_[id], "; "));
    }
    return std::move(choices_);
  }

 private:
  struct Wish {
    DevicePtr device;
    std::string reason;
    std::string demanded_by;  ///< If a refusal is an error, its context.
    Plan::Sharing sharing{};
  };

  bool is_strict() const { return !config_.devices.empty(); }
  bool is_allowed(const DevicePtr& device) const {
    return !is_strict() || std::ranges::count(listed_, device) != 0;
  }

  NodeId first_unplaced() const {
    const auto found = std::ranges::find(choices_, DevicePtr{}, &Choice::device);
    return found == choices_.end() ? graph::kNoNode : found - choices_.begin();
  }

  void wish_by_pin(const Pin& pin) {
    const std::string context = title_of(pin);
    devices_of(pin, config_, registry_);
    const auto [device, shares] = resolve(pin.device, registry_);
    for (const NodeId id : graph::match_layers(graph_, pin.pattern, context, is_first_pass_)) {
      wishes_[id] = {device, fmt::format("pinned by '{}'", pin.pattern), context, shares};
    }
  }

  void wish_by_hint(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (choices_[id].device || node.device_hint.empty()) return;
    DevicePtr device;
    try {
      device = registry_.find(node.device_hint);
    } catch (const Error& error) {
      // A strict list rules the device out anyway, so its absence is no error.
      if (!is_strict()) fail("{}: {}", title(node), error.what());
    }
    if (is_allowed(device)) {
      wishes_[id] = {device, "its device hint"};
    } else {
      choices_[id].warnings.push_back(
          fmt::format("the hinted device '{}' is not among those listed", node.device_hint));
    }
  }

  void follow(const Preference& preference) {
    for (NodeId id = 0; id < preference.devices.size(); ++id) {
      const DevicePtr& device = preference.devices[id];
      if (!device) continue;
      // Left to the order of the list, a fall to the reference is reported.
      if (choices_[id].device || (!preference.is_saved && backends::is_reference(*device)))
        continue;
      wishes_[id] = {device, preference.reason};
      if (!preference.sharings.empty()) wishes_[id].sharing = preference.sharings[id];
      const auto require_allowed = [&](const DevicePtr& used) {
        if (is_allowed(used)) return;
        fail("{}: device '{}' is not among those listed: {}", preference.reason, used->name(),
             join(config_.devices));
      };
      require_allowed(device);
      for (const Plan::Share& share : wishes_[id].sharing.shares)
        require_allowed(registry_.find(share.device));
    }
    grant_wishes();
  }

  /// What a saved plan does not name, or its device declines, goes where a neighbour is, so that it
  /// costs no transfer. What that device declines too is left to the order of the list.
  void fill_gaps_of(const Preference& plan) {
    const auto join_neighbour = [&](NodeId id, NodeId neighbour) {
      if (choices_[id].device || wishes_[id].device || neighbour == graph::kNoNode) return;
      const DevicePtr& device = taken_by(neighbour);
      if (!device || device == plan.devices[id] || backends::is_reference(*device)) return;
      wishes_[id] = {
          device, fmt::format("beside '{}'", graph_.nodes[neighbour].name), "",
          (choices_[neighbour].device ? choices_[neighbour].sharing : wishes_[neighbour].sharing)};
    };
    for (NodeId id = 0; id < choices_.size(); ++id) {
      if (plan.reports_gaps && !choices_[id].device && !plan.devices[id])
        choices_[id].warnings.push_back(plan.reason + " does not name it");
      for (const graph::ValueId input : graph_.nodes[id].inputs) {
        if (input != graph::kNoValue) join_neighbour(id, uses_.producer[input]);
      }
    }
    for (auto id = static_cast<NodeId>(choices_.size()); id-- > 0;) {
      for (const graph::ValueId output : graph_.nodes[id].outputs) {
        for (const NodeId reader : uses_.readers[output]) join_neighbour(id, reader);
      }
    }
    grant_wishes();
  }

  /// GPUs move integers but do not compute with them, so the arithmetic on a model's positions
  /// would go back and forth. A layer that only prepares integers for the host stays there instead.
  void keep_indices_on_the_host() {
    std::vector<bool> is_early(choices_.size());
    const auto is_early_index = [&](graph::ValueId id) {
      if (id == graph::kNoValue) return true;
      const NodeId source = uses_.producer[id];
      return partition::is_index(graph_.values[id].type) &&
             (source == graph::kNoNode || is_early[source]);
    };
    for (NodeId id = 0; id < choices_.size(); ++id)
      is_early[id] = std::ranges::all_of(graph_.nodes[id].inputs, is_early_index);
    for (auto id = static_cast<NodeId>(choices_.size()); id-- > 0;) {
      const Choice& choice = choices_[id];
      const graph::ValueId result = graph_.nodes[id].outputs[0];
      if (choice.is_fixed || choice.group != 0 || choice.device->has_host_memory() ||
          !is_early_index(result))
        continue;
      for (const NodeId reader : uses_.readers[result]) {
        const DevicePtr& device = taken_by(reader);
        if (!device->has_host_memory() || backends::is_reference(*device)) continue;
        wishes_[id] = {device, fmt::format("beside '{}'", graph_.nodes[reader].name)};
        choices_[id] = {};
        break;
      }
    }
    grant_wishes();
    for (const DevicePtr& device : listed_) offer_the_rest(device);
  }

  const DevicePtr& taken_by(NodeId id) const {
    return choices_[id].device ? choices_[id].device : wishes_[id].device;
  }

  void grant_wishes() {
    for (NodeId first = 0; first < wishes_.size(); ++first) {
      const DevicePtr device = wishes_[first].device;
      if (!device) continue;
      const Answers answers = ask(device);
      for (NodeId id = first; id < wishes_.size(); ++id) {
        if (wishes_[id].device != device) continue;
        Wish wish = std::exchange(wishes_[id], {});
        const Answer& answer = answers.by_node.at(id);
        if (answer.supported) {
          assign(id, device, answers, wish.reason);
          grant_shares(id, wish);
        } else {
          refuse(id, wish, device->name(), answer.reason);
        }
      }
    }
  }

  void refuse(NodeId id, const Wish& wish, const std::string& device, const std::string& reason) {
    if (!wish.demanded_by.empty())
      fail("{}: {} refuses {}: {}", wish.demanded_by, device, title(graph_.nodes[id]), reason);
    choices_[id].warnings.push_back(
        fmt::format("{} ({}) refuses it: {}", device, wish.reason, reason));
  }

  /// The layer stays whole unless each device of its shares would take it whole.
  void grant_shares(NodeId id, const Wish& wish) {
    for (const Plan::Share& share : wish.sharing.shares) {
      std::vector<Answer>& answers = sharers_answers_[share.device];
      if (answers.empty())
        answers = conditions_.answers(*registry_.find(share.device), backends::AbiGraph(graph_));
      if (!answers[id].supported) return refuse(id, wish, share.device, answers[id].reason);
    }
    choices_[id].sharing = wish.sharing;
  }

  void offer_the_rest(const DevicePtr& device) {
    if (first_unplaced() == graph::kNoNode) return;
    const Answers answers = ask(device);
    for (const auto& [id, answer] : answers.by_node) {
      if (choices_[id].device) continue;
      if (!answer.supported) {
        refusals_[id].push_back(fmt::format("{}: {}", device->name(), answer.reason));
        continue;
      }
      const std::string others = join(refusals_[id], "; ");
      assign(id, device, answers,
             others.empty() ? "first device that takes it" : "refused by " + others);
      if (!is_strict() && backends::is_reference(*device)) {
        choices_[id].warnings.push_back("falls to the slow reference device, as no other takes it" +
                                        (others.empty() ? "" : " (" + others + ")"));
      }
    }
  }

  struct Answers {
    std::map<NodeId, Answer> by_node;
    std::multimap<std::uint32_t, NodeId> groups;
  };

  /// The device sees only the layers that it can still get, so no group that it forms is cut.
  Answers ask(const DevicePtr& device) const {
    std::vector<NodeId> open;
    for (NodeId id = 0; id < choices_.size(); ++id) {
      const DevicePtr& taken = taken_by(id);
      if (!taken || taken == device) open.push_back(id);
    }
    const partition::Edge edge = partition::edge_of(graph_, uses_, open);
    const graph::Graph part = graph::extract(graph_, open, edge.inputs, edge.outputs);
    std::vector<Answer> given = conditions_.answers(*device, backends::AbiGraph(part));
    Answers answers;
    for (std::size_t i = 0; i < open.size(); ++i) {
      if (given[i].group != 0) answers.groups.emplace(given[i].group, open[i]);
      answers.by_node[open[i]] = std::move(given[i]);
    }
    return answers;
  }

  void assign(NodeId id, const DevicePtr& device, const Answers& answers, std::string reason) {
    if (!choices_[id].device) {
      const auto [first, last] = answers.groups.equal_range(answers.by_node.at(id).group);
      const std::uint32_t group = first == last ? 0 : ++group_count_;
      for (auto member = first; member != last; ++member) {
        settle(member->second, device, answers, group);
        choices_[member->second].reason = fmt::format("grouped with '{}'", graph_.nodes[id].name);
      }
      settle(id, device, answers, group);
    }
    choices_[id].reason = std::move(reason);
  }

  void settle(NodeId id, const DevicePtr& device, const Answers& answers, std::uint32_t group) {
    Choice& choice = choices_[id];
    choice.group = group;
    if (std::exchange(choice.device, device)) return;
    const Answer& answer = answers.by_node.at(id);
    std::uint32_t followed = answer.followed_hints;
    for (const auto& [name, value] : graph_.nodes[id].hints) {
      if ((followed & 1) == 0) {
        choice.warnings.push_back(fmt::format("{} does not follow {} = {}{}{}", device->name(),
                                              name, value, answer.reason.empty() ? "" : ": ",
                                              answer.reason));
      }
      followed >>= 1;
    }
  }

  const graph::Graph& graph_;
  const graph::Uses uses_;
  const Config& config_;
  backends::Registry& registry_;
  const Conditions& conditions_;
  std::vector<DevicePtr> listed_;
  std::vector<Choice> choices_;
  std::vector<Wish> wishes_;
  std::vector<std::vector<std::string>> refusals_;
  std::map<std::string, std::vector<Answer>> sharers_answers_;
  std::uint32_t group_count_ = 0;
  bool is_first_pass_ = true;
};

}  // namespace

DevicePtr find_allowed(const std::string& device, const std::string& setting, const Config& config,
                       backends::Registry& registry) {
  DevicePtr found = in_context(setting, [&] { return registry.find(device); });
  const auto is_it = [&](const std::string& listed) { return registry.find(listed) == found; };
  if (!config.devices.empty() && std::ranges::none_of(config.devices, is_it)) {
    fail("{}: the device is not among those listed: {}", setting, join(config.devices));
  }
  return found;
}

std::vector<DevicePtr> devices_of(const Pin& pin, const Config& config,
                                  backends::Registry& registry) {
  const std::string context = title_of(pin);
  std::vector<DevicePtr> devices;
  for (const std::string& name :
       in_context(context, [&] { return sharing::devices_in(pin.device); }))
    devices.push_back(find_allowed(name, context, config, registry));
  return devices;
}

void Preference::set_placement(const std::vector<std::string>& texts,
                               backends::Registry& registry) {
  devices.assign(texts.size(), nullptr);
  sharings.assign(texts.size(), {});
  for (std::size_t id = 0; id < texts.size(); ++id) {
    if (!texts[id].empty()) std::tie(devices[id], sharings[id]) = resolve(texts[id], registry);
  }
}

std::string placement_text(const Choice& choice) {
  return sharing::placement_text(choice.device->name(), choice.sharing);
}

std::string placement_text(const Plan::Layer& layer) {
  return sharing::placement_text(layer.device, layer.sharing);
}

std::string title_of(const Pin& pin) { return fmt::format("pin '{}={}'", pin.pattern, pin.device); }

std::string title_of(const LayerPrecision& rule) {
  return fmt::format("the precision for '{}'", rule.pattern);
}

std::vector<Choice> place(const graph::Graph& graph, const Config& config,
                          backends::Registry& registry, const Preference& preference,
                          const Conditions& conditions) {
  return Placer(graph, config, registry, conditions).place(preference);
}

}  // namespace tandem::placement
