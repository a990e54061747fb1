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

}  // namespace

/// Each cache in it is a run of its first bytes.
struct StateTensor::Block {
  Block(std::size_t all_bytes, std::size_t used_bytes)
      : memory(allocate_aligned(all_bytes)), room(all_bytes), used(used_bytes) {}

  std::shared_ptr<std::byte> memory;
  std::size_t room;
  std::atomic<std::size_t> used;  ///< Only a cache that ends here may grow.
};

StateTensor::StateTensor(DataType type, const Shape& shape, std::shared_ptr<Block> block)
    : content_(type, shape, {block->memory.get(), byte_count(type, shape)}),
      block_(std::move(block)) {}

StateTensor StateTensor::appended(const Tensor& added, Shape shape, std::size_t axis,
                                  std::optional<std::int64_t> capacity) const {
  const std::span<const std::byte> kept = content_.bytes();
  const std::size_t bytes = kept.size() + added.bytes().size();
  if (bytes == 0) return StateTensor(Tensor(content_.type(), std::move(shape)));
  std::shared_ptr<Block> block = block_;
  std::size_t end = kept.size();
  if (!block || bytes > block->room || !block->used.compare_exchange_strong(end, bytes)) {
    block = std::make_shared<Block>(room_for(bytes, shape[axis], capacity), bytes);
    std::ranges::copy(kept, block->memory.get());
  }
  std::ranges::copy(added.bytes(), block->memory.get() + kept.size());
  return {content_.type(), shape, std::move(block)};
}

void StateTensor::reclaim_room() const {
  if (block_.use_count() != 1) return;
  // `use_count` orders nothing. Making a copy does: it follows the release of each earlier one.
  std::shared_ptr<Block>(block_)->used = content_.bytes().size();
}

StateTensor StateTensor::truncated(std::size_t axis, std::int64_t length,
                                   bool is_by_position) const {
  Shape shape = content_.shape();
  shape[axis] = length;
  if (block_) return {content_.type(), shape, block_};
  Tensor kept(content_.type(), shape);
  if (kept.bytes().empty()) return StateTensor(kept);
  const std::size_t rows =
      is_by_position ? 1 : element_count({shape.begin(), shape.begin() + axis});
  const std::size_t row_bytes = kept.bytes().size() / rows;
  for (std::size_t row = 0; row < rows; ++row) {
    std::ranges::copy(content_.bytes().subspan(row * (content_.bytes().size() / rows), row_bytes),
                      kept.bytes().data() + row * row_bytes);
  }
  return StateTensor(kept);
}

}  // namespace tandem
