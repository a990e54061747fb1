#include "gpu/planner.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "gpu/algorithms.hpp"
#include "gpu/lowering.hpp"

namespace tandem::gpu {
namespace {

/// What a launch costs beyond its kernel's own time.
constexpr double kGapNs = 3000;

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

struct Timed {
  Variant variant;
  double ns = 0;
};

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
      std::vector<Variant> chosen;
      std::vector<Kernel> kernels;
      for (const Batch& batch : batches) {
        chosen.push_back(choose(batch));
        kernels.push_back(chosen.back().kernel);
      }
      workbench_.build(kernels);
      const auto too_large = [&](const Kernel& kernel) { return workbench_.is_too_large(kernel); };
      if (std::ranges::none_of(kernels, too_large)) return make_plan(steps_, batches, chosen);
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
    std::vector<Variant> list = variants(batch, steps_.half(), limits_);
    std::erase_if(list, [&](const Variant& v) { return workbench_.is_too_large(v.kernel); });
    const auto other_tile = [&](const Variant& v) {
      return v.kernel.tile == nullptr || v.kernel.tile->name() != tuning_.tile;
    };
    if (!std::ranges::all_of(list, other_tile)) {
      std::erase_if(list, other_tile);
      std::ranges::stable_sort(list, {}, &Variant::estimate_ns);
    }
    return list;
  }

  std::vector<Variant> trials(const Batch& batch) const {
    std::vector<Variant> list = candidates(batch);
    list.resize(trial_count(tuning_.effort, list.size()));
    return list;
  }

  void build_trials(const std::vector<Batch>& batches) {
    std::vector<Kernel> kernels;
    for (const Batch& batch : batches) {
      for (const Variant& variant : trials(batch)) kernels.push_back(variant.kernel);
    }
    workbench_.build(kernels);
  }

  const Timed& fastest(const Batch& batch) {
    const std::string key = problem("launch", batch);
    if (const auto known = measured_.find(key); known != measured_.end()) return known->second;
    std::vector<Variant> list;
    for (std::size_t before = 0; before != candidates(batch).size();) {
      before = candidates(batch).size();
      build_trials({batch});
      list = trials(batch);
    }
    const std::vector<double> times =
        workbench_.measure(make_plan(steps_, std::vector(list.size(), batch), list));
    Timed best{{}, kInfinity};
    std::string report = "timed " + key + " in ns:";
    for (std::size_t i = 0; i < list.size(); ++i) {
      report += ' ' + list[i].name() + '=' + std::to_string(std::llround(times[i]));
      if (times[i] < best.ns) best = {list[i], times[i]};
    }
    host_.log(TANDEM_LOG_DEBUG, report);
    return measured_[key] = best;
  }

  void tune(const std::vector<Batch>& batches) {
    std::map<std::string, Batch> open;
    std::vector<Batch> distinct;
    for (const Batch& batch : batches) {
      const std::string key = problem("launch", batch);
      if (recorded(key) == nullptr && open.emplace(key, batch).second) distinct.push_back(batch);
    }
    build_trials(distinct);
    std::size_t done = 0;
    for (const auto& [key, batch] : open) {
      host_.log(TANDEM_LOG_INFO,
                "tuning launch " + std::to_string(++done) + " of " + std::to_string(open.size()));
      tuning_.file.record(workbench_.name(), key, {fastest(batch).variant.name(), tuning_.effort});
    }
    tuning_.file.save();
  }

  Variant choose(const Batch& batch) const {
    const std::vector<Variant> list = candidates(batch);
    if (list.empty()) throw sdk::Unsupported("no kernel for the method fits the device's limits");
    const Choice* choice = recorded(problem("launch", batch));
    if (choice == nullptr) return list[0];
    const auto found = std::ranges::find(list, choice->name, &Variant::name);
    if (found != list.end()) return *found;
    host_.log(TANDEM_LOG_WARNING, "the tuned choice '" + choice->name +
                                      "' is not available with these options; using the default");
    return list[0];
  }

  /// Infinite if a step has no kernel or a tensor would not fit.
  double time_of(const std::vector<Step>& steps) {
    double ns = 0;
    for (const Step& step : steps) {
      const std::vector<Variant> list = candidates({step});
      const bool fits = std::ranges::all_of(step.storages, [&](int storage) {
        return storage < 0 || steps_.storages[storage].bytes() <= limits_.max_buffer_bytes / 4;
      });
      if (list.empty() || !fits) return kInfinity;
      ns += tuning_.effort == Effort::kOff ? list[0].estimate_ns : fastest({step}).ns + kGapNs;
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
      return !limits_.emulated && time_of(rewritten) < 0.9 * time_of(plain);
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
  std::map<std::string, Timed> measured_;
};

std::string read_tile(sdk::Options& options) {
  std::string name = options.text("tile").value_or("");
  std::string known;
  for (const Tile& tile : tiles()) {
    if (name.empty() || name == tile.name()) return name;
    known += ' ' + tile.name();
  }
  throw sdk::Failure(TANDEM_INVALID_ARGUMENT,
                     "option 'tile' is '" + name + "', but must be one of:" + known);
}

}  // namespace

Tuning::Tuning(const sdk::Host& host, sdk::Options& options)
    : effort(*effort_named(options.choice("tuner", {"off", "rapid", "normal", "exhaustive"}))),
      tile(read_tile(options)),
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
