#include "gpu/planner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "gpu/algorithms.hpp"
#include "gpu/lowering.hpp"

namespace tandem::gpu {
namespace {

using Clock = std::chrono::steady_clock;

std::string problem_of(const Step& step) {
  const Job& job = step.job;
  const Window& w = job.window;
  const int flags = (step.has(kAddend) ? 1 : 0) + (step.has(kTaps) ? 2 : 0) +
                    (step.is_general() ? 4 : 0) + (step.for_matrix_units ? 8 : 0);
  std::string text;
  for (const int number : {static_cast<int>(step.kind), static_cast<int>(step.method), flags,
                           job.batches, job.rows, job.columns, job.depth, w.width, w.kernel_height,
                           w.kernel_width.value, w.stride_y, w.stride_x}) {
    text += (text.empty() ? "" : ",") + std::to_string(number);
  }
  return text;
}

std::size_t trial_count(Effort effort, std::size_t variants) {
  if (effort == Effort::kExhaustive) return variants;
  return std::min<std::size_t>(variants, effort == Effort::kRapid ? 3 : 12);
}

/// The variants that a batch may use, the best first.
using Variants = std::vector<Variant>;

/// One variant for each batch, with the least time in all. Batches depend on each other only in
/// that a chain saves a launch while it keeps its tile.
std::vector<Variant> cheapest_sequence(const std::vector<Variants>& batches,
                                       const Catalogue& costs) {
  struct Path {
    double ns = 0;
    const Path* before = nullptr;
    const Variant* last = nullptr;
  };
  // After each batch, the best path for each tile of a chain that is still open, and for none.
  std::vector<std::map<const Tile*, Path>> paths(batches.size() + 1);
  paths[0][nullptr] = {};
  for (std::size_t i = 0; i < batches.size(); ++i) {
    for (const Variant& variant : batches[i]) {
      const Tile* chain = variant.kernel.chained ? variant.kernel.tile : nullptr;
      for (const auto& [open, path] : paths[i]) {
        const double start = chain == nullptr ? costs.cold_start_ns
                             : chain == open  ? 0
                                              : costs.chain_start_ns;
        const Path longer{path.ns + start + variant.estimate_ns, &path, &variant};
        Path& best = paths[i + 1].emplace(chain, longer).first->second;
        if (longer.ns < best.ns) best = longer;
      }
    }
  }
  const Path* path = &std::ranges::min_element(paths.back(), {}, [](const auto& entry) {
                        return entry.second.ns;
                      })->second;
  std::vector<Variant> chosen(batches.size());
  for (std::size_t i = batches.size(); i-- > 0; path = path->before) chosen[i] = *path->last;
  return chosen;
}

class Planner {
 public:
  Planner(const sdk::Graph& graph, Workbench& workbench, Tuning& tuning, const sdk::Host& host)
      : workbench_(workbench),
        tuning_(tuning),
        host_(host),
        limits_(workbench.limits()),
        steps_(Lowering::lower(graph, limits_)) {}

  Plan plan() {
    choose_algorithms();
    const std::vector<Batch> batches = batch_steps(steps_, limits_);
    if (tuning_.effort != Effort::kOff) tune(batches);
    // A kernel's needs show only once it is built; each that is too large gives way to the next.
    for (;;) {
      const std::vector<Variant> chosen = choose(batches);
      std::vector<Level> levels;
      levels.reserve(batches.size());
      for (std::size_t i = 0; i < batches.size(); ++i) levels.push_back({&batches[i], chosen[i]});
      Plan plan = make_plan(steps_, join_chains(steps_, levels, limits_), limits_.overlaps);
      std::vector<Kernel> kernels(plan.launches.size());
      std::ranges::transform(plan.launches, kernels.begin(), &Launch::kernel);
      workbench_.build(kernels);
      const auto too_large = [&](const Kernel& kernel) { return workbench_.is_too_large(kernel); };
      if (std::ranges::none_of(kernels, too_large)) return plan;
    }
  }

 private:
  std::string problem(const char* question, const std::vector<Step>& steps) const {
    std::string text = std::string(question) + (steps_.half() ? " f16" : " f32");
    for (const Step& step : steps) text += ' ' + problem_of(step);
    return text;
  }

  /// A recorded choice that was found with at least the effort asked for now.
  const Choice* recorded(const std::string& problem) const {
    const Choice* choice = tuning_.file.find(workbench_.name(), problem);
    return choice != nullptr && choice->effort >= tuning_.effort ? choice : nullptr;
  }

