// The quantised operators, with the exact arithmetic of docs/operators.md.
#include <algorithm>
#include <cmath>

#include "slide.hpp"

namespace tandem::reference {
namespace {

/// Unsigned, so that it wraps around.
using Sum = std::uint32_t;

/// Reads an 8-bit or int32 input.
class Integers {
 public:
  Integers(const sdk::Node& node, std::size_t input)
      : input_(input), type_(node.has_input(input) ? node.input(input).type() : 0) {}

  /// 0 for an input that is left out.
  std::int32_t at(const Operands& operands, Index i) const {
    switch (type_) {
      case TANDEM_UINT8: return reinterpret_cast<const std::uint8_t*>(operands.inputs[input_])[i];
      case TANDEM_INT8: return reinterpret_cast<const std::int8_t*>(operands.inputs[input_])[i];
      case TANDEM_INT32: return reinterpret_cast<const std::int32_t*>(operands.inputs[input_])[i];
      default: return 0;
    }
  }
  std::vector<Sum> centred(const Operands& operands, Index count, Index zero) const {
    std::vector<Sum> all(count);
    for (Index i = 0; i < count; ++i) all[i] = at(operands, i) - zero;
    return all;
  }

 private:
  std::size_t input_;
  std::int32_t type_;
};

template <class T>
std::vector<T> list_of(std::span<const T> items) {
  return {items.begin(), items.end()};
}

/// Not a number gives `low`.
std::byte rounded_byte(float steps, Index zero, Index low, Index high) {
  const float held =
      std::fmin(std::fmax(steps, static_cast<float>(low - zero)), static_cast<float>(high - zero));
  return static_cast<std::byte>(std::lrint(held) + zero);
}

/// Writes a sum to the output.
class Requantisation {
 public:
  explicit Requantisation(const sdk::Node& node)
      : multipliers_(list_of(node.reals("multiplier"))),
        zero_(node.integer("y_zero")),
        low_(node.integer("min")),
        high_(node.integer("max")),
        keeps_sums_(node.integer("to") == TANDEM_INT32) {}

  void write(const Operands& operands, Index i, Sum sum, Index channel = 0,
             Index divisor = 1) const {
    const auto value = static_cast<std::int32_t>(sum);
    if (keeps_sums_) {
      reinterpret_cast<std::int32_t*>(operands.output)[i] = value;
    } else {
      const float multiplier = multipliers_[channel] / static_cast<float>(divisor);
      operands.output[i] = rounded_byte(static_cast<float>(value) * multiplier, zero_, low_, high_);
    }
  }

 private:
  std::vector<float> multipliers_;
  Index zero_;
  Index low_;
  Index high_;
  bool keeps_sums_;
};

/// Calls convert(operands, i, scale, zero) for each element.
template <class Convert>
Kernel with_scales(const sdk::Node& node, Convert convert) {
  const std::vector<float> scales = list_of(node.reals("scale"));
  const Dims zeros = list_of(node.integers("zero"));
  const Index axis = node.integer("axis");
  const Index count = product(node.output().dims());
  const Index run = scales.size() == 1 ? count : AroundAxis(node.output().dims(), axis).inner;
  return [=](const Operands& operands) {
    for (Index first = 0; first < count; first += run) {
      const Index channel = first / run % std::ssize(scales);
      for (Index i = first; i < first + run; ++i)
        convert(operands, i, scales[channel], zeros[channel]);
    }
  };
}

Kernel quantize(const sdk::Node& node) {
  const Index low = node.integer("to") == TANDEM_INT8 ? -128 : 0;
  return with_scales(node, [low](const Operands& operands, Index i, float scale, Index zero) {
    operands.output[i] = rounded_byte(operands.floats(0)[i] / scale, zero, low, low + 255);
  });
}

Kernel quantize_dynamically(const sdk::Node& node) {
  return [count = product(node.output().dims())](const Operands& operands) {
    const std::span<const float> reals(operands.floats(0), count);
    float least = 0;
    float most = 0;
    for (const float x : reals) {
      least = minimum<float>(least, x);
      most = maximum<float>(most, x);
    }
    const float step = (most - least) / 255;
    const float scale = step == 0 ? 1 : step;
    const std::byte zero = rounded_byte(-least / scale, 0, 0, 255);
    for (Index i = 0; i < count; ++i)
      operands.output[i] = rounded_byte(reals[i] / scale, std::to_integer<Index>(zero), 0, 255);
    *reinterpret_cast<float*>(operands.further_outputs[0]) = scale;
    *operands.further_outputs[1] = zero;
  };
}

Kernel dequantize(const sdk::Node& node) {
  const Integers x(node, 0);
  return with_scales(node, [x](const Operands& operands, Index i, float scale, Index zero) {
    operands.result()[i] = static_cast<float>(x.at(operands, i) - zero) * scale;
  });
}

Kernel lookup(const sdk::Node& node) {
  node.acknowledge("to");
  return [table = list_of(node.integers("table")),
          count = product(node.output().dims())](const Operands& operands) {
    for (Index i = 0; i < count; ++i)
      operands.output[i] =
          static_cast<std::byte>(table[std::to_integer<int>(operands.inputs[0][i])]);
  };
}

/// What QConv and QMatMul share.
struct IntegerProduct {
  explicit IntegerProduct(const sdk::Node& node)
      : x(node, 0),
        weights(node, 1),
        bias(node, 2),
        x_count(product(node.input(0).dims())),
        x_zero(node.integer("x_zero")),
        w_zero(list_of(node.integers("w_zero"))),
        result(node) {}

