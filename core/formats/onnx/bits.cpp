// Lowers ONNX's operators on the bits of integers, to arithmetic that wraps around.
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

std::int64_t bit_count(OnnxLayer& layer, DataType type) {
  if (is_float(type) || type == DataType::kBool)
    layer.refuse(fmt::format("takes integers, not {}", to_string(type)));
  return static_cast<std::int64_t>(8 * element_size(type));
}

/// The uint64 numbers 1, 2, 4...
Term powers_of_two(OnnxLayer& layer, std::int64_t count) {
  std::vector<std::uint64_t> powers(count);
  for (std::int64_t i = 0; i < count; ++i) powers[i] = std::uint64_t{1} << i;
  return {layer, layer.add_constant(constant_of(powers, {count}))};
}

Term inverted(const Term& x) { return x.number(0) - x - x.number(1); }

/// The bits get an axis of their own.
void lower_bitwise_pair(OnnxLayer& layer) {
  const DataType type = layer.input_type(0);
  if (layer.input_type(1) != type) layer.refuse("its two inputs differ in type");
  const Term powers = powers_of_two(layer, bit_count(layer, type));
  const auto bits_of = [&](std::size_t index) {
    const Term shifted = operand(layer, index).cast(DataType::kUint64).unsqueeze(-1) / powers;
    return shifted.combine("Mod", {powers.number(2)});
  };
  const Term a = bits_of(0);
  const Term b = bits_of(1);
  const Term bits = layer.op() == "BitwiseXor"
                        ? (a + b).combine("Mod", {powers.number(2)})
                        : a.combine(layer.op() == "BitwiseAnd" ? "Min" : "Max", {b});
  (bits * powers).reduce("ReduceSum", -1).squeeze(-1).cast(type).set_as_output();
}

void lower_bitwise_not(OnnxLayer& layer) {
  bit_count(layer, layer.input_type(0));
  inverted(operand(layer, 0)).set_as_output();
}

void lower_bit_shift(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const std::int64_t width = bit_count(layer, x.type());
  const auto direction = layer.require<std::string>("direction");
  if (direction != "LEFT" && direction != "RIGHT")
    layer.refuse(fmt::format("its direction is '{}'", direction));
  // A negative count becomes a huge one, and both shift all bits out.
  const Term count = operand(layer, 1).cast(DataType::kUint64);
  const Term last = count.size(width - 1);
  const Term power =
      powers_of_two(layer, width).gather(0, count.combine("Min", {last}).cast(DataType::kInt64));
  const auto shifted = [&](const Term& from) {
    const Term wide = from.cast(DataType::kUint64);
    const Term moved = direction == "LEFT" ? wide * power : wide / power;
    return where(at_most(count, last), moved, count.number(0)).cast(x.type());
  };
  if (direction == "LEFT") return shifted(x).set_as_output();
  where(less(x, x.number(0)), inverted(shifted(inverted(x))), shifted(x)).set_as_output();
}

void lower_bit_cast(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const auto to = data_type(layer.require<std::int64_t>("to"));
  const DataType from = x.type() == DataType::kBool ? DataType::kUint8 : x.type();
  if (!to || bit_count(layer, from) != bit_count(layer, *to))
    layer.refuse("its two types must be integers of one width");
  x.cast(*to).set_as_output();
}

}  // namespace

OperatorTable bit_operators() {
  return {{"BitCast", {lower_bit_cast}},        {"BitShift", {lower_bit_shift}},
          {"BitwiseAnd", {lower_bitwise_pair}}, {"BitwiseNot", {lower_bitwise_not}},
          {"BitwiseOr", {lower_bitwise_pair}},  {"BitwiseXor", {lower_bitwise_pair}}};
}

}  // namespace tandem::onnx
