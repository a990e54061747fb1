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

/// Counts a Python slice's bound from the front. The result may lie outside the `extent` elements.
Dim from_front(const Dim& bound, const Dim& extent) {
  if (surely_at_least(bound, kMaxElements)) return extent;
  if (surely_at_least(-std::int64_t{kMaxElements} - 1, bound)) return -1;
  return bound < 0 ? bound + extent : bound;
}

void lower_shape(OnnxLayer& layer) {
  const Dims shape = layer.dims(layer.input(0));
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t start =
      std::clamp<std::int64_t>(from_front(layer.take_int("start", 0), rank).pin(), 0, rank);
  const std::int64_t end =
      std::clamp(from_front(layer.take_int("end", rank), rank).pin(), start, rank);
  layer.set_output(layer.sizes(Dims(shape.begin() + start, shape.begin() + end), {end - start}));
}

void lower_size(OnnxLayer& layer) {
  layer.set_output(layer.sizes({layer.dims(layer.input(0)).count()}, {}));
}

void lower_constant_of_shape(OnnxLayer& layer) {
  const auto given = layer.take_any("value");
  if (given && !std::holds_alternative<Constant>(*given)) layer.refuse("its value is no tensor");
  const Constant value = given ? std::get<Constant>(*given) : constant_of<float>({0}, {});
  const ValueId element = layer.add_constant(value.converted(computed_type(value.type())));
  layer.set_output(layer.expand(layer.reshape(element, {}), layer.sizes_input(0, "shape")), 0,
                   value.type());
}

template <class T>
T only_number(const OnnxLayer& layer, const std::vector<T>& values) {
  if (values.size() != 1) layer.refuse("its start, limit and delta must each be one number");
  return values[0];
}

/// More than any tensor holds.
constexpr std::int64_t kTooManySteps = kMaxElements + 1;

Dim real_range_steps(const OnnxLayer& layer) {
  Dims numbers;
  for (const char* role : {"start", "limit", "delta"}) {
    const auto open = layer.open_input(numbers.size());
    numbers.push_back(
        open ? only_number(layer, *open)
             : graph::encode_real(only_number(layer, layer.real_input(numbers.size(), role))));
  }
  return Dim::apply("range_steps", numbers, [](std::span<const std::int64_t> x) {
    const double steps =
        std::ceil((graph::decode_real(x[1]) - graph::decode_real(x[0])) / graph::decode_real(x[2]));
    return steps <= kMaxElements ? static_cast<std::int64_t>(std::max(steps, 0.0)) : kTooManySteps;
  });
}

/// Counts without floats, which do not hold every int64.
Dim integer_range_steps(const OnnxLayer& layer, const Dim& start, const Dim& limit,
                        const Dim& delta) {
  if (delta == 0) layer.refuse("its delta is 0");
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  if (!Dims{start, limit, delta}.is_fixed()) return -((start - limit) / delta);
  const auto distance = [](const Dim& a, const Dim& b) {
    return static_cast<std::uint64_t>(max(a, b).pin()) -
           static_cast<std::uint64_t>(min(a, b).pin());
  };
  return std::min<std::uint64_t>((distance(start, limit) - 1) / distance(0, delta) + 1,
                                 kTooManySteps);
}

void lower_range(OnnxLayer& layer) {
  layer.take_any("stash_type");
  const DataType type = layer.input_type(0);
  const auto range = [&](const Dim& steps, const Dim& start, const Dim& delta) {
    if (steps >= kTooManySteps)
      layer.refuse(fmt::format("it cannot take more than {} steps", kMaxElements));
    return layer.cast(layer.range(steps, start, delta), type);
  };
  if (is_float(type)) {
    const ValueId offsets =
        layer.add("Mul", {range(real_range_steps(layer), 0, 1), layer.input(2)});
    return layer.set_output(layer.add("Add", {offsets, layer.input(0)}));
  }
  const Dim start = only_number(layer, layer.sizes_input(0, "start"));
  const Dim limit = only_number(layer, layer.sizes_input(1, "limit"));
  const Dim delta = only_number(layer, layer.sizes_input(2, "delta"));
  layer.set_output(range(integer_range_steps(layer, start, limit, delta), start, delta));
}

void lower_expand(OnnxLayer& layer) {
  layer.set_output(layer.expand(layer.input(0), layer.sizes_input(1, "shape")));
}

