#include <algorithm>
#include <tandem/model.hpp>
#include <utility>

#include "base/fail.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/state.hpp"
#include "runtime/typical_sizes.hpp"

namespace tandem {
namespace {

template <class Body>
auto on_an_engine(Internals::ModelState& model, std::span<const Tensor> inputs,
                  const std::stop_token& stop, const Body& body) {
  model.check(inputs);
  return model.variants.on_an_engine(inputs, stop, body);
}

std::vector<Tensor> run_stages(const Internals::ModelState& model, std::span<const Tensor> inputs,
                               const StagedModel::RunOptions& options) {
  model.check(inputs);
  return model.staged->run(inputs, options);
}

/// Only the run tells which shapes the caller's tensors must have.
void run_stages_into(const Internals::ModelState& model, std::span<const Tensor> inputs,
                     std::span<Tensor> outputs, const StagedModel::RunOptions& options) {
  const std::vector<Tensor> results = run_stages(model, inputs, options);
  std::vector<TensorInfo> infos;
  infos.reserve(results.size());
  for (const Tensor& result : results)
    infos.push_back({model.outputs[infos.size()].name, result.type(), result.shape()});
  check_tensors(outputs, infos, "output");
  check_separate(inputs, outputs, infos);
  for (std::size_t i = 0; i < results.size(); ++i)
    std::copy_n(results[i].bytes().data(), results[i].bytes().size(), outputs[i].bytes().data());
}

/// For the ports of a staged model, whose inputs have their sizes.
std::vector<Tensor> plain_tensors(const Internals::ModelState& model,
                                  const std::vector<TensorInfo>& ports) {
  const auto is_open = [](const TensorInfo& port) {
    return std::ranges::count(port.shape, graph::kOpen) != 0;
  };
  if (std::ranges::any_of(model.inputs, is_open)) reject_open_dimensions(*model.source);
  std::vector<Tensor> tensors;
  for (const TensorInfo& port : ports) {
    if (is_open(port)) fail("the size of output '{}' is known only after a run", port.name);
    tensors.emplace_back(port.type, port.shape);
  }
  return tensors;
}

std::vector<Tensor> contents_of(std::span<const graph::Constant> constants) {
  std::vector<Tensor> contents;
  contents.reserve(constants.size());
  for (const graph::Constant& constant : constants) contents.push_back(constant.read());
  return contents;
}

template <class T>
std::vector<T> without_last(std::vector<T> all, std::size_t count) {
  all.erase(all.end() - static_cast<std::ptrdiff_t>(count), all.end());
  return all;
}

/// Calls `body` with the variables after the inputs, and room for them after the outputs.
template <class Body>
auto from_first_state(const Internals::ModelState& model, std::span<const Tensor> inputs,
                      std::span<Tensor> outputs, const Body& body) {
  if (model.variables.empty()) return body(inputs, outputs);
  if (outputs.size() != model.callers_outputs.size())
    check_tensors(outputs, model.callers_outputs, "output");
  std::vector<Tensor> all;
  all.reserve(model.outputs.size());
  all.insert(all.end(), outputs.begin(), outputs.end());
  for (const Tensor& variable : model.variables)
    all.emplace_back(variable.type(), variable.shape());
  return body(model.with_variables(inputs), all);
}

}  // namespace

Model::State::State(std::shared_ptr<Internals::RuntimeState> its_runtime, const Network& network,
                    std::span<const graph::Constant> first_values)
    : runtime(std::move(its_runtime)),
      inputs(network.inputs()),
      outputs(network.outputs()),
      variables(contents_of(first_values)),
      callers_inputs(without_last(inputs, variables.size())),
      callers_outputs(without_last(outputs, variables.size())),
      is_open(Internals::is_open(network)),
      source(Internals::source(network)),
      variants(runtime, std::make_shared<Compiler>(runtime, source),
               [this](std::span<const Tensor> given) {
                 return build_for(*source, given, source->ranges);
               }),
      staged(Internals::is_staged(network) ? std::make_unique<StagedModel>(runtime, source)
                                           : nullptr) {}

void Model::State::check(std::span<const Tensor> given) const {
  runtime->process.require_same_process();
  source ? check_inputs(*source, given) : check_tensors(given, inputs, "input");
}

std::vector<Tensor> Model::State::with_variables(std::span<const Tensor> given) const {
  if (given.size() != callers_inputs.size()) check_tensors(given, callers_inputs, "input");
  std::vector<Tensor> all;
  all.reserve(inputs.size());
  all.insert(all.end(), given.begin(), given.end());
  all.insert(all.end(), variables.begin(), variables.end());
  return all;
}

Engine& Model::State::first_engine() const {
  runtime->process.require_same_process();
  Engine* const first = variants.first();
  if (first == nullptr) reject_open_dimensions(*source);
  return *first;
}

Engine& Model::State::fixed_engine() const {
  if (is_open) reject_open_dimensions(*source);
  return first_engine();
}

std::size_t Model::State::worker_count() const {
  return staged ? staged->worker_count() : first_engine().worker_count();
}

std::size_t Model::State::max_in_flight() const {
  const std::size_t workers = worker_count();
  // Twice the workers, so that none finds the queue empty while the caller prepares a request.
  return runtime->config.max_in_flight != 0 ? runtime->config.max_in_flight : 2 * workers;
}

execute::Dispatcher& Model::State::dispatcher() {
  std::call_once(starting_, [&] { dispatcher_.emplace(worker_count(), max_in_flight()); });
  return *dispatcher_;
}

Model::Model(std::shared_ptr<State> state) : state_(abandon_at_exit(std::move(state))) {}

const std::vector<TensorInfo>& Model::inputs() const { return state_->callers_inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->callers_outputs; }
const Plan& Model::plan() const {
  return state_->staged ? state_->staged->plan() : state_->first_engine().plan();
}

std::vector<Model::Fallback> Model::fallbacks() const {
  std::vector<Fallback> all =
      state_->staged ? state_->staged->fallbacks() : state_->variants.compiler().fallbacks();
  state_->decoders.add_fallbacks(all);
  return all;
}

std::uint64_t Model::bytes_copied() const {
  return state_->decoders.bytes_copied() +
         (state_->staged ? state_->staged->bytes_copied() : state_->variants.bytes_copied());
}

std::vector<Tensor> Internals::run_with_variables(const Model& model,
                                                  std::span<const Tensor> inputs,
                                                  const std::stop_token& stop,
                                                  execute::StateLinks* links) {
  ModelState& state = *model.state_;
  if (state.staged) return run_stages(state, inputs, {stop});
  return on_an_engine(state, inputs, stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
    return engine.run(sizing, inputs, stop, 0, links);
  });
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs,
                               const std::stop_token& stop) const {
  if (state_->variables.empty()) return Internals::run_with_variables(*this, inputs, stop);
  return without_last(Internals::run_with_variables(*this, state_->with_variables(inputs), stop),
                      state_->variables.size());
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                const std::stop_token& stop) const {
  from_first_state(
      *state_, inputs, outputs, [&](std::span<const Tensor> from, std::span<Tensor> to) {
        if (state_->staged) return run_stages_into(*state_, from, to, {stop});
        on_an_engine(*state_, from, stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
          engine.run(sizing, from, to, stop);
        });
      });
}

