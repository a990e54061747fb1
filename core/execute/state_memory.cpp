#include "execute/state_memory.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "base/process.hpp"

namespace tandem::execute {

using partition::DevicePtr;

StateStore::BufferPtr StateStore::take(const DevicePtr& device, std::size_t bytes) {
  // Rounded up, so that a tensor which grows a little in each run fits an earlier one's buffer.
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 1);
  bytes = (bytes + step - 1) / step * step;
  if (const std::lock_guard lock(lending_); !spares_.empty()) {
    const auto found = std::ranges::find_if(spares_, [&](const BufferPtr& spare) {
      return spare->device == device && spare->bytes == bytes && spare->is_intact();
    });
    if (found != spares_.end()) {
      BufferPtr buffer = std::move(*found);
      spares_.erase(found);
      spare_bytes_ -= bytes;
      return buffer;
    }
  }
  return abandon_at_exit(std::make_shared<Buffer>(
      Buffer{device, device->failure_count(), bytes, device->allocate(bytes)}));
}

void StateStore::give_back(BufferPtr buffer) {
  constexpr std::size_t kMostSpares = 512;
  constexpr std::size_t kMostSpareBytes = std::size_t{32} << 20;
  if (buffer->bytes > kMostSpareBytes) return;
  const std::lock_guard lock(lending_);
  spare_bytes_ += spares_.emplace_back(std::move(buffer))->bytes;
  for (; spares_.size() > kMostSpares || spare_bytes_ > kMostSpareBytes; spares_.pop_front())
    spare_bytes_ -= spares_.front()->bytes;
}

void StateStore::perform(const DevicePtr& device,
                         const std::function<void(TandemQueue*)>& enqueue) {
  const std::lock_guard lock(performing_);
  Lane& lane = lanes_[device];
  try {
    if (!lane.queue || lane.failure_count != device->failure_count())
      lane = {device->failure_count(), device->create_queue()};
    enqueue(lane.queue.get());
    device->wait(lane.queue.get(), device->signal(lane.queue.get()));
  } catch (const backends::DeviceFailure& failure) {
    lane.queue.reset();
    device->note(failure);
    throw;
  } catch (...) {
    lane.queue.reset();
    throw;
  }
}

StateMemory::StateMemory(std::shared_ptr<StateStore> store, Tensor host, bool can_grow)
    : store_(std::move(store)),
      host_(std::move(host)),
      can_grow_(can_grow),
      filled_on_host_(can_grow ? 0 : host_.bytes().size()) {}

StateMemory::~StateMemory() {
  for (Copy& copy : copies_) store_->give_back(std::move(copy.buffer));
}

StateMemory::Copy& StateMemory::copy_on(const DevicePtr& device) {
  for (Copy& copy : copies_) {
    if (copy.buffer->device == device && copy.buffer->is_intact()) return copy;
  }
  return copies_.emplace_back(Copy{store_->take(device, host_.bytes().size())});
}

const StateMemory::Copy* StateMemory::find_holder(std::size_t bytes) const {
  const auto found = std::ranges::find_if(
      copies_, [&](const Copy& copy) { return copy.filled >= bytes && copy.buffer->is_intact(); });
  return found == copies_.end() ? nullptr : &*found;
}

bool StateMemory::is_lost(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  return filled_on_host_ < bytes && find_holder(bytes) == nullptr;
}

// A transfer starts at a buffer's first byte, so a later part goes by way of a spare one.

void StateMemory::download(std::size_t bytes) {
  if (filled_on_host_ >= bytes) return;
  if (!can_grow_) bytes = host().size();
  const Copy* holder = find_holder(bytes);
  if (holder == nullptr) fail("it was on a device that has failed");
  const DevicePtr& device = holder->buffer->device;
  const std::size_t first = filled_on_host_;
  StateStore::BufferPtr part = first == 0 ? holder->buffer : store_->take(device, bytes - first);
  store_->perform(device, [&](TandemQueue* queue) {
    if (first != 0)
      device->copy(queue, holder->buffer->handle.get(), first, part->handle.get(), 0,
                   bytes - first);
    device->read(queue, part->handle.get(), &host()[first], bytes - first);
  });
  if (first != 0) store_->give_back(std::move(part));
  store_->count_transfer(bytes - first);
  filled_on_host_ = bytes;
}

