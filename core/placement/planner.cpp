#include "placement/planner.hpp"

#include <algorithm>
#include <future>
#include <optional>
#include <set>
#include <utility>

#include "backends/disk_cache.hpp"
#include "base/cancellation.hpp"
#include "base/digest.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "placement/contenders.hpp"
#include "placement/plan_file.hpp"
#include "placement/share_search.hpp"
#include "placement/shared_layers.hpp"
#include "placement/trials.hpp"
#include "placement/units.hpp"

namespace tandem::placement {
namespace {

// Within the noise of a short timing, one device is the safer plan.
constexpr double kLeastGain = 1.02;
// Shared layers wait for the slower device at each meeting, so a busy machine costs them more.
constexpr double kLeastSharedGain = 1.05;
// For a model that cannot be timed, since estimates miss most of what a second device costs.
constexpr double kLeastUntestedGain = 1.5;

std::string device_list(const std::vector<partition::Choice>& choices) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const partition::Choice& choice : choices) {
    for (const Plan::Share& share : choice.sharing.shares) add(share.device);
    add(choice.device->name());
  }
  return names.empty() ? "no device" : join(names, " + ");
}

class Planner {
 public:
  Planner(const graph::Graph& graph, const Config& config, const Precedent& precedent,
          backends::Registry& registry)
      : graph_(graph),
        config_(config),
        precedent_(precedent),
        registry_(registry),
        cache_folder_(planner_cache_folder(registry)),
        signatures_(layer_signatures(graph)) {}

  Decision decide() {
    if (config_.plan_file) return follow_file(config_.plan_file->string());
    listed_ = placement::place(graph_, config_, registry_, {}, precedent_.conditions);
    survey();
    // Whoever lists the reference before a real device is not asking for speed.
    const auto is_real = [](const DevicePtr& device) { return !backends::is_reference(*device); };
    if (config_.goal == Goal::kListed || !std::ranges::is_partitioned(eligible_, is_real)) {
      return without_measuring(listed_);
    }
    const Units units(graph_, listed_, costs_, eligible_);
    if (!units.has_a_choice()) return without_measuring(listed_);
    if (precedent_.earlier != nullptr) {
      return follow(carry_plan("the model's plan", plan_text(*precedent_.earlier), graph_),
                    {{}, planned_reason(), true, false});
    }
    if (const auto cached = cached_plan()) return follow(*cached, {{}, planned_reason(), false});
    // The plugins' estimates know nothing of a slowdown.
    if (config_.devices.empty() && precedent_.conditions.slowdowns.empty())
      leave_out_the_outclassed();
    const Units contenders(graph_, listed_, costs_, eligible_);
    if (!contenders.has_a_choice()) return without_measuring(listed_);
    Decision decision = search(contenders);
    // The runs may have failed for a passing reason, so the next load tries them again.
    if (precedent_.may_measure && trials_->model_runs()) {
      backends::store_cached(cache_folder_, cache_key(), plan_text(decision.plan));
    }
    return decision;
  }

 private:
  bool for_throughput() const { return config_.goal == Goal::kThroughput; }
  std::string planned_reason() const {
    return for_throughput() ? "planned for throughput" : "planned for latency";
  }

  void add_costs(const DevicePtr& device, const backends::AbiGraph& abi) {
    if (std::ranges::count(costs_, device, &DeviceCosts::device) != 0) return;
    costs_.emplace_back(device, abi, signatures_, cache_folder_, precedent_.conditions);
  }

  void survey() {
    for (const std::string& name : config_.devices) eligible_.push_back(registry_.find(name));
    if (eligible_.empty() && !std::ranges::all_of(listed_, &partition::Choice::is_fixed)) {
      eligible_ = registry_.default_devices();
    }
    const backends::AbiGraph abi(graph_);
    for (const DevicePtr& device : eligible_) add_costs(device, abi);
    for (const partition::Choice& choice : listed_) add_costs(choice.device, abi);
  }

  void leave_out_the_outclassed() {
    while (const auto loser = find_outclassed(graph_, costs_, eligible_, listed_, config_.goal)) {
      log_info(fmt::format("planning: leaving out {}, which expects {:.1f} times the time of {}",
                           loser->device->name(), loser->times_as_slow, loser->by->name()));
      std::erase(eligible_, loser->device);
      std::vector<DevicePtr> devices(listed_.size());
      std::ranges::transform(listed_, devices.begin(), &partition::Choice::device);
      if (std::ranges::count(devices, loser->device) == 0) continue;
      std::ranges::replace(devices, loser->device, loser->by);
      listed_ = prefer(std::move(devices), "expected to be the fastest");
    }
  }