  std::vector<Variant> candidates(const Batch& batch) const {
    std::vector<Variant> list = variants(batch, steps_.half(), limits_, tuning_.tile);
    std::erase_if(list, [&](Variant variant) {
      if (workbench_.is_too_large(variant.kernel)) return true;
      // One general level makes its whole chain general.
      variant.kernel.general |= variant.kernel.chained;
      return workbench_.is_too_large(variant.kernel);
    });
    return list;
  }

  /// The most promising variants, and the best of each chain, which its neighbours may favour.
  Variants trials(const Batch& batch) const {
    const Variants all = candidates(batch);
    Variants list;
    for (const Variant& variant : all) {
      if (variant.estimate_ns > 20 * all[0].estimate_ns) continue;
      const bool new_chain =
          variant.kernel.chained && std::ranges::count(list, variant.kernel, &Variant::kernel) == 0;
      if (new_chain || list.size() < trial_count(tuning_.effort, all.size()))
        list.push_back(variant);
    }
    return list;
  }

  void build_trials(const std::vector<Batch>& batches) {
    std::vector<Kernel> kernels;
    for (const Batch& batch : batches) {
      for (const Variant& variant : trials(batch)) kernels.push_back(variant.kernel);
    }
    workbench_.build(kernels);
  }

  /// After a pause, such as for building kernels, a GPU can run several times slower for a while.
  std::vector<double> measure_awake(const Plan& plan, int repeats) {
    using namespace std::chrono_literals;
    const auto start = Clock::now();
    const bool has_idled = !limits_.emulated && start > last_measured_ + 500ms;
    while (has_idled && Clock::now() < start + 500ms) workbench_.measure(plan, repeats);
    std::vector<double> times = workbench_.measure(plan, repeats);
    last_measured_ = Clock::now();
    return times;
  }

  /// The trials with their measured times, the fastest first.
  const Variants& measured(const Batch& batch) {
    const std::string key = problem("launch", batch);
    if (const auto known = measured_.find(key); known != measured_.end()) return known->second;
    std::vector<Variant> list;
    for (std::size_t before = 0; before != candidates(batch).size();) {
      before = candidates(batch).size();
      build_trials({batch});
      list = trials(batch);
    }
    if (list.empty()) return measured_[key] = list;
    // A chained level is timed among others, as it will run.
    Schedule schedule;
    for (const Variant& variant : list) {
      schedule.emplace_back(variant.kernel.chained ? 8 : 1, Level{&batch, variant});
    }
    const int repeats = static_cast<int>(std::clamp(1e5 / list[0].estimate_ns, 1.0, 6.0));
    const std::vector<double> times = measure_awake(make_plan(steps_, schedule, false), repeats);
    std::string report = "timed " + key + " in ns:";
    for (std::size_t i = 0; i < list.size(); ++i) {
      list[i].estimate_ns = times[i] / static_cast<double>(schedule[i].size());
      report += ' ' + list[i].name() + '=' + std::to_string(std::llround(list[i].estimate_ns));
    }
    host_.log(TANDEM_LOG_DEBUG, report);
    std::ranges::stable_sort(list, {}, &Variant::estimate_ns);
    return measured_[key] = list;
  }

  void tune(const std::vector<Batch>& batches) {
    std::vector<Batch> open;
    std::ranges::copy_if(batches, std::back_inserter(open), [&](const Batch& batch) {
      return recorded(problem("launch", batch)) == nullptr;
    });
    build_trials(open);
    for (std::size_t i = 0; i < open.size(); ++i) {
      host_.log(TANDEM_LOG_INFO,
                "tuning step " + std::to_string(i + 1) + " of " + std::to_string(open.size()));
      measured(open[i]);
    }
    const std::vector<Variant> chosen = choose(batches);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const std::string key = problem("launch", batches[i]);
      if (recorded(key) != nullptr) continue;
      tuning_.file.record(workbench_.name(), key, {chosen[i].name(), tuning_.effort});
    }
    tuning_.file.save();
  }

  Variants options(const Batch& batch) {
    Variants list = candidates(batch);
    if (list.empty()) throw sdk::Unsupported("no kernel for the method fits the device's limits");
    const Choice* choice = recorded(problem("launch", batch));
    if (choice == nullptr && tuning_.effort != Effort::kOff) return measured(batch);
    if (choice != nullptr) {
      const auto found = std::ranges::find(list, choice->name, &Variant::name);
      if (found != list.end()) return {*found};
      host_.log(TANDEM_LOG_WARNING, "the tuned choice '" + choice->name +
                                        "' is not available with these options; using the default");
    }
    if (limits_.emulated) list.resize(1);
    return list;
  }

