#include "simd/runtime/arena.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "simd/runtime/memory.hpp"

namespace tandem::simd {
namespace {

/// Memory for one buffer, and for those that take it over in place.
struct Slot {
  size_t first_phase = SIZE_MAX;
  size_t last_phase = 0;
  size_t floats = 0;
  size_t position = 0;
};

std::vector<Slot> slots_by_buffer(const Schedule& schedule) {
  std::vector<Slot> slots(schedule.buffers.size());
  for (size_t i = 0; i < schedule.phases.size(); ++i) {
    for (const auto* places : {&schedule.phases[i].reads, &schedule.phases[i].writes}) {
      for (const Place place : *places) {
        const Buffer& buffer = schedule.buffers[place.buffer];
        if (buffer.kind != Buffer::Kind::kTemporary) continue;
        Slot& slot = slots[place.buffer];
        slot = {std::min(slot.first_phase, i), i, round_up(buffer.floats, kCacheLineFloats)};
      }
    }
  }
  return slots;
}

/// Returns the slot that each buffer ends up in.
Dims merge_in_place(const Schedule& schedule, std::vector<Slot>& slots) {
  Dims owners = dense_order(slots.size());
  for (size_t i = 0; i < schedule.phases.size(); ++i) {
    if (!schedule.phases[i].in_place) continue;
    const auto [written, read] = *schedule.phases[i].in_place;
    Slot& heir = slots[written];
    Slot& slot = slots[owners[read]];
    if (heir.first_phase != i || slot.last_phase != i || slot.floats != heir.floats) continue;
    slot.last_phase = heir.last_phase;
    heir = {};
    owners[written] = owners[read];
  }
  return owners;
}

/// Ranges of the arena, in order, with those that touch joined into one.
class Ranges {
 public:
  void add(Range range) {
    const auto first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
    const auto last = std::ranges::upper_bound(ranges_, range.end, {}, &Range::begin);
    if (first == last) {
      ranges_.insert(first, range);
      return;
    }
    *first = {std::min(range.begin, first->begin), std::max(range.end, std::prev(last)->end)};
    ranges_.erase(std::next(first), last);
  }

  /// The lowest place from `position` on where `floats` fit.
  size_t first_fit(size_t position, size_t floats) const {
    auto next = std::ranges::upper_bound(ranges_, position, {}, &Range::end);
    for (; next != ranges_.end() && next->begin < position + floats; ++next) position = next->end;
    return position;
  }

 private:
  std::vector<Range> ranges_;
};

/// What is taken during which phases. It is a segment tree over the phases, so that placing a slot
/// does not visit all the others.
class Occupancy {
 public:
  explicit Occupancy(size_t phases)
      : leaves_(std::bit_ceil(phases)), throughout_(2 * leaves_), at_some_time_(2 * leaves_) {}

  /// Gives the slot the lowest position that is free in all its phases.
  void place(Slot& slot) {
    within_.clear();
    across_.clear();
    visit(slot, 1, {0, leaves_});
    for (size_t before = SIZE_MAX; std::exchange(before, slot.position) != slot.position;) {
      for (const size_t node : within_)
        slot.position = at_some_time_[node].first_fit(slot.position, slot.floats);
      for (const size_t node : across_)
        slot.position = throughout_[node].first_fit(slot.position, slot.floats);
    }
    const Range taken{slot.position, slot.position + slot.floats};
    for (const size_t node : within_) {
      throughout_[node].add(taken);
      at_some_time_[node].add(taken);
    }
    for (const size_t node : across_) at_some_time_[node].add(taken);
  }

 private:
  /// Finds the highest nodes that lie within the slot's life, and the nodes above them.
  void visit(const Slot& slot, size_t node, Range phases) {
    if (phases.end <= slot.first_phase || slot.last_phase < phases.begin) return;
    if (slot.first_phase <= phases.begin && phases.end <= slot.last_phase + 1) {
      within_.push_back(node);
      return;
    }
    across_.push_back(node);
    const size_t middle = phases.begin + phases.size() / 2;
    visit(slot, 2 * node, {phases.begin, middle});
    visit(slot, 2 * node + 1, {middle, phases.end});
  }

  size_t leaves_;
  std::vector<Ranges> throughout_;
  std::vector<Ranges> at_some_time_;
  Dims within_;
  Dims across_;
};

}  // namespace

size_t plan_arena(Schedule& schedule) {
  std::vector<Slot> slots = slots_by_buffer(schedule);
  const Dims owners = merge_in_place(schedule, slots);

  std::vector<Slot*> largest_first;
  for (Slot& slot : slots) {
    if (slot.floats != 0) largest_first.push_back(&slot);
  }
  std::ranges::sort(largest_first, [](const Slot* a, const Slot* b) {
    return a->floats != b->floats ? a->floats > b->floats : a < b;
  });
  Occupancy occupancy(schedule.phases.size());
  size_t total = 0;
  for (Slot* slot : largest_first) {
    occupancy.place(*slot);
    total = std::max(total, slot->position + slot->floats);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    Buffer& buffer = schedule.buffers[i];
    if (buffer.kind == Buffer::Kind::kTemporary) buffer.position = slots[owners[i]].position;
  }
  return total;
}

}  // namespace tandem::simd
