#include "simd/steps/numbers.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "simd/steps/loop_nest.hpp"
#include "simd/steps/number_types.hpp"

namespace tandem::simd {
namespace {

/// The type that T is computed in.
template <class T>
using Widened =
    std::conditional_t<(sizeof(T) < sizeof(std::int32_t)), std::int32_t,
                       std::conditional_t<std::is_same_v<T, std::uint32_t>, std::int64_t, T>>;

/// Integers wrap around, which only unsigned ones may.
template <class T>
auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

/// A float goes to an integer towards zero, up to the type's limits, and NaN to 0.
template <class To, class From>
To converted(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    constexpr auto kMin = static_cast<From>(std::numeric_limits<To>::min());
    constexpr auto kMax = static_cast<From>(std::numeric_limits<To>::max());
    x = std::isnan(x) ? 0 : x;
    x = x > kMin ? x : kMin;
    // The limit of a wide type is rounded up in a float, and so cannot be converted back.
    if constexpr (sizeof(To) >= sizeof(std::int32_t))
      return x < kMax ? static_cast<To>(x) : std::numeric_limits<To>::max();
    return static_cast<To>(static_cast<std::int32_t>(x < kMax ? x : kMax));
  } else {
    return static_cast<To>(x);
  }
}

template <class From, class To, auto kFunction>
bool unary_loop(const void* const* inputs, void* output, size_t count) {
  const From* __restrict x = static_cast<const From*>(inputs[0]);
  To* __restrict y = static_cast<To*>(output);
  for (size_t i = 0; i < count; ++i) y[i] = static_cast<To>(kFunction(x[i]));
  return true;
}

template <class T, class To, auto kFunction>
bool binary_loop(const void* const* inputs, void* output, size_t count) {
  const T* a = static_cast<const T*>(inputs[0]);
  const T* b = static_cast<const T*>(inputs[1]);
  To* __restrict y = static_cast<To*>(output);
  for (size_t i = 0; i < count; ++i) y[i] = static_cast<To>(kFunction(a[i], b[i]));
  return true;
}

/// For a function that gives nothing where it would divide by zero.
template <class T, std::optional<T> (*kFunction)(T, T)>
bool dividing_loop(const void* const* inputs, void* output, size_t count) {
  bool is_valid = true;
  for (size_t i = 0; i < count; ++i) {
    const std::optional<T> y =
        kFunction(static_cast<const T*>(inputs[0])[i], static_cast<const T*>(inputs[1])[i]);
    static_cast<T*>(output)[i] = y.value_or(0);
    is_valid = is_valid && y.has_value();
  }
  return is_valid;
}

template <class Bits>
bool where_loop(const void* const* inputs, void* output, size_t count) {
  const auto* condition = static_cast<const Byte*>(inputs[0]);
  const auto* a = static_cast<const Byte*>(inputs[1]);
  const auto* b = static_cast<const Byte*>(inputs[2]);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<Byte*>(output) + i * sizeof(Bits),
                (condition[i] != 0 ? a : b) + i * sizeof(Bits), sizeof(Bits));
  }
  return true;
}

/// The formulas that are too long for one line of `compute_loop`.
template <class T>
struct Formulas {
  static constexpr bool kIsInteger = std::is_integral_v<T>;

  static T negated(T x) { return static_cast<T>(-wrapping(x)); }
  static T magnitude(T x) {
    if constexpr (!kIsInteger) return std::abs(x);
    return is_negative(x) ? negated(x) : x;
  }
  static T sign(T x) { return x > 0 ? 1 : is_negative(x) ? static_cast<T>(-1) : x; }
  static bool is_nan(T x) {
    if constexpr (!kIsInteger) return std::isnan(x);
    return false;
  }
  static T least(T a, T b) { return a < b || is_nan(a) ? a : b; }
  static T most(T a, T b) { return a > b || is_nan(a) ? a : b; }
  /// The processor traps when the lowest integer is divided by it.
  static bool is_minus_one(T x) { return is_negative(x) && x == static_cast<T>(-1); }

  static std::optional<T> quotient(T a, T b) {
    if (kIsInteger && b == 0) return std::nullopt;
    return is_minus_one(b) ? negated(a) : a / b;
  }
  static std::optional<T> truncated_remainder(T a, T b) {
    if constexpr (kIsInteger) {
      if (b == 0) return std::nullopt;
      return is_minus_one(b) ? 0 : a % b;
    } else {
      return std::fmod(a, b);
    }
  }
  static std::optional<T> floored_remainder(T a, T b) {
    const std::optional<T> rest = truncated_remainder(a, b);
    if (!rest || *rest == 0 || is_negative(*rest) == is_negative(b)) return rest;
    return *rest + b;
  }
  static std::optional<T> power(T base, T exponent) {
    if constexpr (kIsInteger) {
      if (is_negative(exponent)) {
        if (base == 0) return std::nullopt;
        return magnitude(base) != 1 ? 0 : exponent % 2 == 0 ? 1 : base;
      }
      auto result = wrapping(T{1});
      for (auto factor = wrapping(base); exponent != 0; exponent /= 2, factor *= factor)
        result *= exponent % 2 != 0 ? factor : 1;
      return static_cast<T>(result);
    } else {
      return std::pow(base, exponent);
    }
  }

