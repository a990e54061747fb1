#include "graph/shape_rules.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::graph::rules {
namespace {

// Keeps window arithmetic far from overflow, here and in kernels.
constexpr std::int64_t kMaxWindowSetting = 1 << 24;

void require_rank(const Dims& shape, std::size_t rank, std::string_view role) {
  if (shape.size() != rank) {
    fail("{} must have {} dimensions, but is {}", role, rank, to_string(shape));
  }
}

Dims sizes_setting(const Node& node, std::string_view name, std::size_t count, std::int64_t least,
                   std::int64_t most = kMaxWindowSetting) {
  Dims numbers = node.dims_of(name);
  if (numbers.size() != count) fail("'{}' needs {} numbers, not {}", name, count, numbers.size());
  for (const Dim& number : numbers) {
    if (number < least || number > most) {
      fail("'{}' holds {}, outside {} to {}", name, number.sample(), least, most);
    }
  }
  return numbers;
}

Ints window_setting(const Node& node, std::string_view name, std::size_t count, std::int64_t least,
                    std::int64_t most = kMaxWindowSetting) {
  return sizes_setting(node, name, count, least, most).pin();
}

bool flag(const Node& node, std::string_view name) {
  const auto value = node.get<std::int64_t>(name);
  if (value != 0 && value != 1) fail("'{}' is {}, but must be 0 or 1", name, value);
  return value == 1;
}

std::size_t normalise_axis(Node& node, const Dims& shape) {
  const auto rank = std::ssize(shape);
  const auto axis = node.get<std::int64_t>("axis");
  if (axis < -rank || axis >= rank) fail("the shape {} has no axis {}", to_string(shape), axis);
  const std::int64_t positive = axis < 0 ? axis + rank : axis;
  node.attributes["axis"] = positive;
  return positive;
}

void require_choice(const Node& node, std::string_view name,
                    std::initializer_list<std::string_view> choices) {
  const auto& chosen = node.get<std::string>(name);
  if (std::ranges::count(choices, chosen) != 0) return;
  fail("'{}' is '{}', not one of {}", name, chosen, join(choices));
}

void check_bias(const InputDims& inputs, const Dim& channels) {
  if (inputs.size() == 3 && inputs[2] != Dims{channels}) {
    fail("the bias is {}, but there are {} output channels", to_string(inputs[2]),
         channels.sample());
  }
}

/// A window sliding along the height (axis 0) or the width (axis 1).
struct WindowAxis {
  WindowAxis(const Node& node, const Dims& input, std::size_t axis, const Dim& taps)
      : extent(input[2 + axis]),
        kernel(taps),
        stride(window_setting(node, "strides", 2, 1)[axis]),
        dilation(window_setting(node, "dilations", 2, 1)[axis]),
        before(sizes_setting(node, "pads", 4, 0)[axis]),
        after(node.dims_of("pads")[2 + axis]) {}

  Dim positions(bool round_up) const {
    const Dim reach = (kernel - 1) * dilation + 1;
    const Dim room = extent + before + after - reach + (round_up ? stride - 1 : 0);
    if (room < 0) {
      fail("a window of {} does not fit in {} padded by {} and {}", reach.sample(), extent.sample(),
           before.sample(), after.sample());
    }
    const Dim count = room / stride + 1;
    if (!round_up || surely_at_least(reach - after, stride)) return count;
    // The last window is dropped if it starts in the padding.
    return max(count - 1, min(count, (extent + before - 1) / stride + 1));
  }

  bool holds_a_pixel(const Dim& position) const {
    const Dim start = position * stride - before;
    const Dim first_real_tap = max((dilation - 1 - start) / dilation, 0);
    return first_real_tap < kernel && start + first_real_tap * dilation < extent;
  }

  bool all_hold_pixels(const Dim& count) const {
    if (dilation == 1)
      return extent > 0 && before < kernel && (count - 1) * stride < extent + before;
    // A window that starts on a pixel holds one, which leaves those at the two ends.
    for (std::int64_t i = 0; i * stride < before && i < count; ++i)
      if (!holds_a_pixel(i)) return false;
    return holds_a_pixel(count - 1);
  }

