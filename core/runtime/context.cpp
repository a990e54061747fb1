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
  std::vector<StateTensor> tensors;  ///< One for each pair, and then the variables.
};

/// What all copies of a context share.
struct [[gnu::visibility("hidden")]] Context::Wiring {
  Wiring(const Model& its_model, const ContextOptions& options)
      : model(its_model), pairs(pairs_of(model, options)), capacity(options.capacity) {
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
    decoder = Internals::state(model).decoders.for_pairs(Internals::state(model), pairs);
  }

  State first_state(const std::vector<Tensor>& given) const {
    const std::vector<Tensor>& variables = Internals::state(model).variables;
    std::vector<StateTensor> state;
    state.reserve(pairs.size() + variables.size());
    for (const Pair& pair : pairs) {
      Shape shape = pair.first_shape;
      for (const Pair::Follower& follower : pair.followers) {
        const auto earlier_pairs =
            std::ranges::lower_bound(pairs, follower.input, {}, &Pair::input);
        const Shape& leader = given[follower.input - (earlier_pairs - pairs.begin())].shape();
        // The model refuses an input of another rank.
        if (follower.input_axis < leader.size()) shape[follower.axis] = leader[follower.input_axis];
      }
      state.emplace_back(Tensor(model.inputs()[pair.input].type, std::move(shape)));
    }
    for (const Tensor& variable : variables) state.emplace_back(variable);
    return {std::move(state)};
  }

  std::vector<Tensor> all_inputs(const std::vector<Tensor>& given, const State& held) const {
    const std::vector<StateTensor>& state = held.tensors;
    std::vector<Tensor> all;
    all.reserve(given.size() + state.size());
    std::size_t used = 0;
    for (std::size_t i = 0; i < given.size() + state.size(); ++i) {
      const bool is_state = used < pairs.size() ? pairs[used].input == i : i - used == given.size();
      all.push_back(is_state ? state[used++].content() : given[i - used]);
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

  /// What an input gets next.
  StateTensor successor(const Pair& pair, const StateTensor& before,
                        const Decoder::Results& results) const {
    const Tensor& result = results.outputs[pair.output];
    // A merged decoder gives these in its first run, and empty ones afterwards.
    if (pair.is_cross_attention) return result.bytes().empty() ? before : StateTensor(result);
    const std::size_t axis = pair.growing_axis.value_or(0);
    const bool is_appended = is_by_position(pair) && (results.is_appended[pair.output] ||
                                                      before.content().shape()[axis] == 0);
    Shape shape = next_shape(pair, before.content().shape(), result.shape(), is_appended);
    if (!is_appended) return StateTensor(result);
    return before.appended(result, std::move(shape), axis, capacity);
  }

  Decoder::Results run(const std::vector<Tensor>& all, const std::stop_token& stop) const {
    if (decoder == nullptr) return {Internals::run_with_variables(model, all, stop), {}};
    Internals::state(model).check(all);
    return decoder->run(all, stop);
  }

  Model model;
  std::vector<Pair> pairs;
  std::optional<std::int64_t> capacity;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<std::size_t> given_back;  ///< The model's index for each of `outputs`.
  Decoder* decoder = nullptr;           ///< The model's, if caches grow in place.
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
  Decoder::Results results = wiring.run(wiring.all_inputs(inputs, *before), stop);

  // Appending writes only past the end of a cache, so it leaves `before` as it is.
  const auto after = std::make_shared<State>();
  after->tensors.reserve(before->tensors.size());
  for (const Pair& pair : wiring.pairs) {
    after->tensors.push_back(
        wiring.successor(pair, before->tensors[after->tensors.size()], results));
  }
  for (const Tensor& variable : std::span(results.outputs).subspan(wiring.model.outputs().size()))
    after->tensors.emplace_back(variable);
  std::vector<Tensor> outputs;
  outputs.reserve(wiring.given_back.size());
  for (const std::size_t index : wiring.given_back)
    outputs.push_back(std::move(results.outputs[index]));
  state_ = after;  // Last, so that a failure leaves the old state.
  return outputs;
}

void Context::reset() { state_.reset(); }

std::int64_t Context::length() const {
  std::int64_t longest = 0;
  for (std::size_t i = 0; state_ && i < wiring_->pairs.size(); ++i) {
    const Pair& pair = wiring_->pairs[i];
    if (pair.is_cache())
      longest = std::max(longest, state_->tensors[i].content().shape()[*pair.growing_axis]);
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
  std::vector<StateTensor> kept = state_->tensors;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    if (pairs[i].is_cross_attention) continue;
    // A shorter cache is a window, which has lost the positions that it would need again.
    if (!pairs[i].is_cache() || kept[i].content().shape()[*pairs[i].growing_axis] != old_length) {
      fail("the context cannot be cut back, since input '{}' does not hold every position",
           wiring_->model.inputs()[pairs[i].input].name);
    }
    kept[i] =
        kept[i].truncated(*pairs[i].growing_axis, new_length, wiring_->is_by_position(pairs[i]));
  }
  state_ = std::make_shared<const State>(State{std::move(kept)});
  for (const StateTensor& tensor : state_->tensors) tensor.reclaim_room();
}

}  // namespace tandem
