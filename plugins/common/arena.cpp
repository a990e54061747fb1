#include <bit>
#include <memory_resource>
#include <tandem/common/arena.hpp>
#include <utility>
#include <vector>

namespace tandem::common {
namespace {

struct Interval {
  std::size_t begin;
  std::size_t end;
};

/// Parts of the arena, in order, with those that touch joined into one.
using Intervals = std::pmr::vector<Interval>;

void add(Intervals& taken, Interval part) {
  const auto first = std::ranges::lower_bound(taken, part.begin, {}, &Interval::end);
  const auto last = std::ranges::upper_bound(taken, part.end, {}, &Interval::begin);
  if (first == last) {
    taken.insert(first, part);
    return;
  }
  *first = {std::min(part.begin, first->begin), std::max(part.end, std::prev(last)->end)};
  taken.erase(std::next(first), last);
}

/// Raises the block's offset until it overlaps nothing in `taken`.
void avoid(const Intervals& taken, Lifetime& block) {
  auto next = std::ranges::upper_bound(taken, block.offset, {}, &Interval::end);
  for (; next != taken.end() && next->begin < block.offset + block.size; ++next)
    block.offset = next->end;
}

/// What is taken during which steps. It is a segment tree over the steps, so that placing a block
/// does not visit all the others.
class Occupancy {
 public:
  explicit Occupancy(std::size_t steps)
      : leaves_(std::bit_ceil(steps)),
        throughout_(2 * leaves_, &memory_),
        at_some_time_(2 * leaves_, &memory_) {}

  void place(Lifetime& block) {
    within_.clear();
    across_.clear();
    visit(block, 1, {0, leaves_});
    for (std::size_t before = SIZE_MAX; std::exchange(before, block.offset) != block.offset;) {
      for (const std::size_t node : within_) avoid(at_some_time_[node], block);
      for (const std::size_t node : across_) avoid(throughout_[node], block);
    }
    const Interval taken{block.offset, block.offset + block.size};
    for (const std::size_t node : within_) {
      add(throughout_[node], taken);
      add(at_some_time_[node], taken);
    }
    for (const std::size_t node : across_) add(at_some_time_[node], taken);
  }

 private:
  /// Finds the highest nodes that lie within the block's life, and the nodes above them.
  void visit(const Lifetime& block, std::size_t node, Interval steps) {
    if (steps.end <= block.first || block.last < steps.begin) return;
    if (block.first <= steps.begin && steps.end <= block.last + 1) {
      within_.push_back(node);
      return;
    }
    across_.push_back(node);
    const std::size_t middle = (steps.begin + steps.end) / 2;
    visit(block, 2 * node, {steps.begin, middle});
    visit(block, 2 * node + 1, {middle, steps.end});
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::size_t leaves_;
  std::pmr::vector<Intervals> throughout_;
  std::pmr::vector<Intervals> at_some_time_;
  std::vector<std::size_t> within_;
  std::vector<std::size_t> across_;
};

}  // namespace

std::size_t lay_out(std::span<Lifetime> blocks) {
  std::vector<Lifetime*> largest_first;
  std::size_t steps = 0;
  for (Lifetime& block : blocks) {
    block.offset = 0;
    if (block.size == 0 || block.first > block.last) continue;
    largest_first.push_back(&block);
    steps = std::max(steps, block.last + 1);
  }
  std::ranges::stable_sort(largest_first, std::greater{}, &Lifetime::size);
  Occupancy occupancy(steps);
  std::size_t total = 0;
  for (Lifetime* block : largest_first) {
    occupancy.place(*block);
    total = std::max(total, block->offset + block->size);
  }
  return total;
}

}  // namespace tandem::common
