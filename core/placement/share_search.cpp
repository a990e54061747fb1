// The graph is cut into sections, such as residual blocks. Each way of sharing is tried on the
// whole graph, first on paper and then by timing, which gives its cost in every section. A shortest
// path then picks a way for each section, and further timings balance the shares.

#include "placement/share_search.hpp"

#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "placement/placer.hpp"
#include "sharing/notation.hpp"
#include "sharing/rewrite.hpp"

namespace tandem::placement {
namespace {

using graph::NodeId;

// A smaller promise does not repay the compilations that would test it.
constexpr double kLeastPromisedGain = 1.1;
constexpr double kLeastSavingNs = 50e3;
constexpr double kTimingNoise = 0.03;
// A busy host slows one of two like cores this much, for longer than a timing takes.
constexpr double kPassingSlowdown = 1.6;
constexpr int kBalancingRounds = 2;
constexpr std::array kWays{sharing::kByRows, sharing::kByChannels, sharing::kByBatch};

/// For each layer, the number of its section. One ends where a single value carries on.
std::vector<std::size_t> find_sections(const graph::Graph& graph) {
  const graph::Uses uses(graph);
  const std::vector<bool> is_preliminary = sharing::find_preliminaries(graph, uses);
  std::vector<std::size_t> sections;
  std::set<graph::ValueId> live;
  std::size_t section = 0;
  bool may_end = false;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    const bool is_heavy = sharing::is_heavy(node);
    if (may_end && live.size() == 1 && (is_heavy || uses.readers[*live.begin()].size() > 1)) {
      ++section;
      may_end = false;
    }
    sections.push_back(section);
    // A depthwise convolution is often fused with the next.
    if (is_heavy) may_end = !sharing::is_convolution(node) || node.get<std::int64_t>("group") == 1;
    std::erase_if(live, [&](graph::ValueId value) { return uses.readers[value].back() == id; });
    for (const graph::ValueId output : node.outputs) {
      if (!is_preliminary[id] && !uses.readers[output].empty()) live.insert(output);
    }
  }
  return sections;
}

/// One device's part in a section.
struct Burden {
  double computing_ns = 0;
  double meeting_ns = 0;
  double work = 0;  ///< Its portion of the heavy layers, in the first device's time.
};
using Burdens = std::vector<Burden>;

double longest(const Burdens& burdens) {
  double time = 0;
  for (const Burden& one : burdens) time = std::max(time, one.computing_ns + one.meeting_ns);
  return time;
}

/// What a section does: an index into kWays, or past those, into the devices for one alone.
struct Way {
  std::size_t index = 0;
  std::vector<double> fractions;

  bool operator==(const Way&) const = default;
};

class ShareSearch {
 public:
  ShareSearch(const graph::Graph& graph, std::vector<Sharer> team, const DeviceNames& alone,
              double alone_ns, const ShareTrials& trials)
      : graph_(graph),
        team_(std::move(team)),
        alone_(alone),
        alone_ns_(alone_ns),
        trials_(trials),
        section_of_(find_sections(graph)),
        sections_(section_of_.back() + 1),
        costs_(kWays.size(), std::vector(sections_, kNever)),
        burdens_(kWays.size()) {
    for (const Sharer& device : team_) {
      meeting_ns_ += device.links.handover;
      std::vector<double>& costs = costs_.emplace_back(sections_);
      for (NodeId id = 0; id < section_of_.size(); ++id) {
        if (is_open(id)) costs[section_of_[id]] += device.layer_ns[id];
      }
      fractions_.push_back(1 / std::accumulate(costs.begin(), costs.end(), 1.0));
    }
    // Balancing still finds a lasting difference.
    if (std::ranges::max(fractions_) < kPassingSlowdown * std::ranges::min(fractions_))
      std::ranges::fill(fractions_, 1);
    fractions_ = in_hundredths(fractions_);
    windows_ = static_cast<double>(std::ranges::count_if(graph.nodes, [&](const graph::Node& node) {
      return sharing::is_convolution(node) && graph.values[node.inputs[1]].shape[2] > 1;
    }));
  }

  std::vector<SharedPlan> search() && {
    std::vector<std::pair<std::size_t, Placement>> promising;
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      Placement placement =
          trials_.arrange(names_for(std::vector(sections_, Way{way, fractions_})));
      if (!divides_a_layer(placement)) continue;
      note_costs(way, burdens_of(placement, nullptr));
      const std::vector<double>& fastest = costs_[kWays.size()];
      const double saving =
          std::accumulate(fastest.begin(), fastest.end(), 0.0) - cheapest().second;
      if (saving > kLeastSavingNs && alone_ns_ > kLeastPromisedGain * (alone_ns_ - saving))
        promising.emplace_back(way, std::move(placement));
      std::ranges::fill(costs_[way], kNever);
    }
    for (auto& [way, placement] : promising) {
      const auto burdens = time(std::move(placement), std::vector(sections_, Way{way, fractions_}));
      if (!burdens) break;
      note_costs(way, *burdens);
    }
    if (tried_.empty()) return {};
    nominate_best();