  Dim extent, kernel;
  std::int64_t stride, dilation;
  Dim before, after;
};

}  // namespace

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Dim& extent = result[result.size() - shorter.size() + i];
    const Dim& other = shorter[i];
    if (surely_equal(other, 1)) continue;
    if (surely_equal(extent, 1)) {
      extent = other;
    } else if ((extent.sample() == 1) != (other.sample() == 1)) {
      if (extent.sample() != 1) other.pin();
      if (extent.sample() == 1) std::exchange(extent, other).pin();
    } else if (extent != other) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
  }
  return result;
}

Dim same_padding(const Dim& extent, const Dim& reach, std::int64_t stride) {
  if (surely_equal(reach, 1)) return 0;
  const Dim total = (extent - 1) / stride * stride + reach - extent;
  // Without the max, the window's positions simplify to one quotient.
  return surely_at_least(reach, stride) ? total : max(total, 0);
}

Dims reshaped(const Dims& from, Dims asked) {
  const auto open = std::ranges::find(asked, -1, &Dim::sample);
  if (open != asked.end()) {
    std::exchange(*open, 1).pin();
    *open = asked.has_zero() ? 0 : from.count() / asked.count();
  }
  if (asked.count() == from.count()) return asked;
  if (open != asked.end()) *open = -1;
  fail("cannot reshape {} to {}", to_string(from), to_string(asked));
}

Dims conv(Node& node, const InputDims& inputs) {
  const Dims& x = inputs[0];
  const Dims& weights = inputs[1];
  require_rank(x, 4, "the input");
  require_rank(weights, 4, "the weights");
  const auto groups = node.get<std::int64_t>("group");
  if (groups < 1 || x[1] % groups != 0 || weights[0] % groups != 0 || weights[1] != x[1] / groups) {
    fail("weights {} in {} group(s) do not fit the input {}", to_string(weights), groups,
         to_string(x));
  }
  check_bias(inputs, weights[0]);
  return {x[0], weights[0], WindowAxis(node, x, 0, weights[2]).positions(false),
          WindowAxis(node, x, 1, weights[3]).positions(false)};
}

Dims conv_transpose(Node& node, const InputDims& inputs) {
  const Dims& x = inputs[0];
  const Dims& weights = inputs[1];
  require_rank(x, 4, "the input");
  require_rank(weights, 4, "the weights");
  const auto groups = node.get<std::int64_t>("group");
  if (groups < 1 || x[1] % groups != 0 || weights[0] != x[1]) {
    fail("weights {} in {} group(s) do not fit the input {}", to_string(weights), groups,
         to_string(x));
  }
  Dims output{x[0], weights[1] * groups};
  check_bias(inputs, output[1]);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const WindowAxis w(node, x, axis, weights[2 + axis]);
    output.push_back((w.extent - 1) * w.stride + (w.kernel - 1) * w.dilation + 1 - w.before -
                     w.after + sizes_setting(node, "output_padding", 2, 0)[axis]);
  }
  return output;
}

Dims pool(Node& node, const InputDims& inputs) {
  Dims output = inputs[0];
  require_rank(output, 4, "the input");
  if (!node.is("MaxPool")) flag(node, "count_include_pad");
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const WindowAxis window(node, inputs[0], axis, sizes_setting(node, "kernel_shape", 2, 1)[axis]);
    const Dim count = window.positions(flag(node, "ceil_mode"));
    if (!window.all_hold_pixels(count)) fail("a window would hold nothing but padding");
    output[2 + axis] = count;
  }
  return output;
}

Dims gemm(Node& node, const InputDims& inputs) {
  require_rank(inputs[0], 2, "A");
  require_rank(inputs[1], 2, "B");
  Dims a = inputs[0];
  Dims b = inputs[1];
  if (flag(node, "transA")) std::ranges::reverse(a);
  if (flag(node, "transB")) std::ranges::reverse(b);
  Dims output = mat_mul(node, {a, b});
  if (inputs.size() == 3 && broadcast_shapes(output, inputs[2]) != output) {
    fail("C is {}, which does not broadcast to {}", to_string(inputs[2]), to_string(output));
  }
  // As in BLAS, C then does not count even where it is NaN.
  if (node.get<float>("beta") == 0) {
    node.inputs.resize(2);
    node.attributes["beta"] = 1.F;
  }
  return output;
}

