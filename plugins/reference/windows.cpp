// Operators on images: convolutions, pooling and resizing.
#include <algorithm>
#include <array>
#include <limits>
#include <tandem/sdk/resize.hpp>

#include "slide.hpp"

namespace tandem::reference {
namespace {

class Convolution {
 public:
  explicit Convolution(const sdk::Node& node)
      : rows_(node, 0, node.input(1).dim(2)),
        columns_(node, 1, node.input(1).dim(3)),
        images_(node.input(0).dim(0)),
        groups_(node.integer("group")),
        inputs_per_group_(node.input(1).dim(1)),
        outputs_per_group_(node.input(1).dim(0) / groups_) {}

  void operator()(const Operands& operands) const {
    const Index pixels = rows_.output * columns_.output;
    const Index runs = divide_up(pixels, kRun);
    operands.host.parallel_for(images_ * groups_ * runs, [&](Index task) {
      const Index slice = task / runs;  // One group of one image.
      const Index first = task % runs * kRun;
      const Index count = std::min(kRun, pixels - first);
      const float* x =
          operands.floats(0) + slice * inputs_per_group_ * rows_.input * columns_.input;
      const std::vector<Run> taps = gather(x, first, count);
      for (Index i = 0; i < outputs_per_group_; ++i) {
        const Index filter = slice % groups_ * outputs_per_group_ + i;
        const double bias = operands.floats(2) ? operands.floats(2)[filter] : 0;
        const Run sums = weigh(taps, operands.floats(1) + filter * taps.size());
        float* y = operands.result() + (slice * outputs_per_group_ + i) * pixels + first;
        for (Index p = 0; p < count; ++p) y[p] = static_cast<float>(sums[p] + bias);
      }
    });
  }

 private:
  /// Whole networks are checked against this, so it sums a run of output pixels side by side.
  static constexpr Index kRun = 16;
  using Run = std::array<double, kRun>;

  /// For each weight of a filter, the input that it meets at each of these output pixels.
  std::vector<Run> gather(const float* x, Index first, Index count) const {
    const Index area = rows_.taps * columns_.taps;
    std::vector<Run> taps(inputs_per_group_ * area);
    for (Index p = 0; p < count; ++p) {
      for (Index i = 0; i < rows_.taps; ++i) {
        const Index row = rows_.position((first + p) / columns_.output, i);
        for (Index j = 0; j < columns_.taps; ++j) {
          const Index column = columns_.position((first + p) % columns_.output, j);
          if (!rows_.is_real(row) || !columns_.is_real(column)) continue;
          for (Index channel = 0; channel < inputs_per_group_; ++channel) {
            taps[channel * area + i * columns_.taps + j][p] =
                x[(channel * rows_.input + row) * columns_.input + column];
          }
        }
      }
    }
    return taps;
  }

  static Run weigh(const std::vector<Run>& taps, const float* weights) {
    Run sums{};
    for (const Run& tap : taps) {
      const double weight = *weights++;
#pragma GCC unroll 16
      for (Index p = 0; p < kRun; ++p) sums[p] += weight * tap[p];
    }
    return sums;
  }

