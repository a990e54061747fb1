// What a Model is a handle to.
#pragma once

#include <map>
#include <tandem/model.hpp>
#include <vector>

#include "base/process.hpp"
#include "execute/executor.hpp"

namespace tandem {

struct [[gnu::visibility("hidden")]] Model::State {
  State(const graph::Graph& graph, Plan description, plan::Schedule schedule,
        std::shared_ptr<backends::ThreadPool> threads);

  void run(std::span<const Tensor> given_inputs, std::span<Tensor> given_outputs,
           execute::StepTimes* times);

  /// The value behind an input or output.
  struct Source {
    graph::ValueId value;
    DataType type;
  };

  ProcessCheck process;
  Plan plan;
  std::vector<double> layer_work;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<Source> input_sources;
  std::vector<Source> output_sources;
  std::map<graph::ValueId, Tensor> constant_outputs;
  execute::Executor executor;
};

}  // namespace tandem
