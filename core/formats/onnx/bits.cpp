// Lowers ONNX's operators on the bits of integers.
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/bitwise.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

void lower_bitwise_pair(OnnxLayer& layer) {
  const Bitwise op = layer.op() == "BitwiseXor"   ? Bitwise::kXor
                     : layer.op() == "BitwiseAnd" ? Bitwise::kAnd
                                                  : Bitwise::kOr;
  bitwise(op, operand(layer, 0), operand(layer, 1)).set_as_output();
}

void lower_bitwise_not(OnnxLayer& layer) { inverted(operand(layer, 0)).set_as_output(); }

void lower_bit_shift(OnnxLayer& layer) {
  const auto direction = layer.require<std::string>("direction");
  if (direction != "LEFT" && direction != "RIGHT")
    layer.refuse(fmt::format("its direction is '{}'", direction));
  shifted_bits(operand(layer, 0), operand(layer, 1), direction == "LEFT").set_as_output();
}

void lower_bit_cast(OnnxLayer& layer) {
  const auto to = data_type(layer.require<std::int64_t>("to"));
  if (!to || is_half(*to) || is_half(layer.declared_input_type(0)))
    layer.refuse("its types must be integers, float32 or float64");
  reinterpreted(operand(layer, 0), *to).set_as_output();
}

}  // namespace

OperatorTable bit_operators() {
  return {{"BitCast", {lower_bit_cast}},        {"BitShift", {lower_bit_shift}},
          {"BitwiseAnd", {lower_bitwise_pair}}, {"BitwiseNot", {lower_bitwise_not}},
          {"BitwiseOr", {lower_bitwise_pair}},  {"BitwiseXor", {lower_bitwise_pair}}};
}

}  // namespace tandem::onnx
