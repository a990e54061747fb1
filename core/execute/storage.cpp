#include "execute/storage.hpp"

#include <algorithm>

#include "base/elements.hpp"

namespace tandem::execute {

using partition::kNone;
using partition::Route;

Storage::Storage(const partition::Partitioning& schedule, std::atomic<std::uint64_t>& bytes_copied)
    : schedule_(schedule),
      bytes_copied_(bytes_copied),
      host_slots_(schedule.slots.size()),
      device_slots_(schedule.slots.size()) {
  for (const partition::Slot& slot : schedule.slots) slot_bytes_.push_back(slot.bytes);
  for (const auto& [id, crossing] : schedule.crossings) {
    places_[id] = {&crossing, crossing.bytes, nullptr,
                   std::vector<Copy>(crossing.residences.size())};
  }
  settle();
}

bool Storage::grow_slots(const Place& place) {
  bool has_grown = false;
  const auto fit = [&](std::size_t slot) {
    if (slot == kNone || place.bytes <= slot_bytes_[slot]) return;
    // With some room to spare, so that slowly rising sizes do not allocate in every run.
    slot_bytes_[slot] = std::max(place.bytes, slot_bytes_[slot] + slot_bytes_[slot] / 8);
    host_slots_[slot].reset();
    device_slots_[slot].reset();
    has_grown = true;
  };
  fit(place.plan->host_slot);
  for (std::size_t i = 0; i < place.copies.size(); ++i) {
    if (!place.copies[i].is_lent) fit(place.plan->residences[i].slot);
  }
  return has_grown;
}

bool Storage::resize(const graph::Sizes& sizes) {
  bool has_grown = false;
  for (auto& [id, place] : places_) {
    place.bytes = element_size(place.plan->type);
    for (const graph::Dim& dim : place.plan->dims) place.bytes *= sizes[dim];
    // The caller may bring a buffer.
    if (!place.plan->is_callers) has_grown |= grow_slots(place);
  }
  has_grown ? settle() : line_up_pieces();
  return has_grown;
}

void Storage::settle() {
  for (std::size_t i = 0; i < schedule_.slots.size(); ++i) {
    const partition::Slot& slot = schedule_.slots[i];
    if (slot.device || host_slots_[i]) continue;
    if (slot.pinned_by) host_slots_[i] = slot.pinned_by->allocate_pinned(slot_bytes_[i]);
    if (!host_slots_[i]) host_slots_[i] = allocate_aligned(slot_bytes_[i]);
  }
  for (auto& [id, place] : places_) {
    const partition::Crossing& crossing = *place.plan;
    if (crossing.host_slot != kNone) place.host = host_slots_[crossing.host_slot].get();
    for (std::size_t i = 0; i < place.copies.size(); ++i) {
      const partition::Residence& residence = crossing.residences[i];
      // An import needs its slot only if the device declines the address.
      if (residence.route == Route::kImport || place.copies[i].is_lent) continue;
      if (!device_slots_[residence.slot]) place.copies[i].is_mapped = false;
      place.copies[i].buffer = slot_buffer(residence.slot);
    }
  }
  line_up_pieces();
}

void Storage::line_up_pieces() {
  for (const auto& [id, place] : places_) {
    auto* next = static_cast<std::byte*>(place.host);
    for (const graph::ValueId piece : place.plan->pieces) {
      places_.at(piece).host = next;
      next += places_.at(piece).bytes;
    }
  }
}

TandemBuffer* Storage::slot_buffer(std::size_t slot) {
  if (!device_slots_[slot]) {
    device_slots_[slot] = schedule_.slots[slot].device->allocate(slot_bytes_[slot]);
  }
  return device_slots_[slot].get();
}

bool Storage::try_import(Place& place, std::size_t residence, std::int32_t access) {
  const partition::Residence& where = place.plan->residences[residence];
  Copy& copy = place.copies[residence];
  if (where.route != Route::kImport || copy.is_lent) return false;
  copy.imported = where.device->import(place.host, place.bytes, access);
  copy.buffer = copy.imported ? copy.imported.get() : slot_buffer(where.slot);
  return copy.imported != nullptr;
}

bool Storage::map_uploads(const partition::DevicePtr& device, TandemQueue* queue) {
  bool has_mapped = false;
  for (auto& [id, place] : places_) {
    const std::size_t index = place.plan->residence_on(device);
    if (index == kNone) continue;
    const partition::Residence& where = place.plan->residences[index];
    Copy& copy = place.copies[index];
    if (where.route != Route::kMap || !schedule_.is_upload(*place.plan, where) || copy.is_mapped)
      continue;
    place.host = device->map(queue, copy.buffer, TANDEM_ACCESS_WRITE);
    has_mapped = copy.is_mapped = true;
  }
  return has_mapped;
}

void Storage::use_callers_memory(std::span<const Binding> bindings) {
  bool is_unsettled = false;
  for (const Binding& binding : bindings) {
    const auto found = places_.find(binding.value);
    if (found == places_.end()) continue;
    Place& place = found->second;
    place.host = binding.address;
    if (place.copies.empty()) continue;
    Copy& first = place.copies[0];
    is_unsettled |= first.is_lent && binding.buffer == nullptr;
    first.is_lent = binding.buffer != nullptr;
    if (first.is_lent) first.buffer = binding.buffer;
    is_unsettled |= grow_slots(place);
  }
  if (is_unsettled) settle();
}

void Storage::upload(graph::ValueId value, std::size_t residence, TandemQueue* queue) {
  Place& place = places_.at(value);
  const partition::Residence& where = place.plan->residences[residence];
  Copy& copy = place.copies[residence];
  if (where.route == Route::kMap) {
    where.device->unmap(queue, copy.buffer);
    copy.readers_to_come = where.readers.size();
  } else if (!copy.is_lent && !try_import(place, residence, TANDEM_ACCESS_READ)) {
    where.device->write(queue, copy.buffer, place.host, place.bytes);
    bytes_copied_ += place.bytes;
  }
}

void Storage::before_run(const partition::Partition& partition, TandemQueue* queue,
                         std::vector<TandemBuffer*>& inputs, std::vector<TandemBuffer*>& outputs) {
  const auto buffer_of = [&](const Place& place) {
    const std::size_t index = place.plan->residence_on(partition.device);
    return index == kNone ? static_cast<TandemBuffer*>(place.host) : place.copies[index].buffer;
  };
  inputs.clear();
  outputs.clear();
  for (const graph::ValueId id : partition.edge.inputs) inputs.push_back(buffer_of(places_.at(id)));
  for (const graph::ValueId id : partition.edge.outputs) {
    Place& place = places_.at(id);
    if (const std::size_t index = place.plan->residence_on(partition.device); index != kNone) {
      Copy& copy = place.copies[index];
      if (copy.is_mapped) partition.device->unmap(queue, copy.buffer);
      try_import(place, index, TANDEM_ACCESS_WRITE);
    }
    outputs.push_back(buffer_of(place));
  }
}

void Storage::after_run(const partition::Partition& partition, TandemQueue* queue) {
  const backends::Device& device = *partition.device;
  if (device.has_host_memory()) return;
  for (const graph::ValueId id : partition.edge.outputs) {
    Place& place = places_.at(id);
    const std::size_t index = place.plan->residence_on(partition.device);
    Copy& copy = place.copies[index];
    const Route route = place.plan->residences[index].route;
    if (route == Route::kMap) {
      place.host = device.map(queue, copy.buffer, TANDEM_ACCESS_READ);
      copy.is_mapped = true;
    } else if (copy.imported) {
      device.map(queue, copy.buffer, TANDEM_ACCESS_READ);
    } else if (route != Route::kStay && !copy.is_lent) {
      device.read(queue, copy.buffer, place.host, place.bytes);
      bytes_copied_ += place.bytes;
    }
  }
  // The last reader of an unmapped input gives it back to the host for the next request.
  for (const graph::ValueId id : partition.edge.inputs) {
    Place& place = places_.at(id);
    Copy& copy = place.copies[place.plan->residence_on(partition.device)];
    if (copy.readers_to_come == 0) continue;
    if (--copy.readers_to_come == 0) {
      place.host = device.map(queue, copy.buffer, TANDEM_ACCESS_WRITE);
    }
  }
}

void Storage::release_imports() {
  for (auto& [id, place] : places_) {
    for (Copy& copy : place.copies) copy.imported.reset();
  }
}

}  // namespace tandem::execute