    std::vector<Way> ways = cheapest().first;
    std::vector<Burdens> burdens(sections_);
    for (std::size_t section = 0; section < sections_; ++section) {
      if (is_shared(ways[section])) burdens[section] = burdens_[ways[section].index][section];
    }
    for (int round = 0; round <= kBalancingRounds; ++round) {
      if (round != 0) balance(ways, burdens);
      if (std::ranges::count(tried_, ways) != 0 || is_on_one_device(ways)) continue;
      auto timed = time(trials_.arrange(names_for(ways)), ways);
      if (!timed) break;
      burdens = *std::move(timed);
      if (round == 0) nominate_best();
    }
    nominate_best();
    return std::move(finalists_);
  }

 private:
  static bool divides_a_layer(const Placement& placement) {
    return std::ranges::any_of(placement.schedule.origins, [](const partition::Origin& origin) {
      return origin.portion > 0 && origin.portion < 1;
    });
  }

  static bool is_on_one_device(const std::vector<Way>& ways) {
    return !is_shared(ways[0]) && std::ranges::count(ways, ways[0]) == std::ssize(ways);
  }

  /// Each stage fits the plan closer to timings that may have been disturbed, so each has a
  /// finalist.
  void nominate_best() {
    if (best_) finalists_.push_back(*std::exchange(best_, std::nullopt));
  }

  static bool is_shared(const Way& way) { return way.index < kWays.size(); }

  bool is_open(NodeId id) const {
    return std::ranges::all_of(team_, [&](const Sharer& s) { return s.layer_ns[id] != kNever; });
  }

  static std::vector<double> in_hundredths(std::vector<double> fractions) {
    const double total = std::accumulate(fractions.begin(), fractions.end(), 0.0);
    double sum = 0;
    double given = 0;
    for (double& fraction : fractions) {
      sum += fraction;
      const double reached = std::round(100 * sum / total);
      fraction = (reached - std::exchange(given, reached)) / 100;
    }
    return fractions;
  }

  /// Each window in a run adds a row to every earlier layer of each part. So a run of k windows
  /// wastes k * k / 2 times the cost of a row, and spares k - 1 meetings.
  std::size_t overlap_for(NodeId id) const {
    const Shape& shape = graph_.values[graph_.nodes[id].outputs[0]].shape;
    if (shape.size() != 4 || windows_ == 0) return 0;
    const double row_ns = alone_ns_ / windows_ / static_cast<double>(shape[2]);
    const auto run = std::max(std::llround(std::sqrt(2 * meeting_ns_ / row_ns)), 1LL);
    return std::min<std::int64_t>(2 * run - 1, shape[2] / 3);
  }

  DeviceNames names_for(const std::vector<Way>& ways) const {
    DeviceNames names = alone_;
    for (NodeId id = 0; id < names.size(); ++id) {
      if (!is_open(id)) continue;
      const Way& way = ways[section_of_[id]];
      if (!is_shared(way)) {
        names[id] = team_[way.index - kWays.size()].name;
        continue;
      }
      Plan::Sharing shares{std::string(kWays[way.index])};
      for (std::size_t i = 0; i < team_.size(); ++i)
        shares.shares.push_back({team_[i].name, way.fractions[i]});
      if (shares.by == sharing::kByRows) shares.overlap = overlap_for(id);
      names[id] = sharing::placement_text({}, shares);
    }
    return names;
  }

  std::size_t member(const partition::DevicePtr& device) const {
    return std::ranges::find(team_, device->name(), &Sharer::name) - team_.begin();
  }

