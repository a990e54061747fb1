// Lowers ONNX's operators that make shapes and sequences of numbers, or pick and repeat elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/layer.hpp"

namespace tandem::onnx {
namespace {

using graph::Constant;
using graph::Ints;
using graph::ValueId;

/// Where a Python slice's bound falls among `extent` elements.
std::int64_t clamped(std::int64_t bound, std::int64_t extent, std::int64_t low, std::int64_t high) {
  return std::max(std::min(bound < 0 ? bound + extent : bound, high), low);
}

void lower_shape(Layer& layer) {
  const Shape shape = layer.shape(layer.input(0));
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t start = clamped(layer.take_int("start", 0), rank, 0, rank);
  const std::int64_t end = clamped(layer.take_int("end", rank), rank, start, rank);
  layer.set_output(constant_of(Ints(shape.begin() + start, shape.begin() + end), {end - start}));
}

void lower_size(Layer& layer) {
  const std::int64_t count = element_count(layer.shape(layer.input(0)));
  layer.set_output(constant_of(Ints{count}, {}));
}

void lower_constant_of_shape(Layer& layer) {
  const auto given = layer.take_any("value");
  if (given && !std::holds_alternative<Constant>(*given)) layer.refuse("its value is no tensor");
  const Constant value = given ? std::get<Constant>(*given) : constant_of<float>({0}, {});
  const ValueId element = layer.add_constant(value.converted(computed_type(value.type())));
  layer.set_output(layer.expand(layer.reshape(element, {}), layer.integer_input(0, "shape")), 0,
                   value.type());
}

template <class T>
T only_number(const Layer& layer, const std::vector<T>& values) {
  if (values.size() != 1) layer.refuse("its start, limit and delta must each be one number");
  return values[0];
}

double real_range_steps(const Layer& layer) {
  const auto number = [&](std::size_t index, const char* role) {
    return only_number(layer, layer.real_input(index, role));
  };
  return std::ceil((number(1, "limit") - number(0, "start")) / number(2, "delta"));
}

/// Counts without floats, which do not hold every int64.
double integer_range_steps(const Layer& layer) {
  const std::int64_t start = only_number(layer, layer.integer_input(0, "start"));
  const std::int64_t limit = only_number(layer, layer.integer_input(1, "limit"));
  const std::int64_t delta = only_number(layer, layer.integer_input(2, "delta"));
  if (delta == 0) layer.refuse("its delta is 0");
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t steps = (distance(start, limit) - 1) / distance(0, delta) + 1;
  return static_cast<double>(steps);
}

void lower_range(Layer& layer) {
  layer.take_any("stash_type");
  const double steps =
      is_float(layer.input_type(0)) ? real_range_steps(layer) : integer_range_steps(layer);
  if (!(steps <= kMaxElements)) layer.refuse(fmt::format("it cannot take {} steps", steps));
  if (steps <= 0) return layer.set_output(layer.empty(layer.input_type(0), {0}));
  Ints counter(static_cast<std::size_t>(steps));
  std::iota(counter.begin(), counter.end(), 0);
  const ValueId offsets =
      layer.add("Mul", {layer.cast(layer.integers(counter), layer.input_type(0)), layer.input(2)});
  layer.set_output(layer.add("Add", {offsets, layer.input(0)}));
}

void lower_expand(Layer& layer) {
  layer.set_output(layer.expand(layer.input(0), layer.integer_input(1, "shape")));
}

void lower_tile(Layer& layer) {
  ValueId value = layer.input(0);
  Shape shape = layer.shape(value);
  const Ints repeats = layer.integer_input(1, "repeats");
  if (repeats.size() != shape.size())
    layer.refuse(fmt::format("{} repeats do not suit {}", repeats.size(), to_string(shape)));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (repeats[axis] == 1) continue;
    const auto [before, rest] = flattened(shape, axis);
    value = layer.expand(layer.reshape(value, {before, 1, rest}), {before, repeats[axis], rest});
    shape[axis] *= repeats[axis];
  }
  layer.set_output(layer.reshape(value, shape));
}

void lower_concat(Layer& layer) {
  std::vector<ValueId> parts = layer.inputs();
  const auto axis = layer.require<std::int64_t>("axis");
  std::erase_if(parts, [&](ValueId part) { return element_count(layer.shape(part)) == 0; });
  layer.set_output(parts.empty() ? layer.input(0) : layer.add("Concat", parts, {{"axis", axis}}));
}

void lower_slice(Layer& layer) {
  const ValueId input = layer.input(0);
  const auto first = layer.take_list(1, "starts");
  const auto beyond = layer.take_list(2, "ends");
  if (!first || !beyond) layer.refuse("it lacks its starts or its ends");
  Ints axes(first->size());
  std::iota(axes.begin(), axes.end(), 0);
  axes = layer.take_list(3, "axes").value_or(axes);
  const Ints strides = layer.take_list(4, "steps").value_or(Ints(axes.size(), 1));
  if (first->size() != axes.size() || beyond->size() != axes.size() ||
      strides.size() != axes.size())
    layer.refuse("its starts, ends, axes and steps differ in length");

  Shape shape = layer.shape(input);
  layer.mark_axes(axes, shape.size());
  Ints starts(shape.size(), 0);
  Ints steps(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (strides[i] == 0) layer.refuse("a step is 0");
    const std::int64_t axis = layer.positive_axis(axes[i], std::ssize(shape));
    const std::int64_t extent = shape[axis];
    const std::int64_t step = std::clamp(strides[i], -extent - 1, extent + 1);
    const std::int64_t last = step > 0 ? extent : extent - 1;
    starts[axis] = clamped((*first)[i], extent, 0, last);
    const std::int64_t span = clamped((*beyond)[i], extent, step > 0 ? 0 : -1, last) - starts[axis];
    shape[axis] = std::clamp<std::int64_t>((span + step + (step > 0 ? -1 : 1)) / step, 0, extent);
    if (shape[axis] > 1) steps[axis] = step;
  }
  layer.set_output(layer.slice(input, starts, shape, steps));
}

void lower_split(Layer& layer) {
  const ValueId input = layer.input(0);
  const Shape shape = layer.shape(input);
  const std::int64_t axis = layer.positive_axis(layer.take_int("axis", 0), std::ssize(shape));
  const std::int64_t count = layer.output_count();
  Ints sizes = layer.take_list(1, "split").value_or(Ints());
  if (layer.take_int("num_outputs", count) != count || count == 0)
    layer.refuse(fmt::format("it has {} outputs", count));
  if (sizes.empty()) {
    sizes.assign(count, (shape[axis] + count - 1) / count);
    sizes.back() = shape[axis] - sizes[0] * (count - 1);
  }
  const auto fits = [&](std::int64_t size) { return size >= 0 && size <= shape[axis]; };
  if (std::ssize(sizes) != count || !std::ranges::all_of(sizes, fits) ||
      std::reduce(sizes.begin(), sizes.end()) != shape[axis])
    layer.refuse(
        fmt::format("its {} parts do not add up to axis {} of {}", count, axis, to_string(shape)));
  for (std::int64_t i = 0, start = 0; i < count; start += sizes[i++])
    if (layer.has_output(i)) layer.set_output(layer.slice_axis(input, axis, start, sizes[i]), i);
}

void lower_gather(Layer& layer) {
  const ValueId input = layer.input(0);
  const auto rank = std::ssize(layer.shape(input));
  layer.set_output(
      layer.gather(input, layer.positive_axis(layer.take_int("axis", 0), rank), layer.input(1)));
}

ValueId pad_with_copies(Layer& layer, ValueId value, const Ints& pads, const std::string& mode) {
  const Shape shape = layer.shape(value);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t extent = shape[axis];
    const std::int64_t period = mode == "wrap" ? extent : std::max<std::int64_t>(2 * extent - 2, 1);
    Ints sources;
    for (std::int64_t i = -pads[axis]; i < extent + pads[shape.size() + axis]; ++i) {
      const std::int64_t phase = (i % period + period) % period;
      sources.push_back(mode == "edge"   ? std::clamp<std::int64_t>(i, 0, extent - 1)
                        : phase < extent ? phase
                                         : period - phase);
    }
    value = layer.gather(value, axis, layer.integers(sources));
  }
  return value;
}

