// A model compiled for one set of input shapes.
#pragma once

#include <future>
#include <map>
#include <span>
#include <vector>

#include "execute/dispatcher.hpp"
#include "planner/planner.hpp"
#include "runtime/internals.hpp"

namespace tandem {

/// Throws unless the tensors have these types and shapes. An open dimension takes any size.
void check_tensors(std::span<const Tensor> given, const std::vector<TensorInfo>& expected,
                   std::string_view role);

class Engine {
 public:
  Engine(const graph::Graph& graph, planner::Decision decision, const Config& config,
         const std::shared_ptr<backends::ThreadPool>& threads);

  struct Ports {
    std::vector<TensorInfo> infos;
    std::vector<graph::ValueId> values;
    std::vector<DataType> computed_types;
  };

  const Ports& inputs() const { return inputs_; }
  const Ports& outputs() const { return outputs_; }
  const Plan& plan() const { return plan_; }
  std::size_t max_in_flight() const { return max_in_flight_; }
  std::uint64_t bytes_copied() const;

  std::vector<Tensor> create_tensors(const Ports& ports) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::size_t replica = 0);
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, std::size_t replica = 0,
           execute::Timeline* timeline = nullptr);
  std::future<std::vector<Tensor>> submit(std::vector<Tensor> inputs);
  std::vector<StepProfile> profile(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                   std::size_t replica);

 private:
  Plan plan_;
  std::vector<double> layer_work_;
  Ports inputs_;
  Ports outputs_;
  std::map<graph::ValueId, Tensor> constant_outputs_;
  std::vector<std::shared_ptr<execute::Executor>> executors_;
  std::uint64_t bytes_copied_by_planning_ = 0;
  std::vector<std::size_t> replica_of_worker_;
  std::size_t max_in_flight_ = 0;
  std::optional<execute::Dispatcher> dispatcher_;  ///< Last, so that it drains first.
};

}  // namespace tandem
