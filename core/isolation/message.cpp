#include "isolation/message.hpp"

#include <algorithm>
#include <string>
#include <tandem/sdk/failure.hpp>

namespace tandem::isolation {
namespace {

/// So that every item can be used where it lies.
std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

[[noreturn]] void reject_message() {
  throw sdk::Failure(TANDEM_DEVICE_LOST, "the plugin's process sent a damaged message");
}

}  // namespace

void Message::append(std::span<const std::byte> content) {
  bytes.insert(bytes.end(), content.begin(), content.end());
  bytes.resize(padded(bytes.size()));
}

const std::byte* Message::take(std::size_t count, std::size_t item_bytes) {
  if (count > (bytes.size() - position_) / item_bytes) reject_message();
  const std::byte* start = bytes.data() + position_;
  position_ = std::min(position_ + padded(count * item_bytes), bytes.size());
  return start;
}

void Message::put_text(std::string_view text) {
  put_array(std::string(text).c_str(), text.size() + 1);
}

const char* Message::get_text() {
  const std::span text = get_array<char>();
  if (text.empty() || text.back() != '\0') reject_message();
  return text.data();
}

}  // namespace tandem::isolation
