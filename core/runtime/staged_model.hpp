// A model that runs in stages. Each of its graphs has engines of its own, and between them the
// calling thread runs the host layers.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "graph/stages.hpp"
#include "runtime/variants.hpp"

namespace tandem {

/// The inputs at the sizes for which a staged model is planned.
std::vector<graph::Sketch> typical_inputs(const graph::Source& source);

/// Safe from several threads, once it is loaded.
class StagedModel {
 public:
  struct RunOptions {
    std::stop_token stop;
    std::optional<std::size_t> worker;  ///< Of a submitted request, which decides its replicas.
    std::size_t replica = 0;
    std::vector<StepProfile>* profile = nullptr;
    /// Sees the inputs of each graph that runs.
    std::function<void(const graph::Procedure&, const graph::Stage&, std::span<const Tensor>)>
        watch;
  };

  StagedModel(std::shared_ptr<Internals::RuntimeState> runtime,
              std::shared_ptr<const graph::Source> source);

  void load();
  /// The plan that `load` would follow.
  Plan plan_only();

  /// The plans of the stages that have been compiled, as one.
  const Plan& plan() const;
  std::size_t worker_count() const;
  std::uint64_t bytes_copied() const;
  std::vector<Model::Fallback> fallbacks() const;

  /// The inputs are the model's.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options) const;
  /// See Internals::stages_side_by_side.
  graph::Graph side_by_side(std::vector<Tensor>& inputs) const;

 private:
  /// What the runtime keeps for a stage.
  struct Station {
    std::vector<graph::Slot> last_uses;
    std::vector<bool> may_take;  ///< For each read, whether nothing else needs its slot.
    std::vector<graph::Sketch> expected;
    std::optional<Variants> variants;  ///< For a graph.
  };
  using Graphs = std::vector<std::pair<const graph::Stage*, graph::Graph>>;

  void add_stations(const graph::Procedure& procedure, const std::string& saved_plan);
  /// Optimised, and checked against the settings.
  Graphs typical_graphs();
  std::vector<graph::Datum> run_procedure(const graph::Procedure& procedure,
                                          std::vector<graph::Datum> inputs,
                                          const RunOptions& options) const;
  static std::vector<Tensor> run_graph(Variants& variants, std::span<const Tensor> tensors,
                                       const RunOptions& options);
  std::vector<graph::Datum> run_on_host(const graph::Stage& stage, std::vector<graph::Datum> inputs,
                                        const std::vector<graph::Datum>& slots,
                                        const RunOptions& options) const;

  const std::shared_ptr<Internals::RuntimeState> runtime_;
  const std::shared_ptr<const graph::Source> source_;
  std::string saved_plan_;
  std::vector<const graph::Stage*> stages_;  ///< In their order, with those of bodies.
  std::unordered_map<const graph::Stage*, std::unique_ptr<Station>> stations_;
  std::vector<bool> is_fresh_output_;  ///< Whether nothing else can share its memory.

  mutable std::mutex joining_;
  mutable std::vector<const Plan*> joined_from_;
  mutable std::vector<std::unique_ptr<const Plan>> plans_;  ///< Callers hold references.
};

}  // namespace tandem
