// Activations and broadcasting arithmetic.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

template <class Function>
Kernel unary(const sdk::Node& node, Function function) {
  return [count = node.output().elements(), function](const Operands& operands) {
    constexpr std::size_t kChunk = 1 << 14;
    const float* x = operands.floats(0);
    float* y = operands.result();
    operands.host.parallel_for(divide_up(count, kChunk), [&](std::size_t chunk) {
      const std::size_t end = std::min(count, (chunk + 1) * kChunk);
      for (std::size_t i = chunk * kChunk; i < end; ++i) y[i] = static_cast<float>(function(x[i]));
    });
  };
}

template <double (*function)(double)>
Kernel plain_unary(const sdk::Node& node) {
  return unary(node, function);
}

template <double (*function)(double, double)>
Kernel binary(const sdk::Node& node) {
  const IndexMap left = IndexMap::broadcast(node.input(0).dims(), node.output().dims());
  const IndexMap right = IndexMap::broadcast(node.input(1).dims(), node.output().dims());
  return [left, right](const Operands& operands) {
    const Index length = left.row_length();
    for (Index first = 0, count = product(left.dims); first < count; first += length) {
      const float* a = operands.floats(0) + left.offset(first);
      const float* b = operands.floats(1) + right.offset(first);
      float* y = operands.result() + first;
      for (Index i = 0; i < length; ++i) {
        y[i] =
            static_cast<float>(function(double{a[i * left.step()]}, double{b[i * right.step()]}));
      }
    }
  };
}

double clamp(double x, double low, double high) { return minimum(maximum(x, low), high); }

double relu(double x) { return maximum(x, 0); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return maximum(x, 0) + std::log1p(std::exp(-std::abs(x))); }
double hard_swish(double x) { return x * clamp(x / 6 + 0.5, 0, 1); }
double negate(double x) { return -x; }
double exact_gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double tanh_gelu(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

double add(double a, double b) { return a + b; }
double subtract(double a, double b) { return a - b; }
double multiply(double a, double b) { return a * b; }
double divide(double a, double b) { return a / b; }
double leak(double x, double slope) { return x < 0 ? x * slope : x; }

Kernel clip(const sdk::Node& node) {
  return unary(node, [low = node.real("min"), high = node.real("max")](double x) {
    return clamp(x, low, high);
  });
}

Kernel leaky_relu(const sdk::Node& node) {
  return unary(node, [alpha = node.real("alpha")](double x) { return leak(x, alpha); });
}

Kernel elu(const sdk::Node& node) {
  return unary(
      node, [alpha = node.real("alpha")](double x) { return x < 0 ? alpha * std::expm1(x) : x; });
}

Kernel hard_sigmoid(const sdk::Node& node) {
  return unary(node, [alpha = node.real("alpha"), beta = node.real("beta")](double x) {
    return clamp(alpha * x + beta, 0, 1);
  });
}

Kernel gelu(const sdk::Node& node) {
  const std::string_view form = node.text("approximate");
  if (form == "none") return unary(node, &exact_gelu);
  if (form == "tanh") return unary(node, &tanh_gelu);
  throw sdk::Unsupported("unknown approximation '" + std::string(form) + "'");
}

}  // namespace

KernelTable elementwise_kernels() {
  return {{"Relu", plain_unary<relu>},
          {"Sigmoid", plain_unary<sigmoid>},
          {"Tanh", plain_unary<std::tanh>},
          {"Softplus", plain_unary<softplus>},
          {"HardSwish", plain_unary<hard_swish>},
          {"Abs", plain_unary<std::fabs>},
          {"Neg", plain_unary<negate>},
          {"Sqrt", plain_unary<std::sqrt>},
          {"Exp", plain_unary<std::exp>},
          {"Log", plain_unary<std::log>},
          {"Erf", plain_unary<std::erf>},
          {"Sin", plain_unary<std::sin>},
          {"Cos", plain_unary<std::cos>},
          {"Tan", plain_unary<std::tan>},
          {"Asin", plain_unary<std::asin>},
          {"Acos", plain_unary<std::acos>},
          {"Atan", plain_unary<std::atan>},
          {"Sinh", plain_unary<std::sinh>},
          {"Cosh", plain_unary<std::cosh>},
          {"Asinh", plain_unary<std::asinh>},
          {"Acosh", plain_unary<std::acosh>},
          {"Atanh", plain_unary<std::atanh>},
          {"Expm1", plain_unary<std::expm1>},
          {"Log1p", plain_unary<std::log1p>},
          {"Floor", plain_unary<std::floor>},
          {"Ceil", plain_unary<std::ceil>},
          {"Round", plain_unary<std::nearbyint>},
          {"Clip", clip},
          {"LeakyRelu", leaky_relu},
          {"Elu", elu},
          {"HardSigmoid", hard_sigmoid},
          {"Gelu", gelu},
          {"Add", binary<add>},
          {"Sub", binary<subtract>},
          {"Mul", binary<multiply>},
          {"Div", binary<divide>},
          {"Pow", binary<std::pow>},
          {"Min", binary<minimum>},
          {"Max", binary<maximum>},
          {"PRelu", binary<leak>}};
}

}  // namespace tandem::reference