  static auto sum(T a, T b) { return wrapping(a) + wrapping(b); }
  static auto difference(T a, T b) { return wrapping(a) - wrapping(b); }
  static auto product(T a, T b) { return wrapping(a) * wrapping(b); }
  static bool equal(T a, T b) { return a == b; }
  static bool less(T a, T b) { return a < b; }
  static bool less_or_equal(T a, T b) { return a <= b; }
};

template <class T>
NumberLoop compute_loop(const common::Layer& layer) {
  using common::Op;
  using F = Formulas<T>;
  switch (layer.op) {
    case Op::kAdd: return binary_loop<T, T, F::sum>;
    case Op::kSub: return binary_loop<T, T, F::difference>;
    case Op::kMul: return binary_loop<T, T, F::product>;
    case Op::kAnd:
    case Op::kMin: return binary_loop<T, T, F::least>;
    case Op::kOr:
    case Op::kMax: return binary_loop<T, T, F::most>;
    case Op::kDiv: return dividing_loop<T, F::quotient>;
    case Op::kPow: return dividing_loop<T, F::power>;
    case Op::kMod:
      return layer.is_fmod ? dividing_loop<T, F::truncated_remainder>
                           : dividing_loop<T, F::floored_remainder>;
    case Op::kEqual: return binary_loop<T, Byte, F::equal>;
    case Op::kLess: return binary_loop<T, Byte, F::less>;
    case Op::kLessOrEqual: return binary_loop<T, Byte, F::less_or_equal>;
    case Op::kFunction:
      if (layer.activation.function == Function::kAbs) return unary_loop<T, T, F::magnitude>;
      if (layer.activation.function == Function::kNeg) return unary_loop<T, T, F::negated>;
      if (layer.activation.function == Function::kSign) return unary_loop<T, T, F::sign>;
      [[fallthrough]];
    default: throw sdk::Unsupported("takes only float32 tensors");
  }
}

template <class From>
NumberLoop conversion_to(std::int32_t type) {
  if (type == TANDEM_BOOL) return unary_loop<From, Byte, converted<bool, From>>;
  return visit_number_type(
      type, []<class To>(To) -> NumberLoop { return unary_loop<From, To, converted<To, From>>; });
}

/// Calls visit(a zero of the wide type, the loop that widens to it or null).
template <class Visit>
NumberLoops visit_widened(std::int32_t type, const Visit& visit) {
  if (type == TANDEM_BOOL)
    return visit(std::int32_t{0}, unary_loop<Byte, std::int32_t, converted<bool, Byte>>);
  return visit_number_type(type, [&]<class T>(T) {
    using Wide = Widened<T>;
    if constexpr (std::is_same_v<T, Wide>)
      return visit(Wide{}, nullptr);
    else
      return visit(Wide{}, unary_loop<T, Wide, converted<Wide, T>>);
  });
}

