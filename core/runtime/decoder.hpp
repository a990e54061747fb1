// The graphs by which contexts run a model with key-value caches. They read each cache where it
// lies and give only its new positions. Single tokens have a plan of their own, since they are
// bound by memory, where a prompt is bound by arithmetic.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "passes/caches.hpp"
#include "runtime/pairs.hpp"
#include "runtime/variants.hpp"

namespace tandem {

/// Safe from several threads.
class Decoder {
 public:
  /// What suits the device that attends to the caches for single tokens.
  enum class Layout {
    kByPosition,  ///< See passes::store_caches_by_position.
    kJoined,      ///< See passes::join_caches. It takes one more input and gives one more output.
    kAsInTheFile  ///< For a device that holds them but cannot append to them.
  };

  /// `source` builds single graphs, and `tokens` is the input whose axis 1 counts the new tokens.
  Decoder(const Internals::ModelState& model, graph::Source source,
          std::vector<passes::CachePorts> caches, std::optional<std::size_t> tokens,
          const graph::Graph& for_one_token, const std::string& token_device);

  struct Results {
    std::vector<Tensor> outputs;
    std::vector<bool> is_appended;  ///< For each output, whether it has only the new positions.
  };
  Results run(std::span<const Tensor> inputs, execute::StateLinks& state,
              const std::stop_token& stop);

  Layout layout() const { return layout_; }
  /// Whether the input is a cache that has another layout than the file's.
  bool stores_by_position(std::size_t input) const;
  /// A cache is kept in the type that it is computed in.
  DataType type_of(std::size_t input) const { return source_.inputs[input].type; }

 private:
  friend class Decoders;

  graph::Graph in_layout(graph::Graph graph) const;
  Variants::BuildFor builder() const;
  /// Gives the device that reads the caches, or null if that has the host's memory.
  partition::DevicePtr plan_for_tokens(const graph::Graph& for_one_token);

  const std::shared_ptr<Internals::RuntimeState> runtime_;
  graph::Source source_;
  const std::vector<passes::CachePorts> caches_;
  const std::optional<std::size_t> tokens_;
  Layout layout_ = Layout::kByPosition;
  std::shared_ptr<Compiler> token_compiler_;
  std::optional<Variants> for_prompts_;
  std::optional<Variants> for_tokens_;
};

/// Those of one model: one for each set of caches that its contexts have. Safe from several
/// threads.
class Decoders {
 public:
  /// The first call for these pairs plans and compiles. Null if no cache can grow in place.
  Decoder* for_pairs(const Internals::ModelState& model, const std::vector<Pair>& pairs,
                     const std::string& token_device);
  /// For a context of the model.
  std::shared_ptr<execute::StateStore> make_store() const;

  /// With what contexts have moved of their state.
  std::uint64_t bytes_copied() const;
  /// Adds the devices that the list lacks.
  void add_fallbacks(std::vector<Model::Fallback>& fallbacks) const;

 private:
  struct Entry {
    std::vector<passes::CachePorts> growing;
    std::string token_device;
    std::unique_ptr<Decoder> decoder;
  };

  const std::shared_ptr<std::atomic<std::uint64_t>> state_bytes_copied_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace tandem
