#include "gpu/planner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "gpu/algorithms.hpp"
#include "gpu/board_tiles.hpp"
#include "gpu/build_time.hpp"
#include "gpu/lowering.hpp"
#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

using Clock = std::chrono::steady_clock;

// A short tuning times only products of so many multiply-adds, and stops after so long.
constexpr double kLeastTunedWork = 1 << 22;
constexpr std::chrono::seconds kShortTuning{5};

double product_work(const Batch& batch) {
  double work = 0;
  for (const Step& step : batch) {
    const Job& job = step.job;
    if (step.kind == Kind::kProduct) work += 1.0 * job.batches * job.rows * job.columns * job.depth;
  }
  return work;
}

std::size_t trial_count(Effort effort, std::size_t variants) {
  if (effort == Effort::kExhaustive) return variants;
  return std::min<std::size_t>(variants, effort == Effort::kRapid ? 3 : 12);
}

class Planner {
 public:
  Planner(const sdk::Graph& graph, const LayerPlan& layers, CheckedKernels& kernels, Tuning& tuning,
          Refusals& refusals, const sdk::Host& host)
      : graph_(graph),
        layers_(layers),
        kernels_(kernels),
        workbench_(kernels.workbench()),
        tuning_(tuning),
        refusals_(refusals),
        host_(host),
        limits_(workbench_.limits()) {}

  /// Only a built kernel shows itself too large or wrong. It then gives way to the next best.
  Decisions decide(const std::function<void(const LaunchPlan&)>& meanwhile) {
    tuning_.report_unknown_problems(workbench_.name());
    for (;;) {
      const int faults = kernels_.fault_count();
      try {
        if (std::optional<Decisions> decisions = attempt(meanwhile)) return std::move(*decisions);
      } catch (const sdk::Unsupported&) {
        // The tuner can run out of variants before the steps have been fitted to that.
        if (kernels_.fault_count() == faults) throw;
      }
    }
  }

 private:
  std::optional<Decisions> attempt(const std::function<void(const LaunchPlan&)>& meanwhile) {
    steps_ = Lowering::lower(graph_, layers_, limits_);
    choose_chained_routines(steps_, limits_);
    limits_.omitted = limits_.emulated ? 0 : code_to_omit(steps_.list);
    std::vector<Algorithm> algorithms = choose_algorithms();
    std::vector<Batch> batches = batch_steps(steps_.list, steps_, limits_);
    if (kernels_.fault_count() > 0) {
      // Steps that have no right kernel together may each have one alone.
      part_batches(batches, [&](const Batch& batch) { return !fault_of(batch).empty(); });
      const auto needs_matrix_units = [&](const Batch& batch) {
        return batch[0].for_matrix_units && !fault_of(batch).empty();
      };
      if (std::ranges::any_of(batches, needs_matrix_units)) {
        limits_.matrix_units = limits_.byte_matrix_units = false;
        return std::nullopt;
      }
      const auto cannot_excite = [&](const Batch& batch) {
        return batch[0].kind == Kind::kExcitation && !fault_of(batch).empty();
      };
      if (std::ranges::any_of(batches, cannot_excite)) {
        limits_.excites = false;
        return std::nullopt;
      }
      decline_faulty_layers();
    }
    if (tuning_.effort != Effort::kOff) tune(batches);
    std::vector<Variant> chosen = choose(batches);
    LaunchPlan plan =
        make_plan(steps_, join_chains(steps_, batches, chosen, limits_), limits_.overlaps);
    std::vector<Kernel> kernels(plan.launches.size());
    std::ranges::transform(plan.launches, kernels.begin(), &Launch::kernel);
    workbench_.for_each(meanwhile ? 2 : 1, [&](std::size_t task) {
      task == 0 ? kernels_.build(kernels) : meanwhile(plan);
    });
    const auto is_usable = [&](const Kernel& kernel) { return kernels_.is_usable(kernel); };
    if (!std::ranges::all_of(kernels, is_usable)) return std::nullopt;
    std::vector<bool> tuned(batches.size());
    for (std::size_t i = 0; i < batches.size(); ++i)
      tuned[i] = recorded(problem(kWhichVariant, batches[i])) != nullptr;
    return Decisions{std::move(plan),    limits_,           std::move(algorithms),
                     std::move(batches), std::move(chosen), std::move(tuned)};
  }

