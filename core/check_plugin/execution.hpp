// Compiling a trial, and running it once between guards.
#pragma once

#include <vector>

#include "backends/device.hpp"
#include "check_plugin/guarded_tensor.hpp"
#include "check_plugin/trial.hpp"

namespace tandem::check {

/// As the buffers of a device with host memory.
std::vector<TandemBuffer*> addresses_of(std::vector<Tensor>& tensors);

std::vector<backends::Answer> query(const backends::Device& device, const Trial& trial);

/// Spoils the graph that the plugin saw, so that a pointer kept into it shows.
backends::Owned<TandemProgram> compile(backends::Device& device, const Trial& trial);

/// An instance with a queue and the buffers of one sample. The trial and sample must outlive it.
class Execution {
 public:
  Execution(backends::Device& device, TandemProgram* program, const Trial& trial);

  /// Goes on with the same case at other sizes. False, with the reason, if the plugin declines
  /// them.
  bool reshape(const Trial& trial, std::string& refusal);
  /// Takes new buffers. False if the device declines the route.
  bool load(const Sample& sample, Route route = Route::kAligned);
  /// `start` only enqueues; `run` also waits.
  void start();
  void run();
  /// Throws unless the outputs are right and nothing else has changed.
  void verify();
  /// Loads, runs and verifies.
  void check(const Sample& sample, Route route = Route::kAligned);

  TandemInstance* instance() const { return instance_.get(); }
  TandemQueue* queue() const { return queue_.get(); }
  const std::vector<TandemBuffer*>& inputs() const { return input_buffers_; }
  const std::vector<TandemBuffer*>& outputs() const { return output_buffers_; }

 private:
  backends::Device& device_;
  const Trial* trial_;
  const Sample* sample_ = nullptr;
  backends::Owned<TandemInstance> instance_;
  std::vector<GuardedTensor> inputs_;
  std::vector<GuardedTensor> outputs_;
  std::vector<TandemBuffer*> input_buffers_;
  std::vector<TandemBuffer*> output_buffers_;
  /// Last, so that after a failure it stops before the memory that it uses goes.
  backends::Owned<TandemQueue> queue_;
};

}  // namespace tandem::check
