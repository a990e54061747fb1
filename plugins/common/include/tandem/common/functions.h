// The element-wise functions of one float. GPU kernels can include this file for its list.
#ifndef TANDEM_COMMON_FUNCTIONS_H
#define TANDEM_COMMON_FUNCTIONS_H

// Each name is a core operator, whose only attributes are alpha and beta, if it has any.
// clang-format off
#define TANDEM_FUNCTIONS(X) \
  X(LeakyRelu) X(Elu) X(Sigmoid) X(HardSigmoid) X(HardSwish) X(Tanh) X(Softplus) X(Gelu) X(Abs) \
  X(Neg) X(Sqrt) X(Exp) X(Log) X(Erf) X(Sin) X(Cos) X(Floor) X(Ceil) X(Round) X(Sign)
// clang-format on

#ifdef __cplusplus
#include <limits>

namespace tandem::common {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

enum class Function {
  kClamp,     ///< To [alpha, beta]. It stands for Relu and Clip.
  kScale,     ///< alpha * x
  kSwish,     ///< x * sigmoid(x)
  kGeluTanh,  ///< Gelu's approximation by tanh.
#define TANDEM_ENUMERATOR(name) k##name,
  TANDEM_FUNCTIONS(TANDEM_ENUMERATOR)
#undef TANDEM_ENUMERATOR
};

/// A function with its parameters. The default changes nothing.
struct Activation {
  Function function = Function::kClamp;
  float alpha = -kInfinity;
  float beta = kInfinity;

  bool operator==(const Activation&) const = default;
  bool is_identity() const { return *this == Activation{}; }
};

}  // namespace tandem::common
#endif

#endif