  std::vector<Variant> choose(const std::vector<Batch>& batches) {
    std::vector<Variants> all;
    all.reserve(batches.size());
    for (const Batch& batch : batches) all.push_back(options(batch));
    return cheapest_sequence(all, *limits_.catalogue);
  }

  /// Infinite if a step has no kernel or a tensor would not fit.
  double time_of(const std::vector<Step>& steps) {
    double ns = 0;
    for (const Step& step : steps) {
      const bool fits = std::ranges::all_of(step.storages, [&](int storage) {
        return storage < 0 || steps_.storages[storage].bytes() <= limits_.max_buffer_bytes / 4;
      });
      if (!fits) return kInfinity;
      const Variants list = tuning_.effort == Effort::kOff ? candidates({step}) : measured({step});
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

  /// Whether `rewritten`, which the tuning file calls `name`, is to replace `plain`.
  bool prefer(const char* name, const std::vector<Step>& rewritten,
              const std::vector<Step>& plain) {
    const std::string key = problem(name, plain);
    if (const Choice* choice = recorded(key)) {
      return choice->name == "yes" && !candidates({rewritten[0]}).empty();
    }
    if (tuning_.effort == Effort::kOff) {
      return !limits_.emulated && time_of(rewritten) < 0.95 * time_of(plain);
    }
    host_.log(TANDEM_LOG_INFO, std::string("tuning: trying ") + name);
    const bool faster = time_of(rewritten) < time_of(plain);
    tuning_.file.record(workbench_.name(), key, {faster ? "yes" : "no", tuning_.effort});
    return faster;
  }

  void choose_algorithms() {
    std::vector<Step> chosen;
    for (const Step& step : steps_.list) {
      if (step.may_use_winograd &&
          (step.method == Method::kAny || step.method == Method::kWinograd)) {
        const std::vector<Step> winograd = as_winograd(steps_, step);
        if (step.method == Method::kWinograd || prefer("winograd", winograd, {step})) {
          chosen.insert(chosen.end(), winograd.begin(), winograd.end());
          continue;
        }
      }
      const auto fused =
          chosen.empty() ? std::nullopt : fuse_depthwise(steps_, chosen.back(), step);
      if (fused && prefer("depthwise-fusion", {*fused}, {chosen.back(), step})) {
        chosen.back() = *fused;
      } else {
        chosen.push_back(step);
      }
    }
    steps_.list = std::move(chosen);
  }

  Workbench& workbench_;
  Tuning& tuning_;
  const sdk::Host& host_;
  const Limits& limits_;
  Steps steps_;
  std::map<std::string, Variants> measured_;
  Clock::time_point last_measured_;
};

const Tile* read_tile(sdk::Options& options, const Catalogue& catalogue) {
  const std::string name = options.text("test_tile").value_or("");
  if (name.empty()) return nullptr;
  std::string known;
  for (const Tile& tile : catalogue.tiles) {
    if (name == tile.name()) return &tile;
    known += ' ' + tile.name();
  }
  throw sdk::Failure(TANDEM_INVALID_ARGUMENT,
                     "option 'test_tile' is '" + name + "', but must be one of:" + known);
}

}  // namespace

Tuning::Tuning(const sdk::Host& host, sdk::Options& options, const Catalogue& catalogue)
    : effort(*effort_named(options.choice("tuner", {"off", "rapid", "normal", "exhaustive"}))),
      tile(read_tile(options, catalogue)),
      file(options.text("tuner_file").value_or("")) {
  if (effort == Effort::kOff && !file.path().empty() && file.empty()) {
    host.log(TANDEM_LOG_WARNING,
             "tuning file '" + file.path() + "' is missing or empty, and the tuner is off");
  }
}

Plan plan_partition(const sdk::Graph& graph, Workbench& workbench, Tuning& tuning,
                    const sdk::Host& host) {
  // With the tuner off nothing writes to the file.
  std::unique_lock lock(tuning.mutex, std::defer_lock);
  if (tuning.effort != Effort::kOff) lock.lock();
  return Planner(graph, workbench, tuning, host).plan();
}

}  // namespace tandem::gpu
