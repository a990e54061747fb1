#include "graph/shape_rules.hpp"

#include <algorithm>
#include <numeric>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::graph::rules {
namespace {

// Keeps window arithmetic far from overflow, here and in kernels.
constexpr std::int64_t kMaxWindowSetting = 1 << 24;

void require_rank(const Shape& shape, std::size_t rank, std::string_view role) {
  if (shape.size() != rank) {
    fail("{} must have {} dimensions, but is {}", role, rank, to_string(shape));
  }
}

const Ints& window_setting(const Node& node, std::string_view name, std::size_t count,
                           std::int64_t least, std::int64_t most = kMaxWindowSetting) {
  const auto& numbers = node.get<Ints>(name);
  if (numbers.size() != count) fail("'{}' needs {} numbers, not {}", name, count, numbers.size());
  for (const std::int64_t number : numbers) {
    if (number < least || number > most) {
      fail("'{}' holds {}, outside {} to {}", name, number, least, most);
    }
  }
  return numbers;
}

bool flag(const Node& node, std::string_view name) {
  const auto value = node.get<std::int64_t>(name);
  if (value != 0 && value != 1) fail("'{}' is {}, but must be 0 or 1", name, value);
  return value == 1;
}

std::size_t normalise_axis(Node& node, const Shape& shape) {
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

void check_bias(const Shapes& inputs, std::int64_t channels) {
  if (inputs.size() == 3 && inputs[2] != Shape{channels}) {
    fail("the bias is {}, but there are {} output channels", to_string(inputs[2]), channels);
  }
}

/// A window sliding along the height (axis 0) or the width (axis 1).
struct Window {
  Window(const Node& node, const Shape& input, std::size_t axis, std::int64_t taps)
      : extent(input[2 + axis]),
        kernel(taps),
        stride(window_setting(node, "strides", 2, 1)[axis]),
        dilation(window_setting(node, "dilations", 2, 1)[axis]),
        before(window_setting(node, "pads", 4, 0)[axis]),
        after(node.get<Ints>("pads")[2 + axis]) {}

  std::int64_t positions(bool round_up) const {
    const std::int64_t reach = (kernel - 1) * dilation + 1;
    const std::int64_t room = extent + before + after - reach + (round_up ? stride - 1 : 0);
    if (room < 0) {
      fail("a window of {} does not fit in {} padded by {} and {}", reach, extent, before, after);
    }
    const std::int64_t count = room / stride + 1;
    const bool last_starts_in_padding = (count - 1) * stride >= extent + before;
    return round_up && last_starts_in_padding ? count - 1 : count;
  }

  bool holds_a_pixel(std::int64_t position) const {
    const std::int64_t start = position * stride - before;
    const std::int64_t first_real_tap = start >= 0 ? 0 : (dilation - 1 - start) / dilation;
    return first_real_tap < kernel && start + first_real_tap * dilation < extent;
  }

  std::int64_t extent, kernel, stride, dilation, before, after;
};

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    std::int64_t& extent = result[result.size() - shorter.size() + i];
    if (extent != shorter[i] && extent != 1 && shorter[i] != 1) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    extent = std::max(extent, shorter[i]);
  }
  return result;
}

}  // namespace

Shape conv(Node& node, const Shapes& inputs) {
  const Shape& x = inputs[0];
  const Shape& weights = inputs[1];
  require_rank(x, 4, "the input");
  require_rank(weights, 4, "the weights");
  const auto groups = node.get<std::int64_t>("group");
  if (groups < 1 || x[1] % groups != 0 || weights[0] % groups != 0 || weights[1] != x[1] / groups) {
    fail("weights {} in {} group(s) do not fit the input {}", to_string(weights), groups,
         to_string(x));
  }
  check_bias(inputs, weights[0]);
  return {x[0], weights[0], Window(node, x, 0, weights[2]).positions(false),
          Window(node, x, 1, weights[3]).positions(false)};
}

