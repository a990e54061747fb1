#include <algorithm>
#include <tandem/context.hpp>

#include "base/fail.hpp"
#include "runtime/pairs.hpp"
#include "runtime/state.hpp"
#include "runtime/state_tensor.hpp"

namespace tandem {
namespace {

std::vector<Pair> pairs_of(const Model& model, const ContextOptions& options) {
  graph::Source ports{.inputs = model.inputs(), .outputs = model.outputs()};
  // The model's own lists have the sizes that `shapes` gave for planning.
  if (const auto& source = Internals::state(model).source) {
    std::copy_n(source->inputs.begin(), ports.inputs.size(), ports.inputs.begin());
    std::copy_n(source->outputs.begin(), ports.outputs.size(), ports.outputs.begin());
    ports.input_dimensions = source->input_dimensions;
    ports.output_dimensions = source->output_dimensions;
  }
  return find_pairs(ports, options);
}

}  // namespace

struct [[gnu::visibility("hidden")]] Context::State {
  void require_intact(std::string_view cause = "a device that held it has failed") const {
    if (std::ranges::any_of(tensors, &StateTensor::is_lost))
      fail("the context's state is lost, so it must be reset: {}", cause);
  }

  std::vector<StateTensor> tensors;  ///< For each pair, each variable, and any joined caches.
};

/// What all copies of a context share.
struct [[gnu::visibility("hidden")]] Context::Wiring {
  Wiring(const Model& its_model, const ContextOptions& options)
      : model(its_model),
        pairs(pairs_of(model, options)),
        capacity(options.capacity),
        store(Internals::state(model).decoders.make_store()) {
    if (capacity && *capacity < 0) fail("a context's capacity cannot be {}", *capacity);
    if (capacity && std::ranges::none_of(pairs, &Pair::is_cache))
      fail("the context has a capacity, but none of its state grows");
    for (std::size_t i = 0; i < model.inputs().size(); ++i) {
      if (std::ranges::count(pairs, i, &Pair::input) == 0) inputs.push_back(model.inputs()[i]);
    }
    for (std::size_t i = 0; i < model.outputs().size(); ++i) {
      if (std::ranges::count(pairs, i, &Pair::output) != 0) continue;
      outputs.push_back(model.outputs()[i]);
      given_back.push_back(i);
    }
    decoder = Internals::state(model).decoders.for_pairs(Internals::state(model), pairs,
                                                         options.token_device);
    if (decoder == nullptr && !options.token_device.empty())
      fail("the context has a `token_device`, but no key-value cache that grows in place");
    is_joined = decoder != nullptr && decoder->layout() == Decoder::Layout::kJoined;
    is_state_output.resize(Internals::state(model).outputs.size() + (is_joined ? 1 : 0), true);
    for (const std::size_t index : given_back) is_state_output[index] = false;
    // The host reads such an input before the run, to choose the graph and its sizes.
    const auto& source = Internals::state(model).source;
    for (const Pair& pair : pairs) {
      if (source && source->decides_a_shape[pair.input]) is_state_output[pair.output] = false;
    }
  }

  State first_state(const std::vector<Tensor>& given) const {
    const std::vector<Tensor>& variables = Internals::state(model).variables;
    std::vector<StateTensor> state;
    state.reserve(pairs.size() + variables.size() + 1);
    for (const Pair& pair : pairs) {
      Shape shape = pair.first_shape;
      for (const Pair::Follower& follower : pair.followers) {
        const auto earlier_pairs =
            std::ranges::lower_bound(pairs, follower.input, {}, &Pair::input);
        const Shape& leader = given[follower.input - (earlier_pairs - pairs.begin())].shape();
        // The model refuses an input of another rank.
        if (follower.input_axis < leader.size()) shape[follower.axis] = leader[follower.input_axis];
      }
      const DataType type =
          decoder != nullptr ? decoder->type_of(pair.input) : model.inputs()[pair.input].type;
      state.emplace_back(Tensor(type, std::move(shape)), store);
    }
    for (const Tensor& variable : variables) state.emplace_back(variable, store);
    if (is_joined) state.emplace_back(Tensor(DataType::kFloat32, {0, 0}), store);
    return {std::move(state)};
  }

