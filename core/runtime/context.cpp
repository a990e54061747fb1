#include <algorithm>
#include <tandem/context.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "runtime/pairs.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

bool is_cache(const Pair& pair) { return pair.growing_axis && !pair.is_cross_attention; }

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

Tensor first_positions(const Tensor& cache, std::size_t axis, std::int64_t count) {
  Shape shape = cache.shape();
  shape[axis] = count;
  Tensor kept(cache.type(), shape);
  if (kept.bytes().empty()) return kept;
  const std::size_t rows = element_count({shape.begin(), shape.begin() + axis});
  const std::size_t row_bytes = kept.bytes().size() / rows;
  for (std::size_t row = 0; row < rows; ++row) {
    std::ranges::copy(cache.bytes().subspan(row * (cache.bytes().size() / rows), row_bytes),
                      kept.bytes().data() + row * row_bytes);
  }
  return kept;
}

}  // namespace

/// What all copies of a context share. A state has a tensor for each pair, and then the variables.
struct [[gnu::visibility("hidden")]] Context::Wiring {
  Wiring(const Model& its_model, const ContextOptions& options)
      : model(its_model), pairs(pairs_of(model, options)), capacity(options.capacity) {
    if (capacity && *capacity < 0) fail("a context's capacity cannot be {}", *capacity);
    if (capacity && std::ranges::none_of(pairs, is_cache))
      fail("the context has a capacity, but none of its state grows");
    for (std::size_t i = 0; i < model.inputs().size(); ++i) {
      if (std::ranges::count(pairs, i, &Pair::input) == 0) inputs.push_back(model.inputs()[i]);
    }
    for (std::size_t i = 0; i < model.outputs().size(); ++i) {
      if (std::ranges::count(pairs, i, &Pair::output) != 0) continue;
      outputs.push_back(model.outputs()[i]);
      given_back.push_back(i);
    }
  }

  std::vector<Tensor> first_state(const std::vector<Tensor>& given) const {
    const std::vector<Tensor>& variables = Internals::state(model).variables;
    std::vector<Tensor> state;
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
      state.emplace_back(model.inputs()[pair.input].type, std::move(shape));
    }
    state.insert(state.end(), variables.begin(), variables.end());
    return state;
  }

  std::vector<Tensor> all_inputs(const std::vector<Tensor>& given,
                                 const std::vector<Tensor>& state) const {
    std::vector<Tensor> all;
    all.reserve(given.size() + state.size());
    std::size_t used = 0;
    for (std::size_t i = 0; i < given.size() + state.size(); ++i) {
      const bool is_state = used < pairs.size() ? pairs[used].input == i : i - used == given.size();
      all.push_back(is_state ? state[used++] : given[i - used]);
    }
    return all;
  }

  /// What an input gets next, after it had `before` and its output became `result`.
  Tensor successor(const Pair& pair, const Tensor& before, const Tensor& result) const {
    // A merged decoder gives these in its first run, and empty ones afterwards.
    if (pair.is_cross_attention) return result.bytes().empty() ? before : result;
    Shape expected = before.shape();
    if (pair.growing_axis && result.shape().size() == expected.size()) {
      const std::int64_t length = expected[*pair.growing_axis] = result.shape()[*pair.growing_axis];
      if (capacity && length > *capacity)
        fail("this run takes the context to {} positions, past its capacity of {}", length,
             *capacity);
    }
    if (result.shape() != expected) {
      fail("output '{}' is {}, so it cannot follow input '{}', which was {}",
           model.outputs()[pair.output].name, to_string(result.shape()),
           model.inputs()[pair.input].name, to_string(before.shape()));
    }
    return result;
  }

  Model model;
  std::vector<Pair> pairs;
  std::optional<std::int64_t> capacity;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<std::size_t> given_back;  ///< The model's index for each of `outputs`.
};

Context::Context(const Model& model, const ContextOptions& options)
    : wiring_(std::make_shared<const Wiring>(model, options)) {}

const std::vector<TensorInfo>& Context::inputs() const { return wiring_->inputs; }
const std::vector<TensorInfo>& Context::outputs() const { return wiring_->outputs; }

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs, const std::stop_token& stop) {
  const Wiring& wiring = *wiring_;
  if (inputs.size() != wiring.inputs.size())
    fail("the context has {} input(s), but {} were given", wiring.inputs.size(), inputs.size());
  const auto before =
      state_ ? state_ : std::make_shared<const std::vector<Tensor>>(wiring.first_state(inputs));
  std::vector<Tensor> results =
      Internals::run_with_variables(wiring.model, wiring.all_inputs(inputs, *before), stop);

  const auto after = std::make_shared<std::vector<Tensor>>();
  after->reserve(before->size());
  for (const Pair& pair : wiring.pairs)
    after->push_back(wiring.successor(pair, (*before)[after->size()], results[pair.output]));
  std::move(results.begin() + std::ssize(wiring.model.outputs()), results.end(),
            std::back_inserter(*after));
  std::vector<Tensor> outputs;
  outputs.reserve(wiring.given_back.size());
  for (const std::size_t index : wiring.given_back) outputs.push_back(std::move(results[index]));
  state_ = after;  // Last, so that a failure leaves the old state.
  return outputs;
}

void Context::reset() { state_.reset(); }

std::int64_t Context::length() const {
  std::int64_t longest = 0;
  for (std::size_t i = 0; state_ && i < wiring_->pairs.size(); ++i) {
    const Pair& pair = wiring_->pairs[i];
    if (is_cache(pair)) longest = std::max(longest, (*state_)[i].shape()[*pair.growing_axis]);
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
  std::vector<Tensor> kept = *state_;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    if (pairs[i].is_cross_attention) continue;
    // A shorter cache is a window, which has lost the positions that it would need again.
    if (!is_cache(pairs[i]) || kept[i].shape()[*pairs[i].growing_axis] != old_length) {
      fail("the context cannot be cut back, since input '{}' does not hold every position",
           wiring_->model.inputs()[pairs[i].input].name);
    }
    kept[i] = first_positions(kept[i], *pairs[i].growing_axis, new_length);
  }
  state_ = std::make_shared<const std::vector<Tensor>>(std::move(kept));
}

}  // namespace tandem
