#include "formats/tflite/inline_weights.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace tandem::tflite {
namespace {

/// Follows a flatbuffer's offsets through a file. The position 0 stands for whatever is absent or
/// outside the file.
class OffsetFollower {
 public:
  explicit OffsetFollower(const InputFile& file) : file_(file) {}

  template <class T>
  T number_at(std::uint64_t position) {
    T number = 0;
    if (position % sizeof number != 0 || position >= file_.size()) return 0;
    const std::uint64_t start = position / kBlockBytes * kBlockBytes;
    const auto [block, is_new] = blocks_.try_emplace(start);
    if (is_new)
      file_.read(start, {block->second.data(), std::min(kBlockBytes, file_.size() - start)});
    std::memcpy(&number, &block->second[position - start], sizeof number);
    return number;
  }
  std::uint64_t follow(std::uint64_t position) {
    return position + number_at<std::uint32_t>(position);
  }
  /// The list in a table's field, which is counted from 0 in the schema's order.
  std::uint64_t list_in(std::uint64_t table, std::uint64_t field) {
    const std::uint64_t vtable = table - number_at<std::int32_t>(table);
    const std::uint64_t slot = 2 * (field + 2);
    if (slot >= number_at<std::uint16_t>(vtable)) return 0;
    const std::uint64_t offset = number_at<std::uint16_t>(vtable + slot);
    return offset == 0 ? 0 : follow(table + offset);
  }
  std::uint64_t length_of(std::uint64_t list) {
    return list == 0 ? 0 : number_at<std::uint32_t>(list);
  }

 private:
  static constexpr std::uint64_t kBlockBytes = 1024;

  const InputFile& file_;
  std::map<std::uint64_t, std::array<std::byte, kBlockBytes>> blocks_;
};

}  // namespace

InlineWeights::InlineWeights(const InputFile& file) : file_(file) {
  constexpr std::uint64_t kModelBuffers = 4;
  constexpr std::uint64_t kBufferData = 0;
  constexpr std::uint64_t kOffsetBytes = 4;
  // It pays only where the buffers are large, which also bounds the work for a damaged count.
  constexpr std::uint64_t kLeastMeanBytes = 2 << 10;
  constexpr std::uint64_t kLeastBytes = 8 << 10;
  OffsetFollower offsets(file);
  const std::uint64_t buffers = offsets.list_in(offsets.follow(0), kModelBuffers);
  const std::uint64_t count = offsets.length_of(buffers);
  if (count * kLeastMeanBytes > file.size()) return;
  for (std::uint64_t i = 1; i <= count; ++i) {
    const std::uint64_t data =
        offsets.list_in(offsets.follow(buffers + i * kOffsetBytes), kBufferData);
    if (const std::uint64_t bytes = offsets.length_of(data); bytes >= kLeastBytes)
      ends_by_start_[data + kOffsetBytes] = data + kOffsetBytes + bytes;
  }
}

void InlineWeights::read_around(std::uint64_t offset, std::span<std::byte> destination) const {
  const std::uint64_t end = offset + destination.size();
  std::uint64_t next = offset;
  const auto read_up_to = [&](std::uint64_t stop) {
    if (next < stop) file_.read(next, destination.subspan(next - offset, stop - next));
  };
  for (const auto& [first, last] : ends_by_start_) {
    read_up_to(std::min(first, end));
    next = std::max(next, last);
  }
  read_up_to(end);
}

}  // namespace tandem::tflite