Dims mat_mul(Node& /*node*/, const InputDims& inputs) {
  const Dims& a = inputs[0];
  const Dims& b = inputs[1];
  if (a.size() < 2 || b.size() < 2 || a.back() != b[b.size() - 2]) {
    fail("cannot multiply {} by {}", to_string(a), to_string(b));
  }
  Dims output = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  output.push_back(a[a.size() - 2]);
  output.push_back(b.back());
  return output;
}

Dims lrn(Node& node, const InputDims& inputs) {
  require_rank(inputs[0], 4, "the input");
  const auto size = node.get<std::int64_t>("size");
  if (size < 1 || size > kMaxWindowSetting) {
    fail("'size' is {}, outside 1 to {}", size, kMaxWindowSetting);
  }
  return inputs[0];
}

Dims batch_norm(Node& /*node*/, const InputDims& inputs) {
  const Dims& x = inputs[0];
  if (x.size() < 2) fail("the input {} has no channel axis", to_string(x));
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] != Dims{x[1]}) {
      fail("input {} is {}, but there are {} channels", i, to_string(inputs[i]), x[1].sample());
    }
  }
  return x;
}

Dims unary(Node& /*node*/, const InputDims& inputs) { return inputs[0]; }

Dims gelu(Node& node, const InputDims& inputs) {
  require_choice(node, "approximate", {"none", "tanh"});
  return inputs[0];
}

Dims broadcast(Node& /*node*/, const InputDims& inputs) {
  return std::accumulate(inputs.begin(), inputs.end(), Dims(), broadcast_shapes);
}

Dims concat(Node& node, const InputDims& inputs) {
  Dims output = inputs[0];
  const std::size_t axis = normalise_axis(node, output);
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    Dims expected = inputs[0];
    if (inputs[i].size() == expected.size()) expected[axis] = inputs[i][axis];
    if (inputs[i] != expected) {
      fail("cannot join {} and {} along axis {}", to_string(inputs[0]), to_string(inputs[i]), axis);
    }
    output[axis] += inputs[i][axis];
  }
  return output;
}

Dims reshape(Node& node, const InputDims& inputs) {
  const Dims& x = inputs[0];
  Dims output = node.dims_of("shape");
  const bool zero_copies = !x.has_zero();
  for (std::size_t i = 0; zero_copies && i < output.size() && i < x.size(); ++i) {
    if (output[i] == 0) output[i] = x[i];
  }
  output = reshaped(x, output);
  node.attributes["shape"] = output;
  return output;
}

Dims transpose(Node& node, const InputDims& inputs) {
  Ints axes(inputs[0].size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (node.get<Ints>("perm").empty()) node.attributes["perm"] = axes;
  const auto& order = node.get<Ints>("perm");
  if (!std::ranges::is_permutation(order, axes)) {
    fail("'perm' is no order of the {} axes of {}", axes.size(), to_string(inputs[0]));
  }
  Dims output;
  for (const std::int64_t axis : order) output.push_back(inputs[0][axis]);
  return output;
}

Dims along_axis(Node& node, const InputDims& inputs) {
  normalise_axis(node, inputs[0]);
  return inputs[0];
}

Dims layer_norm(Node& node, const InputDims& inputs) {
  const Dims& x = inputs[0];
  const Dims normalised(x.begin() + normalise_axis(node, x), x.end());
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] == normalised) continue;
    fail("input {} is {}, but the normalised axes are {}", i, to_string(inputs[i]),
         to_string(normalised));
  }
  return x;
}

Dims reduce(Node& node, const InputDims& inputs) {
  Dims output = inputs[0];
  output[normalise_axis(node, output)] = 1;
  return output;
}

Dims top_k(Node& node, const InputDims& inputs) {
  Dims output = inputs[0];
  flag(node, "largest");
  Dim& extent = output[normalise_axis(node, output)];
  const auto k = node.get<std::int64_t>("k");
  if (k < 0 || k > extent) fail("cannot choose {} of {} elements", k, extent.sample());
  extent = k;
  return output;
}

