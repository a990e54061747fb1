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
  /// `tokens` is the input whose axis 1 counts the new tokens, if there is one.
  Decoder(const Internals::ModelState& model, std::vector<passes::CachePorts> caches,
          std::optional<std::size_t> tokens, graph::Graph for_one_token);

  struct Results {
    std::vector<Tensor> outputs;
    std::vector<bool> is_appended;  ///< For each output, whether it has only the new positions.
  };
  /// The tensors of the caches are stored by position: see passes::store_caches_by_position.
  Results run(std::span<const Tensor> inputs, const std::stop_token& stop);
  bool stores_by_position(std::size_t input) const;

 private:
  friend class Decoders;

  const std::vector<passes::CachePorts> caches_;
  const std::optional<std::size_t> tokens_;
  Variants for_prompts_;
  Variants for_tokens_;
};

/// Those of one model: one for each set of caches that its contexts have. Safe from several
/// threads.
class Decoders {
 public:
  /// The first call for these pairs plans and compiles. Null if no cache can grow in place.
  Decoder* for_pairs(const Internals::ModelState& model, const std::vector<Pair>& pairs);

  std::uint64_t bytes_copied() const;
  /// Adds the devices that the list lacks.
  void add_fallbacks(std::vector<Model::Fallback>& fallbacks) const;

 private:
  struct Entry {
    std::vector<passes::CachePorts> growing;
    std::unique_ptr<Decoder> decoder;
  };

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace tandem
