// Loops over views with any strides.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "simd/steps/elementwise.hpp"

namespace tandem::simd {

inline constexpr size_t kMaxViews = 4;
using Offsets = std::array<size_t, kMaxViews>;

/// The loops over several views of one shape, in the memory order of the first, which is written.
/// The inner two make up a block for a kernel.
class LoopNest {
 public:
  explicit LoopNest(std::initializer_list<std::reference_wrapper<const View>> views) {
    const View& first = *views.begin();
    for (const size_t axis : first.order()) {
      Loop loop{first.dims[axis], {}};
      if (loop.extent == 1) continue;
      bool continues = count_ != 0;
      for (size_t i = 0; i < views.size(); ++i) {
        loop.strides[i] = views.begin()[i].get().strides[axis];
        continues = continues && row().strides[i] == loop.strides[i] * loop.extent;
      }
      if (continues) loop.extent *= loops_[--count_].extent;
      loops_[count_++] = loop;
    }
    for (; count_ < 2; ++count_) loops_[1] = std::exchange(loops_[0], kOnce);
  }

  Strides strides(size_t view) const { return {rows().strides[view], row().strides[view]}; }

  size_t row_length() const { return row().extent; }

  /// For when a view is not consecutive along the rows.
  void use_rows_of_one() { loops_[count_++] = kOnce; }

  /// Makes a view's consecutive axis run across the rows, which turns a gather into a transpose.
  void turn_towards(size_t view) {
    for (size_t i = 0; i + 2 < count_; ++i) {
      if (loops_[i].strides[view] == 1) std::swap(loops_[i], loops_[count_ - 2]);
    }
  }

  /// Adds a phase that calls body(frame, offsets, rows, length) for blocks that fit the L1 cache.
  template <class Body>
  void add_to(Schedule& schedule, Phase&& phase, const Body& body) const {
    constexpr size_t kBlockFloats = 4096;
    constexpr size_t kTransposedLength = 256;
    const bool transposes = row().strides[1] > 1;
    const size_t length = std::min(row().extent, transposes ? kTransposedLength : kBlockFloats);
    const size_t height = std::min(rows().extent, kBlockFloats / length);
    const size_t across = divide_up(row().extent, length);
    const size_t down = divide_up(rows().extent, height);
    size_t blocks = across * down;
    for (size_t i = 0; i + 2 < count_; ++i) blocks *= loops_[i].extent;

    phase.cost_ns = schedule.passing_ns(blocks * height * length);
    schedule.add_loop(std::move(phase), blocks,
                      [=, nest = *this](const Frame& frame, size_t block) {
                        const size_t column = block % across * length;
                        const size_t first_row = block / across % down * height;
                        body(frame, nest.offsets(block / across / down, first_row, column),
                             std::min(height, nest.rows().extent - first_row),
                             std::min(length, nest.row().extent - column));
                      });
  }

 private:
  struct Loop {
    size_t extent;
    Offsets strides;
  };

  static constexpr Loop kOnce{1, {1, 1, 1, 1}};

  const Loop& rows() const { return loops_[count_ - 2]; }
  const Loop& row() const { return loops_[count_ - 1]; }

  Offsets offsets(size_t outer, size_t first_row, size_t column) const {
    Offsets result{};
    const auto advance = [&](const Loop& loop, size_t count) {
      for (size_t i = 0; i < kMaxViews; ++i) result[i] += count * loop.strides[i];
    };
    advance(rows(), first_row);
    advance(row(), column);
    for (size_t i = count_ - 2; i-- > 0; outer /= loops_[i].extent) {
      advance(loops_[i], outer % loops_[i].extent);
    }
    return result;
  }

  /// A tensor has at most 8 axes, and a step may add one for each use of `kOnce`.
  std::array<Loop, 10> loops_{};
  size_t count_ = 0;
};

}  // namespace tandem::simd
