#include <tandem/model.hpp>
#include <utility>

#include "base/log.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

/// Calls `body` with an engine and a sizing for the inputs, starting with `match` if it has one.
/// When a device refuses the shape, it goes on to a variant in which other devices have its layers.
template <class Body>
auto on_an_engine(Internals::ModelState& model, std::span<const Tensor> inputs,
                  const std::stop_token& stop, const Body& body, Variants::Match match = {}) {
  if (!match.engine) {
    model.check(inputs);
    match = model.variants.find_or_make(inputs, stop);
  }
  for (;;) {
    try {
      return body(*match.engine, match.sizing);
    } catch (const execute::ShapeRefused& refusal) {
      if (match.is_new) throw;
      log_debug(refusal.what());
    }
    match = model.variants.find_or_make(inputs, stop, match.number);
  }
}

}  // namespace

Model::State::State(std::shared_ptr<Internals::RuntimeState> its_runtime, const Network& network)
    : runtime(std::move(its_runtime)),
      inputs(network.inputs()),
      outputs(network.outputs()),
      is_open(Internals::is_open(network)),
      source(Internals::source(network)),
      variants(runtime, source) {}

void Model::State::check(std::span<const Tensor> given) const {
  runtime->process.require_same_process();
  source ? check_inputs(*source, given) : check_tensors(given, inputs, "input");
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

std::size_t Model::State::max_in_flight() const {
  const std::size_t workers = first_engine().worker_count();
  // Twice the workers, so that none finds the queue empty while the caller prepares a request.
  return runtime->config.max_in_flight != 0 ? runtime->config.max_in_flight : 2 * workers;
}

execute::Dispatcher& Model::State::dispatcher() {
  std::call_once(starting_,
                 [&] { dispatcher_.emplace(first_engine().worker_count(), max_in_flight()); });
  return *dispatcher_;
}

Model::Model(std::shared_ptr<State> state) : state_(abandon_at_exit(std::move(state))) {}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }
const Plan& Model::plan() const { return state_->first_engine().plan(); }

std::vector<Model::Fallback> Model::fallbacks() const {
  return state_->variants.compiler().fallbacks();
}

std::uint64_t Model::bytes_copied() const { return state_->variants.bytes_copied(); }

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs,
                               const std::stop_token& stop) const {
  return on_an_engine(*state_, inputs, stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
    return engine.run(sizing, inputs, stop);
  });
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                const std::stop_token& stop) const {
  on_an_engine(*state_, inputs, stop, [&](Engine& engine, const Engine::SizingPtr& sizing) {
    engine.run(sizing, inputs, outputs, stop);
  });
}

std::future<std::vector<Tensor>> Model::submit(std::vector<Tensor> inputs,
                                               const std::stop_token& stop) const {
  state_->check(inputs);
  Variants::Match match;
  try {
    match = state_->variants.find_or_make(inputs, stop);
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
        return on_an_engine(model, request.first, stop, run_there, std::move(request.second));
      });
  auto future = task->get_future();
  // A stopped task only gives its future the error.
  if (!state_->dispatcher().submit([task](std::size_t worker) { (*task)(worker); }, stop))
    (*task)(0);
  return future;
}

std::vector<Tensor> Model::create_inputs() const {
  return state_->fixed_engine().create_inputs(state_->inputs);
}

std::vector<Tensor> Model::create_outputs() const {
  return state_->fixed_engine().create_outputs(state_->outputs);
}

Model Internals::model(std::shared_ptr<Model::State> state) { return Model(std::move(state)); }

std::vector<StepProfile> Internals::profile(const Model& model, std::span<const Tensor> inputs,
                                            std::span<Tensor> outputs, std::size_t replica) {
  return on_an_engine(*model.state_, inputs, {},
                      [&](Engine& engine, const Engine::SizingPtr& sizing) {
                        return engine.profile(sizing, inputs, outputs, replica);
                      });
}

std::size_t Model::max_in_flight() const { return state_->max_in_flight(); }

}  // namespace tandem
