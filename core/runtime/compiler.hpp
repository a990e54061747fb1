// Plans and compiles the graphs of one model. It remembers the model's plan, which later graphs
// follow, and the devices that it has given up.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "graph/sizes.hpp"
#include "placement/memory_fit.hpp"
#include "placement/planner.hpp"
#include "runtime/chosen_precisions.hpp"
#include "runtime/internals.hpp"

namespace tandem {

/// A plan, with an executor for each of its placements.
struct Deployment {
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const graph::SizeProgram> size_program;
  std::vector<std::shared_ptr<execute::Executor>> executors;
  std::shared_ptr<execute::Executor> for_small_inputs;  ///< Null unless the plan has that.
  std::vector<std::size_t> replica_of_worker;
  /// What it was allowed on devices whose memory is short.
  placement::MemoryFit memory{};
  placement::Conditions conditions{};

  std::uint64_t bytes_copied() const;
};

/// Only loading may take the time to measure.
enum class Occasion { kLoading, kRunning };

class Compiler {
 public:
  /// Reads the plan file now, so that shapes which come later do not depend on it. `source` is null
  /// if the model has only one graph.
  Compiler(std::shared_ptr<Internals::RuntimeState> runtime,
           std::shared_ptr<const graph::Source> source);
  /// For one stage of a model, whose pins and saved plan also name the layers of other stages.
  static std::shared_ptr<Compiler> for_a_stage(std::shared_ptr<Internals::RuntimeState> runtime,
                                               std::string saved_plan);

  /// Before any graph: every layer goes to this device if it takes it, and nothing is measured.
  void prefer(std::string device) { preferred_ = std::move(device); }

  bool is_for_a_stage() const { return is_for_a_stage_; }
  const Config& config() const;
  const std::string& saved_plan() const { return saved_plan_; }
  /// Null unless the config has a max_error.
  const std::shared_ptr<const ChosenPrecisions>& precisions() const { return precisions_; }
  /// Before anything is deployed. With a plan, all graphs follow that.
  void use_precisions(std::shared_ptr<const ChosenPrecisions> chosen, const Plan* plan = nullptr);
  /// These take an optimised graph. This is the plan that `deploy` would follow at loading.
  Plan plan(const graph::Graph& graph, Occasion occasion = Occasion::kLoading) const;
  /// With `failure`, it leaves that device out, from now on. A device is given up only if the graph
  /// can run without it.
  Deployment deploy(const graph::Graph& graph, Occasion occasion,
                    std::optional<backends::DeviceFailure> failure = {});
  /// These two are for a running model, and leave its plan for later graphs as it is. This one
  /// throws the last lack of memory if nothing more can leave the device.
  Deployment deploy_within(const graph::Graph& graph, placement::MemoryFit fit) const;
  /// It follows `moved`, or else searches. Unset if it comes to the placement that is `serving`.
  std::optional<Deployment> deploy_at_speeds(const graph::Graph& graph, const Deployment& home,
                                             const placement::Slowdowns& slowdowns,
                                             const Plan* moved, const Plan& serving) const;
  std::vector<Model::Fallback> fallbacks() const;

 private:
  explicit Compiler(std::shared_ptr<Internals::RuntimeState> runtime);

  Config with_preference(Config settings) const;
  Config config_without(const std::vector<Model::Fallback>& lost) const;
  placement::Decision decide(const graph::Graph& graph, const Config& config, Occasion occasion,
                             const Plan* earlier, placement::Conditions conditions) const;
  Config present_config() const;
  Config for_graph(Config config, const graph::Graph& graph) const;
  /// Plans again with less each time that a device runs out of memory. Unless it `compiles`, the
  /// deployment has only its plan.
  Deployment fit_memory(const graph::Graph& graph, const Config& config, Occasion occasion,
                        const Plan* earlier, placement::MemoryFit fit, bool compiles = true) const;
  Deployment compile(const graph::Graph& graph, placement::Decision decision) const;
  /// Takes note of a deployment that works without the `lost` devices, and logs what is news.
  void accept(const Deployment& deployment, const std::vector<Model::Fallback>& lost);
  void log_once(void (*log)(std::string_view), const std::string& message);

  std::shared_ptr<Internals::RuntimeState> runtime_;
  std::shared_ptr<const graph::Source> source_;
  std::string saved_plan_;
  std::string preferred_;
  bool is_for_a_stage_ = false;
  std::shared_ptr<const ChosenPrecisions> precisions_;
  mutable std::mutex mutex_;
  std::vector<Model::Fallback> given_up_;
  std::shared_ptr<const Plan> model_plan_;  ///< The first one without the devices given up.
  std::set<std::string> logged_;
};

}  // namespace tandem