void lower_tile(OnnxLayer& layer) {
  ValueId value = layer.input(0);
  Dims shape = layer.dims(value);
  const Dims repeats = layer.sizes_input(1, "repeats");
  if (repeats.size() != shape.size())
    layer.refuse(fmt::format("{} repeats do not suit {}", repeats.size(), to_string(shape)));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (surely_equal(repeats[axis], 1)) continue;
    const auto [before, rest] = flattened(shape, axis);
    value = layer.expand(layer.reshape(value, {before, 1, rest}), {before, repeats[axis], rest});
    shape[axis] *= repeats[axis];
  }
  layer.set_output(layer.reshape(value, shape));
}

void lower_concat(OnnxLayer& layer) {
  std::vector<ValueId> parts = layer.inputs();
  const auto axis = layer.require<std::int64_t>("axis");
  // Exporters join empty tensors of any shape, and other runtimes let them.
  const auto is_empty = [&](ValueId part) { return layer.is_empty(part); };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  layer.set_output(layer.add("Concat", parts, {{"axis", axis}}));
}

void lower_slice(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const auto first = layer.take_sizes(1, "starts");
  const auto beyond = layer.take_sizes(2, "ends");
  if (!first || !beyond) layer.refuse("it lacks its starts or its ends");
  Ints axes(first->size());
  std::iota(axes.begin(), axes.end(), 0);
  axes = layer.take_list(3, "axes").value_or(axes);
  const Ints strides = layer.take_list(4, "steps").value_or(Ints(axes.size(), 1));
  if (first->size() != axes.size() || beyond->size() != axes.size() ||
      strides.size() != axes.size())
    layer.refuse("its starts, ends, axes and steps differ in length");

  Dims shape = layer.dims(input);
  layer.mark_axes(axes, shape.size());
  Dims starts(shape.size());
  Ints steps(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (strides[i] == 0) layer.refuse("a step is 0");
    const std::int64_t axis = layer.positive_axis(axes[i], std::ssize(shape));
    constexpr std::int64_t kMost = kMaxElements;
    const Dim extent = shape[axis];
    const std::int64_t step = std::clamp(strides[i], -kMost, kMost);
    const Dim start = from_front((*first)[i], extent);
    const Dim end = from_front((*beyond)[i], extent);
    starts[axis] = max(step > 0 ? start : min(start, extent - 1), 0);
    const Dim span = step > 0 ? min(end, extent) - starts[axis] : starts[axis] - max(end, -1);
    shape[axis] = span > 0 && extent > 0 ? (span - 1) / std::abs(step) + 1 : 0;
    if (!surely_at_least(1, shape[axis])) steps[axis] = step;
  }
  layer.set_output(layer.slice(input, starts, shape, steps));
}

void lower_split(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  const std::int64_t axis = layer.positive_axis(layer.take_int("axis", 0), std::ssize(shape));
  const std::int64_t count = layer.output_count();
  Dims sizes = layer.take_sizes(1, "split").value_or(Dims());
  if (layer.take_int("num_outputs", count) != count || count == 0)
    layer.refuse(fmt::format("it has {} outputs", count));
  if (sizes.empty()) {
    sizes.assign(count, (shape[axis] + count - 1) / count);
    sizes.back() = shape[axis] - sizes[0] * (count - 1);
  }
  const auto fits = [&](const Dim& size) { return size >= 0 && size <= shape[axis]; };
  if (std::ssize(sizes) != count || !std::ranges::all_of(sizes, fits) ||
      std::accumulate(sizes.begin(), sizes.end(), Dim()) != shape[axis])
    layer.refuse(
        fmt::format("its {} parts do not add up to axis {} of {}", count, axis, to_string(shape)));
  Dim start = 0;
  for (std::int64_t i = 0; i < count; start += sizes[i++])
    if (layer.has_output(i)) layer.set_output(layer.slice_axis(input, axis, start, sizes[i]), i);
}

void lower_gather(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const auto rank = std::ssize(layer.dims(input));
  layer.set_output(
      layer.gather(input, layer.positive_axis(layer.take_int("axis", 0), rank), layer.input(1)));
}