Shape conv_transpose(Node& node, const Shapes& inputs) {
  const Shape& x = inputs[0];
  const Shape& weights = inputs[1];
  require_rank(x, 4, "the input");
  require_rank(weights, 4, "the weights");
  const auto groups = node.get<std::int64_t>("group");
  if (groups < 1 || x[1] % groups != 0 || weights[0] != x[1]) {
    fail("weights {} in {} group(s) do not fit the input {}", to_string(weights), groups,
         to_string(x));
  }
  Shape output{x[0], weights[1] * groups};
  check_bias(inputs, output[1]);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Window w(node, x, axis, weights[2 + axis]);
    output.push_back((w.extent - 1) * w.stride + (w.kernel - 1) * w.dilation + 1 - w.before -
                     w.after + window_setting(node, "output_padding", 2, 0)[axis]);
  }
  return output;
}

Shape pool(Node& node, const Shapes& inputs) {
  Shape output = inputs[0];
  require_rank(output, 4, "the input");
  if (!node.is("MaxPool")) flag(node, "count_include_pad");
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Window window(node, inputs[0], axis, window_setting(node, "kernel_shape", 2, 1)[axis]);
    const std::int64_t count = window.positions(flag(node, "ceil_mode"));
    // A window that starts on a pixel holds one, which leaves those at the two ends.
    bool all_hold_pixels = window.holds_a_pixel(count - 1);
    for (std::int64_t i = 0; i < count && i * window.stride < window.before; ++i) {
      all_hold_pixels = all_hold_pixels && window.holds_a_pixel(i);
    }
    if (!all_hold_pixels) fail("a window would hold nothing but padding");
    output[2 + axis] = count;
  }
  return output;
}

Shape gemm(Node& node, const Shapes& inputs) {
  require_rank(inputs[0], 2, "A");
  require_rank(inputs[1], 2, "B");
  Shape a = inputs[0];
  Shape b = inputs[1];
  if (flag(node, "transA")) std::ranges::reverse(a);
  if (flag(node, "transB")) std::ranges::reverse(b);
  Shape output = mat_mul(node, {a, b});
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

Shape mat_mul(Node& /*node*/, const Shapes& inputs) {
  const Shape& a = inputs[0];
  const Shape& b = inputs[1];
  if (a.size() < 2 || b.size() < 2 || a.back() != b[b.size() - 2]) {
    fail("cannot multiply {} by {}", to_string(a), to_string(b));
  }
  Shape output = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  output.push_back(a[a.size() - 2]);
  output.push_back(b.back());
  return output;
}

Shape lrn(Node& node, const Shapes& inputs) {
  require_rank(inputs[0], 4, "the input");
  const auto size = node.get<std::int64_t>("size");
  if (size < 1 || size > kMaxWindowSetting) {
    fail("'size' is {}, outside 1 to {}", size, kMaxWindowSetting);
  }
  return inputs[0];
}

Shape batch_norm(Node& /*node*/, const Shapes& inputs) {
  const Shape& x = inputs[0];
  if (x.size() < 2) fail("the input {} has no channel axis", to_string(x));
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] != Shape{x[1]}) {
      fail("input {} is {}, but there are {} channels", i, to_string(inputs[i]), x[1]);
    }
  }
  return x;
}

Shape unary(Node& /*node*/, const Shapes& inputs) { return inputs[0]; }

Shape gelu(Node& node, const Shapes& inputs) {
  require_choice(node, "approximate", {"none", "tanh"});
  return inputs[0];
}

Shape broadcast(Node& /*node*/, const Shapes& inputs) {
  return std::accumulate(inputs.begin(), inputs.end(), Shape(), broadcast_shapes);
}

Shape concat(Node& node, const Shapes& inputs) {
  Shape output = inputs[0];
  const std::size_t axis = normalise_axis(node, output);
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    Shape expected = inputs[0];
    if (inputs[i].size() == expected.size()) expected[axis] = inputs[i][axis];
    if (inputs[i] != expected) {
      fail("cannot join {} and {} along axis {}", to_string(inputs[0]), to_string(inputs[i]), axis);
    }
    output[axis] += inputs[i][axis];
  }
  return output;
}

Shape reshape(Node& node, const Shapes& inputs) {
  const Shape& x = inputs[0];
  Shape output = node.get<Ints>("shape");
  for (std::size_t i = 0; i < output.size() && i < x.size(); ++i) {
    if (output[i] == 0) output[i] = x[i];
  }
  if (const auto open = std::ranges::find(output, -1); open != output.end()) {
    *open = 1;
    *open = element_count(x) / std::max<std::size_t>(element_count(output), 1);
  }
  if (element_count(output) != element_count(x)) {
    fail("cannot reshape {} to {}", to_string(x), to_string(node.get<Ints>("shape")));
  }
  node.attributes["shape"] = output;
  return output;
}

