// What a Runtime and a Model are handles to.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <tandem/runtime.hpp>

#include "base/process.hpp"
#include "runtime/engine.hpp"

namespace tandem {

struct [[gnu::visibility("hidden")]] Runtime::State {
  explicit State(Config given);

  graph::Graph optimise(graph::Graph graph);

  ProcessCheck process;
  const Config config;
  backends::Registry registry;
};

struct [[gnu::visibility("hidden")]] Model::State {
  /// The one for the network's own shapes. Throws while a dimension is open.
  Engine& first_engine() const;
  /// Null if these shapes are new.
  std::shared_ptr<Engine> known_engine_for(std::span<const Tensor> given);
  std::shared_ptr<Engine> engine_for(std::span<const Tensor> given,
                                     const std::stop_token& stop = {});
  std::shared_ptr<Engine> compile(graph::Graph graph) const;

  std::shared_ptr<Internals::RuntimeState> runtime;
  std::shared_ptr<Compiler> compiler;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::shared_ptr<const graph::Source> source;  ///< Null if the shapes cannot change.
  std::shared_ptr<Engine> first;

  std::mutex compiling;
  std::mutex looking_up;
  std::list<std::pair<std::string, std::shared_ptr<Engine>>> others;  ///< Last used first.
  std::uint64_t bytes_copied_by_dropped = 0;
};

/// Throws the error that says which dimensions must be given.
[[noreturn]] void reject_open_dimensions(const graph::Source& source);

}  // namespace tandem
