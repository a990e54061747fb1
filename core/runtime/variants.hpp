// The engines of one model. The first is made at loading and serves all sizes that pass its guards.
// Other sizes get a variant: another graph of the same file, placed as the first one is.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/log.hpp"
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

  /// Gives a graph that holds for a run's inputs. One thread calls it at a time.
  using BuildFor = std::function<graph::Graph(std::span<const Tensor>)>;

  Variants(std::shared_ptr<Internals::RuntimeState> runtime, std::shared_ptr<Compiler> compiler,
           BuildFor build_for);

  Compiler& compiler() const { return *compiler_; }
  const std::shared_ptr<Compiler>& shared_compiler() const { return compiler_; }
  /// Optimises, places and compiles. Outside this class, these two are only for loading.
  Match add(graph::Graph graph, Occasion occasion);
  Match add_optimised(graph::Graph graph, Occasion occasion);
  /// It lives as long as this. Null until there is an engine.
  Engine* first() const;
  std::uint64_t bytes_copied() const;

  /// The oldest engine past number `after` that holds for these inputs.
  Match find(std::span<const Tensor> inputs, std::uint64_t after = 0);
  /// The same, but it makes one if there is none. Throws if the model rejects the shapes.
  Match find_or_make(std::span<const Tensor> inputs, const std::stop_token& stop,
                     std::uint64_t after = 0);

  /// Calls `body` with an engine and a sizing for the inputs, starting with `first` if it is given.
  /// When a device refuses the shape, it goes on to a variant in which others have its layers.
  template <class Body>
  auto on_an_engine(std::span<const Tensor> inputs, const std::stop_token& stop, const Body& body,
                    const Match* first = nullptr) {
    Match match = first != nullptr ? *first : find_or_make(inputs, stop);
    for (;;) {
      try {
        return body(*match.engine, match.sizing);
      } catch (const execute::ShapeRefused& refusal) {
        if (match.is_new) throw;
        log_debug(refusal.what());
      }
      match = find_or_make(inputs, stop, match.number);
    }
  }

 private:
  struct Entry {
    std::shared_ptr<Engine> engine;
    std::uint64_t number = 0;
    std::uint64_t last_used = 0;
  };

  const std::shared_ptr<Internals::RuntimeState> runtime_;
  const std::shared_ptr<Compiler> compiler_;
  const BuildFor build_for_;
  std::mutex making_;
  mutable std::mutex looking_up_;
  std::vector<Entry> entries_;  ///< By number.
  std::uint64_t made_ = 0;
  std::uint64_t uses_ = 0;
  std::uint64_t bytes_copied_by_dropped_ = 0;
};

}  // namespace tandem