Shape transpose(Node& node, const Shapes& inputs) {
  Ints axes(inputs[0].size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (node.get<Ints>("perm").empty()) node.attributes["perm"] = axes;
  const auto& order = node.get<Ints>("perm");
  if (!std::ranges::is_permutation(order, axes)) {
    fail("'perm' is no order of the {} axes of {}", axes.size(), to_string(inputs[0]));
  }
  Shape output;
  for (const std::int64_t axis : order) output.push_back(inputs[0][axis]);
  return output;
}

Shape softmax(Node& node, const Shapes& inputs) {
  normalise_axis(node, inputs[0]);
  return inputs[0];
}

Shape layer_norm(Node& node, const Shapes& inputs) {
  const Shape& x = inputs[0];
  const Shape normalised(x.begin() + normalise_axis(node, x), x.end());
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i] == normalised) continue;
    fail("input {} is {}, but the normalised axes are {}", i, to_string(inputs[i]),
         to_string(normalised));
  }
  return x;
}

Shape reduce(Node& node, const Shapes& inputs) {
  Shape output = inputs[0];
  output[normalise_axis(node, output)] = 1;
  return output;
}

Shape top_k(Node& node, const Shapes& inputs) {
  Shape output = inputs[0];
  flag(node, "largest");
  std::int64_t& extent = output[normalise_axis(node, output)];
  const auto k = node.get<std::int64_t>("k");
  if (k < 1 || k > extent) fail("cannot choose {} of {} elements", k, extent);
  extent = k;
  return output;
}

Shape expand(Node& node, const Shapes& inputs) {
  element_count(node.get<Ints>("shape"));  // Checks the limits.
  Shape output = broadcast_shapes(inputs[0], node.get<Ints>("shape"));
  node.attributes["shape"] = output;
  return output;
}

Shape slice(Node& node, const Shapes& inputs) {
  constexpr std::int64_t kMost = kMaxElements;
  const Shape& x = inputs[0];
  if (node.get<Ints>("steps").empty()) node.attributes["steps"] = Ints(x.size(), 1);
  const Ints& output = window_setting(node, "shape", x.size(), 1, kMost);
  const Ints& starts = window_setting(node, "starts", x.size(), 0, kMost);
  const Ints& steps = window_setting(node, "steps", x.size(), -kMost, kMost);
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    const std::int64_t last = starts[axis] + (output[axis] - 1) * steps[axis];
    if (steps[axis] != 0 && last >= 0 && std::max(starts[axis], last) < x[axis]) continue;
    fail("cannot take {} elements from {} in steps of {} along axis {} of {}", output[axis],
         starts[axis], steps[axis], axis, to_string(x));
  }
  return output;
}

Shape pad(Node& node, const Shapes& inputs) {
  Shape output = inputs[0];
  const Ints& pads = window_setting(node, "pads", 2 * output.size(), 0);
  for (std::size_t i = 0; i < pads.size(); ++i) output[i % output.size()] += pads[i];
  return output;
}

Shape gather(Node& node, const Shapes& inputs) {
  Shape output = inputs[0];
  const auto place = output.erase(output.begin() + normalise_axis(node, output));
  output.insert(place, inputs[1].begin(), inputs[1].end());
  return output;
}

Shape gather_elements(Node& node, const Shapes& inputs) {
  const Shape& x = inputs[0];
  const Shape& indices = inputs[1];
  require_rank(indices, x.size(), "the indices");
  const std::size_t gathered = normalise_axis(node, x);
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    if (axis == gathered || indices[axis] <= x[axis]) continue;
    fail("the indices {} do not fit the input {}", to_string(indices), to_string(x));
  }
  return indices;
}

Shape resize(Node& node, const Shapes& inputs) {
  require_rank(inputs[0], 4, "the input");
  require_choice(node, "mode", {"nearest", "linear"});
  require_choice(node, "coordinate_transformation_mode",
                 {"half_pixel", "align_corners", "asymmetric"});
  require_choice(node, "nearest_mode",
                 {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
  const Ints& sizes = window_setting(node, "sizes", 2, 1);
  return {inputs[0][0], inputs[0][1], sizes[0], sizes[1]};
}

}  // namespace tandem::graph::rules
