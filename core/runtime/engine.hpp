// A model compiled for one set of input shapes.
#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <span>
#include <vector>

#include "execute/dispatcher.hpp"
#include "runtime/compiler.hpp"

namespace tandem {

/// Throws unless the tensors have these types and shapes. An open dimension takes any size.
void check_tensors(std::span<const Tensor> given, const std::vector<TensorInfo>& expected,
                   std::string_view role);

class Engine {
 public:
  /// Takes an optimised graph.
  Engine(graph::Graph graph, std::shared_ptr<Compiler> compiler);

  struct Ports {
    std::vector<TensorInfo> infos;
    std::vector<graph::ValueId> values;
    std::vector<DataType> computed_types;
  };

  const Ports& inputs() const { return inputs_; }
  const Ports& outputs() const { return outputs_; }
  const Plan& plan() const { return *current()->plan; }
  std::size_t max_in_flight() const { return max_in_flight_; }
  std::uint64_t bytes_copied() const;
  /// Whether it has run, and its last run was over in a moment.
  bool is_quick() const { return is_quick_; }

  std::vector<Tensor> create_tensors(const Ports& ports) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs, const std::stop_token& stop,
                          std::size_t replica = 0);
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const std::stop_token& stop,
           std::size_t replica = 0);
  std::future<std::vector<Tensor>> submit(std::vector<Tensor> inputs, const std::stop_token& stop);
  std::vector<StepProfile> profile(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                   std::size_t replica);

 private:
  using DeploymentPtr = std::shared_ptr<const Deployment>;

  void find_homes(const graph::Graph& graph);
  DeploymentPtr current() const;
  void adopt(Deployment deployment);
  void fall_back(const DeploymentPtr& failed, const backends::DeviceFailure& failure);
  void run_with_fallback(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                         const std::stop_token& stop, std::size_t replica);
  void run_on(execute::Executor& executor, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, const std::stop_token& stop, execute::Timeline* timeline);

  std::shared_ptr<Compiler> compiler_;
  std::optional<graph::Graph> graph_;  ///< Kept only if a fallback may need it.
  std::vector<double> layer_work_;
  Ports inputs_;
  Ports outputs_;
  std::vector<std::pair<graph::ValueId, Tensor>> constant_outputs_;
  /// Homes are numbered through the inputs, the constant outputs, and then the other outputs.
  std::vector<std::size_t> home_of_output_;
  std::atomic<bool> is_quick_ = false;
  std::mutex falling_back_;
  mutable std::mutex replacing_;
  DeploymentPtr deployment_;
  std::vector<std::shared_ptr<const Plan>> plans_;  ///< All so far, since callers hold references.
  /// What earlier deployments copied, less what planning did. It may wrap around.
  std::uint64_t copied_offset_ = 0;
  std::size_t max_in_flight_ = 0;
  std::optional<execute::Dispatcher> dispatcher_;  ///< Last, so that it drains first.
};

}  // namespace tandem