StateMemory::Copy& StateMemory::upload(const DevicePtr& device, std::size_t bytes) {
  Copy& copy = copy_on(device);
  if (copy.filled >= bytes) return copy;
  if (!can_grow_) bytes = host().size();
  download(bytes);
  const std::size_t first = copy.filled;
  StateStore::BufferPtr part = first == 0 ? copy.buffer : store_->take(device, bytes - first);
  store_->perform(device, [&](TandemQueue* queue) {
    device->write(queue, part->handle.get(), &host()[first], bytes - first);
    if (first != 0)
      device->copy(queue, part->handle.get(), 0, copy.buffer->handle.get(), first, bytes - first);
  });
  if (first != 0) store_->give_back(std::move(part));
  store_->count_transfer(bytes - first);
  copy.filled = bytes;
  return copy;
}

void StateMemory::fetch(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  download(bytes);
}

void StateMemory::bind_input(const partition::Partitioning& schedule, Binding& binding,
                             std::size_t bytes) {
  const auto crossing = schedule.crossings.find(binding.value);
  if (crossing == schedule.crossings.end()) return;
  const std::vector<partition::Residence>& residences = crossing->second.residences;
  const std::lock_guard lock(mutex_);
  // A device that cannot copy could not be given more of it later.
  const bool may_stay = !residences.empty() && holds_state(*residences[0].device) &&
                        (!can_grow_ || residences[0].device->copies_buffers());
  if (may_stay) binding.buffer = upload(residences[0].device, bytes).buffer->handle.get();
  if (!may_stay || residences[0].readers != crossing->second.readers) download(bytes);
}

void StateMemory::bind_output(const partition::Partitioning& schedule, Binding& binding) {
  const auto crossing = schedule.crossings.find(binding.value);
  if (crossing == schedule.crossings.end() || crossing->second.residences.empty()) return;
  const partition::Residence& residence = crossing->second.residences[0];
  if (schedule.is_upload(crossing->second, residence) ||
      residence.readers != crossing->second.readers || !holds_state(*residence.device))
    return;
  const std::lock_guard lock(mutex_);
  Copy& copy = copy_on(residence.device);
  copy.filled = std::exchange(filled_on_host_, 0);
  binding.buffer = copy.buffer->handle.get();
}

DevicePtr StateMemory::place_for_copies() {
  const std::lock_guard lock(mutex_);
  if (filled_on_host_ != 0 || copies_.empty()) return nullptr;
  const DevicePtr& device = copies_.front().buffer->device;
  return device->copies_buffers() ? device : nullptr;
}

void StateMemory::write(std::size_t offset, StateMemory& source, std::size_t bytes,
                        const DevicePtr& device) {
  if (bytes == 0) return;
  TandemBuffer* from = nullptr;
  if (const std::lock_guard lock(source.mutex_); device) {
    from = source.upload(device, bytes).buffer->handle.get();
  } else {
    source.download(bytes);
  }
  const std::lock_guard lock(mutex_);
  filled_on_host_ = std::min(filled_on_host_, offset);
  for (Copy& copy : copies_) copy.filled = std::min(copy.filled, offset);
  if (!device) {
    download(offset);
    std::copy_n(source.host().data(), bytes, &host()[offset]);
    filled_on_host_ = offset + bytes;
    return;
  }
  Copy& copy = upload(device, offset);
  store_->perform(device, [&](TandemQueue* queue) {
    device->copy(queue, from, 0, copy.buffer->handle.get(), offset, bytes);
  });
  copy.filled = offset + bytes;
}

}  // namespace tandem::execute
