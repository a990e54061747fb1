// The element-wise functions of one float. GPU kernels can include this file for its lists.
#ifndef TANDEM_COMMON_FUNCTIONS_H
#define TANDEM_COMMON_FUNCTIONS_H

// The columns are those of FunctionInfo, below. A formula reads x, alpha and beta.
// clang-format off

// Each of these is a core operator, whose only attributes are alpha and beta, if it has any.
#define TANDEM_FUNCTION_OPERATORS(X)                                                  \
  X(LeakyRelu,   1, kLinear,  -3, 3, x < 0 ? alpha * x : x)                           \
  X(Elu,         1, kLinear,  -3, 3, x < 0 ? alpha * expm1(x) : x)                    \
  X(Sigmoid,     1, kBounded, -3, 3, 1 / (1 + exp(-x)))                               \
  X(HardSigmoid, 1, kBounded, -3, 3, limit(alpha * x + beta, 0, 1))                   \
  X(HardSwish,   1, kLinear,  -3, 3, x * limit(x / 6 + 0.5, 0, 1))                    \
  X(Tanh,        1, kBounded, -3, 3, tanh(x))                                         \
  X(Softplus,    1, kLinear,  -3, 3, fmax(x, 0) + log1p(exp(-fabs(x))))               \
  X(Gelu,        1, kLinear,  -3, 3, x / 2 * erfc(-x / sqrt(2.0)))                    \
  X(Abs,         1, kLinear,  -3, 3, fabs(x))                                         \
  X(Neg,         1, kLinear,  -3, 3, -x)                                              \
  X(Sqrt,        1, kOther,    4, 9, sqrt(x))                                         \
  X(Exp,         1, kOther,   -3, 3, exp(x))                                          \
  X(Log,         1, kOther,    4, 9, log(x))                                          \
  X(Erf,         1, kBounded, -3, 3, erf(x))                                          \
  X(Sin,         0, kOther,   -5, 5, sin(x))                                          \
  X(Cos,         0, kOther,   -5, 5, cos(x))                                          \
  X(Tan,         0, kOther,   -1, 1, tan(x))                                          \
  X(Asin,        0, kOther,  -0.9F, 0.9F, asin(x))                                    \
  X(Acos,        0, kOther,  -0.9F, 0.9F, acos(x))                                    \
  X(Atan,        0, kOther,   -3, 3, atan(x))                                         \
  X(Sinh,        0, kOther,   -3, 3, sinh(x))                                         \
  X(Cosh,        0, kOther,   -3, 3, cosh(x))                                         \
  X(Asinh,       0, kOther,   -3, 3, asinh(x))                                        \
  X(Acosh,       0, kOther,    4, 9, acosh(x))                                        \
  X(Atanh,       0, kOther,  -0.9F, 0.9F, atanh(x))                                   \
  X(Expm1,       0, kOther,   -3, 3, expm1(x))                                        \
  X(Log1p,       0, kOther,    4, 9, log1p(x))                                        \
  X(Floor,       0, kOther,   -5, 5, floor(x))                                        \
  X(Ceil,        0, kOther,   -5, 5, ceil(x))                                         \
  X(Round,       0, kOther,   -5, 5, nearbyint(x))                                    \
  X(Sign,        0, kOther,   -5, 5, x > 0 ? 1 : x < 0 ? -1 : x)

// All of them, in the order of Function. Clamp stands for Relu and Clip.
#define TANDEM_FUNCTIONS(X)                                                           \
  X(Clamp,       1, kLinear,  -3, 3, limit(x, alpha, beta))                           \
  X(Scale,       1, kLinear,  -3, 3, alpha * x)                                       \
  X(Swish,       1, kLinear,  -3, 3, x / (1 + exp(-x)))                               \
  X(GeluTanh,    1, kLinear,  -3, 3, x / (1 + exp(-1.5957691216 * x * (1 + 0.044715 * x * x)))) \
  TANDEM_FUNCTION_OPERATORS(X)
// clang-format on

#ifdef __cplusplus
#include <limits>

namespace tandem::common {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

enum class Function {
#define TANDEM_ENUMERATOR(name, ...) k##name,
  TANDEM_FUNCTIONS(TANDEM_ENUMERATOR)
#undef TANDEM_ENUMERATOR
};

/// How large a result can be: about as large as x, at most 1, or anything. It decides whether a
/// result can be stored in 16 bits.
enum class Growth { kLinear, kBounded, kOther };

struct FunctionInfo {
  const char* name;
  bool is_activation;  ///< Networks often apply it to a product, so it is worth a place in an
                       ///< epilogue.
  Growth growth;
  float low, high;  ///< A range of x in which to test a kernel.
  double (*formula)(double x, double alpha, double beta);
};

const FunctionInfo& info(Function function);

/// A function with its parameters. The default changes nothing.
struct Activation {
  Function function = Function::kClamp;
  float alpha = -kInfinity;
  float beta = kInfinity;

  bool operator==(const Activation&) const = default;
  bool is_identity() const { return *this == Activation{}; }
  /// The formula in double precision, for making tables and checking kernels.
  double operator()(double x) const { return info(function).formula(x, alpha, beta); }
};

}  // namespace tandem::common
#endif

#endif