template <class Visit>
auto visit_size(size_t bytes, const Visit& visit) {
  if (bytes == sizeof(std::uint8_t)) return visit(std::uint8_t{});
  if (bytes == sizeof(std::uint16_t)) return visit(std::uint16_t{});
  return bytes == sizeof(std::uint32_t) ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

/// Steps count elements of `bytes` each.
void copy_elements(size_t bytes, size_t count, const Byte* from, size_t from_step,
                   Byte* __restrict to, size_t to_step) {
  visit_size(bytes, [=]<class Bits>(Bits element) {
    if (from_step == 0 && to_step == 1) {
      std::memcpy(&element, from, sizeof element);
      for (size_t i = 0; i < count; ++i)
        std::memcpy(to + i * sizeof element, &element, sizeof element);
      return;
    }
    for (size_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_step * sizeof element, from + i * from_step * sizeof element,
                  sizeof element);
  });
}

constexpr size_t kMaxNumberInputs = kMaxViews - 1;
/// A row goes in chunks of this many elements, whose buffers stay in the L1 cache.
constexpr size_t kNumberChunk = 512;
constexpr size_t kNumberChunkBytes = kNumberChunk * sizeof(std::uint64_t);
/// Each input, and the output, is first made consecutive and then widened.
constexpr size_t kNumberBuffers = 2 * kMaxViews;

struct NumberOperand {
  Place place;
  Strides strides;
  size_t bytes;

  Byte* at(const Frame& frame, size_t offset) const {
    return reinterpret_cast<Byte*>(frame.buffers[place.buffer]) + (place.offset + offset) * bytes;
  }
};

struct NumberStep {
  NumberLoops loops;
  size_t input_count;
  std::array<NumberOperand, kMaxViews> operands;  ///< The output comes first.
  std::string layer;

  void run_chunk(const Frame& frame, const Offsets& at, size_t count) const {
    Byte* spare = reinterpret_cast<Byte*>(frame.scratch);
    const auto buffer = [&spare] { return std::exchange(spare, spare + kNumberChunkBytes); };
    const void* inputs[kMaxNumberInputs] = {};
    for (size_t i = 0; i < input_count; ++i) {
      const NumberOperand& input = operands[i + 1];
      inputs[i] = input.at(frame, at[i + 1]);
      if (input.strides.step != 1 && count != 1) {
        Byte* const gathered = buffer();
        copy_elements(input.bytes, count, input.at(frame, at[i + 1]), input.strides.step, gathered,
                      1);
        inputs[i] = gathered;
      }
      if (loops.widen != nullptr) {
        Byte* const wide = buffer();
        loops.widen(&inputs[i], wide, count);
        inputs[i] = wide;
      }
    }
    const NumberOperand& output = operands[0];
    Byte* const consecutive = output.strides.step == 1 ? output.at(frame, at[0]) : buffer();
    void* const results = loops.narrow != nullptr ? buffer() : consecutive;
    if (!loops.compute(inputs, results, count)) frame.fault->report_division(layer);
    if (loops.narrow != nullptr) loops.narrow(&results, consecutive, count);
    if (output.strides.step != 1)
      copy_elements(output.bytes, count, consecutive, 1, output.at(frame, at[0]),
                    output.strides.step);
  }

  void operator()(const Frame& frame, const Offsets& start, size_t rows, size_t length) const {
    for (size_t i = 0; i < rows; ++i) {
      for (size_t j = 0; j < length; j += kNumberChunk) {
        Offsets at = start;
        for (size_t k = 0; k <= input_count; ++k)
          at[k] += i * operands[k].strides.row + j * operands[k].strides.step;
        run_chunk(frame, at, std::min(kNumberChunk, length - j));
      }
    }
  }
};

}  // namespace

NumberLoops cast_loops(std::int32_t from, std::int32_t to) {
  // Pictures are bytes, and get by with one pass.
  if (from == TANDEM_UINT8 && to == TANDEM_FLOAT32)
    return {.compute = unary_loop<Byte, float, converted<float, Byte>>};
  return visit_widened(
      from, [&]<class T>(T, NumberLoop widen) { return NumberLoops{widen, conversion_to<T>(to)}; });
}

NumberLoops copy_loops(std::int32_t type) {
  return {.compute = visit_size(sdk::element_size(type), []<class Bits>(Bits) -> NumberLoop {
            return [](const void* const* inputs, void* output, size_t count) {
              std::memcpy(output, inputs[0], count * sizeof(Bits));
              return true;
            };
          })};
}

NumberLoops number_loops(const common::Layer& layer) {
  using common::Op;
  const std::int32_t from = layer.inputs[0].type();
  const std::int32_t to = layer.output.type();
  if (layer.op == Op::kCast) return cast_loops(from, to);
  if (layer.op == Op::kWhere) {
    return {.compute = visit_size(sdk::element_size(to),
                                  []<class Bits>(Bits) -> NumberLoop { return where_loop<Bits>; })};
  }
  if (layer.inputs.back().type() != from) throw sdk::Unsupported("takes inputs of one type");
  const bool compares =
      layer.op == Op::kEqual || layer.op == Op::kLess || layer.op == Op::kLessOrEqual;
  return visit_widened(from, [&]<class T>(T, NumberLoop widen) {
    return NumberLoops{widen, compute_loop<T>(layer),
                       widen == nullptr || compares ? nullptr : conversion_to<T>(to)};
  });
}

void add_number_loops(Schedule& schedule, const char* method, const NumberLoops& loops,
                      std::span<const TypedView> inputs, const TypedView& output,
                      std::string_view layer) {
  const auto input = [&](size_t i) -> const View& {
    return inputs[std::min(i, inputs.size() - 1)].view;
  };
  const LoopNest nest({output.view, input(0), input(1), input(2)});
  Phase phase{.method = method,
              .scratch_floats = kNumberBuffers * kNumberChunkBytes / sizeof(float),
              .writes = {output.view.place}};
  NumberStep step{loops, inputs.size(), {}, std::string(layer)};
  step.operands[0] = {output.view.place, nest.strides(0), sdk::element_size(output.type)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    step.operands[i + 1] = {inputs[i].view.place, nest.strides(i + 1),
                            sdk::element_size(inputs[i].type)};
    phase.reads.push_back(inputs[i].view.place);
  }
  nest.add_to(schedule, std::move(phase), step);
}

}  // namespace tandem::simd