  std::string cache_key() const {
    std::string text = fmt::format("{} {}", planned_reason(), config_.planning_seconds);
    for (const DeviceCosts& costs : costs_) text += '\n' + costs.device()->identity();
    for (std::size_t id = 0; id < graph_.nodes.size(); ++id) {
      const graph::Node& node = graph_.nodes[id];
      text += fmt::format("\n{} {} {} {}", node.name, signatures_[id],
                          digest(std::as_bytes(std::span(node.inputs))),
                          listed_[id].is_fixed ? placement_text(listed_[id]) : "");
    }
    for (const graph::Port& port : graph_.outputs) text += fmt::format(" {}", port.value);
    return "plan 1 " + digest(text + precedent_.conditions.text());
  }

  std::optional<SavedPlan> cached_plan() const {
    const auto text = backends::load_cached(cache_folder_, cache_key());
    try {
      if (text) return parse_plan("the cached plan", *text, graph_);
    } catch (const Error& error) {
      log_warning(fmt::format("planning anew: {}", error.what()));
    }
    return {};
  }

  std::vector<partition::Choice> prefer(std::vector<DevicePtr> devices, std::string reason) const {
    return placement::place(graph_, config_, registry_,
                            {std::move(devices), std::move(reason), false}, precedent_.conditions);
  }

  /// A thread that waits for a GPU keeps a core busy, which the CPU plugin must then leave free.
  std::vector<Placement> realise(std::vector<std::vector<partition::Choice>> all_choices,
                                 const graph::Graph* stand_in = nullptr) const {
    std::vector<Placement> placements;
    std::set<DevicePtr> waited_for;
    for (auto& choices : all_choices) {
      placements.push_back(arrange(stand_in != nullptr ? *stand_in : graph_, std::move(choices),
                                   config_, registry_));
      for (const partition::Partition& partition : placements.back().schedule.partitions) {
        if (partition.device->info().kind != TANDEM_KIND_CPU) waited_for.insert(partition.device);
      }
    }
    const bool requests_overlap = for_throughput() || all_choices.size() > 1;
    unsigned waiters = 0;
    for (const DevicePtr& device : waited_for)
      waiters += requests_overlap ? device->useful_requests() : 1;
    for (Placement& placement : placements) {
      partition::Partitioning& schedule = placement.schedule;
      if (waiters != 0 && (requests_overlap || schedule.can_overlap())) {
        for (partition::Partition& partition : schedule.partitions) {
          partition.device = registry_.leaving_cores(partition.device, waiters);
        }
      }
    }
    return placements;
  }

  Decision conclude(std::vector<Placement> placements, std::vector<Plan::Candidate> reports) const {
    Plan plan = partition::describe(graph_, placements[0].choices, placements[0].schedule);
    plan.candidates = std::move(reports);
    for (graph::NodeId id = 0; id < plan.layers.size(); ++id) {
      for (const DeviceCosts& costs : costs_) plan.layers[id].offers.push_back(costs.offer(id));
    }
    for (const Placement& replica : std::span(placements).subspan(1)) {
      DeviceNames& names = plan.replicas.emplace_back();
      for (const partition::Choice& choice : replica.choices) {
        std::vector<std::string>& warnings = plan.layers[names.size()].warnings;
        for (const std::string& warning : choice.warnings) {
          if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
        }
        names.push_back(placement_text(choice));
      }
    }
    return {std::move(plan), std::move(placements)};
  }

  double predict(const CostModel& model, const std::vector<Assignment>& assignments) const {
    if (!for_throughput()) return predict_latency(model, assignments[0]) / 1e6;
    double rate = 0;
    for (const Assignment& assignment : assignments) rate += 1 / predict_period(model, assignment);
    return 1 / rate / 1e6;
  }

  Decision without_measuring(std::vector<partition::Choice> choices) const {
    const std::string description = device_list(choices);
    double predicted = 0;
    if (!choices.empty()) {
      const Units as_chosen(graph_, choices, costs_, {});
      predicted = predict(as_chosen.model(), {as_chosen.assignment(choices)});
    }
    return conclude(realise({std::move(choices)}), {{description, predicted}});
  }