std::future<std::vector<Tensor>> Model::submit(std::vector<Tensor> inputs,
                                               const std::stop_token& stop) const {
  if (!state_->variables.empty()) inputs = state_->with_variables(inputs);
  state_->check(inputs);
  Variants::Match match;
  try {
    if (!state_->staged) match = state_->variants.find_or_make(inputs, stop);
  } catch (const Cancelled&) {
    std::promise<std::vector<Tensor>> cancelled;
    cancelled.set_exception(std::current_exception());
    return cancelled.get_future();
  }
  const auto task = std::make_shared<std::packaged_task<std::vector<Tensor>(std::size_t)>>(
      [&model = *state_, stop,
       held = std::pair(std::move(inputs), std::move(match))](std::size_t worker) mutable {
        // The future keeps this function alive, and must keep neither the inputs nor the engine.
        auto request = std::exchange(held, {});
        const auto run_there = [&](Engine& engine, const Engine::SizingPtr& sizing) {
          return engine.run(sizing, request.first, stop, engine.replica_of(worker));
        };
        return without_last(model.staged ? model.staged->run(request.first, {stop, worker})
                                         : model.variants.on_an_engine(request.first, stop,
                                                                       run_there, &request.second),
                            model.variables.size());
      });
  auto future = task->get_future();
  // A stopped task only gives its future the error.
  if (!state_->dispatcher().submit([task](std::size_t worker) { (*task)(worker); }, stop))
    (*task)(0);
  return future;
}

std::vector<Tensor> Model::create_inputs() const {
  if (state_->staged) return plain_tensors(*state_, inputs());
  return state_->fixed_engine().create_inputs(inputs());
}

std::vector<Tensor> Model::create_outputs() const {
  if (state_->staged) return plain_tensors(*state_, outputs());
  return state_->fixed_engine().create_outputs(outputs());
}

Model Internals::model(std::shared_ptr<Model::State> state) { return Model(std::move(state)); }

std::vector<StepProfile> Internals::profile(const Model& model, std::span<const Tensor> inputs,
                                            std::span<Tensor> outputs, std::size_t replica) {
  ModelState& state = *model.state_;
  return from_first_state(
      state, inputs, outputs, [&](std::span<const Tensor> from, std::span<Tensor> to) {
        if (state.staged) {
          std::vector<StepProfile> steps;
          run_stages_into(state, from, to, {.replica = replica, .profile = &steps});
          return steps;
        }
        return on_an_engine(state, from, {}, [&](Engine& engine, const Engine::SizingPtr& sizing) {
          return engine.profile(sizing, from, to, replica);
        });
      });
}

graph::Graph Internals::stages_side_by_side(const Model& model, std::vector<Tensor>& inputs) {
  inputs = model.state_->with_variables(inputs);
  model.state_->check(inputs);
  return model.state_->staged->side_by_side(inputs);
}

std::size_t Model::max_in_flight() const { return state_->max_in_flight(); }

}  // namespace tandem