  /// If wrong kernels leave the batch with none, the fault of the best; else empty.
  std::string fault_of(const Batch& batch) const {
    if (kernels_.fault_count() == 0 || !candidates(batch).empty()) return {};
    for (const Variant& variant : variants(batch, steps_.half(), limits_, tuning_.tile)) {
      if (std::string fault = kernels_.fault(variant.kernel); !fault.empty()) return fault;
    }
    return {};
  }

  /// Throws if a step has no right kernel.
  void decline_faulty_layers() const {
    std::string message;
    // A layer's last step lists its nodes, and the copies to the outputs follow the last layer.
    std::vector<std::uint32_t> nodes{graph_.node_count() - 1};
    for (auto step = steps_.list.rbegin(); step != steps_.list.rend(); ++step) {
      if (!step->nodes.empty()) nodes = step->nodes;
      const std::string fault = fault_of({*step});
      if (fault.empty()) continue;
      const std::string reason = fault + ", and no other kernel is left";
      for (const std::uint32_t node : nodes) refusals_.add(graph_.node(node), reason);
      // Nearly every layer needs a copy at the edge of its partition.
      if (step->kind == Kind::kMap) refusals_.add_all_like(graph_.node(nodes[0]), reason);
      message = "layer '" + std::string(graph_.node(nodes[0]).name()) + "': " + reason;
    }
    if (!message.empty()) throw sdk::Unsupported(message);
  }

  std::string problem(std::string_view question, const std::vector<Step>& steps) const {
    return tuning_problem(question, steps_.half(), steps);
  }

  /// A recorded choice that was found with at least the effort asked for now.
  const Choice* recorded(const std::string& problem) const {
    const Choice* choice = tuning_.file.find(workbench_.name(), problem);
    return choice != nullptr && choice->effort >= tuning_.effort ? choice : nullptr;
  }

  Variants candidates(const Batch& batch) const {
    return kernels_.usable(variants(batch, steps_.half(), limits_, tuning_.tile));
  }

  /// The most promising variants, and the best of each chain, which its neighbours may favour.
  Variants trials(const Batch& batch) const {
    const Variants all = candidates(batch);
    Variants list;
    for (const Variant& variant : all) {
      if (variant.estimate_ns > 20 * all[0].estimate_ns) continue;
      if (tuning_.is_short() && !list.empty() && !suits_board(variant.kernel, limits_)) continue;
      const bool new_chain =
          variant.kernel.chained && std::ranges::count(list, variant.kernel, &Variant::kernel) == 0;
      if (new_chain || list.size() < trial_count(tuning_.effort, all.size()))
        list.push_back(variant);
    }
    return list;
  }

  bool may_time(const Batch& batch) const {
    if (!tuning_.is_short()) return tuning_.effort != Effort::kOff;
    return tuning_.effort != Effort::kOff && product_work(batch) >= kLeastTunedWork &&
           time_spent_ < kShortTuning;
  }

  void build_trials(const std::vector<Batch>& batches) {
    std::vector<Kernel> kernels;
    for (const Batch& batch : batches) {
      for (const Variant& variant : trials(batch)) kernels.push_back(variant.kernel);
    }
    kernels_.build(kernels);
  }

  /// After a pause, such as for building kernels, a GPU can run several times slower for a while.
  std::vector<double> measure_awake(const LaunchPlan& plan, int repeats) {
    using namespace std::chrono_literals;
    const auto start = Clock::now();
    const bool has_idled = !limits_.emulated && start > last_measured_ + 500ms;
    while (has_idled && Clock::now() < start + 500ms) workbench_.measure(plan, repeats);
    std::vector<double> times = workbench_.measure(plan, repeats);
    last_measured_ = Clock::now();
    time_spent_ += last_measured_ - start;
    return times;
  }

