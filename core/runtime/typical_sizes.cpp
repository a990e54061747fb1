#include "runtime/typical_sizes.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"

namespace tandem {
namespace {

struct RangedAxis {
  std::size_t input;
  std::size_t axis;
  DimensionRange range;
};

std::vector<RangedAxis> ranged_axes(const graph::Source& source, const Dimensions& dimensions) {
  std::vector<RangedAxis> axes;
  for (std::size_t input = 0; input < source.inputs.size(); ++input) {
    const Shape& shape = source.inputs[input].shape;
    const auto names = source.input_dimensions.find(source.inputs[input].name);
    if (names == source.input_dimensions.end()) continue;
    for (std::size_t axis = 0; axis < std::min(shape.size(), names->second.size()); ++axis) {
      const auto stated = dimensions.find(names->second[axis]);
      if (shape[axis] != graph::kOpen || stated == dimensions.end() || stated->second.max < 1)
        continue;
      const auto [low, high] = stated->second;
      axes.push_back({input, axis, {std::max<std::int64_t>(low, 1), high}});
    }
  }
  return axes;
}

/// The graphs of this source know the ranges, which spares guards and tells plugins the bounds.
graph::Source bounded(graph::Source source, const std::vector<RangedAxis>& axes) {
  source.build = [axes, build = std::move(source.build)](const auto& inputs) {
    for (const auto& [input, axis, range] : axes) {
      // A comparison is recorded as a guard, whichever way it falls.
      const graph::Dim size = inputs[input].dims()[axis];
      static_cast<void>(size >= range.min && size <= range.max);
    }
    return build(inputs);
  };
  return source;
}

/// A power of two if one is near, since many networks need a multiple of their stride.
std::int64_t middle_of(const DimensionRange& range) {
  const std::int64_t middle = range.min + (range.max - range.min + 1) / 2;
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(middle)));
  return power >= range.min ? power : middle;
}

}  // namespace

bool has_a_range(const Dimensions& dimensions) {
  return std::ranges::any_of(dimensions,
                             [](const auto& entry) { return entry.second.min < entry.second.max; });
}

std::vector<TensorInfo> at_typical_sizes(const graph::Source& source,
                                         std::vector<TensorInfo> inputs) {
  for (const auto& [input, axis, range] : ranged_axes(source, source.ranges))
    inputs[input].shape[axis] = middle_of(range);
  return inputs;
}

graph::Graph build_typical(const graph::Source& source, const std::vector<TensorInfo>& known,
                           const Dimensions& dimensions) {
  const std::vector<RangedAxis> axes = ranged_axes(source, dimensions);
  const auto build_at = [&](std::int64_t (*size_in)(const DimensionRange&)) {
    std::vector<graph::GivenInput> wishes;
    wishes.reserve(known.size());
    for (const TensorInfo& input : known) wishes.push_back({input.shape});
    for (const auto& [input, axis, range] : axes) wishes[input].shape[axis] = size_in(range);
    return graph::build_open_near(bounded(source, axes), std::move(wishes));
  };
  try {
    return build_at(middle_of);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    if (axes.empty()) throw;
  }
  // The user has said that the model takes this one.
  return build_at([](const DimensionRange& range) { return range.min; });
}

graph::Graph build_for(const graph::Source& source, std::span<const Tensor> inputs,
                       const Dimensions& dimensions) {
  std::vector<graph::GivenInput> sample;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    sample.push_back({inputs[i].shape()});
    if (!source.decides_a_shape[i]) continue;
    sample.back().value = inputs[i].converted(inputs[i].type());
    sample.back().open_elements.assign(element_count(inputs[i].shape()), true);
  }
  return graph::build_open(bounded(source, ranged_axes(source, dimensions)), std::move(sample));
}

std::vector<placement::Rung> ladder_of(const graph::Graph& graph, const graph::SizeProgram& program,
                                       const graph::Source& source, const Dimensions& dimensions) {
  const std::vector<RangedAxis> axes = ranged_axes(source, dimensions);
  std::vector<graph::GivenInput> inputs;
  for (const graph::Port& port : graph.callers_inputs())
    inputs.push_back({graph.values[port.value].shape});
  std::vector<placement::Rung> ladder;
  for (bool has_shrunk = true; has_shrunk;) {
    if (auto sizes = program.evaluate(inputs)) {
      ladder.push_back({*std::move(sizes), inputs});
      for (const auto& input : inputs) ladder.back().elements += element_count(input.shape);
    }
    has_shrunk = false;
    for (const auto& [input, axis, range] : axes) {
      std::int64_t& size = inputs[input].shape[axis];
      has_shrunk |= size > range.min;
      size = std::max(size / 2, range.min);
    }
  }
  std::ranges::reverse(ladder);
  return ladder;
}

}  // namespace tandem