void lower_pad(Layer& layer) {
  ValueId value = layer.input(0);
  Shape shape = layer.shape(value);
  const std::size_t rank = shape.size();
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  axes = layer.take_list(3, "axes").value_or(axes);
  layer.mark_axes(axes, rank);
  const Ints given = layer.take_list(1, "pads").value_or(Ints());
  if (given.size() != 2 * axes.size())
    layer.refuse(fmt::format("it has {} pads for {} axes", given.size(), axes.size()));

  // A negative pad crops.
  Ints pads(2 * rank, 0);
  Ints starts(rank, 0);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::size_t axis = layer.positive_axis(axes[i % axes.size()], rank);
    const bool is_end = i >= axes.size();
    if (given[i] <= -shape[axis] || given[i] > 1 << 24)
      layer.refuse(fmt::format("axis {} cannot be padded by {}", axis, given[i]));
    const std::int64_t cropped = std::max<std::int64_t>(-given[i], 0);
    pads[is_end ? rank + axis : axis] = given[i] + cropped;
    shape[axis] -= cropped;
    if (!is_end) starts[axis] = cropped;
  }
  value = layer.slice(value, starts, shape);

  const std::string mode = layer.take_choice("mode", {"constant", "reflect", "edge", "wrap"});
  const float attribute = layer.take<float>("value").value_or(0);
  const DataType type = layer.type(value);
  if (mode != "constant") return layer.set_output(pad_with_copies(layer, value, pads, mode));
  const bool has_filler = layer.has_input(2) && element_count(layer.shape(layer.input(2))) != 0;
  const ValueId filler =
      has_filler ? layer.reshape(layer.input(2), {}) : layer.scalar(attribute, type);
  if (layer.type(filler) != type)
    layer.refuse(fmt::format("it pads {} with {}", to_string(type), to_string(layer.type(filler))));
  layer.set_output(layer.pad(value, pads, filler));
}