  Integers x, weights, bias;
  Index x_count;
  Index x_zero;
  Dims w_zero;
  Requantisation result;
};

/// Adds one weight's share to a plane of sums.
void add_tap(const Sum* plane, Sum weight, const Slide& rows, const Slide& columns, Index tap,
             Sum* sums) {
  const Index start = columns.position(0, tap % columns.taps);
  const Index first = divide_up(std::max<Index>(-start, 0), columns.stride);
  const Index end = std::min(columns.output, divide_up(columns.input - start, columns.stride));
  for (Index i = 0; i < rows.output; ++i, sums += columns.output) {
    const Index row = rows.position(i, tap / columns.taps);
    if (!rows.is_real(row)) continue;
    for (Index j = first; j < end; ++j)
      sums[j] += weight * plane[row * columns.input + start + j * columns.stride];
  }
}

Kernel integer_convolution(const sdk::Node& node) {
  const Dims w = dims_of(node.input(1));
  const Slide rows(node, 0, w[2]);
  const Slide columns(node, 1, w[3]);
  const Index outputs_per_group = w[0] / node.integer("group");
  const Index planes = product(node.output().dims().first(2));
  return [=, p = IntegerProduct(node)](const Operands& operands) {
    const std::vector<Sum> x = p.x.centred(operands, p.x_count, p.x_zero);
    const Index area = w[2] * w[3];
    operands.host.parallel_for(planes, [&](Index plane) {
      const Index filter = plane % w[0];
      std::vector<Sum> sums(rows.output * columns.output, p.bias.at(operands, filter));
      for (Index k = 0; k < w[1] * area; ++k) {
        const Index source = plane / outputs_per_group * w[1] + k / area;
        add_tap(&x[source * rows.input * columns.input],
                p.weights.at(operands, filter * w[1] * area + k) - p.w_zero[filter], rows, columns,
                k % area, sums.data());
      }
      for (Index i = 0; i < std::ssize(sums); ++i)
        p.result.write(operands, plane * std::ssize(sums) + i, sums[i], filter);
    });
  };
}

Kernel integer_matmul(const sdk::Node& node) {
  const auto leading = [](const sdk::Value& value) { return value.dims().first(value.rank() - 2); };
  const sdk::Value y = node.output();
  const Index rows = y.dim(y.rank() - 2);
  const Index columns = y.dims().back();
  const Index depth = node.input(0).dims().back();
  const IndexMap a = IndexMap::broadcast(leading(node.input(0)), leading(y));
  const IndexMap b = IndexMap::broadcast(leading(node.input(1)), leading(y));
  return [=, p = IntegerProduct(node)](const Operands& operands) {
    const std::vector<Sum> x = p.x.centred(operands, p.x_count, p.x_zero);
    operands.host.parallel_for(product(a.dims) * rows, [&](Index line) {
      const Sum* row = &x[(a.offset(line / rows) * rows + line % rows) * depth];
      const auto* w = reinterpret_cast<const std::int8_t*>(operands.inputs[1]) +
                      b.offset(line / rows) * depth * columns;
      std::vector<Sum> sums(columns);
      for (Index k = 0; k < depth; ++k, w += columns) {
        for (Index j = 0; j < columns; ++j)
          sums[j] += row[k] * static_cast<Sum>(w[j] - p.w_zero[j]);
      }
      for (Index j = 0; j < columns; ++j)
        p.result.write(operands, line * columns + j, sums[j] + p.bias.at(operands, j), j);
    });
  };
}

template <class Combine>
Kernel integer_pair(const sdk::Node& node, Combine combine) {
  const IndexMap a = IndexMap::broadcast(node.input(0).dims(), node.output().dims());
  const IndexMap b = IndexMap::broadcast(node.input(1).dims(), node.output().dims());
  return
      [=, first = Integers(node, 0), second = Integers(node, 1), a_zero = node.integer("a_zero"),
       b_zero = node.integer("b_zero"), result = Requantisation(node)](const Operands& operands) {
        for (Index i = 0, count = product(a.dims); i < count; ++i) {
          result.write(operands, i,
                       combine(first.at(operands, a.offset(i)) - a_zero,
                               second.at(operands, b.offset(i)) - b_zero));
        }
      };
}

Kernel integer_add(const sdk::Node& node) {
  return integer_pair(node, [p = node.integer("a_factor"), q = node.integer("b_factor")](
                                Index a, Index b) { return a * p + b * q; });
}

Kernel integer_multiply(const sdk::Node& node) { return integer_pair(node, std::multiplies()); }

struct IntegerWindow {
  std::int32_t largest = INT32_MIN;
  Index sum = 0;
  Index real = 0;
  Index real_or_padding = 0;
};

/// Calls write(operands, i, window) for each element of the output.
template <class Write>
Kernel integer_pool(const sdk::Node& node, const Write& write) {
  node.acknowledge("ceil_mode");
  const Slide rows(node, 0, node.integers("kernel_shape")[0]);
  const Slide columns(node, 1, node.integers("kernel_shape")[1]);
  const Index count = product(node.output().dims());
  return [=, x = Integers(node, 0)](const Operands& operands) {
    for (Index at = 0; at < count; ++at) {
      const Index line = at / columns.output;
      IntegerWindow window;
      for (Index tap = 0; tap < rows.taps * columns.taps; ++tap) {
        const Index row = rows.position(line % rows.output, tap / columns.taps);
        const Index column = columns.position(at % columns.output, tap % columns.taps);
        window.real_or_padding +=
            rows.is_real_or_padding(row) && columns.is_real_or_padding(column);
        if (!rows.is_real(row) || !columns.is_real(column)) continue;
        const std::int32_t value =
            x.at(operands, (line / rows.output * rows.input + row) * columns.input + column);
        window.largest = std::max(window.largest, value);
        window.sum += value;
        ++window.real;
      }
      write(operands, at, window);
    }
  };
}

Kernel integer_max_pool(const sdk::Node& node) {
  return integer_pool(node, [](const Operands& operands, Index i, const IntegerWindow& window) {
    operands.output[i] = static_cast<std::byte>(window.largest);
  });
}

Kernel integer_average_pool(const sdk::Node& node) {
  const bool counts_padding = node.integer("count_include_pad") != 0;
  const Index zero = node.integer("x_zero");
  const Requantisation result(node);
  return integer_pool(node, [=](const Operands& operands, Index i, const IntegerWindow& window) {
    result.write(operands, i, window.sum - zero * window.real, 0,
                 counts_padding ? window.real_or_padding : window.real);
  });
}

}  // namespace

KernelTable quantised_kernels() {
  return {{"Quantize", quantize},
          {"Dequantize", dequantize},
          {"DynamicQuantizeLinear", quantize_dynamically},
          {"Lookup", lookup},
          {"QConv", integer_convolution},
          {"QMatMul", integer_matmul},
          {"QAdd", integer_add},
          {"QMul", integer_multiply},
          {"MaxPool", integer_max_pool},
          {"QAveragePool", integer_average_pool}};
}

}  // namespace tandem::reference