  Slide rows_;
  Slide columns_;
  Index images_;
  Index groups_;
  Index inputs_per_group_;
  Index outputs_per_group_;
};

struct WindowSummary {
  double largest = -std::numeric_limits<double>::infinity();
  double sum = 0;
  Index real = 0;
  Index real_or_padding = 0;
};

WindowSummary summarise(const float* plane, const Slide& rows, const Slide& columns, Index pixel) {
  WindowSummary window;
  for (Index i = 0; i < rows.taps; ++i) {
    const Index row = rows.position(pixel / columns.output, i);
    for (Index j = 0; j < columns.taps; ++j) {
      const Index column = columns.position(pixel % columns.output, j);
      window.real_or_padding += rows.is_real_or_padding(row) && columns.is_real_or_padding(column);
      if (!rows.is_real(row) || !columns.is_real(column)) continue;
      const double value = plane[row * columns.input + column];
      window.largest = maximum(window.largest, value);
      window.sum += value;
      ++window.real;
    }
  }
  return window;
}

template <class Reduce>
Kernel pool(const sdk::Node& node, Reduce reduce) {
  node.acknowledge("ceil_mode");
  const Slide rows(node, 0, node.integers("kernel_shape")[0]);
  const Slide columns(node, 1, node.integers("kernel_shape")[1]);
  const Index planes = product(node.output().dims().first(2));
  return [=](const Operands& operands) {
    const Index pixels = rows.output * columns.output;
    operands.host.parallel_for(planes, [&](Index plane) {
      const float* x = operands.floats(0) + plane * rows.input * columns.input;
      float* y = operands.result() + plane * pixels;
      for (Index p = 0; p < pixels; ++p)
        y[p] = static_cast<float>(reduce(summarise(x, rows, columns, p)));
    });
  };
}

Kernel convolution(const sdk::Node& node) { return Convolution(node); }

/// Each input pixel is a window that spreads over the output, so a Slide reads backwards here.
Kernel transposed_convolution(const sdk::Node& node) {
  node.acknowledge("output_padding");
  const Slide rows(node, 0, node.input(1).dim(2));
  const Slide columns(node, 1, node.input(1).dim(3));
  const Index groups = node.integer("group");
  const Index inputs_per_group = node.input(1).dim(0) / groups;
  const Index outputs_per_group = node.input(1).dim(1);
  const Index planes = product(node.output().dims().first(2));
  const auto spread = [=](const float* x, const float* weights, std::vector<double>& sums) {
    for (Index tap = 0; tap < rows.taps * columns.taps; ++tap) {
      for (Index i = 0; i < rows.input; ++i) {
        const Index row = rows.position(i, tap / columns.taps);
        if (row < 0 || row >= rows.output) continue;
        for (Index j = 0; j < columns.input; ++j) {
          const Index column = columns.position(j, tap % columns.taps);
          if (column < 0 || column >= columns.output) continue;
          sums[row * columns.output + column] += double{weights[tap]} * x[i * columns.input + j];
        }
      }
    }
  };
  return [=](const Operands& operands) {
    operands.host.parallel_for(planes, [&](Index plane) {
      const Index channel = plane % (groups * outputs_per_group);
      std::vector<double> sums(rows.output * columns.output,
                               operands.floats(2) ? operands.floats(2)[channel] : 0);
      for (Index i = 0; i < inputs_per_group; ++i) {
        const Index source = plane / outputs_per_group * inputs_per_group + i;
        const Index filter =
            source % (groups * inputs_per_group) * outputs_per_group + channel % outputs_per_group;
        spread(operands.floats(0) + source * rows.input * columns.input,
               operands.floats(1) + filter * rows.taps * columns.taps, sums);
      }
      std::ranges::copy(sums, operands.result() + plane * sums.size());
    });
  };
}

Kernel resize(const sdk::Node& node) {
  const Dims input = dims_of(node.input(0));
  return [input, rows = sdk::resize_taps(node, 0),
          columns = sdk::resize_taps(node, 1)](const Operands& operands) {
    const auto blend = [](const sdk::ResizeTap& tap, const auto& at) -> double {
      const double weight = tap.weight;
      return weight == 0 ? at(tap.first) : at(tap.first) * (1 - weight) + at(tap.second) * weight;
    };
    float* y = operands.result();
    for (Index plane = 0; plane < input[0] * input[1]; ++plane) {
      const float* x = operands.floats(0) + plane * input[2] * input[3];
      for (const sdk::ResizeTap& row : rows) {
        for (const sdk::ResizeTap& column : columns) {
          *y++ = static_cast<float>(blend(row, [&](Index i) {
            return blend(column, [&](Index j) { return x[i * input[3] + j]; });
          }));
        }
      }
    }
  };
}

Kernel max_pool(const sdk::Node& node) {
  return pool(node, [](const WindowSummary& window) { return window.largest; });
}

Kernel average_pool(const sdk::Node& node) {
  const bool counts_padding = node.integer("count_include_pad") != 0;
  return pool(node, [counts_padding](const WindowSummary& window) {
    return window.sum / static_cast<double>(counts_padding ? window.real_or_padding : window.real);
  });
}

}  // namespace

KernelTable window_kernels() {
  return {{"Conv", convolution},
          {"ConvTranspose", transposed_convolution},
          {"Resize", resize},
          {"MaxPool", max_pool},
          {"AveragePool", average_pool}};
}

}  // namespace tandem::reference