  /// The trials with their measured times, the fastest first.
  const Variants& measured(const Batch& batch) {
    const std::string key = problem(kWhichVariant, batch);
    if (const auto known = measured_.find(key); known != measured_.end()) return known->second;
    std::vector<Variant> list;
    for (std::size_t before = 0; before != candidates(batch).size();) {
      before = candidates(batch).size();
      build_trials({batch});
      list = trials(batch);
    }
    if (list.empty()) return measured_[key] = list;
    // A chained level is timed among others, as it will run.
    LaunchLevels schedule;
    for (const Variant& variant : list) {
      schedule.emplace_back(variant.kernel.chained ? 8 : 1, Level{&batch, variant});
    }
    const int repeats = static_cast<int>(std::clamp(1e5 / list[0].estimate_ns, 1.0, 6.0));
    const std::vector<double> times = measure_awake(make_plan(steps_, schedule, false), repeats);
    std::string report = "timed " + key + " in ns, with the estimates:";
    for (std::size_t i = 0; i < list.size(); ++i) {
      const double ns = times[i] / static_cast<double>(schedule[i].size());
      report += ' ' + list[i].name() + '=' + std::to_string(std::llround(ns)) + '(' +
                std::to_string(std::llround(std::exchange(list[i].estimate_ns, ns))) + ')';
    }
    host_.log(TANDEM_LOG_DEBUG, report);
    std::ranges::stable_sort(list, {}, &Variant::estimate_ns);
    return measured_[key] = list;
  }

