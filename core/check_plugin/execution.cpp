#include "check_plugin/execution.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "check_plugin/compare.hpp"

namespace tandem::check {
namespace {

void spoil(graph::Graph& lent) {
  for (graph::Value& value : lent.values) std::ranges::fill(value.shape, 0);
  for (graph::Node& node : lent.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* integers = std::get_if<Ints>(&attribute)) std::ranges::fill(*integers, 0);
    }
  }
}

}  // namespace

std::vector<TandemBuffer*> addresses_of(std::vector<Tensor>& tensors) {
  std::vector<TandemBuffer*> buffers;
  buffers.reserve(tensors.size());
  for (Tensor& tensor : tensors) {
    buffers.push_back(reinterpret_cast<TandemBuffer*>(tensor.bytes().data()));
  }
  return buffers;
}

std::vector<backends::Answer> query(const backends::Device& device, const Trial& trial) {
  return device.query(backends::AbiGraph(trial.graph, trial.channels_last));
}

backends::Owned<TandemProgram> compile(backends::Device& device, const Trial& trial) {
  graph::Graph lent = trial.graph;
  auto program = device.compile(backends::AbiGraph(lent, trial.channels_last));
  spoil(lent);
  return program;
}

Execution::Execution(backends::Device& device, TandemProgram* program, const Trial& trial)
    : device_(device),
      trial_(&trial),
      instance_(device.instantiate(program)),
      queue_(device.create_queue()) {}

bool Execution::reshape(const Trial& trial, std::string& refusal) {
  trial_ = &trial;
  graph::Graph lent = trial.graph;
  const bool is_taken =
      device_.reshape(instance(), backends::AbiGraph(lent, trial.channels_last), refusal);
  spoil(lent);
  return is_taken;
}

bool Execution::load(const Sample& sample, Route route) {
  const auto place = [&](GuardedTensor::Role role, const std::vector<graph::Port>& ports,
                         const std::vector<Tensor>& contents, std::vector<GuardedTensor>& tensors,
                         std::vector<TandemBuffer*>& buffers) {
    // The old buffers are still allocated here, so the new ones are at other addresses.
    std::vector<GuardedTensor> fresh;
    fresh.reserve(ports.size());
    for (std::size_t i = 0; i < ports.size(); ++i) {
      fresh.emplace_back(device_, route, role, contents[i],
                         trial_->is_channels_last(ports[i].value));
    }
    tensors = std::move(fresh);
    buffers.clear();
    for (GuardedTensor& tensor : tensors) {
      if (!tensor.exists()) return false;
      tensor.send(queue());
      buffers.push_back(tensor.buffer());
    }
    return true;
  };
  sample_ = &sample;
  using Role = GuardedTensor::Role;
  return place(Role::kInput, trial_->graph.inputs, sample.inputs, inputs_, input_buffers_) &&
         place(Role::kOutput, trial_->graph.outputs, sample.expected, outputs_, output_buffers_);
}

void Execution::start() { device_.run(instance(), queue(), input_buffers_, output_buffers_); }

void Execution::run() {
  start();
  finish(device_, queue());
}

void Execution::verify() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    in_context(fmt::format("input {}", i), [&] { inputs_[i].fetch(queue()); });
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    in_context(fmt::format("output {}", i),
               [&] { compare(*trial_, outputs_[i].fetch(queue()), sample_->expected[i]); });
  }
}

void Execution::check(const Sample& sample, Route route) {
  load(sample, route);
  run();
  verify();
}

}  // namespace tandem::check