  Decision follow_file(const std::string& file) {
    const std::string_view text = precedent_.saved_plan;
    // The model's first graph has shown that the plan is its own, and reported the gaps.
    if (precedent_.earlier != nullptr)
      return follow(carry_plan(file, text, graph_), {{}, "the saved plan", true, false});
    constexpr std::size_t kMostListed = 10;
    const SavedPlan saved = parse_plan(file, text, graph_);
    if (!saved.lapsed.empty()) {
      std::vector<std::string> listed(saved.lapsed.begin(), saved.lapsed.end());
      listed.resize(std::min(listed.size(), kMostListed));
      log_warning(fmt::format(
          "{}: the plan no longer applies to {} layer(s), which are gone or run within others: "
          "'{}'{}",
          file, saved.lapsed.size(), join(listed, "', '"),
          saved.lapsed.size() > kMostListed ? " and more" : ""));
    }
    return in_context(file, [&] { return follow(saved, {{}, "the saved plan", true}); });
  }

  Decision follow(const SavedPlan& saved, Preference preference) {
    const backends::AbiGraph abi(graph_);
    const auto choices_for = [&](const DeviceNames& names) {
      preference.set_placement(names, registry_);
      auto choices =
          placement::place(graph_, config_, registry_, preference, precedent_.conditions);
      for (const partition::Choice& choice : choices) add_costs(choice.device, abi);
      return choices;
    };
    std::vector<std::vector<partition::Choice>> all_choices;
    all_choices.reserve(saved.placements.size());
    for (const DeviceNames& names : saved.placements) all_choices.push_back(choices_for(names));
    if (!saved.small_inputs) return conclude(realise(std::move(all_choices)), saved.candidates);

    std::vector<partition::Choice> small = choices_for(saved.small_inputs->devices);
    if (!graph_.symbols) {
      // A graph of one shape needs only one of the two.
      std::size_t elements = 0;
      for (const graph::Port& port : graph_.callers_inputs())
        elements += element_count(graph_.values[port.value].shape);
      if (elements <= saved.small_inputs->max_elements) all_choices = {std::move(small)};
      return conclude(realise(std::move(all_choices)), saved.candidates);
    }
    Decision decision = conclude(realise(std::move(all_choices)), saved.candidates);
    decision.plan.small_inputs = {saved.small_inputs->max_elements};
    for (const partition::Choice& choice : small)
      decision.plan.small_inputs->devices.push_back(placement_text(choice));
    decision.small_inputs = std::move(realise({std::move(small)})[0]);
    return decision;
  }

  // ---- Searching ----

  void place(Candidate& candidate, const Units& units) const {
    if (!candidate.placements.empty()) return;
    std::vector<std::vector<partition::Choice>> all_choices;
    std::vector<std::string> lists;
    for (const Assignment& assignment : candidate.assignments) {
      all_choices.push_back(prefer(units.devices(assignment), planned_reason()));
      lists.push_back(device_list(all_choices.back()));
    }
    candidate.report.description += join(lists, " and ");
    candidate.placements = realise(std::move(all_choices));
  }

  /// Each device with all the layers that it can take, the most promising first.
  std::vector<Candidate> single_device_candidates(const Units& units) const {
    const CostModel model = units.model();
    std::vector<Candidate> singles;
    for (std::uint32_t device = 0; device < costs_.size(); ++device) {
      Candidate single{{model.all_on(device)}, true};
      const bool is_a_choice = std::ranges::any_of(model.units, [&](const CostModel::Unit& unit) {
        return unit.cost[device] != kNever &&
               std::ranges::count(unit.cost, kNever) + 1 < std::ssize(unit.cost);
      });
      if (!is_a_choice ||
          std::ranges::count(singles, single.assignments, &Candidate::assignments) != 0)
        continue;
      single.report.predicted_ms = predict(model, single.assignments);
      place(single, units);
      singles.push_back(std::move(single));
    }
    std::ranges::stable_sort(singles, {}, [](const Candidate& c) { return c.report.predicted_ms; });
    return singles;
  }

