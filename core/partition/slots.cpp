// Memory for the values between partitions. Partitions overlap, so one linear order says nothing
// about lifetimes: a slot passes to a new value only if all who used the old one precede the new
// one's writer in the partition graph.

#include <algorithm>
#include <boost/dynamic_bitset.hpp>
#include <map>
#include <tuple>
#include <utility>

#include "partition/schedule.hpp"

namespace tandem::partition {
namespace {

// Keeps a graph with thousands of parallel branches from taking quadratic time.
constexpr std::size_t kMostSlotsTried = 64;

class SlotPlanner {
 public:
  explicit SlotPlanner(Partitioning& schedule)
      : crossings_(schedule.crossings),
        slots_(schedule.slots),
        left_after_(schedule.partitions.size()) {
    for (const Partition& partition : schedule.partitions) {
      boost::dynamic_bitset<> before(schedule.partitions.size());
      for (const std::size_t source : partition.after) (before |= ancestors_[source]).set(source);
      ancestors_.push_back(std::move(before));
    }
    for (auto& [id, crossing] : schedule.crossings) {
      for (const graph::ValueId piece : crossing.pieces)
        joins_of_[&crossings_.at(piece)].push_back(&crossing);
    }
  }

  void place(Crossing& crossing) {
    bool needs_host_slot = !crossing.is_callers;
    bool is_imported = false;
    for (Residence& residence : crossing.residences) {
      // A mapped buffer keeps its state from run to run, so it serves one value.
      residence.slot = take(crossing, residence.device,
                            residence.route == Route::kCopy || residence.route == Route::kStay);
      needs_host_slot &= residence.route != Route::kStay && residence.route != Route::kMap;
      is_imported |= residence.route == Route::kImport;
    }
    if (!needs_host_slot) return;
    // An import lasts until the request ends.
    const auto joins = joins_of_.find(&crossing);
    crossing.host_slot =
        joins == joins_of_.end() ? take(crossing, nullptr, !is_imported) : slot_of(joins->second);
    if (DevicePtr device = crossing.pinning_device())
      slots_[crossing.host_slot].pinned_by = std::move(device);
  }

  /// Call it for each partition in turn, after placing its outputs.
  void pass(std::size_t partition) {
    for (const Tenancy& left : left_after_[partition])
      vacant_[slots_[left.slot].device].push_back(left);
  }

 private:
  struct Tenancy {
    std::size_t slot = kNone;
    const Crossing* value = nullptr;
  };

  /// The results of Concats of the same pieces are one block, which the first piece takes.
  std::size_t slot_of(const std::vector<Crossing*>& joins) {
    const std::size_t slot =
        joins[0]->host_slot != kNone ? joins[0]->host_slot : take(*joins[0], nullptr, true);
    for (Crossing* join : joins) join->host_slot = slot;
    return slot;
  }

  /// An upload is known to be over only when a partition that reads it is, so every reader counts,
  /// on whatever device.
  bool is_over_before(const Crossing& old, const Crossing& next) const {
    if (next.producer == kNone) return false;
    if (!next.pieces.empty()) {
      return std::ranges::all_of(
          next.pieces, [&](graph::ValueId id) { return is_over_before(old, crossings_.at(id)); });
    }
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
    std::vector<Tenancy>& vacant = vacant_[device];
    auto chosen = vacant.end();
    const std::size_t tried = shared ? std::min(vacant.size(), kMostSlotsTried) : 0;
    for (auto next = vacant.end() - tried; next != vacant.end(); ++next) {
      if (!is_over_before(*next->value, crossing)) continue;
      if (chosen == vacant.end() || misfit(next->slot) < misfit(chosen->slot)) chosen = next;
    }
    std::size_t best = slots_.size();
    if (chosen == vacant.end()) {
      slots_.push_back({device});
    } else {
      best = chosen->slot;
      vacant.erase(chosen);
    }
    slots_[best].bytes = std::max(slots_[best].bytes, crossing.bytes);
    const std::size_t last_user =
        crossing.readers.empty() ? crossing.producer : crossing.readers.back();
    if (shared) left_after_[last_user].push_back({best, &crossing});
    return best;
  }

  const std::map<graph::ValueId, Crossing>& crossings_;
  std::map<const Crossing*, std::vector<Crossing*>> joins_of_;
  std::vector<Slot>& slots_;
  std::vector<boost::dynamic_bitset<>> ancestors_;
  /// By the last partition that uses the value.
  std::vector<std::vector<Tenancy>> left_after_;
  /// Those whose users all come earlier in the list of partitions, the latest last.
  std::map<DevicePtr, std::vector<Tenancy>> vacant_;
};

}  // namespace

void assign_slots(Partitioning& schedule) {
  SlotPlanner planner(schedule);
  for (auto& [id, crossing] : schedule.crossings) {
    if (crossing.producer == kNone) planner.place(crossing);
  }
  for (std::size_t index = 0; const Partition& partition : schedule.partitions) {
    for (const graph::ValueId id : partition.edge.outputs) planner.place(schedule.crossings.at(id));
    planner.pass(index++);
  }
}

}  // namespace tandem::partition
