#include "graph/functions.hpp"

#include <limits>

namespace tandem::graph {
namespace {

std::vector<Function> list_functions() {
  using enum Trait;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr Function::Domain kAngles{-100, 100, false};
  constexpr Function::Domain kPositive{0.01F, 50};
  constexpr Function::Domain kWithinOne{-1, 1};
  std::vector<Function> list{
      {"Abs", "ABS", {.type = rules::numbers}},
      {"Acos", "", {.traits = kUnitRange}, kWithinOne},
      {"Acosh", "", {.traits = kModestRange}, {1, 50}},
      {"Asin", "", {.traits = kUnitRange}, kWithinOne},
      {"Asinh", "", {.traits = kModestRange}},
      {"Atan", "", {.traits = kUnitRange}},
      {"Atanh", "", {.traits = kModestRange}, kWithinOne},
      {"Ceil", "CEIL", {.traits = kDiscontinuous}},
      {"Clip", "", {.defaults = {{"min", -kInfinity}, {"max", kInfinity}}}},
      {"Cos", "COS", {.traits = kUnitRange}, kAngles},
      {"Cosh", "", {.traits = kHugeRange}},
      {"Elu", "ELU", {.defaults = {{"alpha", 1.F}}}},
      {"Erf", "", {.traits = kUnitRange}},
      {"Exp", "EXP", {.traits = kHugeRange}},
      {"Expm1", "", {.traits = kHugeRange, .onnx_opset = 29}},
      {"Floor", "FLOOR", {.traits = kDiscontinuous}},
      {"Gelu",
       "",
       {.defaults = {{"approximate", std::string("none")}},
        .shape = rules::gelu,
        .work = fixed_work<8>,
        .onnx_opset = 20}},
      {"HardSigmoid", "", {.defaults = {{"alpha", 0.2F}, {"beta", 0.5F}}, .traits = kUnitRange}},
      {"HardSwish", "HARD_SWISH", {}},
      {"LeakyRelu", "", {.defaults = {{"alpha", 0.01F}}}},
      {"Log", "LOG", {.traits = kModestRange}, kPositive},
      {"Log1p", "", {.traits = kModestRange, .onnx_opset = 29}, {-0.99F, 6}},
      {"Neg", "NEG", {.type = rules::numbers}},
      {"Relu", "RELU", {}},
      {"Round", "ROUND", {.traits = kDiscontinuous}},
      {"Sigmoid", "LOGISTIC", {.traits = kUnitRange}},
      {"Sign", "SIGN", {.type = rules::numbers, .traits = kDiscontinuous | kUnitRange}},
      {"Sin", "SIN", {.traits = kUnitRange}, kAngles},
      {"Sinh", "", {.traits = kHugeRange}},
      {"Softplus", "", {}},
      {"Sqrt", "SQRT", {}, kPositive},
      {"Tan", "", {.traits = kHugeRange}, {-1.5F, 1.5F, false}},
      {"Tanh", "TANH", {.traits = kUnitRange}},
  };
  for (Function& function : list) {
    function.description.traits = function.description.traits | kElementwise;
  }
  return list;
}

}  // namespace

const std::vector<Function>& functions() {
  static const std::vector<Function> list = list_functions();
  return list;
}

}  // namespace tandem::graph