  std::vector<Tensor> all_inputs(const std::vector<Tensor>& given, const State& held,
                                 execute::StateLinks& links) const {
    const std::vector<StateTensor>& state = held.tensors;
    std::vector<Tensor> all;
    all.reserve(given.size() + state.size());
    std::size_t used = 0;
    for (std::size_t i = 0; i < given.size() + state.size(); ++i) {
      const bool is_state = used < pairs.size() ? pairs[used].input == i : i - used == given.size();
      links.inputs.push_back(is_state ? state[used].memory() : nullptr);
      all.push_back(is_state ? state[used++].tensor() : given[i - used]);
    }
    return all;
  }

  /// The shape of an input after it was `before`, and its output became `result`.
  Shape next_shape(const Pair& pair, const Shape& before, const Shape& result,
                   bool is_appended) const {
    Shape expected = before;
    Shape shape = result;
    if (pair.growing_axis && shape.size() == expected.size()) {
      const std::size_t axis = *pair.growing_axis;
      if (is_appended) shape[axis] += before[axis];
      for (const std::size_t later : pair.later_axes) {
        if (before[axis] == 0) expected[later] = shape[later];
      }
      expected[axis] = shape[axis];
      if (capacity && shape[axis] > *capacity)
        fail("this run takes the context to {} positions, past its capacity of {}", shape[axis],
             *capacity);
    }
    if (shape != expected) {
      fail("output '{}' is {}, so it cannot follow input '{}', which was {}",
           model.outputs()[pair.output].name, to_string(shape), model.inputs()[pair.input].name,
           to_string(before));
    }
    return shape;
  }

  bool is_by_position(const Pair& pair) const {
    return decoder != nullptr && decoder->stores_by_position(pair.input);
  }

  /// What the inputs get next.
  State successor(const State& before, const Decoder::Results& results,
                  const execute::StateLinks& links) const {
    const auto result_at = [&](std::size_t index) {
      const Tensor& result = results.outputs[index];
      const bool has_memory = index < links.outputs.size() && links.outputs[index];
      return has_memory ? StateTensor(result, links.outputs[index]) : StateTensor(result, store);
    };
    // Appending writes only past the end of a cache, so it leaves the old state as it is.
    const auto is_appended = [&](const StateTensor& cache, std::size_t output, std::size_t axis) {
      return results.is_appended[output] || cache.shape()[axis] == 0;
    };
    const std::size_t last = results.outputs.size() - 1;
    const bool joined_grows = is_joined && is_appended(before.tensors.back(), last, 0);

    std::vector<StateTensor> after;
    after.reserve(before.tensors.size());
    std::vector<std::pair<std::size_t, Shape>> parts;
    for (const Pair& pair : pairs) {
      const StateTensor& old = before.tensors[after.size()];
      const Tensor& result = results.outputs[pair.output];
      const std::size_t axis = pair.growing_axis.value_or(0);
      // A merged decoder gives these in its first run, and empty ones afterwards.
      if (pair.is_cross_attention) {
        after.push_back(result.bytes().empty() ? old : result_at(pair.output));
      } else if (is_joined && is_by_position(pair)) {
        Shape added = result.shape();
        added[axis] = results.outputs[last].shape()[0];
        parts.emplace_back(after.size(), next_shape(pair, old.shape(), added, joined_grows));
        after.push_back(old);
      } else {
        const bool grows = is_by_position(pair) && is_appended(old, pair.output, axis);
        Shape shape = next_shape(pair, old.shape(), result.shape(), grows);
        after.push_back(grows
                            ? old.appended(result_at(pair.output), std::move(shape), axis, capacity)
                            : result_at(pair.output));
      }
    }
    for (std::size_t i = model.outputs().size(); i <= last; ++i) after.push_back(result_at(i));
    if (joined_grows) {
      Shape shape = after.back().shape();
      shape[0] += before.tensors.back().shape()[0];
      after.back() = before.tensors.back().appended(after.back(), std::move(shape), 0, capacity);
    }
    for (const auto& [index, shape] : parts) after[index] = after.back().part(shape);
    return {std::move(after)};
  }