  /// A driver builds a kernel on one core, so the APIs of one GPU build side by side. Returns
  /// whether they are all the candidates, and need no other device: then no mixture is worth a
  /// search.
  bool compile_rivals(std::vector<Candidate>& singles) {
    std::vector<std::future<Executors>> compiled;
    for (Candidate& single : singles) {
      const auto is_rival = [&](const Candidate& other) {
        return are_rivals(single.placements[0].choices, other.placements[0].choices);
      };
      // Compiling an open graph may add to its guards, which is for one thread to do.
      if (!graph_.symbols && std::ranges::any_of(singles, is_rival) && trials_->may_measure())
        compiled.push_back(
            std::async(std::launch::async, [&] { return trials_->compile(single); }));
    }
    for (std::future<Executors>& executors : compiled) executors.get();
    return compiled.size() == singles.size() && !singles.empty();
  }

  DeviceCosts& costs_of(const DevicePtr& device) {
    return *std::ranges::find(costs_, device->name(),
                              [](const DeviceCosts& costs) { return costs.device()->name(); });
  }

  void measure_layers(Candidate& single) {
    bool is_known = true;
    for (graph::NodeId id = 0; const partition::Choice& choice : single.placements[0].choices) {
      is_known &= costs_of(choice.device).is_measured(id++);
    }
    if (is_known || !trials_->may_measure()) return;
    log_info("planning: measuring the layers on " + single.report.description);
    for (const auto& [device, steps] : trials_->time_steps_of(single)) {
      DeviceCosts& costs = costs_of(device);
      costs.record(steps);
      costs.measure_links(*registry_.threads());
      costs.save();
    }
  }

  /// Timing each step slows a queue, and requests on several fill each other's gaps. So the steps
  /// give only the shares of a time that is taken without them.
  void scale_to_whole_runs(Candidate& single, CostModel& model) {
    const Assignment& assignment = single.assignments[0];
    const std::uint32_t device = assignment[0];
    if (model.devices[device].has_host_memory ||
        std::ranges::count(assignment, device) != std::ssize(assignment) || !trials_->may_measure())
      return;
    log_info("planning: measuring whole runs on " + single.report.description);
    const std::optional<double> whole = trials_->time_whole_runs(single);
    if (!whole) return;
    if (for_throughput()) return model.scale_to(device, *whole);
    const double steps = model.total_on(device);
    const double transfers = predict_latency(model, assignment) - steps;
    // Noise in the transfers must not make the layers free.
    model.scale_to(device, std::max(*whole - transfers, steps / 2));
  }

  void add_mixed_candidates(const CostModel& model, std::vector<Candidate>& candidates) const {
    std::vector<Assignment> replicas;
    std::set<std::uint32_t> busy;
    for (const Candidate& single : candidates) {
      bool brings_hardware = false;
      for (const std::uint32_t device : single.assignments[0]) {
        brings_hardware |= busy.insert(model.devices[device].resource).second;
      }
      if (brings_hardware) replicas.push_back(single.assignments[0]);
    }
    const auto add = [&](std::vector<Assignment> assignments, const char* kind) {
      if (std::ranges::count(candidates, assignments, &Candidate::assignments) != 0) return;
      const double predicted = predict(model, assignments);
      candidates.push_back({std::move(assignments), false, {kind, predicted}});
    };
    if (!for_throughput()) return add({search_latency(model)}, "split over ");
    add(replicas, "whole requests on ");
    add({search_pipeline(model)}, "pipeline over ");
  }

  /// A split loses some fusions and in-place concatenations, which only its own steps show.
  void predict_from_own_steps(Candidate& split, const Units& units, CostModel model) {
    if (!trials_->may_measure()) return;
    log_info("planning: measuring the layers of a " + split.report.description);
    for (const auto& [device, steps] : trials_->time_steps_of(split))
      units.correct(model, split.assignments[0], steps);
    split.report.predicted_ms = predict(model, split.assignments);
  }

  /// It is tried at the sample sizes alone, since dividing an open graph narrows its guards.
  void add_shared_candidates(const Units& units, const CostModel& model,
                             std::vector<Candidate>& candidates) {
    if (for_throughput() || !trials_->may_measure()) return;
    std::optional<graph::Graph> fixed;
    const ShareTrials share_trials{
        [&](const DeviceNames& names) {
          if (graph_.symbols && !fixed) fixed = at_sample_sizes(graph_);
          Preference preference{{}, planned_reason()};
          preference.set_placement(names, registry_);
          return std::move(realise(
              {placement::place(graph_, config_, registry_, preference, precedent_.conditions)},
              fixed ? &*fixed : nullptr)[0]);
        },
        [&](Placement& placement) { return trials_->time_parts(placement); }};
    const Candidate& best = candidates[0];
    std::vector<SharedPlan> finalists =
        search_shares(graph_, units.sharers(model), best.placements[0].choices,
                      best.report.predicted_ms * 1e6, share_trials);
    for (SharedPlan& shared : finalists)
      candidates.push_back({{}, false, shared.report, {std::move(shared.placement)}});
  }