  /// By section. Without `steps`, a part is taken to cost its portion of the layer's time.
  std::vector<Burdens> burdens_of(const Placement& placement, const StepsByDevice* steps) const {
    std::vector burdens(sections_, Burdens(team_.size()));
    const partition::Partitioning& schedule = placement.schedule;
    const auto expected_ns = [&](std::size_t device, NodeId node) {
      const partition::Origin origin = schedule.origin_of(node);
      return is_open(origin.layer) ? team_[device].layer_ns[origin.layer] * origin.portion : 0;
    };
    const auto burden = [&](std::size_t device, NodeId node) -> Burden& {
      return burdens[section_of_[schedule.origin_of(node).layer]][device];
    };
    for (const partition::Partition& part : schedule.partitions) {
      const std::size_t device = member(part.device);
      if (device == team_.size()) continue;
      for (const NodeId node : part.nodes) {
        if (steps == nullptr) burden(device, node).computing_ns += expected_ns(device, node);
        if (sharing::is_heavy(graph_.nodes[schedule.origin_of(node).layer]))
          burden(device, node).work += expected_ns(0, node);
      }
      const auto weight = [&](NodeId node) { return expected_ns(device, node); };
      burden(device, std::ranges::max(part.nodes, {}, weight)).meeting_ns +=
          meeting_cost(schedule, part, team_[device].links);
    }
    if (steps == nullptr) return burdens;
    for (const auto& [handle, list] : *steps) {
      const std::size_t device = member(handle);
      if (device == team_.size()) continue;
      double unshared = 0;  // A step without layers counts towards the next.
      for (const backends::StepTime& step : list) {
        unshared += step.nanoseconds * team_[device].step_scale;
        double total = 0;
        for (const NodeId node : step.nodes) total += expected_ns(device, node) + 1;
        for (const NodeId node : step.nodes) {
          if (is_open(schedule.origin_of(node).layer))
            burden(device, node).computing_ns += unshared * (expected_ns(device, node) + 1) / total;
        }
        if (!step.nodes.empty()) unshared = 0;
      }
    }
    return burdens;
  }

  static double meeting_cost(const partition::Partitioning& schedule,
                             const partition::Partition& part, const CostModel::Device& links) {
    double time = links.handover;
    if (links.has_host_memory) return time;
    for (const auto* values : {&part.edge.inputs, &part.edge.outputs}) {
      for (const graph::ValueId id : *values) {
        const partition::Crossing& crossing = schedule.crossings.at(id);
        const partition::Residence& here = crossing.residences[crossing.residence_on(part.device)];
        const bool is_input = values == &part.edge.inputs;
        if (here.route == partition::Route::kStay || is_input != schedule.is_upload(crossing, here))
          continue;
        time +=
            static_cast<double>(crossing.bytes) *
            (is_input ? links.upload / static_cast<double>(here.readers.size()) : links.download);
      }
    }
    return time;
  }

  void note_costs(std::size_t way, std::vector<Burdens> burdens) {
    std::ranges::transform(burdens, costs_[way].begin(), longest);
    burdens_[way] = std::move(burdens);
  }

  std::optional<std::vector<Burdens>> time(Placement placement, const std::vector<Way>& ways) {
    const std::string description = describe(ways);
    log_info("planning: timing " + description);
    const std::optional<ShareTrials::Timing> timing = trials_.time(placement);
    if (!timing) return std::nullopt;
    tried_.push_back(ways);
    std::vector<Burdens> burdens = burdens_of(placement, &timing->steps);
    double predicted = alone_ns_;
    for (std::size_t section = 0; section < sections_; ++section)
      predicted += longest(burdens[section]) - costs_[kWays.size()][section];
    log_debug(fmt::format("planning: it takes {:.3f} ms in {} partitions, and its steps {:.3f} ms",
                          timing->whole_ns / 1e6, placement.schedule.partitions.size(),
                          predicted / 1e6));
    // A few whole runs are a noisy measure, and the steps miss some of the waiting.
    const double judged = (timing->whole_ns + predicted) / 2;
    if (!best_ || judged < best_ns_) {
      best_ = {std::move(placement), {description, std::max(predicted, 0.0) / 1e6}};
      best_ns_ = judged;
    }
    return burdens;
  }

