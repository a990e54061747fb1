// The engines of one model. The first is made at loading and serves all sizes that pass its guards.
// Other sizes get a variant: another graph of the same file, placed as the first one is.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/engine.hpp"

namespace tandem {

/// Safe from several threads.
class Variants {
 public:
  struct Match {
    std::shared_ptr<Engine> engine;  ///< Null if there is none.
    Engine::SizingPtr sizing;
    std::uint64_t number = 0;  ///< Engines count from 1, in the order in which they were made.
    bool is_new = false;
  };

  /// `source` is null if the model has only one graph.
  Variants(std::shared_ptr<Internals::RuntimeState> runtime,
           std::shared_ptr<const graph::Source> source);

  Compiler& compiler() const { return *compiler_; }
  /// Optimises, places and compiles. Only at loading.
  void load(graph::Graph graph);
  /// It lives as long as this. Null until there is an engine.
  Engine* first() const;
  std::uint64_t bytes_copied() const;

  /// The oldest engine past number `after` that holds for these inputs.
  Match find(std::span<const Tensor> inputs, std::uint64_t after = 0);
  /// The same, but it makes one if there is none. Throws if the model rejects the shapes.
  Match find_or_make(std::span<const Tensor> inputs, const std::stop_token& stop,
                     std::uint64_t after = 0);

 private:
  struct Entry {
    std::shared_ptr<Engine> engine;
    std::uint64_t number = 0;
    std::uint64_t last_used = 0;
  };

  Match add(graph::Graph graph, Occasion occasion);

  const std::shared_ptr<Internals::RuntimeState> runtime_;
  const std::shared_ptr<const graph::Source> source_;
  const std::shared_ptr<Compiler> compiler_;
  std::mutex making_;
  mutable std::mutex looking_up_;
  std::vector<Entry> entries_;  ///< By number.
  std::uint64_t made_ = 0;
  std::uint64_t uses_ = 0;
  std::uint64_t bytes_copied_by_dropped_ = 0;
};

}  // namespace tandem