  /// Each mixture would have a GPU's driver build further kernels, which takes seconds.
  bool first_needs_no_help(const std::vector<Candidate>& singles) const {
    const auto is_no_help = [&first = singles[0]](const Candidate& other) {
      return leaves_no_share(first.placements[0].choices, first.report.predicted_ms,
                             other.placements[0].choices, other.report.predicted_ms);
    };
    return config_.devices.empty() && !for_throughput() &&
           std::ranges::all_of(std::span(singles).subspan(1), is_no_help);
  }

  Decision search(const Units& units) {
    trials_.emplace(graph_, config_, precedent_, registry_);
    std::vector<Candidate> candidates = single_device_candidates(units);
    if (compile_rivals(candidates)) {
      trials_->time_in_rounds(candidates);
      return fastest_of(std::move(candidates));
    }
    for (Candidate& single : candidates) measure_layers(single);

    CostModel model = units.model();
    for (Candidate& single : candidates) scale_to_whole_runs(single, model);
    for (Candidate& single : candidates)
      single.report.predicted_ms = predict(model, single.assignments);
    std::ranges::stable_sort(candidates, {},
                             [](const Candidate& c) { return c.report.predicted_ms; });
    if (first_needs_no_help(candidates)) {
      trials_->time_in_rounds(candidates);
      return fastest_of(std::move(candidates));
    }
    add_mixed_candidates(model, candidates);
    for (Candidate& candidate : candidates) place(candidate, units);
    if (!for_throughput() && !candidates.back().is_single)
      predict_from_own_steps(candidates.back(), units, model);
    add_shared_candidates(units, model, candidates);
    trials_->time_in_rounds(candidates);
    return fastest_of(std::move(candidates));
  }

  Decision fastest_of(std::vector<Candidate> candidates) {
    // What was timed comes first: a prediction is trusted only when nothing was.
    const auto least_gain = [&](const Candidate& candidate) {
      if (candidate.is_single) return 1.0;
      if (!trials_->model_runs()) return kLeastUntestedGain;
      return candidate.placements[0].parts ? kLeastSharedGain : kLeastGain;
    };
    std::ranges::stable_sort(candidates, {}, [&](const Candidate& candidate) {
      const Plan::Candidate& report = candidate.report;
      return std::pair(!report.measured_ms,
                       report.measured_ms.value_or(report.predicted_ms) * least_gain(candidate));
    });
    std::vector<Plan::Candidate> reports;
    reports.reserve(candidates.size());
    for (const Candidate& candidate : candidates) reports.push_back(candidate.report);
    std::vector<Placement> chosen = std::move(candidates[0].placements);
    candidates.clear();
    if (chosen[0].parts && chosen[0].parts->symbols != graph_.symbols)
      chosen = realise({chosen[0].choices});
    return conclude(std::move(chosen), std::move(reports));
  }

  const graph::Graph& graph_;
  const Config& config_;
  const Precedent& precedent_;
  backends::Registry& registry_;
  const std::filesystem::path cache_folder_;
  const std::vector<std::string> signatures_;
  std::vector<partition::Choice> listed_;
  std::vector<DevicePtr> eligible_;
  std::deque<DeviceCosts> costs_;
  std::optional<Trials> trials_;  ///< From the start of the search, which its time counts from.
};

}  // namespace

const std::shared_ptr<execute::Executor>& Placement::compiled(const graph::Graph& graph,
                                                              backends::Registry& registry) {
  if (!executor)
    executor =
        std::make_shared<execute::Executor>(parts ? *parts : graph, schedule, registry.threads());
  return executor;
}

Decision decide(const graph::Graph& graph, const Config& config, const Precedent& precedent,
                backends::Registry& registry) {
  throw_if_cancelled();
  return Planner(graph, config, precedent, registry).decide();
}

std::filesystem::path planner_cache_folder(const backends::Registry& registry) {
  return registry.cache_folder().empty() ? "" : registry.cache_folder() / ".planner";
}

}  // namespace tandem::placement