ValueId pad_with_copies(OnnxLayer& layer, ValueId value, const Dims& pads,
                        const std::string& mode) {
  const auto find_sources = [wraps = mode == "wrap", repeats_edge = mode == "edge"](
                                std::span<const std::int64_t> sizes,
                                std::span<std::int64_t> sources) {
    const std::int64_t extent = sizes[0];
    const std::int64_t period = wraps ? extent : std::max<std::int64_t>(2 * extent - 2, 1);
    for (std::int64_t i = -sizes[1]; std::int64_t& source : sources) {
      const std::int64_t phase = (i % period + period) % period;
      source = repeats_edge     ? std::clamp<std::int64_t>(i, 0, extent - 1)
               : phase < extent ? phase
                                : period - phase;
      ++i;
    }
  };
  const Dims shape = layer.dims(value);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim added = pads[axis] + pads[shape.size() + axis];
    if (surely_equal(added, 0)) continue;
    if (shape[axis] == 0) layer.refuse(fmt::format("axis {} has no elements to copy", axis));
    value = layer.gather(value, axis,
                         layer.generated<std::int64_t>({shape[axis] + added},
                                                       {shape[axis], pads[axis]}, find_sources));
  }
  return value;
}

void lower_pad(OnnxLayer& layer) {
  ValueId value = layer.input(0);
  Dims shape = layer.dims(value);
  const std::size_t rank = shape.size();
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  axes = layer.take_list(3, "axes").value_or(axes);
  layer.mark_axes(axes, rank);
  Dims given = layer.take_sizes(1, "pads").value_or(Dims());
  if (given.size() != 2 * axes.size())
    layer.refuse(fmt::format("it has {} pads for {} axes", given.size(), axes.size()));

  // A negative pad crops. Past the axis's end, it goes on into the filler there.
  const std::string mode = layer.take_choice("mode", {"constant", "reflect", "edge", "wrap"});
  for (std::size_t i = 0; mode == "constant" && i < given.size(); ++i) {
    const Dim extent = shape[layer.positive_axis(axes[i % axes.size()], rank)];
    Dim& opposite = given[(i + axes.size()) % given.size()];
    if (given[i] >= -extent || opposite <= 0) continue;
    opposite += given[i] + extent;
    given[i] = -extent;
  }
  Dims pads(2 * rank);
  Dims starts(rank);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::size_t axis = layer.positive_axis(axes[i % axes.size()], rank);
    const bool is_end = i >= axes.size();
    if (given[i] < -shape[axis] || given[i] > 1 << 24)
      layer.refuse(fmt::format("axis {} cannot be padded by {}", axis, given[i].sample()));
    const Dim cropped = given[i] < 0 ? -given[i] : 0;
    pads[is_end ? rank + axis : axis] = given[i] + cropped;
    shape[axis] -= cropped;
    if (!is_end) starts[axis] = cropped;
  }
  value = layer.slice(value, starts, shape);

  const float attribute = layer.take<float>("value").value_or(0);
  const DataType type = layer.type(value);
  if (mode != "constant") return layer.set_output(pad_with_copies(layer, value, pads, mode));
  const bool has_filler = layer.has_input(2) && !layer.is_empty(layer.input(2));
  const ValueId filler =
      has_filler ? layer.reshape(layer.input(2), {}) : layer.scalar(attribute, type);
  if (layer.type(filler) != type)
    layer.refuse(fmt::format("it pads {} with {}", to_string(type), to_string(layer.type(filler))));
  layer.set_output(layer.pad(value, pads, filler));
}

void lower_trilu(OnnxLayer& layer) {
  const ValueId input = layer.input(0);
  const Dims shape = layer.dims(input);
  const Dims diagonal = layer.take_sizes(1, "k").value_or(Dims{0});
  if (shape.size() < 2 || diagonal.size() != 1) layer.refuse("it needs matrices and one k");
  const bool upper = layer.take_int("upper", 1) != 0;
  const auto mark = [upper](std::span<const std::int64_t> sizes, std::span<bool> marks) {
    const std::int64_t columns = sizes[0];
    const std::int64_t rows = std::ssize(marks) / columns;
    const std::int64_t first_edge = std::clamp(sizes[1], -rows, columns) + (upper ? 0 : 1);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t edge = std::clamp<std::int64_t>(first_edge + row, 0, columns);
      std::fill_n(std::fill_n(&marks[row * columns], edge, !upper), columns - edge, upper);
    }
  };
  const ValueId kept =
      layer.generated<bool>({shape.end()[-2], shape.back()}, {shape.back(), diagonal[0]}, mark);
  layer.set_output(layer.add("Where", {kept, input, layer.scalar(0, layer.type(input))}));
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
