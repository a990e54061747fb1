// The state that one run of a model hands to the next.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <tandem/error.hpp>
#include <tandem/model.hpp>
#include <tandem/tensor.hpp>
#include <vector>

namespace tandem {

struct ContextOptions {
  /// For each input that the context fills, the output whose last value it gets. If this is unset,
  /// inputs and outputs are paired by the names that exporters usually give them.
  std::optional<std::map<std::string, std::string>> pairs{};
  /// A run that would make `length` greater than this fails. The caches reserve room for so many
  /// positions.
  std::optional<std::int64_t> capacity{};
  /// Runs single tokens on this device, as far as it takes their layers and no pin says otherwise.
  /// If it is empty, they get a plan of their own.
  std::string token_device{};
};

/// One stream of requests to a model, such as a sound or a conversation. It owns the model's
/// variables and its paired tensors. Any number of contexts may share a model and run at once, but
/// each is for one thread at a time. A copy has the same state, and then goes its own way.
class TANDEM_API Context {
 public:
  /// The first one with key-value caches plans and compiles the model for single tokens.
  explicit Context(const Model& model, const ContextOptions& options = {});
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;

  /// The model's, without the paired ones.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// As Model::run. If it throws, the context either has its state from before the call, or refuses
  /// to run until it is reset.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const std::stop_token& stop = {});
  /// Starts another stream.
  void reset();

  /// How many positions its key-value caches hold. It is 0 if there are none.
  std::int64_t length() const;
  /// Keeps only the first positions. Throws if some of the state is not such a cache.
  void truncate(std::int64_t new_length);

 private:
  struct Wiring;
  struct State;

  std::shared_ptr<const Wiring> wiring_;
  /// Null before the first run. A run makes a new one, so copies can share it.
  std::shared_ptr<const State> state_;
};

}  // namespace tandem
