#include <algorithm>
#include <functional>
#include <tandem/model.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"
#include "runtime/internals.hpp"
#include "runtime/model_state.hpp"

namespace tandem {
namespace {

void check_tensors(std::span<const Tensor> given, const std::vector<TensorInfo>& expected,
                   std::string_view role) {
  if (given.size() != expected.size()) {
    fail("the model has {} {}(s), but {} were given", expected.size(), role, given.size());
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].type() == expected[i].type && given[i].shape() == expected[i].shape) continue;
    fail("{} '{}' must be {} {}, but is {} {}", role, expected[i].name, to_string(expected[i].type),
         to_string(expected[i].shape), to_string(given[i].type()), to_string(given[i].shape()));
  }
}

bool overlap(const Tensor& a, const Tensor& b) {
  const std::less<const std::byte*> below;
  return below(a.bytes().data(), std::to_address(b.bytes().end())) &&
         below(b.bytes().data(), std::to_address(a.bytes().end()));
}

void check_separate(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                    const std::vector<TensorInfo>& names) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto collides = [&](const Tensor& other) { return overlap(outputs[i], other); };
    if (std::ranges::any_of(inputs, collides) || std::ranges::any_of(outputs.first(i), collides)) {
      fail("output '{}' shares memory with an input or another output", names[i].name);
    }
  }
}

Tensor create_tensor(const plan::Schedule& schedule, graph::ValueId value, const TensorInfo& info) {
  const auto crossing = schedule.crossings.find(value);
  if (crossing == schedule.crossings.end()) return {info.type, info.shape};
  for (const plan::Residence& residence : crossing->second.residences) {
    if (residence.route != plan::Route::kCopy) continue;
    const std::size_t bytes = byte_count(info.type, info.shape);
    if (auto pinned = residence.device->allocate_pinned(bytes)) {
      const std::span memory(pinned.get(), bytes);
      std::ranges::fill(memory, std::byte{});
      return {info.type, info.shape, memory, abandon_at_exit(std::move(pinned))};
    }
  }
  return {info.type, info.shape};
}

std::vector<Tensor> create_tensors(const Internals::ModelState& state,
                                   const std::vector<Internals::ModelState::Source>& sources,
                                   const std::vector<TensorInfo>& infos) {
  state.process.require_same_process();
  std::vector<Tensor> tensors;
  tensors.reserve(infos.size());
  for (std::size_t i = 0; i < infos.size(); ++i) {
    tensors.push_back(create_tensor(state.executor.schedule(), sources[i].value, infos[i]));
  }
  return tensors;
}

}  // namespace

Model::State::State(const graph::Graph& graph, Plan description, plan::Schedule schedule,
                    std::shared_ptr<backends::ThreadPool> threads)
    : plan(std::move(description)),
      inputs(graph.describe(graph.inputs)),
      outputs(graph.describe(graph.outputs)),
      executor(graph, std::move(schedule), std::move(threads)) {
  for (const graph::Node& node : graph.nodes) layer_work.push_back(estimate_work(graph, node));
  for (const graph::Port& port : graph.inputs) {
    input_sources.push_back({port.value, graph.values[port.value].type});
  }
  for (const graph::Port& port : graph.outputs) {
    const graph::Value& value = graph.values[port.value];
    output_sources.push_back({port.value, value.type});
    if (value.constant) constant_outputs.emplace(port.value, value.constant->read());
  }
}

void Model::State::run(std::span<const Tensor> given_inputs, std::span<Tensor> given_outputs,
                       execute::StepTimes* times) {
  process.require_same_process();
  check_tensors(given_inputs, inputs, "input");
  check_tensors(given_outputs, outputs, "output");
  check_separate(given_inputs, given_outputs, outputs);

  // A value has one home: the caller's tensor if that has its type, and else a converted one.
  std::map<graph::ValueId, Tensor> homes = constant_outputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto [value, type] = input_sources[i];
    const Tensor& given = given_inputs[i];
    homes.emplace(value, given.type() == type ? given : given.converted(type));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto [value, type] = output_sources[i];
    const Tensor& given = given_outputs[i];
    homes.try_emplace(value, given.type() == type ? given : Tensor(type, given.shape()));
  }
  std::vector<execute::Binding> bindings;
  bindings.reserve(homes.size());
  for (auto& [value, home] : homes) bindings.push_back({value, home.bytes().data()});

  executor.run(bindings, times);

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& home = homes.at(output_sources[i].value);
    Tensor& given = given_outputs[i];
    if (home.bytes().data() == given.bytes().data()) continue;
    convert_elements(home.type(), home.bytes(), given.type(), given.bytes());
  }
}

Model::Model(std::shared_ptr<State> state) : state_(abandon_at_exit(std::move(state))) {}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }
const Plan& Model::plan() const { return state_->plan; }
std::uint64_t Model::bytes_copied() const { return state_->executor.bytes_copied(); }

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs) const {
  // Ordinary memory: pinning costs more than one copy saves.
  std::vector<Tensor> results;
  for (const TensorInfo& info : outputs()) results.emplace_back(info.type, info.shape);
  run(inputs, results);
  return results;
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  state_->run(inputs, outputs, nullptr);
}

std::vector<Tensor> Model::create_inputs() const {
  return create_tensors(*state_, state_->input_sources, state_->inputs);
}

std::vector<Tensor> Model::create_outputs() const {
  return create_tensors(*state_, state_->output_sources, state_->outputs);
}

Model Internals::model(std::shared_ptr<Model::State> state) { return Model(std::move(state)); }

std::vector<StepProfile> Internals::profile(const Model& model, std::span<const Tensor> inputs,
                                            std::span<Tensor> outputs) {
  Model::State& state = *model.state_;
  execute::StepTimes times;
  state.run(inputs, outputs, &times);
  std::vector<StepProfile> steps;
  for (std::size_t i = 0; i < times.size(); ++i) {
    const Plan::Partition& partition = state.plan.partitions[i];
    for (const backends::StepTime& time : times[i]) {
      StepProfile step{partition.device, {}, time.method, time.nanoseconds};
      for (const std::uint32_t node : time.nodes) {
        if (node >= partition.layers.size()) fail("{}: timed an unknown layer", partition.device);
        step.layers.push_back(state.plan.layers[partition.layers[node]].name);
        step.work += state.layer_work[partition.layers[node]];
      }
      steps.push_back(std::move(step));
    }
  }
  return steps;
}

}  // namespace tandem
