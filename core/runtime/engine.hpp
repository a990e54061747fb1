// One graph of a model, compiled. An open graph runs at all the sizes that pass its guards.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "execute/state_memory.hpp"
#include "runtime/adapter.hpp"
#include "runtime/compiler.hpp"

namespace tandem {

/// Throws unless the tensors have these types and shapes. An open dimension takes any size.
void check_tensors(std::span<const Tensor> given, const std::vector<TensorInfo>& expected,
                   std::string_view role);

/// Throws if an output shares memory with another or with an input.
void check_separate(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                    const std::vector<TensorInfo>& names);

class Engine {
 public:
  /// Takes an optimised graph.
  Engine(graph::Graph graph, std::shared_ptr<Compiler> compiler, Occasion occasion);

  struct Ports {
    std::vector<TensorInfo> infos;
    std::vector<graph::ValueId> values;
    std::vector<DataType> computed_types;
  };

  /// All that follows from the shapes of a run's inputs. Runs with the same ones share it.
  struct Sizing {
    Sizing(std::shared_ptr<const Deployment> its_deployment, graph::Sizes its_sizes)
        : deployment(std::move(its_deployment)), sizes(std::move(its_sizes)) {}

    std::shared_ptr<const Deployment> deployment;
    graph::Sizes sizes;
    std::size_t input_elements = 0;
    std::vector<TensorInfo> outputs;
    std::vector<Tensor> hidden_inputs;
  };
  using SizingPtr = std::shared_ptr<const Sizing>;

  /// Work that moves as the devices' speeds change leaves it as it is.
  const Plan& plan() const;
  /// How many submitted requests keep its devices busy, and the placement for each of those.
  std::size_t worker_count() const { return current()->replica_of_worker.size(); }
  std::size_t replica_of(std::size_t worker) const;
  std::uint64_t bytes_copied() const;
  /// The first device with buffers that reads the input, or null.
  partition::DevicePtr buffered_reader(std::size_t input) const;

  /// Null if the graph does not hold for these inputs.
  SizingPtr size_for(std::span<const Tensor> inputs);
  std::string why_not(std::span<const Tensor> inputs) const;

  std::vector<Tensor> create_inputs(const std::vector<TensorInfo>& infos) const;
  std::vector<Tensor> create_outputs(const std::vector<TensorInfo>& infos) const;

  /// These take what `size_for` gave for the inputs. They may throw execute::ShapeRefused.
  std::vector<Tensor> run(const SizingPtr& sizing, std::span<const Tensor> inputs,
                          const std::stop_token& stop, std::size_t replica = 0,
                          execute::StateLinks* state = nullptr);
  void run(const SizingPtr& sizing, std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const std::stop_token& stop);
  std::vector<StepProfile> profile(const SizingPtr& sizing, std::span<const Tensor> inputs,
                                   std::span<Tensor> outputs, std::size_t replica);

 private:
  using DeploymentPtr = std::shared_ptr<const Deployment>;

  void find_homes(const graph::Graph& graph);
  DeploymentPtr current() const;
  void serve(DeploymentPtr deployment, bool is_for_good);
  /// False if no other deployment can do better.
  bool recover(const DeploymentPtr& failed, const backends::DeviceFailure& failure);
  bool vacate(const DeploymentPtr& failed, const backends::DeviceFailure& failure);
  std::vector<Tensor> create_tensors(const Ports& ports,
                                     const std::vector<TensorInfo>& infos) const;
  void run_with_fallback(SizingPtr sizing, std::span<const Tensor> inputs,
                         std::span<Tensor> outputs, const std::stop_token& stop,
                         std::size_t replica, execute::StateLinks* state = nullptr);
  void run_on(execute::Executor& executor, const Sizing& sizing, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, const std::stop_token& stop, execute::Timeline* timeline,
              execute::StateLinks* state = nullptr);

  std::shared_ptr<Compiler> compiler_;
  std::optional<graph::Graph> graph_;  ///< Kept only if it is open, or may be placed again.
  std::vector<double> layer_work_;     ///< At the graph's sample sizes.
  Ports inputs_;
  Ports outputs_;
  std::vector<graph::ValueId> hidden_inputs_;
  std::vector<std::pair<graph::ValueId, Tensor>> constant_outputs_;
  /// Homes are numbered through the caller's inputs, the hidden ones, the constant outputs, and
  /// then the other outputs.
  std::vector<std::size_t> home_of_output_;
  std::mutex compiling_;
  mutable std::mutex replacing_;
  DeploymentPtr deployment_;
  SizingPtr last_sizing_;
  std::vector<std::shared_ptr<const Plan>> plans_;  ///< All so far, since callers hold references.
  /// What earlier deployments copied, less what planning did. It may wrap around.
  std::uint64_t copied_offset_ = 0;
  std::optional<Adapter> adapter_;  ///< If the graph may be placed again. Last, for its thread.
};

}  // namespace tandem
