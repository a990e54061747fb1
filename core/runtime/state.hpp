// What a Runtime and a Model are handles to.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <tandem/runtime.hpp>

#include "base/process.hpp"
#include "execute/dispatcher.hpp"
#include "runtime/decoder.hpp"
#include "runtime/staged_model.hpp"
#include "runtime/variants.hpp"

namespace tandem {

struct [[gnu::visibility("hidden")]] Runtime::State {
  explicit State(Config given);

  /// Settings may name layers that a stage lacks.
  graph::Graph optimise(graph::Graph graph, std::string_view saved_plan, bool is_a_stage = false,
                        const ChosenPrecisions* chosen = nullptr);

  ProcessCheck process;
  const Config config;
  backends::Registry registry;
};

struct [[gnu::visibility("hidden")]] Model::State {
  /// The network's last inputs and outputs are the variables.
  State(std::shared_ptr<Internals::RuntimeState> its_runtime, const Network& network,
        std::span<const graph::Constant> first_values);

  /// The caller's inputs, and then the variables of a first run.
  std::vector<Tensor> with_variables(std::span<const Tensor> given) const;

  /// Throws unless the model takes these in this process.
  void check(std::span<const Tensor> given) const;
  /// Throws if only a run can give the model a graph, and none has.
  Engine& first_engine() const;
  /// Throws while a dimension is open.
  Engine& fixed_engine() const;
  std::size_t worker_count() const;
  std::size_t max_in_flight() const;
  execute::Dispatcher& dispatcher();

  const std::shared_ptr<Internals::RuntimeState> runtime;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> outputs;
  const std::vector<Tensor> variables;  ///< As they are before a first run.
  /// Without the variables.
  const std::vector<TensorInfo> callers_inputs;
  const std::vector<TensorInfo> callers_outputs;
  const bool is_open;
  const std::shared_ptr<const graph::Source> source;  ///< Null if the shapes cannot change.
  Variants variants;
  const std::unique_ptr<StagedModel> staged;  ///< If it is set, `variants` stays empty.
  mutable Decoders decoders;                  ///< For its contexts.

 private:
  std::once_flag starting_;
  std::optional<execute::Dispatcher> dispatcher_;  ///< Last, so that it drains first.
};

/// Throws the error that says which dimensions must be given.
[[noreturn]] void reject_open_dimensions(const graph::Source& source);

}  // namespace tandem
