// Kernels that pass once along rows: activations, arithmetic, softmax and LRN.
#pragma once

#include <cmath>

#include "simd/kernels/math.hpp"
#include "simd/kernels/smooth_activations.hpp"
#include "simd/kernels/summation.hpp"

namespace tandem::simd {

template <class V, class Body>
void map_rows(const Rows& given, Body body) {
  const Rows rows = given;  // Stores cannot alias a local copy.
  const size_t whole = rows.length / V::kLanes * V::kLanes;
  const size_t rest = rows.length - whole;
  for (size_t i = 0; i < rows.count; ++i) {
    const float* input = rows.input + i * rows.input_stride;
    float* output = rows.output + i * rows.output_stride;
    for (size_t j = 0; j < whole; j += V::kLanes) V::store(output + j, body(V::load(input + j)));
    if (rest != 0) V::store_first(output + whole, body(V::load_first(input + whole, rest)), rest);
  }
}

template <class V>
bool has_far_angle(const Rows& rows) {
  using X = Floats<V>;
  for (size_t i = 0; i < rows.count; ++i) {
    const auto is_far = [](X x) { return abs<V>(x) <= kFarthestAngle ? X{} : V::broadcast(1); };
    if (fold_row<V>(rows.input + i * rows.input_stride, rows.length, 0, is_far,
                    [](X a, X b) { return V::max(a, b); }) != 0)
      return true;
  }
  return false;
}

template <class V>
void activate(const Activation& activation, const Rows& rows, Affine affine) {
  using X = Floats<V>;
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  const auto map = [&](auto body) {
    map_rows<V>(rows, [=](X x) { return polynomial<V>(body(x), affine.scale, affine.shift); });
  };
  const auto by_library = [&](float (*scalar)(float)) {
    map([=](X x) { return by_lane<V>(scalar, x); });
  };
  const auto periodic = [&](auto near, float (*scalar)(float)) {
    if (!has_far_angle<V>(rows)) return map(near);
    map([=](X x) { return abs<V>(x) <= kFarthestAngle ? near(x) : by_lane<V>(scalar, x); });
  };
  switch (activation.function) {
    case Function::kClamp: return map([=](X x) { return clamp<V>(x, alpha, beta); });
    case Function::kScale: return map([=](X x) { return x * alpha; });
    case Function::kLeakyRelu: return map([=](X x) { return x < 0 ? x * alpha : x; });
    case Function::kElu: return map([=](X x) { return x < 0 ? expm1<V>(x) * alpha : x; });
    case Function::kSigmoid:
      return map_several<V>(rows, affine, [](const auto& x) {
        return times_sigmoid(x.then([](X) { return V::broadcast(1); }), x);
      });
    case Function::kSwish:
      return map_several<V>(rows, affine, [](const auto& x) { return times_sigmoid(x, x); });
    case Function::kTanh: return map([](X x) { return tanh<V>(x); });
    case Function::kSoftplus:
      return map([](X x) { return V::max(X{}, x) + log1p_near_zero<V>(exp<V>(-abs<V>(x))); });
    case Function::kHardSigmoid:
      return map([=](X x) { return clamp<V>(polynomial<V>(x, alpha, beta), 0, 1); });
    case Function::kHardSwish:
      return map([](X x) { return x * clamp<V>(polynomial<V>(x, 1.F / 6, 0.5F), 0, 1); });
    case Function::kGelu:
      return map_several<V>(rows, affine, [](const auto& x) { return gelu(x); });
    case Function::kGeluTanh:
      return map_several<V>(rows, affine, [](const auto& x) { return gelu_by_tanh(x); });
    case Function::kAbs: return map([](X x) { return abs<V>(x); });
    case Function::kNeg: return map([](X x) { return -x; });
    case Function::kSqrt: return map([](X x) { return V::sqrt(x); });
    case Function::kExp: return map([](X x) { return exp<V>(x); });
    case Function::kLog: return map([](X x) { return log<V>(x); });
    case Function::kErf: return map([](X x) { return erf<V>(x); });
    case Function::kSin: return periodic([](X x) { return sine_or_cosine<V, false>(x); }, ::sinf);
    case Function::kCos: return periodic([](X x) { return sine_or_cosine<V, true>(x); }, ::cosf);
    case Function::kTan: return by_library(::tanf);
    case Function::kAsin: return by_library(::asinf);
    case Function::kAcos: return by_library(::acosf);
    case Function::kAtan: return by_library(::atanf);
    case Function::kSinh: return by_library(::sinhf);
    case Function::kCosh: return by_library(::coshf);
    case Function::kAsinh: return by_library(::asinhf);
    case Function::kAcosh: return by_library(::acoshf);
    case Function::kAtanh: return by_library(::atanhf);
    case Function::kExpm1: return by_library(::expm1f);
    case Function::kLog1p: return by_library(::log1pf);
    case Function::kFloor: return map([](X x) { return floor<V>(x); });
    case Function::kCeil: return map([](X x) { return -floor<V>(-x); });
    case Function::kRound: return map([](X x) { return round<V>(x); });
    case Function::kSign:
      return map([](X x) { return abs<V>(x) > 0 ? with_sign_of<V>(x, V::broadcast(1)) : x; });
  }
}

/// An operand that repeats is spread over a vector, which the loop reads with a step of 0.
template <class V, size_t... Indices, class Body>
void combine(const Operation& given, Body body) {
  const Operation operation = given;
  const size_t whole = operation.length / V::kLanes * V::kLanes;
  const size_t rest = operation.length - whole;
  const size_t steps[] = {operation.operands[Indices].repeats ? 0 : V::kLanes...};
  float repeated[sizeof...(Indices)][V::kLanes];
  for (size_t i = 0; i < operation.rows; ++i) {
    const auto start = [&](size_t k) __attribute__((always_inline)) -> const float* {
      const float* row = operation.operands[k].data + i * operation.operands[k].stride;
      if (steps[k] != 0) return row;
      V::store(repeated[k], V::broadcast(*row));
      return repeated[k];
    };
    const float* inputs[] = {start(Indices)...};
    float* output = operation.output + i * operation.output_stride;
    for (size_t j = 0; j < whole; j += V::kLanes) {
      V::store(output + j, body(V::load(inputs[Indices])...));
      ((inputs[Indices] += steps[Indices]), ...);
    }
    if (rest != 0)
      V::store_first(output + whole, body(V::load_first(inputs[Indices], rest)...), rest);
  }
}

template <class V>
void apply_arithmetic(const Operation& operation) {
  using X = Floats<V>;
  const auto binary = [&](auto body) { combine<V, 0, 1>(operation, body); };
  switch (operation.arithmetic) {
    case Arithmetic::kAdd: return binary([](X a, X b) { return a + b; });
    case Arithmetic::kSub: return binary([](X a, X b) { return a - b; });
    case Arithmetic::kMul: return binary([](X a, X b) { return a * b; });
    case Arithmetic::kDiv: return binary([](X a, X b) { return a / b; });
    case Arithmetic::kPow:
      if (const auto& power = operation.operands[1];
          power.repeats && (power.stride == 0 || operation.rows == 1) && *power.data == 2)
        return combine<V, 0>(operation, [](X a) { return a * a; });
      return binary([](X a, X b) {
        return by_lane<V>([](float x, float y) { return y == 2 ? x * x : __builtin_powf(x, y); }, a,
                          b);
      });
    case Arithmetic::kMod:
      return binary([](X a, X b) {
        return by_lane<V>([](float x, float y) { return __builtin_fmodf(x, y); }, a, b);
      });
    case Arithmetic::kMin: return binary([](X a, X b) { return lesser<V>(a, b); });
    case Arithmetic::kMax: return binary([](X a, X b) { return greater<V>(a, b); });
    case Arithmetic::kWhere:
      return combine<V, 0, 1, 2>(operation, [](X a, X b, X c) { return a != 0 ? b : c; });
    case Arithmetic::kPRelu: return binary([](X a, X b) { return a < 0 ? a * b : a; });
    case Arithmetic::kMulAdd:
      return combine<V, 0, 1, 2>(operation, [](X a, X b, X c) { return V::fma(a, b, c); });
  }
}

template <class V>
double reduce_row(Arithmetic arithmetic, const float* row, size_t length) {
  using X = Floats<V>;
  const auto itself = [](X x) { return x; };
  switch (arithmetic) {
    case Arithmetic::kMul: return multiply_row<V>(row, length);
    case Arithmetic::kMin:
      return fold_row<V>(row, length, kInfinity, itself, [](X a, X b) { return lesser<V>(a, b); });
    case Arithmetic::kMax:
      return fold_row<V>(row, length, -kInfinity, itself,
                         [](X a, X b) { return greater<V>(a, b); });
    default: return sum_row<V>(row, length, itself);
  }
}

template <class V>
void reduce_rows(Arithmetic arithmetic, const Rows& rows, float divisor) {
  for (size_t i = 0; i < rows.count; ++i) {
    const double total = reduce_row<V>(arithmetic, rows.input + i * rows.input_stride, rows.length);
    rows.output[i * rows.output_stride] = static_cast<float>(total / divisor);
  }
}

template <class V>
void find_range(const Rows& rows) {
  using X = Floats<V>;
  X least{};
  X most{};
  for (size_t i = 0; i < rows.count; ++i) {
    const float* row = rows.input + i * rows.input_stride;
    for (size_t j = 0; j < rows.length; j += V::kLanes) {
      const X x = load_up_to<V>(row + j, rows.length - j);
      least = lesser<V>(x, least);
      most = V::max(x, most);
    }
  }
  rows.output[0] = fold_lanes<V>(least, [](X a, X b) { return lesser<V>(a, b); });
  rows.output[1] = fold_lanes<V>(most, [](X a, X b) { return V::max(a, b); });
}

template <class V>
void softmax(const Rows& rows) {
  TANDEM_PRECONDITION(rows.length != 0);
  for (size_t i = 0; i < rows.count; ++i) {
    const float* input = rows.input + i * rows.input_stride;
    float* output = rows.output + i * rows.output_stride;
    const auto peak = static_cast<float>(reduce_row<V>(Arithmetic::kMax, input, rows.length));
    map_rows<V>({1, rows.length, input, 0, output, 0},
                [peak](Floats<V> x) { return exp<V>(x - peak); });
    const float scale =
        1 / static_cast<float>(reduce_row<V>(Arithmetic::kAdd, output, rows.length));
    map_rows<V>({1, rows.length, output, 0, output, 0}, [scale](Floats<V> x) { return x * scale; });
  }
}

/// The variance comes from the deviations, and the mean is corrected by theirs, so that a large
/// mean cancels nothing.
template <class V>
void layer_norm(const Rows& rows, const float* scale, const float* bias, float epsilon,
                bool centres) {
  using X = Floats<V>;
  TANDEM_PRECONDITION(rows.length != 0);
  const size_t length = rows.length;
  for (size_t i = 0; i < rows.count; ++i) {
    const float* input = rows.input + i * rows.input_stride;
    float* output = rows.output + i * rows.output_stride;
    const auto mean_of = [&](auto term) {
      return static_cast<float>(sum_row<V>(input, length, term)) / static_cast<float>(length);
    };
    const float mean = centres ? mean_of([](X x) { return x; }) : 0;
    const float rest = centres ? mean_of([=](X x) { return x - mean; }) : 0;
    const float variance = mean_of([=](X x) { return (x - mean - rest) * (x - mean - rest); });
    const float factor = 1 / __builtin_sqrtf(variance + epsilon);
    for (size_t j = 0; j < length; j += V::kLanes) {
      X y = (load_up_to<V>(input + j, length - j) - mean - rest) * factor;
      if (scale != nullptr) y *= load_up_to<V>(scale + j, length - j);
      if (bias != nullptr) y += load_up_to<V>(bias + j, length - j);
      store_up_to<V>(output + j, y, length - j);
    }
  }
}

template <class V, class Body>
void lrn_with(const Lrn lrn, const Rows rows, const float* squares, size_t stride,
              Body inverse_power) {
  for (size_t i = 0; i < rows.count; ++i, squares += stride) {
    for (size_t j = 0; j < rows.length; j += V::kLanes) {
      const Floats<V> sum = sum_of_shifts<V>(squares + j, lrn.before + 1 + lrn.after);
      const Floats<V> x = load_up_to<V>(rows.input + i * rows.input_stride + j, rows.length - j);
      store_up_to<V>(rows.output + i * rows.output_stride + j,
                     inverse_power(x, polynomial<V>(sum, lrn.scale, lrn.bias)), rows.length - j);
    }
  }
}

/// All rows are squared first: a load that straddles two recent stores would stall.
template <class V>
void lrn_rows(const Lrn& lrn, const Rows& rows, float* squares) {
  using X = Floats<V>;
  const size_t margin = lrn.before + lrn.after + V::kLanes;
  const size_t stride = rows.length + margin;
  for (size_t i = 0; i < rows.count; ++i) {
    float* row = squares + i * stride;
    for (size_t j = 0; j < lrn.before; j += V::kLanes) V::store(row + j, X{});
    for (size_t j = lrn.before + rows.length; j < stride; j += V::kLanes) {
      store_up_to<V>(row + j, X{}, stride - j);
    }
  }
  map_rows<V>(
      {rows.count, rows.length, rows.input, rows.input_stride, squares + lrn.before, stride},
      [](X x) { return x * x; });
  if (lrn.beta == 0.75F) {
    lrn_with<V>(lrn, rows, squares, stride, [](X x, X base) {
      const X root = V::sqrt(base);
      return x / (root * V::sqrt(root));
    });
  } else {
    lrn_with<V>(lrn, rows, squares, stride,
                [beta = lrn.beta](X x, X base) { return x * exp<V>(log<V>(base) * -beta); });
  }
}

}  // namespace tandem::simd
