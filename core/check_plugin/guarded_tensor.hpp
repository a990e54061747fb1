// A tensor handed to a plugin between guard regions, so that a stray access shows.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <tandem/tensor.hpp>
#include <vector>

#include "backends/device.hpp"

namespace tandem::check {

/// How a tensor reaches the device.
enum class Route {
  kAligned,  ///< As the runtime does it: aligned host memory, or `write` and `read`.
  /// On host memory, aligned only to the element type; otherwise as kAligned.
  kMisaligned,
  /// On host memory, an input ends at an unreadable page; shared memory is mapped.
  kFenced,
  kImported,  ///< For shared memory.
};

/// Whether these bytes, `offset` into an output, hold what it was filled with before the run.
bool is_poison(std::span<const std::byte> bytes, std::size_t offset);

class GuardedTensor {
 public:
  enum class Role { kInput, kOutput };

  /// An input holds `content`; an output has only its type and shape.
  GuardedTensor(backends::Device& device, Route route, Role role, const Tensor& content,
                bool channels_last);

  TandemBuffer* buffer() const;
  /// False if the device declined an import.
  bool exists() const { return buffer() != nullptr; }

  /// These wait for the queue. `fetch` throws if a guard or an input has changed, and gives the
  /// dense content.
  void send(TandemQueue* queue);
  Tensor fetch(TandemQueue* queue);

 private:
  std::span<std::byte> data() const { return memory_.subspan(start_, bytes_); }
  /// A device's own buffer has a guard only at its end.
  std::span<std::byte> buffer_part() const { return memory_.subspan(start_); }
  bool is_mapped() const;
  void check_guards() const;

  backends::Device* device_;
  Route route_;
  Role role_;
  DataType type_;
  Shape shape_;
  bool channels_last_;
  std::size_t bytes_;
  std::size_t start_ = 0;
  std::shared_ptr<std::byte> pages_;
  std::span<std::byte> memory_;
  std::vector<std::byte> before_;
  backends::Owned<TandemBuffer> buffer_;
};

/// Waits for all that is in the queue, which may be null.
void finish(const backends::Device& device, TandemQueue* queue);

}  // namespace tandem::check