  std::string describe(const std::vector<Way>& ways) const {
    std::vector<std::string_view> used;
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      if (std::ranges::count(ways, way, &Way::index) != 0) used.push_back(kWays[way]);
    }
    std::vector<std::string_view> names;
    names.reserve(team_.size());
    for (const Sharer& device : team_) names.push_back(device.name);
    if (used.empty()) return fmt::format("blocks in turn on {}", join(names, " + "));
    const char* detail =
        std::ranges::all_of(
            ways, [&](const Way& way) { return !is_shared(way) || way.fractions == fractions_; })
            ? ""
            : ", balanced";
    return fmt::format("layers shared by {} between {}{}", join(used, " and "), join(names, " + "),
                       detail);
  }

  /// A way for each section, and the time of them all.
  std::pair<std::vector<Way>, double> cheapest() const {
    std::vector<double> totals(costs_.size());
    std::vector<std::vector<std::size_t>> came_from(sections_);
    for (std::size_t section = 0; section < sections_; ++section) {
      const std::size_t best = std::ranges::min_element(totals) - totals.begin();
      // A change costs a meeting, and must gain more than the timings are uncertain.
      const double changed =
          totals[best] + meeting_ns_ + kTimingNoise * costs_[kWays.size()][section];
      for (std::size_t way = 0; way < totals.size(); ++way) {
        came_from[section].push_back(totals[way] <= changed ? way : best);
        totals[way] = std::min(totals[way], changed) + costs_[way][section];
      }
    }
    std::vector<Way> ways(sections_);
    std::size_t way = std::ranges::min_element(totals) - totals.begin();
    for (std::size_t section = sections_; section-- > 0; way = came_from[section][way])
      ways[section] = {way, fractions_};
    return {ways, std::ranges::min(totals)};
  }

  /// The fractions with which all the devices would finish together.
  static std::vector<double> balanced(const Burdens& burdens, const std::vector<double>& present) {
    double work = 0;
    for (const Burden& burden : burdens) work += burden.work;
    std::vector<double> speeds;
    double speed = 0;
    double lost = 0;
    for (const Burden& burden : burdens) {
      speeds.push_back(burden.work / (work + 1) / (burden.computing_ns + 1));
      speed += speeds.back();
      lost += speeds.back() * burden.meeting_ns;
    }
    if (speed == 0) return present;
    for (std::size_t i = 0; i < speeds.size(); ++i)
      speeds[i] *= std::max((1 + lost) / speed - burdens[i].meeting_ns, 0.0);
    return in_hundredths(speeds);
  }

  static double distance(const std::vector<double>& a, const std::vector<double>& b) {
    double largest = 0;
    for (std::size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
    return largest;
  }

  /// Neighbouring sections get the same fractions unless others are worth the meeting between them.
  void balance(std::vector<Way>& ways, const std::vector<Burdens>& burdens) const {
    for (std::size_t first = 0, end = 0; first < sections_; first = end) {
      const Way present = ways[end++];
      if (!is_shared(present)) continue;
      Burdens sum = burdens[first];
      for (; end < sections_ && ways[end].index == present.index; ++end) {
        const double apart =
            distance(balanced(sum, present.fractions), balanced(burdens[end], present.fractions));
        if (2 * (apart - kTimingNoise) * longest(burdens[end]) > meeting_ns_) break;
        for (std::size_t i = 0; i < sum.size(); ++i) {
          sum[i].computing_ns += burdens[end][i].computing_ns;
          sum[i].meeting_ns += burdens[end][i].meeting_ns;
          sum[i].work += burdens[end][i].work;
        }
      }
      std::fill(ways.begin() + first, ways.begin() + end,
                Way{present.index, balanced(sum, present.fractions)});
    }
  }

  const graph::Graph& graph_;
  const std::vector<Sharer> team_;  ///< The fastest first.
  const DeviceNames& alone_;
  const double alone_ns_;
  const ShareTrials& trials_;
  const std::vector<std::size_t> section_of_;
  const std::size_t sections_;
  std::vector<std::vector<double>> costs_;     ///< By Way::index and section.
  std::vector<std::vector<Burdens>> burdens_;  ///< The same, for the ways that share.
  std::vector<double> fractions_;              ///< By the devices' speeds on the whole graph.
  double meeting_ns_ = 0;
  double windows_ = 0;
  std::vector<std::vector<Way>> tried_;
  std::vector<SharedPlan> finalists_;
  std::optional<SharedPlan> best_;  ///< Of the present stage.
  double best_ns_ = 0;
};

/// The fastest device of each piece of hardware, if it is fast enough to matter.
std::vector<Sharer> choose_team(std::vector<Sharer> devices, const DeviceNames& alone) {
  // A layer that a device cannot run costs it what it does in the plan for one device.
  const auto total_ns = [&](const Sharer& device) {
    double total = 0;
    for (std::size_t id = 0; id < alone.size(); ++id) {
      const auto other = std::ranges::find(devices, alone[id], &Sharer::name);
      const double time = device.layer_ns[id] == kNever && other != devices.end()
                              ? other->layer_ns[id]
                              : device.layer_ns[id];
      total += time == kNever ? 0 : time;
    }
    return total;
  };
  std::multimap<double, const Sharer*> by_time;
  for (const Sharer& device : devices) {
    if (std::ranges::count(device.layer_ns, kNever) < std::ssize(alone))
      by_time.emplace(total_ns(device), &device);
  }
  std::vector<Sharer> team;
  std::set<std::uint32_t> busy;
  for (const auto& [time, device] : by_time) {
    const double bound = 1 + by_time.begin()->first / time;
    if (bound > kLeastPromisedGain && busy.insert(device->links.resource).second)
      team.push_back(*device);
  }
  return team;
}

}  // namespace

std::vector<SharedPlan> search_shares(const graph::Graph& graph, std::vector<Sharer> devices,
                                      const std::vector<partition::Choice>& alone, double alone_ns,
                                      const ShareTrials& trials) {
  DeviceNames names;
  names.reserve(alone.size());
  for (const partition::Choice& choice : alone) names.push_back(placement_text(choice));
  std::vector<Sharer> team = choose_team(std::move(devices), names);
  if (team.size() < 2 || alone_ns < 2 * kLeastSavingNs) return {};
  return ShareSearch(graph, std::move(team), names, alone_ns, trials).search();
}

}  // namespace tandem::placement