Dims expand(Node& node, const InputDims& inputs) {
  element_count(node.sample_of("shape"));  // Checks the limits.
  Dims output = broadcast_shapes(inputs[0], node.dims_of("shape"));
  node.attributes["shape"] = output;
  return output;
}

Dims slice(Node& node, const InputDims& inputs) {
  constexpr std::int64_t kMost = kMaxElements;
  const Dims& x = inputs[0];
  if (node.get<Ints>("steps").empty()) node.attributes["steps"] = Ints(x.size(), 1);
  Dims output = sizes_setting(node, "shape", x.size(), 0, kMost);
  if (output.has_zero()) return output;
  const Dims starts = sizes_setting(node, "starts", x.size(), 0, kMost);
  const Ints steps = window_setting(node, "steps", x.size(), -kMost, kMost);
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    const Dim last = starts[axis] + (output[axis] - 1) * steps[axis];
    if (steps[axis] > 0 ? last < x[axis] : steps[axis] < 0 && last >= 0 && starts[axis] < x[axis])
      continue;
    fail("cannot take {} elements from {} in steps of {} along axis {} of {}",
         output[axis].sample(), starts[axis].sample(), steps[axis], axis, to_string(x));
  }
  return output;
}

Dims pad(Node& node, const InputDims& inputs) {
  Dims output = inputs[0];
  const Dims pads = sizes_setting(node, "pads", 2 * output.size(), 0);
  for (std::size_t i = 0; i < pads.size(); ++i) output[i % output.size()] += pads[i];
  return output;
}

Dims gather(Node& node, const InputDims& inputs) {
  Dims output = inputs[0];
  const auto place = output.erase(output.begin() + normalise_axis(node, output));
  output.insert(place, inputs[1].begin(), inputs[1].end());
  return output;
}

Dims gather_elements(Node& node, const InputDims& inputs) {
  const Dims& x = inputs[0];
  const Dims& indices = inputs[1];
  require_rank(indices, x.size(), "the indices");
  const std::size_t gathered = normalise_axis(node, x);
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    if (axis == gathered || indices[axis] <= x[axis]) continue;
    fail("the indices {} do not fit the input {}", to_string(indices), to_string(x));
  }
  return indices;
}

Dims scatter_elements(Node& node, const InputDims& inputs) {
  require_choice(node, "reduction", {"none", "add", "mul", "max", "min"});
  if (gather_elements(node, inputs) != inputs[2]) {
    fail("the updates {} do not fit the indices {}", to_string(inputs[2]), to_string(inputs[1]));
  }
  return inputs[0];
}

Dims roi_align(Node& node, const InputDims& inputs) {
  require_rank(inputs[0], 4, "the input");
  require_rank(inputs[1], 2, "the boxes");
  if (inputs[1][1] != 4 || inputs[2] != Dims{inputs[1][0]})
    fail("the boxes {} do not fit their images {}", to_string(inputs[1]), to_string(inputs[2]));
  require_choice(node, "mode", {"avg", "max"});
  require_choice(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const auto setting = [&](const char* name, std::int64_t least, std::int64_t most) {
    const auto value = node.get<std::int64_t>(name);
    if (value < least || value > most)
      fail("'{}' is {}, outside {} to {}", name, value, least, most);
    return value;
  };
  constexpr std::int64_t kMostSamples = 256;
  setting("sampling_ratio", 0, kMostSamples);
  return {inputs[1][0], inputs[0][1], setting("output_height", 1, kMaxWindowSetting),
          setting("output_width", 1, kMaxWindowSetting)};
}

Dims resize(Node& node, const InputDims& inputs) {
  require_rank(inputs[0], 4, "the input");
  require_choice(node, "mode", {"nearest", "linear"});
  require_choice(node, "coordinate_transformation_mode",
                 {"half_pixel", "align_corners", "asymmetric"});
  require_choice(node, "nearest_mode",
                 {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
  const Dims sizes = sizes_setting(node, "sizes", 2, 1);
  return {inputs[0][0], inputs[0][1], sizes[0], sizes[1]};
}

}  // namespace tandem::graph::rules
