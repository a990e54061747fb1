// A network compiled for its devices.
#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <tandem/error.hpp>
#include <tandem/plan.hpp>
#include <tandem/tensor.hpp>
#include <vector>

namespace tandem {

/// A handle that any number of threads may run at once. It may outlive its runtime.
class TANDEM_API Model {
 public:
  /// As the network gave them. Where its file leaves a dimension open, a run may bring another
  /// size, and threads may run different ones at once.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The one in use, which a fallback replaces. With open dimensions, it is given at typical sizes.
  /// Throws if the model cannot be planned before its first run, and that has not come.
  const Plan& plan() const;

  /// Inputs come in the model's order, shapes and types, and are never changed. After a stop is
  /// requested, no further partition is compiled or started, and the request ends with Cancelled.
  /// Each run starts from the model's first state; a Context carries state from run to run.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs,
                          const std::stop_token& stop = {}) const;
  /// Writes into the caller's tensors. CPU devices use both sides in place.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const std::stop_token& stop = {}) const;
  /// Runs in the background. Blocks while Config::max_in_flight requests are unfinished. The inputs
  /// must not change until the future is ready, which it becomes even if the model is dropped.
  std::future<std::vector<Tensor>> submit(std::vector<Tensor> inputs,
                                          const std::stop_token& stop = {}) const;

  /// How many requests `submit` takes before it blocks.
  std::size_t max_in_flight() const;

  /// Zeroed tensors in the memory that this model's devices reach fastest. These throw while a
  /// dimension is open.
  std::vector<Tensor> create_inputs() const;
  std::vector<Tensor> create_outputs() const;

  /// Bytes copied to and from devices by all runs so far. Mapping copies nothing.
  std::uint64_t bytes_copied() const;

  struct Fallback {
    std::string device;
    std::string cause;
  };
  /// The devices that this model has given up under Config::fallback, in that order.
  std::vector<Fallback> fallbacks() const;

 private:
  friend struct Internals;
  struct State;
  explicit Model(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace tandem
