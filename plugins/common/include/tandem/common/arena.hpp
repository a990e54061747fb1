// Lays temporary tensors out in one block of memory, where those whose lives do not overlap share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tandem::common {

/// A block of memory, and the first and last steps that use it.
struct Lifetime {
  std::size_t size = 0;  ///< In any unit. Round it up to the alignment that the offsets need.
  std::size_t first = SIZE_MAX;
  std::size_t last = 0;
  std::size_t offset = 0;

  void use_at(std::size_t step) {
    first = std::min(first, step);
    last = std::max(last, step);
  }
};

/// Gives each block, largest first, the lowest offset that is free for all its life. A block that
/// is empty or never used takes no room. Returns the size of the arena.
std::size_t lay_out(std::span<Lifetime> blocks);

}  // namespace tandem::common
