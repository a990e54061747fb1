// The operators of released_cpp.cpp, in plain loops on dense tensors: enough for a small CNN.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <tandem/plugin.hpp>
#include <tandem/sdk/resize.hpp>
#include <vector>

namespace released {

namespace sdk = tandem::sdk;

using Floats = std::vector<float>;
using Ints = std::vector<std::int64_t>;
/// An input that was left out is null.
using Operands = std::vector<const Floats*>;
/// Gives one element of the result.
using Kernel = std::function<double(const Operands&, std::int64_t index)>;

inline Ints copied(std::span<const std::int64_t> numbers) {
  return {numbers.begin(), numbers.end()};
}

inline void require(bool holds, const char* what) {
  if (!holds) throw sdk::Unsupported(std::string("released-cpp needs ") + what);
}

struct Window {
  Window(const sdk::Node& node, Ints kernel_shape)
      : x(copied(node.input(0).dims())),
        y(copied(node.output().dims())),
        kernel(std::move(kernel_shape)),
        strides(copied(node.integers("strides"))),
        dilations(copied(node.integers("dilations"))),
        pads(copied(node.integers("pads"))) {}

  /// Calls visit(pixel of the input's plane, place in the kernel) for an element of the result.
  template <class Visit>
  void for_each_tap(std::int64_t index, const Visit& visit) const {
    for (std::int64_t tap = 0; tap < kernel[0] * kernel[1]; ++tap) {
      const auto row = index / y[3] % y[2] * strides[0] + tap / kernel[1] * dilations[0] - pads[0];
      const auto column = index % y[3] * strides[1] + tap % kernel[1] * dilations[1] - pads[1];
      if (row >= 0 && row < x[2] && column >= 0 && column < x[3]) visit(row * x[3] + column, tap);
    }
  }

  Ints x, y, kernel, strides, dilations, pads;
};

inline Kernel convolution(const sdk::Node& node) {
  require(node.integer("group") == 1, "one group");
  const Window w(node, {node.input(1).dim(2), node.input(1).dim(3)});
  return [w, has_bias = node.has_input(2)](const Operands& in, std::int64_t index) {
    const std::int64_t plane = index / (w.y[2] * w.y[3]);
    const std::int64_t filter = plane % w.y[1];
    double sum = has_bias ? (*in[2])[filter] : 0;
    for (std::int64_t c = 0; c < w.x[1]; ++c) {
      const float* x = in[0]->data() + (plane / w.y[1] * w.x[1] + c) * w.x[2] * w.x[3];
      const float* weights = in[1]->data() + (filter * w.x[1] + c) * w.kernel[0] * w.kernel[1];
      w.for_each_tap(index, [&](auto pixel, auto tap) { sum += double{x[pixel]} * weights[tap]; });
    }
    return sum;
  };
}

inline Kernel max_pool(const sdk::Node& node) {
  node.acknowledge("ceil_mode");
  const Window w(node, copied(node.integers("kernel_shape")));
  return [w](const Operands& in, std::int64_t index) {
    const float* x = in[0]->data() + index / (w.y[2] * w.y[3]) * w.x[2] * w.x[3];
    double most = -INFINITY;
    w.for_each_tap(index, [&](auto pixel, auto) {
      if (x[pixel] > most || std::isnan(x[pixel])) most = x[pixel];
    });
    return most;
  };
}

inline Kernel fully_connected(const sdk::Node& node) {
  const std::int64_t columns = node.output().dim(1);
  require(node.real("alpha") == 1 && node.real("beta") == 1 && node.integer("transA") == 0,
          "a plain product");
  require(node.has_input(2) && node.input(2).rank() == 1 && node.input(2).dim(0) == columns,
          "a bias for each column");
  return [columns, depth = node.input(0).dim(1), transposed = node.integer("transB") != 0](
             const Operands& in, std::int64_t index) {
    const std::int64_t column = index % columns;
    double sum = (*in[2])[column];
    for (std::int64_t k = 0; k < depth; ++k) {
      sum += double{(*in[0])[index / columns * depth + k]} *
             (*in[1])[transposed ? column * depth + k : k * columns + column];
    }
    return sum;
  };
}

inline Kernel softmax(const sdk::Node& node) {
  require(node.output().rank() == 2 && node.integer("axis") == 1, "the rows of a matrix");
  return [length = node.output().dim(1)](const Operands& in, std::int64_t index) {
    const std::span row(in[0]->data() + index / length * length, length);
    const double most = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (const float x : row) sum += std::exp(x - most);
    return std::exp((*in[0])[index] - most) / sum;
  };
}

inline Kernel widen(const sdk::Node& node) {
  const std::int64_t width = node.input(0).dim(3);
  require(node.text("mode") == "linear" && node.input(0).dim(2) == node.output().dim(2),
          "a linear change of the width alone");
  const std::vector<sdk::ResizeTap> taps = sdk::resize_taps(node, 1);
  return [width, taps](const Operands& in, std::int64_t index) {
    const float* row = in[0]->data() + index / std::ssize(taps) * width;
    const sdk::ResizeTap tap = taps[index % std::ssize(taps)];
    return row[tap.first] * (1.0 - tap.weight) + row[tap.second] * double{tap.weight};
  };
}

inline Kernel polynomial(const sdk::Node& node) {
  require(
      node.has_attribute("kind") && node.text("kind") == "plain" && node.integer("repeats") == 1,
      "a plain polynomial");
  const std::span<const float> given = node.reals("coefficients");
  return [gain = node.real("gain"), coefficients = Floats(given.begin(), given.end()),
          powers = copied(node.integers("powers"))](const Operands& in, std::int64_t index) {
    double sum = 0;
    for (std::size_t i = 0; i < powers.size(); ++i)
      sum += coefficients.at(i) * std::pow((*in[0])[index], powers[i]);
    return gain * sum;
  };
}

/// Throws sdk::Unsupported for any other node.
inline Kernel kernel_for(const sdk::Node& node) {
  node.require_type(TANDEM_FLOAT32, "float32");
  require(node.output_count() == 1, "one output");
  if (node.is("Conv")) return convolution(node);
  if (node.is("MaxPool")) return max_pool(node);
  if (node.is("Gemm")) return fully_connected(node);
  if (node.is("Softmax")) return softmax(node);
  if (node.is("Resize")) return widen(node);
  if (node.domain() == "org.example" && node.op() == "Polynomial") return polynomial(node);
  if (node.is("Relu"))
    return [](const Operands& in, std::int64_t i) { return (*in[0])[i] < 0 ? 0 : (*in[0])[i]; };
  if (node.is("Reshape")) {
    node.acknowledge("shape");
    return [](const Operands& in, std::int64_t i) { return (*in[0])[i]; };
  }
  require(node.is("Add"), "another operator");
  require(copied(node.input(0).dims()) == copied(node.input(1).dims()), "equal shapes");
  return [](const Operands& in, std::int64_t i) { return (*in[0])[i] + (*in[1])[i]; };
}

}  // namespace released
