// Operators that take any number: arithmetic, comparisons, casts, reductions and scattering.
#include "numbers.hpp"

#include <cstring>
#include <utility>

namespace tandem::reference {
namespace {

using Wide = Numbers::Wide;
using Bits = std::uint64_t;

/// How two numbers combine. `wrapping` is for integers where the result can leave their type.
struct Arithmetic {
  Wide (*exact)(Wide, Wide);
  Bits (*wrapping)(Wide, Wide) = nullptr;
};

Wide nonzero(Wide divisor) {
  if (divisor == 0) throw sdk::Failure(TANDEM_INVALID_ARGUMENT, "an integer is divided by zero");
  return divisor;
}

Wide floored_remainder(Wide a, Wide b) {
  const Wide remainder = std::fmod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

Bits integer_power(Wide base, Wide exponent) {
  if (exponent < 0) return Numbers::bits(std::trunc(std::pow(nonzero(base), exponent)));
  Bits power = 1;
  Bits square = Numbers::bits(base);
  for (Bits left = Numbers::bits(exponent); left != 0; left /= 2, square *= square) {
    if (left % 2 != 0) power *= square;
  }
  return power;
}

Arithmetic arithmetic_of(const sdk::Node& node) {
  constexpr auto bits = Numbers::bits;
  static const std::map<std::string_view, Arithmetic> table{
      {"Add",
       {[](Wide a, Wide b) { return a + b; }, [](Wide a, Wide b) { return bits(a) + bits(b); }}},
      {"Sub",
       {[](Wide a, Wide b) { return a - b; }, [](Wide a, Wide b) { return bits(a) - bits(b); }}},
      {"Mul",
       {[](Wide a, Wide b) { return a * b; }, [](Wide a, Wide b) { return bits(a) * bits(b); }}},
      {"Div",
       {[](Wide a, Wide b) { return a / b; },
        [](Wide a, Wide b) { return bits((a - std::fmod(a, nonzero(b))) / b); }}},
      {"Pow", {[](Wide a, Wide b) { return std::pow(a, b); }, integer_power}},
      {"Mod",
       {floored_remainder, [](Wide a, Wide b) { return bits(floored_remainder(a, nonzero(b))); }}},
      {"Min", {minimum<Wide>}},
      {"Max", {maximum<Wide>}},
      {"And", {minimum<Wide>}},
      {"Or", {maximum<Wide>}},
      {"Equal", {[](Wide a, Wide b) -> Wide { return a == b; }}},
      {"Less", {[](Wide a, Wide b) -> Wide { return a < b; }}},
      {"LessOrEqual", {[](Wide a, Wide b) -> Wide { return a <= b; }}},
      {"Abs",
       {[](Wide a, Wide) { return std::abs(a); }, [](Wide a, Wide) { return bits(std::abs(a)); }}},
      {"Neg", {[](Wide a, Wide) { return -a; }, [](Wide a, Wide) { return 0 - bits(a); }}},
      {"Sign", {[](Wide a, Wide) { return a > 0   ? 1
                                          : a < 0 ? -1
                                                  : a; }}},
      {"Cast", {[](Wide a, Wide) { return a; }, [](Wide a, Wide) { return bits(a); }}}};
  if (node.is("Mod") && node.integer("fmod") != 0) {
    return {[](Wide a, Wide b) { return std::fmod(a, b); },
            [](Wide a, Wide b) { return bits(std::fmod(a, nonzero(b))); }};
  }
  if (node.is("ReduceSum") || node.is("ReduceMean") || node.is("CumSum")) return table.at("Add");
  if (node.is("ReduceProd") || node.is("CumProd")) return table.at("Mul");
  if (node.is("ScatterElements")) {
    static const std::map<std::string_view, std::string_view> kReductions{
        {"add", "Add"}, {"mul", "Mul"}, {"max", "Max"}, {"min", "Min"}};
    return table.at(kReductions.at(node.text("reduction")));
  }
  return table.at(node.op().starts_with("Reduce") ? node.op().substr(6) : node.op());
}

/// With one input, the arithmetic gets it twice.
Kernel element_by_element(const sdk::Node& node) {
  if (node.is("Cast")) node.acknowledge("to");
  const std::size_t last = node.input_count() - 1;
  const IndexMap left = IndexMap::broadcast(node.input(0).dims(), node.output().dims());
  const IndexMap right = IndexMap::broadcast(node.input(last).dims(), node.output().dims());
  const Numbers from(node.input(0));
  const Numbers to(node.output());
  const Arithmetic arithmetic = arithmetic_of(node);
  const bool wraps = from.are_integers() && to.are_integers() &&
                     node.output().type() != TANDEM_BOOL && arithmetic.wrapping != nullptr;
  return [=](const Operands& operands) {
    for (Index i = 0, count = product(left.dims); i < count; ++i) {
      const Wide a = from.read(operands.inputs[0], left.offset(i));
      const Wide b = from.read(operands.inputs[last], right.offset(i));
      if (wraps) {
        to.write_wrapped(operands.output, i, arithmetic.wrapping(a, b));
      } else {
        to.write(operands.output, i, arithmetic.exact(a, b));
      }
    }
  };
}

Kernel reduce(const sdk::Node& node) {
  const AroundAxis shape(node.input(0).dims(), node.integer("axis"));
  const Numbers numbers(node.output());
  const Arithmetic arithmetic = arithmetic_of(node);
  const bool is_mean = node.is("ReduceMean");
  const bool wraps = numbers.are_integers() && arithmetic.wrapping != nullptr && !is_mean;
  return [=](const Operands& operands) {
    for (Index line = 0; line < shape.lines(); ++line) {
      Wide total = numbers.read(operands.inputs[0], shape.offset(line, 0));
      for (Index i = 1; i < shape.extent; ++i) {
        const Wide next = numbers.read(operands.inputs[0], shape.offset(line, i));
        total = wraps ? arithmetic.wrapping(total, next) : arithmetic.exact(total, next);
      }
      if (wraps) {
        numbers.write_wrapped(operands.output, line, Numbers::bits(total));
      } else {
        numbers.write(operands.output, line, is_mean ? total / shape.extent : total);
      }
    }
  };
}

Kernel running_total(const sdk::Node& node) {
  const AroundAxis shape(node.input(0).dims(), node.integer("axis"));
  const Numbers numbers(node.output());
  const Arithmetic arithmetic = arithmetic_of(node);
  return [=](const Operands& operands) {
    for (Index line = 0; line < shape.lines(); ++line) {
      Wide total = 0;
      for (Index i = 0; i < shape.extent; ++i) {
        const Index place = shape.offset(line, i);
        const Wide next = numbers.read(operands.inputs[0], place);
        if (i > 0 && numbers.are_integers()) {
          numbers.write_wrapped(operands.output, place, arithmetic.wrapping(total, next));
          total = numbers.read(operands.output, place);
        } else {
          total = i == 0 ? next : arithmetic.exact(total, next);
          numbers.write(operands.output, place, total);
        }
      }
    }
  };
}

/// Combines element `from` of the updates into element `to` of the output.
using Update = std::function<void(const Operands&, Index from, Index to)>;

Update update_of(const sdk::Node& node) {
  if (node.text("reduction") == "none") {
    return [size = sdk::element_size(node.output().type())](const Operands& operands, Index from,
                                                            Index to) {
      std::memcpy(operands.output + to * size, operands.inputs[2] + from * size, size);
    };
  }
  return [numbers = Numbers(node.output()), arithmetic = arithmetic_of(node)](
             const Operands& operands, Index from, Index to) {
    const Wide a = numbers.read(operands.output, to);
    const Wide b = numbers.read(operands.inputs[2], from);
    if (numbers.are_integers() && arithmetic.wrapping != nullptr) {
      numbers.write_wrapped(operands.output, to, arithmetic.wrapping(a, b));
    } else {
      numbers.write(operands.output, to, arithmetic.exact(a, b));
    }
  };
}

Kernel scatter_elements(const sdk::Node& node) {
  IndexMap target{dims_of(node.input(1)), strides_of(node.output())};
  const Index step = std::exchange(target.strides[node.integer("axis")], 0);
  return [target, step, indices = Indices(node), update = update_of(node),
          bytes = node.output().bytes()](const Operands& operands) {
    std::memcpy(operands.output, operands.inputs[0], bytes);
    for (Index i = 0, count = product(target.dims); i < count; ++i)
      update(operands, i, target.offset(i) + indices.at(operands, i) * step);
  };
}

}  // namespace

KernelTable number_kernels() {
  KernelTable table{{"CumProd", running_total},
                    {"CumSum", running_total},
                    {"ScatterElements", scatter_elements},
                    {"TopK", top_k}};
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "And", "Or",
                         "Equal", "Less", "LessOrEqual", "Abs", "Neg", "Sign", "Cast"}) {
    table[op] = element_by_element;
  }
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"}) {
    table[op] = reduce;
  }
  return table;
}

}  // namespace tandem::reference
