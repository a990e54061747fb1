// Batch, layer and RMS normalisation, LRN and Softmax.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

Kernel batch_normalisation(const sdk::Node& node) {
  const AroundAxis shape(node.output().dims(), 1);
  return [shape, epsilon = double{node.real("epsilon")}](const Operands& operands) {
    for (Index plane = 0; plane < shape.outer * shape.extent; ++plane) {
      const Index channel = plane % shape.extent;
      const double scale = operands.floats(1)[channel];
      const double bias = operands.floats(2)[channel];
      const double mean = operands.floats(3)[channel];
      const double factor = scale / std::sqrt(operands.floats(4)[channel] + epsilon);
      const float* x = operands.floats(0) + plane * shape.inner;
      float* y = operands.result() + plane * shape.inner;
      for (Index i = 0; i < shape.inner; ++i)
        y[i] = static_cast<float>((x[i] - mean) * factor + bias);
    }
  };
}

/// RMS normalisation is the same without the mean.
Kernel layer_normalisation(const sdk::Node& node) {
  const AroundAxis shape(node.output().dims(), node.integer("axis"));
  const bool centres = node.is("LayerNormalization");
  return [shape, centres, epsilon = double{node.real("epsilon")}](const Operands& operands) {
    const Index length = shape.extent * shape.inner;
    const float* scale = operands.floats(1);
    const float* bias = operands.floats(2);
    for (Index row = 0; row < shape.outer; ++row) {
      const float* x = operands.floats(0) + row * length;
      const double mean =
          centres ? std::accumulate(x, x + length, 0.0) / static_cast<double>(length) : 0;
      double squares = 0;
      for (Index i = 0; i < length; ++i) squares += (x[i] - mean) * (x[i] - mean);
      const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + epsilon);
      for (Index i = 0; i < length; ++i) {
        operands.result()[row * length + i] = static_cast<float>(
            (x[i] - mean) * factor * (scale ? scale[i] : 1) + (bias ? bias[i] : 0));
      }
    }
  };
}

Kernel lrn(const sdk::Node& node) {
  const AroundAxis shape(node.output().dims(), 1);
  const Index size = node.integer("size");
  const double scale = node.real("alpha") / static_cast<double>(size);
  const double beta = node.real("beta");
  const double bias = node.real("bias");
  return [=](const Operands& operands) {
    operands.host.parallel_for(shape.outer * shape.extent, [&](Index plane) {
      const Index channel = plane % shape.extent;
      // A window of even size has its extra channel after the centre.
      const Index before = std::min((size - 1) / 2, channel);
      const Index after = std::min(size / 2, shape.extent - 1 - channel);
      const float* x = operands.floats(0) + plane * shape.inner;
      float* y = operands.result() + plane * shape.inner;
      for (Index i = 0; i < shape.inner; ++i) {
        double squares = 0;
        for (Index shift = -before; shift <= after; ++shift) {
          const double neighbour = x[shift * shape.inner + i];
          squares += neighbour * neighbour;
        }
        y[i] = static_cast<float>(x[i] / std::pow(bias + scale * squares, beta));
      }
    });
  };
}

Kernel softmax(const sdk::Node& node) {
  const AroundAxis shape(node.output().dims(), node.integer("axis"));
  return [shape](const Operands& operands) {
    const Index span = shape.extent * shape.inner;
    for (Index line = 0; line < shape.lines(); ++line) {
      const Index first = shape.offset(line, 0);
      const float* x = operands.floats(0) + first;
      float* y = operands.result() + first;
      double largest = -std::numeric_limits<double>::infinity();
      for (Index i = 0; i < span; i += shape.inner) largest = maximum(largest, x[i]);
      double sum = 0;
      for (Index i = 0; i < span; i += shape.inner) sum += std::exp(x[i] - largest);
      for (Index i = 0; i < span; i += shape.inner) {
        y[i] = static_cast<float>(std::exp(x[i] - largest) / sum);
      }
    }
  };
}

}  // namespace

KernelTable normalisation_kernels() {
  return {{"BatchNormalization", batch_normalisation},
          {"LayerNormalization", layer_normalisation},
          {"LRN", lrn},
          {"RMSNormalization", layer_normalisation},
          {"Softmax", softmax}};
}

}  // namespace tandem::reference
