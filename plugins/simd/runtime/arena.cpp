#include "simd/runtime/arena.hpp"

#include <algorithm>
#include <cstdint>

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
  std::vector<const Slot*> by_position;
  size_t total = 0;
  for (Slot* slot : largest_first) {
    for (const Slot* other : by_position) {
      if (other->last_phase < slot->first_phase || slot->last_phase < other->first_phase) continue;
      if (slot->position + slot->floats <= other->position) break;
      slot->position = std::max(slot->position, other->position + other->floats);
    }
    by_position.insert(std::ranges::upper_bound(by_position, slot->position, {}, &Slot::position),
                       slot);
    total = std::max(total, slot->position + slot->floats);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    Buffer& buffer = schedule.buffers[i];
    if (buffer.kind == Buffer::Kind::kTemporary) buffer.position = slots[owners[i]].position;
  }
  return total;
}

}  // namespace tandem::simd