  void tune(const std::vector<Batch>& batches) {
    std::vector<Batch> open;
    std::ranges::copy_if(batches, std::back_inserter(open), [&](const Batch& batch) {
      return recorded(problem(kWhichVariant, batch)) == nullptr && may_time(batch);
    });
    if (tuning_.is_short() && open.empty() && measured_.empty()) return;
    std::ranges::stable_sort(open, std::greater{}, product_work);
    build_trials(open);
    for (std::size_t i = 0; i < open.size() && may_time(open[i]); ++i) {
      host_.log(TANDEM_LOG_INFO,
                "tuning step " + std::to_string(i + 1) + " of " + std::to_string(open.size()));
      measured(open[i]);
    }
    const std::vector<Variant> chosen = choose(batches);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const std::string key = problem(kWhichVariant, batches[i]);
      if (recorded(key) != nullptr) continue;
      tuning_.file.record(workbench_.name(), key, {chosen[i].name(), tuning_.effort});
    }
    tuning_.save();
  }

  Variants options(const Batch& batch) {
    Variants list = candidates(batch);
    if (list.empty()) throw sdk::Unsupported("no kernel for the method fits the device's limits");
    const std::string key = problem(kWhichVariant, batch);
    if (const Choice* choice = recorded(key)) {
      const auto found = std::ranges::find(list, choice->name, &Variant::name);
      if (found != list.end()) return {*found};
      const Variants all = variants(batch, steps_.half(), limits_, tuning_.tile);
      tuning_.report_unused(workbench_.name(), key,
                            std::ranges::count(all, choice->name, &Variant::name) > 0
                                ? "that kernel has failed its check or is too large"
                                : "this version has no such kernel for it, with these options");
    } else if (tuning_.effort == Effort::kOff) {
      tuning_.report_untuned(workbench_.name(), key);
    } else if (measured_.contains(key) || may_time(batch)) {
      if (Variants timed = kernels_.usable(measured(batch)); !timed.empty()) return timed;
    }
    if (limits_.emulated) list.resize(1);
    return list;
  }

  std::vector<Variant> choose(const std::vector<Batch>& batches) {
    std::vector<Variants> all(batches.size());
    std::vector<const Variants*> lists(batches.size());
    for (std::size_t i = 0; i < batches.size(); ++i) lists[i] = &(all[i] = options(batches[i]));
    if (limits_.build_seconds > 0 && tuning_.effort == Effort::kOff)
      return cheapest_within(limits_.build_seconds, all, *limits_.catalogue);
    return cheapest_sequence(lists, *limits_.catalogue);
  }

  /// Infinite if a step has no kernel or a tensor would not fit.
  double time_of(const std::vector<Step>& steps, bool measures) {
    double ns = 0;
    for (const Step& step : steps) {
      const bool fits = std::ranges::all_of(step.storages, [&](int storage) {
        return storage < 0 || steps_.storages[storage].bytes() <= limits_.max_buffer_bytes / 4;
      });
      if (!fits) return kInfinity;
      const Variants list = measures ? measured({step}) : candidates({step});
      double least = kInfinity;
      for (const Variant& variant : list) {
        // Between chained levels, a launch of its own also makes them start anew.
        const bool breaks = limits_.chains && !variant.kernel.chained;
        least =
            std::min(least, variant.estimate_ns + (breaks ? limits_.catalogue->chain_start_ns : 0));
      }
      ns += least;
    }
    return ns;
  }

  bool has_kernels(const std::vector<Step>& steps) const {
    return std::ranges::none_of(steps,
                                [&](const Step& step) { return candidates({step}).empty(); });
  }

  /// Whether `rewritten` is to replace `plain`.
  bool prefer(std::string_view question, const std::vector<Step>& rewritten,
              const std::vector<Step>& plain) {
    const std::string key = problem(question, plain);
    const Choice* choice = recorded(key);
    if (choice != nullptr) {
      if (choice->name == "no") return false;
      if (choice->name == "yes" && has_kernels(rewritten)) return true;
      tuning_.report_unused(workbench_.name(), key,
                            choice->name == "yes" ? "the device has no right kernel for it"
                                                  : "this version knows only 'yes' and 'no'");
    }
    const auto suits = [&](const Step& step) {
      const Variants list = candidates({step});
      return !list.empty() && suits_board(list[0].kernel, limits_);
    };
    const bool is_ruled_out = tuning_.is_short() && !std::ranges::all_of(rewritten, suits);
    if (choice != nullptr || !may_time(plain) || is_ruled_out) {
      const bool may_measure = tuning_.effort != Effort::kOff && !tuning_.is_short();
      const bool gains =
          !limits_.emulated && time_of(rewritten, may_measure) < 0.95 * time_of(plain, may_measure);
      // So that a later load does not take up what this one had no time for.
      if (tuning_.is_short() && choice == nullptr && !measured_.empty())
        tuning_.file.record(workbench_.name(), key, {gains ? "yes" : "no", tuning_.effort});
      return gains;
    }
    host_.log(TANDEM_LOG_INFO, "tuning: trying " + std::string(question));
    const bool faster = time_of(rewritten, true) < time_of(plain, true);
    tuning_.file.record(workbench_.name(), key, {faster ? "yes" : "no", tuning_.effort});
    return faster;
  }

  std::vector<Algorithm> choose_algorithms() {
    std::vector<Algorithm> algorithms(graph_.node_count());
    const auto gives_way = [&](const Step& step) {
      // A hinted method gives way as any other choice does.
      const bool is_wrong = !fault_of({step}).empty();
      algorithms[step.layer].ignores_method |= is_wrong;
      return is_wrong;
    };
    const auto wants_winograd = [&](const Step& step, const std::vector<Step>& winograd) {
      algorithms[step.layer].winograd = step.method == Method::kWinograd
                                            ? has_kernels(winograd)
                                            : prefer(kWhetherWinograd, winograd, {step});
      return algorithms[step.layer].winograd;
    };
    const auto wants_fused = [&](const Step& fused, const Step& first, const Step& second) {
      algorithms[fused.layer].takes_depthwise = prefer(kWhetherFused, {fused}, {first, second});
      return algorithms[fused.layer].takes_depthwise;
    };
    rewrite_convolutions(steps_, {gives_way, wants_winograd, wants_fused});
    return algorithms;
  }

  const sdk::Graph& graph_;
  const LayerPlan& layers_;
  CheckedKernels& kernels_;
  Workbench& workbench_;
  Tuning& tuning_;
  Refusals& refusals_;
  const sdk::Host& host_;
  Limits limits_;  ///< Without the matrix units, once their kernels have all failed.
  Steps steps_{false};
  std::map<std::string, Variants> measured_;
  Clock::time_point last_measured_;
  Clock::duration time_spent_{};
};

}  // namespace

Decisions plan_partition(const sdk::Graph& graph, const LayerPlan& layers, CheckedKernels& kernels,
                         Tuning& tuning, Refusals& refusals, const sdk::Host& host,
                         const std::function<void(const LaunchPlan&)>& meanwhile) {
  // With the tuner off nothing writes to the file.
  std::unique_lock lock(tuning.mutex, std::defer_lock);
  if (tuning.effort != Effort::kOff) lock.lock();
  return Planner(graph, layers, kernels, tuning, refusals, host).decide(meanwhile);
}

}  // namespace tandem::gpu
