#include "formats/bitwise.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem {
namespace {

std::int64_t bit_count(FileLayer& layer, DataType type) {
  if (is_float(type) || type == DataType::kBool)
    layer.refuse(fmt::format("takes integers, not {}", to_string(type)));
  return static_cast<std::int64_t>(8 * element_size(type));
}

/// The uint64 numbers 1, 2, 4...
Term powers_of_two(FileLayer& layer, std::int64_t count) {
  std::vector<std::uint64_t> powers(count);
  for (std::int64_t i = 0; i < count; ++i) powers[i] = std::uint64_t{1} << i;
  return {layer, layer.add_constant(constant_of(powers, {count}))};
}

}  // namespace

/// The bits get an axis of their own.
Term bitwise(Bitwise op, const Term& a, const Term& b) {
  FileLayer& layer = a.layer();
  if (a.type() != b.type()) layer.refuse("its two inputs differ in type");
  const Term powers = powers_of_two(layer, bit_count(layer, a.type()));
  const auto odd = [&](const Term& x) { return x.combine("Mod", {powers.number(2)}); };
  const Term first = odd(a.cast(DataType::kUint64).unsqueeze(-1) / powers);
  const Term second = odd(b.cast(DataType::kUint64).unsqueeze(-1) / powers);
  const Term bits = op == Bitwise::kXor
                        ? odd(first + second)
                        : first.combine(op == Bitwise::kAnd ? "Min" : "Max", {second});
  return (bits * powers).reduce("ReduceSum", -1).squeeze(-1).cast(a.type());
}

Term inverted(const Term& x) {
  bit_count(x.layer(), x.type());
  return x.number(0) - x - x.number(1);
}

Term shifted_bits(const Term& x, const Term& places, bool to_the_left) {
  const std::int64_t width = bit_count(x.layer(), x.type());
  const Term count = places.cast(DataType::kUint64);  // A negative one becomes huge.
  const Term last = count.size(width - 1);
  const Term power = powers_of_two(x.layer(), width)
                         .gather(0, count.combine("Min", {last}).cast(DataType::kInt64));
  const auto shifted = [&](const Term& from) {
    const Term wide = from.cast(DataType::kUint64);
    const Term moved = to_the_left ? wide * power : wide / power;
    return where(at_most(count, last), moved, count.number(0)).cast(x.type());
  };
  if (to_the_left) return shifted(x);
  return where(less(x, x.number(0)), inverted(shifted(inverted(x))), shifted(x));
}

Term reinterpreted(const Term& x, DataType to) {
  if (is_float(x.type()) || is_float(to))
    return x.apply("BitCast", {{"to", static_cast<std::int64_t>(to)}});
  const DataType from = x.type() == DataType::kBool ? DataType::kUint8 : x.type();
  if (bit_count(x.layer(), from) != bit_count(x.layer(), to))
    x.layer().refuse("its two types must be integers of one width");
  return x.cast(to);
}

}  // namespace tandem
