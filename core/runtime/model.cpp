#include <algorithm>
#include <tandem/model.hpp>

#include "base/cancellation.hpp"
#include "base/digest.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

constexpr std::size_t kMostOtherShapes = 8;

std::string shapes_key(const graph::Source& source, std::span<const Tensor> given) {
  std::string key;
  for (std::size_t i = 0; i < given.size(); ++i) {
    key += to_string(given[i].shape()) +
           (source.decides_a_shape[i] ? digest(given[i].bytes()) : "") + ' ';
  }
  return key;
}

}  // namespace

Engine& Model::State::first_engine() const {
  runtime->process.require_same_process();
  if (!first) reject_open_dimensions(*source);
  return *first;
}

std::shared_ptr<Engine> Model::State::compile(graph::Graph graph) const {
  return std::make_shared<Engine>(runtime->optimise(std::move(graph)), compiler);
}

std::shared_ptr<Engine> Model::State::known_engine_for(std::span<const Tensor> given) {
  runtime->process.require_same_process();
  if (!source) return first;
  if (first && std::ranges::equal(given, inputs, {}, &Tensor::shape, &TensorInfo::shape))
    return first;

  check_tensors(given, source->inputs, "input");
  const std::string key = shapes_key(*source, given);
  const std::lock_guard lock(looking_up);
  const auto found = std::ranges::find(others, key, &decltype(others)::value_type::first);
  if (found == others.end()) return nullptr;
  others.splice(others.begin(), others, found);
  return found->second;
}

std::shared_ptr<Engine> Model::State::engine_for(std::span<const Tensor> given,
                                                 const std::stop_token& stop) {
  if (auto engine = known_engine_for(given)) return engine;

  // Runs on known shapes go on meanwhile.
  const std::lock_guard one_at_a_time(compiling);
  if (auto engine = known_engine_for(given)) return engine;
  const CancellationScope scope(stop);
  std::vector<graph::GivenInput> fixed;
  for (std::size_t i = 0; i < given.size(); ++i) {
    fixed.push_back({given[i].shape()});
    if (source->decides_a_shape[i]) fixed.back().value = given[i].converted(given[i].type());
  }
  std::shared_ptr<Engine> engine = compile(source->build(fixed));

  std::shared_ptr<Engine> dropped;  // After the unlock, since it waits for its requests.
  const std::lock_guard lock(looking_up);
  others.emplace_front(shapes_key(*source, given), engine);
  if (others.size() > kMostOtherShapes) {
    dropped = std::move(others.back().second);
    bytes_copied_by_dropped += dropped->bytes_copied();
    others.pop_back();
  }
  return engine;
}

Model::Model(std::shared_ptr<State> state) : state_(abandon_at_exit(std::move(state))) {}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }
const Plan& Model::plan() const { return state_->first_engine().plan(); }

std::vector<Model::Fallback> Model::fallbacks() const { return state_->compiler->fallbacks(); }

std::uint64_t Model::bytes_copied() const {
  const std::lock_guard lock(state_->looking_up);
  std::uint64_t bytes = state_->bytes_copied_by_dropped;
  if (state_->first) bytes += state_->first->bytes_copied();
  for (const auto& [key, engine] : state_->others) bytes += engine->bytes_copied();
  return bytes;
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs,
                               const std::stop_token& stop) const {
  return state_->engine_for(inputs, stop)->run(inputs, stop);
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                const std::stop_token& stop) const {
  state_->engine_for(inputs, stop)->run(inputs, outputs, stop);
}

std::future<std::vector<Tensor>> Model::submit(std::vector<Tensor> inputs,
                                               const std::stop_token& stop) const {
  try {
    const std::shared_ptr<Engine> engine = state_->engine_for(inputs, stop);
    return engine->submit(std::move(inputs), stop);
  } catch (const Cancelled&) {
    std::promise<std::vector<Tensor>> cancelled;
    cancelled.set_exception(std::current_exception());
    return cancelled.get_future();
  }
}

std::vector<Tensor> Model::create_inputs() const {
  const Engine& engine = state_->first_engine();
  return engine.create_tensors(engine.inputs());
}

std::vector<Tensor> Model::create_outputs() const {
  const Engine& engine = state_->first_engine();
  return engine.create_tensors(engine.outputs());
}

Model Internals::model(std::shared_ptr<Model::State> state) { return Model(std::move(state)); }

std::vector<StepProfile> Internals::profile(const Model& model, std::span<const Tensor> inputs,
                                            std::span<Tensor> outputs, std::size_t replica) {
  return model.state_->engine_for(inputs)->profile(inputs, outputs, replica);
}

bool Internals::is_quick(const Model& model, std::span<const Tensor> inputs) {
  const std::shared_ptr<Engine> engine = model.state_->known_engine_for(inputs);
  return engine && engine->is_quick();
}

std::size_t Internals::max_in_flight(const Model& model) {
  return model.state_->first_engine().max_in_flight();
}

}  // namespace tandem
