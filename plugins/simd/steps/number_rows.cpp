#include "simd/steps/number_rows.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "simd/steps/number_types.hpp"

namespace tandem::simd {
namespace {

/// Adds a phase that calls body(frame, input row, start of the output row) for each row.
template <class T, class Result, class Body>
void add_row_loop(Schedule& schedule, Phase phase, const View& input, const View& output,
                  Body body) {
  // A scalar loop takes about as long for an element as a vector loop does for this many floats.
  constexpr size_t kElementCost = 4;
  const size_t length = input.dims.back();
  phase.cost_ns = schedule.passing_ns(kElementCost * input.elements());
  phase.reads = {input.place};
  phase.writes = {output.place};
  schedule.add_loop(
      std::move(phase), input.elements() / length,
      [=, from = *input.matrix(), to = *output.matrix()](const Frame& frame, size_t row) {
        body(frame, std::span<const T>(frame.typed<T>(from.from(row, 0).place), length),
             frame.typed<Result>(to.from(row, 0).place));
      });
}

/// Sums and products of integers wrap around, and those of floats are taken in a wider type.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                 std::conditional_t<std::is_same_v<T, float>, double, long double>>;

template <class T>
T reduce_numbers(common::Op op, std::span<const T> row) {
  using common::Op;
  constexpr bool kIsInteger = std::is_integral_v<T>;
  if (op == Op::kReduceMin || op == Op::kReduceMax) {
    if constexpr (!kIsInteger) {
      if (std::ranges::any_of(row, [](T x) { return std::isnan(x); }))
        return std::numeric_limits<T>::quiet_NaN();
    }
    return op == Op::kReduceMin ? std::ranges::min(row) : std::ranges::max(row);
  }
  // A mean must not wrap around.
  using Exact = std::conditional_t<kIsInteger, __int128_t, long double>;
  if (op == Op::kReduceMean)
    return static_cast<T>(std::accumulate(row.begin(), row.end(), Exact{0}) /
                          static_cast<Exact>(row.size()));
  Total<T> total = op == Op::kReduceProd ? 1 : 0;
  for (const T x : row)
    total =
        op == Op::kReduceProd ? total * static_cast<Total<T>>(x) : total + static_cast<Total<T>>(x);
  return static_cast<T>(total);
}

/// An integer that sorts as the number does.
template <class T>
std::int64_t sort_key(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == sizeof(std::int32_t), std::int32_t, std::int64_t>;
    constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
    constexpr Bits kOfInfinity = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
    const Bits bits = std::bit_cast<Bits>(x);
    const Bits magnitude = bits & kMagnitude;
    // With masks, because a branch on the sign would be mispredicted.
    const Bits sign = -static_cast<Bits>(bits < 0);
    return magnitude > kOfInfinity ? kMagnitude : (magnitude ^ sign) - sign;
  } else if constexpr (std::is_same_v<T, std::uint64_t>) {
    return static_cast<std::int64_t>(x) ^ std::numeric_limits<std::int64_t>::min();
  } else {
    return x;
  }
}

/// The least is the best.
struct Ranked {
  std::int64_t key;
  std::int64_t index;

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

/// Puts a better element in place of the worst of a heap.
void replace_worst(std::span<Ranked> heap, Ranked better) {
  std::pop_heap(heap.begin(), heap.end());
  heap.back() = better;
  std::push_heap(heap.begin(), heap.end());
}

/// Each key is XORed with `flip`, which reverses their order if it is all ones.
template <class T>
void select_top(std::span<const T> row, std::int64_t flip, std::span<Ranked> heap,
                std::int64_t* indices) {
  const auto ranked = [&](size_t i) {
    return Ranked{sort_key(row[i]) ^ flip, static_cast<std::int64_t>(i)};
  };
  if (heap.size() == 1) {
    Ranked best = ranked(0);
    for (size_t i = 1; i < row.size(); ++i) {
      const Ranked next = ranked(i);
      best.index += (next.index - best.index) & -static_cast<std::int64_t>(next.key < best.key);
      best.key = std::min(next.key, best.key);
    }
    *indices = best.index;
    return;
  }
  for (size_t i = 0; i < heap.size(); ++i) heap[i] = ranked(i);
  std::make_heap(heap.begin(), heap.end());
  for (size_t i = heap.size(); i < row.size(); ++i) {
    if (const Ranked next = ranked(i); next.key < heap.front().key) replace_worst(heap, next);
  }
  std::sort_heap(heap.begin(), heap.end());
  std::ranges::transform(heap, indices, &Ranked::index);
}

}  // namespace

void add_number_reduction(Schedule& schedule, common::Op op, const TypedView& input,
                          const View& output) {
  visit_number_type(input.type, [&]<class T>(T) {
    add_row_loop<T, T>(schedule, {.method = "reduce"}, input.view, output,
                       [op](const Frame&, std::span<const T> row, T* result) {
                         *result = reduce_numbers(op, row);
                       });
  });
}

void add_running_total(Schedule& schedule, common::Op op, const TypedView& input,
                       const View& output) {
  visit_number_type(input.type, [&]<class T>(T) {
    add_row_loop<T, T>(schedule, {.method = "running total"}, input.view, output,
                       [multiplies = op == common::Op::kCumProd](
                           const Frame&, std::span<const T> row, T* results) {
                         Total<T> total = multiplies ? 1 : 0;
                         for (const T x : row) {
                           // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
                           const auto wide = static_cast<Total<T>>(x);
                           total = multiplies ? total * wide : total + wide;
                           *results++ = static_cast<T>(total);
                         }
                       });
  });
}

ScatterUpdate scatter_update(common::Op op, std::int32_t type) {
  return visit_number_type(type, [op]<class T>(T) -> ScatterUpdate {
    return [op](void* element, const void* update) {
      const T both[] = {*static_cast<T*>(element), *static_cast<const T*>(update)};
      *static_cast<T*>(element) = reduce_numbers<T>(op, both);
    };
  });
}

void add_top_k(Schedule& schedule, bool largest, const TypedView& input, const View& output) {
  const size_t k = output.dims.back();
  const std::int64_t flip = largest ? -1 : 0;
  visit_number_type(input.type, [&]<class T>(T) {
    add_row_loop<T, std::int64_t>(
        schedule, {.method = "top k", .scratch_floats = k * sizeof(Ranked) / sizeof(float)},
        input.view, output,
        [k, flip](const Frame& frame, std::span<const T> row, std::int64_t* indices) {
          select_top(row, flip, {reinterpret_cast<Ranked*>(frame.scratch), k}, indices);
        });
  });
}

}  // namespace tandem::simd
