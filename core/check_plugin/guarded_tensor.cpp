#include "check_plugin/guarded_tensor.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/elements.hpp"
#include "base/fail.hpp"

namespace tandem::check {
namespace {

constexpr std::size_t kGuardBytes = 4096;

// As floats, three different NaNs: one that is read by mistake spoils the result, and one that is
// copied elsewhere still shows.
using Pattern = std::array<unsigned char, 4>;
constexpr Pattern kPoison{0xA5, 0x5A, 0xE1, 0x7F};
constexpr Pattern kInputGuard{0xC3, 0xB2, 0xD1, 0x7F};
constexpr Pattern kOutputGuard{0x96, 0x69, 0xC7, 0xFF};

void fill(std::span<std::byte> bytes, const Pattern& pattern) {
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::byte{pattern[i % 4]};
}

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

/// Whole pages, followed by one that cannot be touched.
std::shared_ptr<std::byte> map_fenced(std::size_t bytes) {
  const std::size_t total = bytes + page_size();
  void* address = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED || mprotect(address, bytes, PROT_READ | PROT_WRITE) != 0) {
    fail("cannot map {} bytes: {}", total, std::strerror(errno));
  }
  return {static_cast<std::byte*>(address), [total](std::byte* pages) { munmap(pages, total); }};
}

/// Transposes each of the matrices, `rows` high, that fill an image's place in `from`.
void transpose_images(std::span<const std::byte> from, std::span<std::byte> to, const Shape& shape,
                      std::size_t rows) {
  const std::size_t image = shape[1] * shape[2] * shape[3];
  const std::size_t size = from.size() / image / shape[0];
  const std::size_t columns = image / rows;
  for (std::size_t first = 0; first * size < from.size(); first += image) {
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t column = 0; column < columns; ++column) {
        std::memcpy(&to[(first + column * rows + row) * size],
                    &from[(first + row * columns + column) * size], size);
      }
    }
  }
}

}  // namespace

bool is_poison(std::span<const std::byte> bytes, std::size_t offset) {
  return std::ranges::all_of(
      bytes, [&](std::byte byte) { return byte == std::byte{kPoison[offset++ % 4]}; });
}

void finish(const backends::Device& device, TandemQueue* queue) {
  if (queue != nullptr) device.wait(queue, device.signal(queue));
}

GuardedTensor::GuardedTensor(backends::Device& device, Route route, Role role,
                             const Tensor& content, bool channels_last)
    : device_(&device),
      route_(route),
      role_(role),
      type_(content.type()),
      shape_(content.shape()),
      channels_last_(channels_last),
      bytes_(content.bytes().size()) {
  const bool is_input = role == Role::kInput;
  const std::size_t page = page_size();
  const std::size_t total = (bytes_ + kGuardBytes) / page * page + 3 * page;
  pages_ = map_fenced(total);
  start_ = page;
  if (device.has_host_memory() && route == Route::kMisaligned) start_ += element_size(type_);
  if (device.has_host_memory() && route == Route::kFenced && is_input) start_ = total - bytes_;
  memory_ = {pages_.get(), std::min(total, start_ + bytes_ + kGuardBytes)};

  fill(memory_, is_input ? kInputGuard : kOutputGuard);
  if (!is_input) {
    fill(data(), kPoison);
  } else if (channels_last) {
    transpose_images(content.bytes(), data(), shape_, shape_[1]);
  } else {
    std::ranges::copy(content.bytes(), data().begin());
  }
  before_.assign(memory_.begin(), memory_.end());

  if (route == Route::kImported) {
    buffer_ =
        device.import(data().data(), bytes_, is_input ? TANDEM_ACCESS_READ : TANDEM_ACCESS_WRITE);
  } else if (!device.has_host_memory()) {
    buffer_ = device.allocate(buffer_part().size());
  }
}

TandemBuffer* GuardedTensor::buffer() const {
  return device_->has_host_memory() ? reinterpret_cast<TandemBuffer*>(data().data())
                                    : buffer_.get();
}

bool GuardedTensor::is_mapped() const {
  return route_ == Route::kFenced && device_->info().memory == TANDEM_MEMORY_SHARED;
}

void GuardedTensor::send(TandemQueue* queue) {
  if (device_->has_host_memory() || route_ == Route::kImported) return;
  if (is_mapped()) {
    void* address = device_->map(queue, buffer(), TANDEM_ACCESS_WRITE);
    finish(*device_, queue);
    std::memcpy(address, buffer_part().data(), buffer_part().size());
    device_->unmap(queue, buffer());
  } else {
    device_->write(queue, buffer(), buffer_part().data(), buffer_part().size());
  }
  finish(*device_, queue);
}

Tensor GuardedTensor::fetch(TandemQueue* queue) {
  if (is_mapped() || (route_ == Route::kImported && role_ == Role::kOutput)) {
    const void* address = device_->map(queue, buffer(), TANDEM_ACCESS_READ);
    finish(*device_, queue);
    if (is_mapped()) std::memcpy(buffer_part().data(), address, buffer_part().size());
    device_->unmap(queue, buffer());
  } else if (!device_->has_host_memory() && route_ != Route::kImported) {
    device_->read(queue, buffer(), buffer_part().data(), buffer_part().size());
  }
  finish(*device_, queue);
  check_guards();

  Tensor dense(type_, shape_);
  if (channels_last_) {
    transpose_images(data(), dense.bytes(), shape_, shape_[2] * shape_[3]);
  } else {
    std::ranges::copy(data(), dense.bytes().begin());
  }
  return dense;
}

void GuardedTensor::check_guards() const {
  const auto first_change = [&](std::size_t from) {
    const auto changed =
        std::mismatch(memory_.begin() + from, memory_.end(), before_.begin() + from);
    return static_cast<std::size_t>(changed.first - memory_.begin());
  };
  const std::size_t end = start_ + bytes_;
  if (const std::size_t at = first_change(0); at < start_) {
    fail("write out of bounds, at {} bytes before the tensor's start", start_ - at);
  } else if (at < end && role_ == Role::kInput) {
    fail("the plugin changed this input, at byte {}", at - start_);
  }
  if (const std::size_t at = first_change(end); at < memory_.size()) {
    fail("write out of bounds, at byte {} of a tensor of {} bytes", at - start_, bytes_);
  }
}

}  // namespace tandem::check
