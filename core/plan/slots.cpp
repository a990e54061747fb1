// Memory for the values between partitions. Partitions overlap, so one linear order says nothing
// about lifetimes: a slot passes to a new value only if all who used the old one precede the new
// one's writer in the partition graph.

#include <algorithm>
#include <boost/dynamic_bitset.hpp>
#include <tuple>

#include "plan/schedule.hpp"

namespace tandem::plan {
namespace {

class SlotPlanner {
 public:
  explicit SlotPlanner(Schedule& schedule) : slots_(schedule.slots) {
    for (const Partition& partition : schedule.partitions) {
      boost::dynamic_bitset<> before(schedule.partitions.size());
      for (const std::size_t source : partition.after) (before |= ancestors_[source]).set(source);
      ancestors_.push_back(std::move(before));
    }
  }

  void place(Crossing& crossing) {
    bool needs_host_slot = !crossing.is_callers;
    bool is_imported = false;
    DevicePtr copied_by;
    for (Residence& residence : crossing.residences) {
      // A mapped buffer keeps its state from run to run, so it serves one value.
      residence.slot = take(crossing, residence.device,
                            residence.route == Route::kCopy || residence.route == Route::kStay);
      needs_host_slot &= residence.route != Route::kStay && residence.route != Route::kMap;
      is_imported |= residence.route == Route::kImport;
      if (residence.route == Route::kCopy) copied_by = residence.device;
    }
    if (!needs_host_slot) return;
    // An import lasts until the request ends.
    crossing.host_slot = take(crossing, nullptr, !is_imported);
    if (copied_by) slots_[crossing.host_slot].copied_by = copied_by;
  }

 private:
  /// An upload is known to be over only when a partition that reads it is, so every reader counts,
  /// on whatever device.
  bool is_over_before(const Crossing& old, const Crossing& next) const {
    if (next.producer == kNone) return false;
    const auto precedes = [&](std::size_t user) { return ancestors_[next.producer].test(user); };
    return (old.producer == kNone || precedes(old.producer)) &&
           std::ranges::all_of(old.readers, precedes);
  }

  std::size_t take(const Crossing& crossing, const DevicePtr& device, bool shared) {
    // The smallest slot that is large enough, or else the largest.
    const auto misfit = [&](std::size_t slot) {
      const std::size_t bytes = slots_[slot].bytes;
      return bytes >= crossing.bytes ? std::tuple(0, bytes) : std::tuple(1, crossing.bytes - bytes);
    };
    std::size_t best = kNone;
    for (const auto& [slot, occupant] : occupants_) {
      if (!shared || slots_[slot].device != device || !is_over_before(*occupant, crossing))
        continue;
      if (best == kNone || misfit(slot) < misfit(best)) best = slot;
    }
    if (best == kNone) {
      best = slots_.size();
      slots_.push_back({device});
    }
    slots_[best].bytes = std::max(slots_[best].bytes, crossing.bytes);
    if (shared) occupants_[best] = &crossing;
    return best;
  }

  std::vector<Slot>& slots_;
  std::vector<boost::dynamic_bitset<>> ancestors_;
  std::map<std::size_t, const Crossing*> occupants_;
};

}  // namespace

void assign_slots(Schedule& schedule) {
  SlotPlanner planner(schedule);
  for (auto& [id, crossing] : schedule.crossings) {
    if (crossing.producer == kNone) planner.place(crossing);
  }
  for (const Partition& partition : schedule.partitions) {
    for (const graph::ValueId id : partition.edge.outputs) planner.place(schedule.crossings.at(id));
  }
}

}  // namespace tandem::plan
