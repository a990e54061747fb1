#include "runtime/state_tensor.hpp"

#include <algorithm>
#include <atomic>

#include "base/elements.hpp"

namespace tandem {
namespace {

/// Memory costs nothing until it is written, so a cache reserves its whole capacity, within reason.
std::size_t room_for(std::size_t bytes, std::size_t length, std::optional<std::int64_t> capacity) {
  constexpr std::size_t kLeastPositions = 256;
  constexpr std::size_t kMostReservedBytes = std::size_t{16} << 20;
  const std::size_t position_bytes = bytes / length;
  const std::size_t reserved = kMostReservedBytes / position_bytes;
  const std::size_t positions =
      capacity ? std::min(std::max(2 * length, reserved), static_cast<std::size_t>(*capacity))
               : std::max(2 * length, std::min(kLeastPositions, reserved));
  return positions * position_bytes;
}

/// If the device is full, the cache goes to the host. The next run then meets the lack of memory,
/// and can move its layers.
void write_where_it_fits(execute::StateMemory& target, std::size_t offset,
                         execute::StateMemory& source, std::size_t bytes,
                         const partition::DevicePtr& device) {
  try {
    target.write(offset, source, bytes, device);
  } catch (const backends::DeviceFailure& failure) {
    if (failure.status != TANDEM_OUT_OF_MEMORY) throw;
    target.write(offset, source, bytes, nullptr);
  }
}

}  // namespace

StateTensor::StateTensor(const Tensor& content, const std::shared_ptr<execute::StateStore>& store)
    : tensor_(content), memory_(std::make_shared<execute::StateMemory>(store, content)) {}

StateTensor::StateTensor(DataType type, const Shape& shape,
                         std::shared_ptr<execute::StateMemory> memory, Used used)
    : tensor_(type, shape, memory->host().first(byte_count(type, shape))),
      memory_(std::move(memory)),
      used_(std::move(used)) {}

StateTensor StateTensor::appended(const StateTensor& added, Shape shape, std::size_t axis,
                                  std::optional<std::int64_t> capacity) const {
  const DataType type = added.tensor_.type();
  const std::size_t kept = tensor_.bytes().size();
  const std::size_t bytes = kept + added.tensor_.bytes().size();
  if (bytes == 0) return {Tensor(type, std::move(shape)), memory_->store()};
  const partition::DevicePtr device = added.memory_->place_for_copies();
  std::shared_ptr<execute::StateMemory> memory = memory_;
  Used used = used_;
  std::size_t end = kept;
  if (!used || bytes > memory->host().size() || !used->compare_exchange_strong(end, bytes)) {
    const std::size_t room = room_for(bytes, shape[axis], capacity);
    const std::shared_ptr<std::byte> host = allocate_aligned(room);
    memory = std::make_shared<execute::StateMemory>(
        memory_->store(),
        Tensor(DataType::kUint8, {static_cast<std::int64_t>(room)}, {host.get(), room}, host),
        true);
    used = std::make_shared<std::atomic<std::size_t>>(bytes);
    write_where_it_fits(*memory, 0, *memory_, kept, device);
  }
  write_where_it_fits(*memory, kept, *added.memory_, bytes - kept, device);
  return {type, shape, std::move(memory), std::move(used)};
}

void StateTensor::reclaim_room() const {
  if (used_.use_count() != 1) return;
  // `use_count` orders nothing. Making a copy does: it follows the release of each earlier one.
  *Used(used_) = tensor_.bytes().size();
}

StateTensor StateTensor::part(const Shape& shape) const {
  return {Tensor(tensor_.type(), shape, memory_->host().first(byte_count(tensor_.type(), shape))),
          std::shared_ptr<execute::StateMemory>()};
}

StateTensor StateTensor::truncated(std::size_t axis, std::int64_t length,
                                   bool is_by_position) const {
  Shape kept_shape = shape();
  kept_shape[axis] = length;
  if (is_by_position) return {tensor_.type(), kept_shape, memory_, used_};
  Tensor kept(tensor_.type(), kept_shape);
  if (kept.bytes().empty()) return {kept, memory_->store()};
  const std::span<const std::byte> content = tensor_.bytes();
  memory_->fetch(content.size());
  const std::size_t rows = element_count({kept_shape.begin(), kept_shape.begin() + axis});
  const std::size_t row_bytes = kept.bytes().size() / rows;
  for (std::size_t row = 0; row < rows; ++row) {
    std::ranges::copy(content.subspan(row * (content.size() / rows), row_bytes),
                      kept.bytes().data() + row * row_bytes);
  }
  return {kept, memory_->store()};
}

}  // namespace tandem
