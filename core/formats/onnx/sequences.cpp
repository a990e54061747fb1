// The operators on sequences and optionals that unrolling leaves for the host.
#include <algorithm>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/control_flow.hpp"
#include "formats/host_data.hpp"
#include "formats/onnx/control_flow.hpp"

namespace tandem::onnx {
namespace {

using graph::Datum;
using graph::Sequence;
using graph::Sketch;
using graph::tensor_in;

/// A layer without a body, and with one output.
graph::HostLayer one_result(std::function<Datum(std::vector<Datum>&)> run,
                            std::function<Sketch(std::vector<Sketch>&)> sketch) {
  return {.sketch = [sketch = std::move(sketch)](
                        std::vector<Sketch> inputs,
                        const graph::SketchBody&) { return std::vector{sketch(inputs)}; },
          .run =
              [run = std::move(run)](std::vector<Datum> inputs, const graph::RunBody&) {
                std::vector<Datum> results;
                results.push_back(run(inputs));
                return results;
              }};
}

/// Of a sequence or optional that holds nothing. A tensor of another rank replaces it.
Sketch sketch_of_nothing() { return {DataType::kFloat32, {0}, {0}}; }

Sketch first_sketch(std::vector<Sketch>& inputs) {
  return inputs.empty() ? sketch_of_nothing() : inputs[0];
}

bool is_given(const std::vector<Datum>& inputs, std::size_t index) {
  return index < inputs.size() && !std::holds_alternative<std::monostate>(inputs[index]);
}

Sequence& sequence_in(Datum& datum) {
  auto* sequence = std::get_if<Sequence>(&datum);
  if (sequence == nullptr) fail("its first input is not a sequence");
  return *sequence;
}

/// Counts a negative index from the end. Throws unless the result is from 0 to `last`.
std::size_t index_from_front(std::int64_t index, std::int64_t count, std::int64_t last,
                             std::string_view role) {
  if (index < -count || index > last)
    fail("its {} is {}, which is out of range for {} item(s)", role, index, count);
  return index < 0 ? index + count : index;
}

/// The last position if the input is left out.
std::size_t position_in(const std::vector<Datum>& inputs, std::size_t index, std::int64_t length,
                        std::int64_t last) {
  return index_from_front(is_given(inputs, index) ? integer_in(inputs[index], "position") : last,
                          length, last, "position");
}

void check_length(std::int64_t length) {
  if (length > kMostTurns) fail("its sequence would pass the limit of {} tensors", kMostTurns);
}

void insert_item(Sequence& sequence, std::size_t position, const Datum& item) {
  const Tensor& tensor = tensor_in(item, "item");
  check_length(std::ssize(sequence) + 1);
  if (!sequence.empty() && sequence[0].type() != tensor.type())
    fail("it puts {} into a sequence of {}", to_string(tensor.type()),
         to_string(sequence[0].type()));
  sequence.insert(sequence.begin() + position, tensor);
}

graph::HostLayer make_sequence(const HostSite& /*site*/) {
  return one_result(
      [](std::vector<Datum>& inputs) {
        Sequence sequence;
        for (const Datum& item : inputs) insert_item(sequence, sequence.size(), item);
        return sequence;
      },
      [](std::vector<Sketch>& inputs) {
        Sketch all = first_sketch(inputs);
        for (const Sketch& item : inputs) all = sketch_of_change(item, all);
        return all;
      });
}

graph::HostLayer make_insert(const HostSite& /*site*/) {
  return one_result(
      [](std::vector<Datum>& inputs) {
        Sequence& sequence = sequence_in(inputs[0]);
        const std::int64_t length = std::ssize(sequence);
        insert_item(sequence, position_in(inputs, 2, length, length), inputs[1]);
        return std::move(sequence);
      },
      [](std::vector<Sketch>& inputs) { return sketch_of_change(inputs[0], inputs[1]); });
}

graph::HostLayer make_erase(const HostSite& /*site*/) {
  return one_result(
      [](std::vector<Datum>& inputs) {
        Sequence& sequence = sequence_in(inputs[0]);
        const std::int64_t length = std::ssize(sequence);
        sequence.erase(sequence.begin() + position_in(inputs, 1, length, length - 1));
        return std::move(sequence);
      },
      first_sketch);
}

graph::HostLayer make_at(const HostSite& /*site*/) {
  return one_result(
      [](std::vector<Datum>& inputs) {
        const Sequence& sequence = sequence_in(inputs[0]);
        const std::int64_t length = std::ssize(sequence);
        return sequence[position_in(inputs, 1, length, length - 1)];
      },
      first_sketch);
}

graph::HostLayer make_length(const HostSite& /*site*/) {
  return one_result(
      [](std::vector<Datum>& inputs) {
        return scalar_tensor<std::int64_t>(std::ssize(sequence_in(inputs[0])));
      },
      [](std::vector<Sketch>&) { return sketch_of_any(scalar_tensor<std::int64_t>(2)); });
}

std::size_t axis_of_join(std::int64_t axis, const Shape& part, bool is_new) {
  const std::int64_t rank = std::ssize(part) + (is_new ? 1 : 0);
  return index_from_front(axis, rank, rank - 1, "axis");
}

Tensor join_items(Sequence& items, std::int64_t axis, bool is_new) {
  if (items.empty()) fail("its sequence is empty");
  if (!is_new) return concatenate(std::move(items), axis);
  Sequence views;
  for (Tensor& item : items) {
    Shape shape = item.shape();
    shape.insert(shape.begin() + axis_of_join(axis, shape, true), 1);
    views.emplace_back(item.type(), shape, item.bytes());
  }
  return concatenate(std::move(views), axis);
}

graph::HostLayer make_join(const HostSite& site) {
  const auto axis = site.find_int("axis");
  if (!axis) fail("it lacks the attribute 'axis'");
  const bool is_new = site.find_int("new_axis").value_or(0) != 0;
  return one_result(
      [=](std::vector<Datum>& inputs) { return join_items(sequence_in(inputs[0]), *axis, is_new); },
      [=](std::vector<Sketch>& inputs) {
        return sketch_of_join(inputs[0], axis_of_join(*axis, inputs[0].shape, is_new), is_new);
      });
}

/// The `count` indices of an axis from `start` on. Without `keeps_axis`, the count is 1.
Tensor slice_tensor(const Tensor& whole, std::size_t axis, std::int64_t start, std::int64_t count,
                    bool keeps_axis) {
  Shape shape = whole.shape();
  const std::int64_t length = std::exchange(shape[axis], count);
  if (!keeps_axis) shape.erase(shape.begin() + axis);
  Tensor part(whole.type(), shape);
  if (part.bytes().empty()) return part;
  const std::size_t rows = element_count({shape.begin(), shape.begin() + axis});
  const std::size_t step = whole.bytes().size() / rows / length;
  for (std::size_t row = 0; row < rows; ++row)
    std::copy_n(whole.bytes().begin() + (row * length + start) * step, count * step,
                part.bytes().begin() + row * count * step);
  return part;
}

/// `split` is their sizes, or one size for all but the last.
graph::Ints part_sizes(const Tensor& split, std::int64_t length) {
  const Tensor numbers = split.converted(DataType::kInt64);
  graph::Ints sizes(numbers.values<std::int64_t>().begin(), numbers.values<std::int64_t>().end());
  if (split.shape().empty()) {
    const std::int64_t size = sizes[0];
    if (size < 1) fail("its parts cannot have the size {}", size);
    check_length(length / size);
    sizes.assign(length / size, size);
    if (length % size != 0) sizes.push_back(length % size);
  }
  check_length(std::ssize(sizes));
  std::int64_t rest = length;
  for (const std::int64_t size : sizes) rest = size < 0 || rest < 0 ? -1 : rest - size;
  if (rest != 0) fail("its parts do not add up to {}", length);
  return sizes;
}

graph::HostLayer make_split(const HostSite& site) {
  const bool has_sizes = site.node.inputs.size() > 1 && !site.node.inputs[1].empty();
  const bool keeps_axis = has_sizes || site.find_int("keepdims").value_or(1) != 0;
  const auto axis_of = [axis = site.find_int("axis").value_or(0)](const Shape& shape) {
    return index_from_front(axis, std::ssize(shape), std::ssize(shape) - 1, "axis");
  };
  return one_result(
      [=](std::vector<Datum>& inputs) {
        const Tensor& whole = tensor_in(inputs[0], "input");
        const std::size_t along = axis_of(whole.shape());
        const Tensor split = has_sizes ? tensor_in(inputs[1], "split") : scalar_tensor(1);
        Sequence parts;
        std::int64_t start = 0;
        for (const std::int64_t size : part_sizes(split, whole.shape()[along])) {
          parts.push_back(slice_tensor(whole, along, start, size, keeps_axis));
          start += size;
        }
        return parts;
      },
      [=](std::vector<Sketch>& inputs) {
        Sketch part{inputs[0].type, inputs[0].shape, inputs[0].sample};
        const std::size_t along = axis_of(part.shape);
        part.shape[along] = has_sizes ? graph::kOpen : 1;
        if (!has_sizes) part.sample[along] = 1;
        if (keeps_axis) return part;
        for (Shape* sizes : {&part.shape, &part.sample}) sizes->erase(sizes->begin() + along);
        return part;
      });
}

graph::HostLayer make_optional(const HostSite& /*site*/) {
  return one_result(
      [](std::vector<Datum>& inputs) { return inputs.empty() ? Datum() : std::move(inputs[0]); },
      first_sketch);
}

graph::HostLayer make_has_element(const HostSite& /*site*/) {
  return one_result([](std::vector<Datum>& inputs) { return scalar_tensor(is_given(inputs, 0)); },
                    [](std::vector<Sketch>&) { return sketch_of_any(scalar_tensor(true)); });
}

}  // namespace

HostOperatorTable sequence_operators() {
  return {{"ConcatFromSequence", {make_join}},
          {"Optional", {make_optional}},
          {"OptionalHasElement", {make_has_element}},
          {"SequenceAt", {make_at}},
          {"SequenceConstruct", {make_sequence}},
          {"SequenceEmpty", {make_sequence}},
          {"SequenceErase", {make_erase}},
          {"SequenceInsert", {make_insert}},
          {"SequenceLength", {make_length}},
          {"SplitToSequence", {make_split}}};
}

}  // namespace tandem::onnx
