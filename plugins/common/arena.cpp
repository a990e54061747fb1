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
  auto first = taken.begin();
  while (first != taken.end() && first->end < part.begin) ++first;
  auto last = first;
  for (; last != taken.end() && last->begin <= part.end; ++last)
    part = {std::min(part.begin, last->begin), std::max(part.end, last->end)};
  if (first == last) {
    taken.insert(first, part);
  } else {
    *first = part;
    taken.erase(first + 1, last);
  }
}

/// What is taken during which steps. They are grouped in chunks, so that placing a block visits
/// neither all the other blocks nor all the steps of a long life.
class Occupancy {
 public:
  explicit Occupancy(std::size_t steps)
      : at_step_(steps, &memory_),
        throughout_chunk_(steps / kChunk + 1, &memory_),
        within_chunk_(steps / kChunk + 1, &memory_) {}

  void place(Lifetime& block) {
    avoided_.clear();
    changed_.clear();
    for (std::size_t step = block.first; step <= block.last;) {
      const std::size_t chunk = step / kChunk;
      const std::size_t end = std::min((chunk + 1) * kChunk, block.last + 1);
      const bool is_whole = end - step == kChunk;
      avoided_.push_back(is_whole ? &within_chunk_[chunk] : &throughout_chunk_[chunk]);
      changed_.push_back(&within_chunk_[chunk]);
      if (is_whole) changed_.push_back(&throughout_chunk_[chunk]);
      for (; !is_whole && step < end; ++step) {
        avoided_.push_back(&at_step_[step]);
        changed_.push_back(&at_step_[step]);
      }
      step = end;
    }
    for (std::size_t before = SIZE_MAX; std::exchange(before, block.offset) != block.offset;) {
      for (const Intervals* taken : avoided_) {
        for (const Interval& part : *taken) {
          if (part.begin >= block.offset + block.size) break;
          block.offset = std::max(block.offset, part.end);
        }
      }
    }
    for (Intervals* taken : changed_) add(*taken, {block.offset, block.offset + block.size});
  }

 private:
  static constexpr std::size_t kChunk = 32;

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::vector<Intervals> at_step_;  ///< By the blocks that live in only a part of its chunk.
  std::pmr::vector<Intervals> throughout_chunk_;
  std::pmr::vector<Intervals> within_chunk_;
  std::vector<const Intervals*> avoided_;
  std::vector<Intervals*> changed_;
};

}  // namespace

std::size_t lay_out(std::span<Lifetime> blocks) {
  std::vector<Lifetime*> largest_first;
  largest_first.reserve(blocks.size());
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