void lower_trilu(Layer& layer) {
  const ValueId input = layer.input(0);
  const Shape shape = layer.shape(input);
  const Ints diagonal = layer.take_list(1, "k").value_or(Ints{0});
  if (shape.size() < 2 || diagonal.size() != 1) layer.refuse("it needs matrices and one k");
  const bool upper = layer.take_int("upper", 1) != 0;
  Tensor kept(DataType::kBool, {shape[shape.size() - 2], shape.back()});
  const std::span<bool> marks = kept.values<bool>();
  for (std::int64_t i = 0; i < std::ssize(marks); ++i) {
    const std::int64_t above = i % shape.back() - i / shape.back();
    marks[i] = upper ? above >= diagonal[0] : above <= diagonal[0];
  }
  layer.set_output(layer.add("Where", {layer.add_constant(Constant::derived(kept)), input,
                                       layer.scalar(0, layer.type(input))}));
}

}  // namespace

OperatorTable indexing_operators() {
  return {{"Concat", {lower_concat}},
          {"ConstantOfShape", {lower_constant_of_shape, {0}}},
          {"Expand", {lower_expand, {1}}},
          {"Gather", {lower_gather}},
          {"GatherElements", {lower_unchanged}},
          {"Pad", {lower_pad, {1, 3}}},
          {"Range", {lower_range, {0, 1, 2}}},
          {"Shape", {lower_shape}},
          {"Size", {lower_size}},
          {"Slice", {lower_slice, {1, 2, 3, 4}}},
          {"Split", {lower_split, {1}}},
          {"Tile", {lower_tile, {1}}},
          {"Trilu", {lower_trilu, {1}}}};
}

}  // namespace tandem::onnx
