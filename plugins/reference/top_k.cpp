// TopK, in time that grows with the length of a line and memory that grows with k.
#include <algorithm>
#include <bit>

#include "numbers.hpp"

namespace tandem::reference {
namespace {

/// The best candidate is the least: by rank, and the lower index of two equals.
struct Candidate {
  auto operator<=>(const Candidate&) const = default;

  std::uint64_t rank;
  Index index;
};

/// An integer that grows with the number. Not a number is above all numbers, as in NumPy's sort.
template <class T>
std::uint64_t ascending_rank(T number) {
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(number)) return ~std::uint64_t{0};
    // Adding 0 makes the two zeros equal.
    const auto bits = std::bit_cast<std::uint64_t>(double{number} + 0.0);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else if constexpr (std::is_signed_v<T>) {
    return static_cast<std::uint64_t>(std::int64_t{number}) ^ kSign;
  } else {
    return number;
  }
}

/// Leaves the k best of a line, in order. Whenever `best` is full, its worse half goes, and the
/// worst that stays is the bar for the rest of the line.
template <class T>
void select_best(const T* line, const AroundAxis& shape, std::size_t k, bool largest,
                 std::vector<Candidate>& best) {
  const auto keep_k = [&] {
    std::ranges::nth_element(best, best.begin() + static_cast<Index>(k) - 1);
    best.resize(k);
  };
  best.clear();
  bool has_bar = false;
  std::uint64_t bar = 0;
  for (Index i = 0; i < shape.extent; ++i) {
    const std::uint64_t ascending = ascending_rank(line[i * shape.inner]);
    const std::uint64_t rank = largest ? ~ascending : ascending;
    if (has_bar && rank >= bar) continue;
    best.push_back({rank, i});
    if (best.size() < 2 * k) continue;
    keep_k();
    has_bar = true;
    bar = best.back().rank;
  }
  keep_k();
  std::ranges::sort(best);
}

template <class T>
Kernel top_k_of(const sdk::Node& node) {
  const AroundAxis from(node.input(0).dims(), node.integer("axis"));
  const AroundAxis to(node.output().dims(), node.integer("axis"));
  node.acknowledge("k");
  return [=, largest = node.integer("largest") != 0](const Operands& operands) {
    constexpr Index kElementsPerTask = 1 << 14;
    const Index lines_per_task = divide_up(kElementsPerTask, from.extent);
    operands.host.parallel_for(divide_up(from.lines(), lines_per_task), [&](Index task) {
      std::vector<Candidate> best;
      const Index end = std::min(from.lines(), (task + 1) * lines_per_task);
      for (Index line = task * lines_per_task; line < end; ++line) {
        select_best(reinterpret_cast<const T*>(operands.inputs[0]) + from.offset(line, 0), from,
                    to.extent, largest, best);
        auto* indices = reinterpret_cast<std::int64_t*>(operands.output) + to.offset(line, 0);
        for (Index i = 0; i < to.extent; ++i) indices[i * to.inner] = best[i].index;
      }
    });
  };
}

}  // namespace

Kernel top_k(const sdk::Node& node) {
  return with_number_type(node.input(0), [&]<class T>(T) { return top_k_of<T>(node); });
}

}  // namespace tandem::reference
