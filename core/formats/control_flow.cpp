#include "formats/control_flow.hpp"

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "formats/host_data.hpp"

namespace tandem {
namespace {

using graph::Datum;
using graph::Sketch;
using Data = std::vector<Datum>;
using Sketches = std::vector<Sketch>;

/// A branch is often invalid at the shapes for which the model takes the other one.
Sketches sketch_branches(Sketches inputs, const graph::SketchBody& sketch_body) {
  const std::optional<Tensor> truth = inputs[0].content;
  const std::size_t likely = truth && integer_in(*truth, "condition") == 0 ? 1 : 0;
  inputs.erase(inputs.begin());
  std::optional<Sketches> results;
  std::exception_ptr first_error;
  for (const std::size_t body : {likely, 1 - likely}) {
    try {
      const Sketches own = sketch_body(body, inputs);
      if (!results) results = own;
      for (std::size_t i = 0; i < own.size(); ++i)
        (*results)[i] = sketch_of_change(own[i], (*results)[i]);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      log_debug(error.what());
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (!results) std::rethrow_exception(first_error);
  return *results;
}

bool is_as_open(const Sketch& a, const Sketch& b) {
  return a.type == b.type && a.shape == b.shape && a.open_elements == b.open_elements &&
         a.content.has_value() == b.content.has_value();
}

/// Opens the `carried` last inputs wherever a turn changes them, so that one graph serves all
/// turns. They are the body's results from `first_result` on. Gives all of those.
Sketches sketch_turns(Sketches& inputs, std::size_t carried, std::size_t first_result,
                      const std::function<Sketches(const Sketches&)>& sketch_turn) {
  constexpr int kMostRounds = 6;
  for (int round = 1;; ++round) {
    Sketches results = sketch_turn(inputs);
    Sketches next = inputs;
    for (std::size_t i = 0; i < carried; ++i) {
      Sketch& value = next[next.size() - carried + i];
      results[first_result + i] = value = sketch_of_change(value, results[first_result + i]);
    }
    if (round == kMostRounds || std::ranges::equal(next, inputs, is_as_open)) return results;
    inputs = std::move(next);
  }
}

[[noreturn]] void reject_endless_loop() {
  fail("it has not ended after the limit of {} turns", kMostTurns);
}

/// The values of all turns so far, one after the other.
class Stack {
 public:
  void push(const Tensor& item) {
    if (count_ == 0) first_ = item;
    if (item.type() != first_->type() || item.shape() != first_->shape())
      fail("a value that it collects is {} {} in the first turn, but {} {} in turn {}",
           to_string(first_->type()), to_string(first_->shape()), to_string(item.type()),
           to_string(item.shape()), count_ + 1);
    const std::size_t size = item.bytes().size();
    const std::size_t used = count_++ * size;
    if (used + size > capacity_) {
      // This refuses a stack that no tensor can hold.
      capacity_ = 2 * byte_count(item.type(), shape());
      const auto old = std::exchange(memory_, allocate_aligned(capacity_));
      std::copy_n(old.get(), used, memory_.get());
    }
    std::copy_n(item.bytes().data(), size, memory_.get() + used);
  }

  /// After at least one push.
  Tensor whole() const {
    if (!memory_) return {first_->type(), shape()};
    return {first_->type(), shape(), {memory_.get(), count_ * first_->bytes().size()}, memory_};
  }

 private:
  Shape shape() const {
    Shape sizes = first_->shape();
    sizes.insert(sizes.begin(), count_);
    return sizes;
  }

  std::optional<Tensor> first_;
  std::int64_t count_ = 0;
  std::size_t capacity_ = 0;
  std::shared_ptr<std::byte> memory_;
};

bool reads_its_first_input(const graph::Procedure& body) {
  const auto has_it = [&](const std::vector<graph::Slot>& slots) {
    return std::ranges::count(slots, body.inputs.at(0)) != 0;
  };
  return (!body.outputs.empty() && has_it(body.outputs)) ||
         std::ranges::any_of(body.stages, [&](const graph::Stage& stage) {
           return has_it(stage.reads) || has_it(stage.captures);
         });
}

class HostLoop {
 public:
  HostLoop(bool is_counted, bool reads_turn, std::vector<StackedValue> stacked)
      : is_counted_(is_counted),
        reads_turn_(reads_turn),
        stack_count_(stacked.size()),
        stacked_(std::move(stacked)) {}

  Sketches sketch(Sketches values, const graph::SketchBody& sketch_body) {
    // A first turn is often special, as one that slices nothing off.
    values[0] = sketch_of_any(scalar_tensor<std::int64_t>(1));
    values[1] = graph::sketch_of(truth_);
    Sketches results = sketch_turns(values, values.size() - 2, 1,
                                    [&](const Sketches& inputs) { return sketch_body(0, inputs); });
    results.erase(results.begin());
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; Sketch & result : std::span(results).last(stack_count_)) {
      stacked_[i++] = {result.type, result.shape};
      result = sketch_of_join(result, 0, true);
    }
    return results;
  }

  Data run(Data values, const graph::RunBody& run_body) const {
    const auto is_given = [&](std::size_t i) { return values[i].index() != 0; };
    const std::int64_t turns = is_given(0) ? integer_in(values[0], "number of turns") : INT64_MAX;
    bool goes_on = !is_given(1) || integer_in(values[1], "condition") != 0;
    if (is_counted_ && goes_on && turns > kMostTurns) {
      fail("it would take {} turns, past the limit of {}",
           is_given(0) ? std::to_string(turns) : "endless", kMostTurns);
    }
    values.erase(values.begin());
    std::vector<Stack> stacks(stack_count_);
    std::int64_t turn = 0;
    for (; goes_on && turn < turns; ++turn) {
      if (turn == kMostTurns) reject_endless_loop();
      throw_if_cancelled();
      values[0] = truth_;
      values.insert(values.begin(), reads_turn_ ? scalar_tensor(turn) : Datum());
      values = run_body(0, std::move(values));
      goes_on = is_counted_ || integer_in(values[0], "body's condition") != 0;
      for (auto stack = stacks.rbegin(); stack != stacks.rend(); ++stack) {
        stack->push(graph::tensor_in(values.back(), "collected value"));
        values.pop_back();
      }
    }
    values.erase(values.begin());
    for (std::size_t i = 0; i < stacks.size(); ++i)
      values.emplace_back(turn > 0 ? stacks[i].whole() : stack_of_nothing(i));
    return values;
  }

 private:
  /// No turn has shown the sizes, so one that is not fixed is 0, as in ONNX Runtime.
  Tensor stack_of_nothing(std::size_t index) const {
    const std::lock_guard lock(mutex_);
    const StackedValue& item = stacked_[index];
    if (!item.type)
      fail("it takes no turn, and the file gives no type for the values that it would collect");
    Shape shape = item.shape.value_or(Shape());
    std::ranges::replace(shape, graph::kOpen, 0);
    shape.insert(shape.begin(), 0);
    return {*item.type, shape};
  }

  const bool is_counted_;
  const bool reads_turn_;
  const std::size_t stack_count_;
  const Tensor truth_ = scalar_tensor(true);
  mutable std::mutex mutex_;
  std::vector<StackedValue> stacked_;  ///< A sketch replaces what the file declares.
};

}  // namespace

graph::HostLayer branch_layer(graph::Procedure if_true, graph::Procedure if_false) {
  graph::HostLayer layer{.sketch = sketch_branches};
  layer.bodies.push_back(std::move(if_true));
  layer.bodies.push_back(std::move(if_false));
  layer.run = [](Data inputs, const graph::RunBody& run_body) {
    const bool truth = integer_in(inputs[0], "condition") != 0;
    inputs.erase(inputs.begin());
    return run_body(truth ? 0 : 1, std::move(inputs));
  };
  return layer;
}

graph::HostLayer loop_layer(graph::Procedure body, bool is_counted,
                            std::vector<StackedValue> stacked) {
  const auto loop =
      std::make_shared<HostLoop>(is_counted, reads_its_first_input(body), std::move(stacked));
  graph::HostLayer layer{.sketch = std::bind_front(&HostLoop::sketch, loop),
                         .run = std::bind_front(&HostLoop::run, loop)};
  layer.bodies.push_back(std::move(body));
  return layer;
}

graph::HostLayer while_layer(graph::Procedure condition, graph::Procedure body) {
  graph::HostLayer layer;
  layer.bodies.push_back(std::move(condition));
  layer.bodies.push_back(std::move(body));
  layer.sketch = [](Sketches values, const graph::SketchBody& sketch_body) {
    Sketches results = sketch_turns(values, values.size(), 0,
                                    [&](const Sketches& inputs) { return sketch_body(1, inputs); });
    sketch_body(0, values);
    return results;
  };
  layer.run = [](Data values, const graph::RunBody& run_body) {
    for (std::int64_t turn = 0; integer_in(run_body(0, values)[0], "condition") != 0; ++turn) {
      if (turn == kMostTurns) reject_endless_loop();
      throw_if_cancelled();
      values = run_body(1, std::move(values));
    }
    return values;
  };
  return layer;
}

}  // namespace tandem