  /// Gives the caller's outputs, and the next state.
  std::pair<std::vector<Tensor>, State> run(const std::vector<Tensor>& given, const State& before,
                                            const std::stop_token& stop) const {
    execute::StateLinks links{.store = store, .is_state_output = is_state_output};
    const std::vector<Tensor> all = all_inputs(given, before, links);
    Decoder::Results results =
        decoder != nullptr
            ? decoder->run(all, links, stop)
            : Decoder::Results{Internals::run_with_variables(model, all, stop, &links), {}};
    State after = successor(before, results, links);
    std::vector<Tensor> visible;
    visible.reserve(given_back.size());
    for (const std::size_t index : given_back) visible.push_back(std::move(results.outputs[index]));
    return {std::move(visible), std::move(after)};
  }

  Model model;
  std::vector<Pair> pairs;
  std::optional<std::int64_t> capacity;
  std::shared_ptr<execute::StateStore> store;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<std::size_t> given_back;  ///< The model's index for each of `outputs`.
  std::vector<bool> is_state_output;
  Decoder* decoder = nullptr;  ///< The model's, if caches grow in place.
  bool is_joined = false;
};

Context::Context(const Model& model, const ContextOptions& options)
    : wiring_(std::make_shared<const Wiring>(model, options)) {}

const std::vector<TensorInfo>& Context::inputs() const { return wiring_->inputs; }
const std::vector<TensorInfo>& Context::outputs() const { return wiring_->outputs; }

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs, const std::stop_token& stop) {
  const Wiring& wiring = *wiring_;
  if (inputs.size() != wiring.inputs.size())
    fail("the context has {} input(s), but {} were given", wiring.inputs.size(), inputs.size());
  const auto before = state_ ? state_ : std::make_shared<const State>(wiring.first_state(inputs));
  before->require_intact();
  try {
    auto [outputs, after] = wiring.run(inputs, *before, stop);
    // Last, so that a failure leaves the old state.
    state_ = std::make_shared<const State>(std::move(after));
    return std::move(outputs);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    before->require_intact(error.what());
    throw;
  }
}

void Context::reset() { state_.reset(); }

std::int64_t Context::length() const {
  std::int64_t longest = 0;
  for (std::size_t i = 0; state_ && i < wiring_->pairs.size(); ++i) {
    const Pair& pair = wiring_->pairs[i];
    if (pair.is_cache())
      longest = std::max(longest, state_->tensors[i].shape()[*pair.growing_axis]);
  }
  return longest;
}

void Context::truncate(std::int64_t new_length) {
  const std::vector<Pair>& pairs = wiring_->pairs;
  if (!Internals::state(wiring_->model).variables.empty())
    fail("the context cannot be cut back, since its model has variables");
  const std::int64_t old_length = length();
  if (new_length < 0 || new_length > old_length)
    fail("the context has {} positions, so it cannot be cut back to {}", old_length, new_length);
  if (!state_) return;
  state_->require_intact();
  std::vector<StateTensor> kept = state_->tensors;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    if (pairs[i].is_cross_attention) continue;
    // A shorter cache is a window, which has lost the positions that it would need again.
    if (!pairs[i].is_cache() || kept[i].shape()[*pairs[i].growing_axis] != old_length) {
      fail("the context cannot be cut back, since input '{}' does not hold every position",
           wiring_->model.inputs()[pairs[i].input].name);
    }
    const std::size_t axis = *pairs[i].growing_axis;
    if (wiring_->is_joined && wiring_->is_by_position(pairs[i])) {
      Shape shape = kept[i].shape();
      shape[axis] = new_length;
      kept[i] = kept.back().part(shape);
    } else {
      kept[i] = kept[i].truncated(axis, new_length, wiring_->is_by_position(pairs[i]));
    }
  }
  if (wiring_->is_joined) kept.back() = kept.back().truncated(0, new_length, true);
  state_ = std::make_shared<const State>(State{std::move(kept)});
  for (const StateTensor& tensor : state_->tensors) tensor.reclaim_room();
}

}  // namespace tandem
