// Tensors of 16 bits between layers. A step offers its result through an outlet. If a product in 16
// bits reads that result later, the step rounds each block while it is in the cache. If nothing
// else reads it, the floats are never stored.
#pragma once

#include "simd/steps/geometry.hpp"

namespace tandem::simd {

class Outlet {
 public:
  /// For a matrix that the phase writes whole. Null unless the schedule is in 16 bits.
  static std::shared_ptr<const Outlet> offer(Schedule& schedule, Phase& phase, const Matrix& floats,
                                             size_t rows, size_t columns);
  /// An image that is a matrix as one of 16-bit pairs, with the window's padding. Without an outlet
  /// that can give it, this adds a phase.
  static View rounded(Schedule& schedule, const View& image, const Window& window);
  /// Call it when the schedule has all its phases.
  static void drop_unread_floats(Schedule& schedule);

  Outlet(const Matrix& floats, size_t rows, size_t columns, Place pairs)
      : floats_(floats), rows_(rows), columns_(columns), pairs_(pairs) {}

  /// If not, the matrix has no memory, and the step computes each block in its scratch memory.
  bool keeps_floats() const { return keeps_floats_; }
  /// Takes a finished block of the matrix. Its columns are whole pairs.
  void write(const Frame& frame, const float* block, size_t stride, Range rows,
             Range columns) const;

 private:
  /// Where the rows lie among the padded pixels. Without padding, they are all one line.
  struct Layout {
    size_t height;
    size_t width;
    size_t top;
    size_t left;
    size_t padded_height;
    size_t padded_width;

    size_t pixel(size_t row) const;
    bool operator==(const Layout&) const = default;
  };

  Matrix floats_;
  size_t rows_;
  size_t columns_;
  Place pairs_;
  std::optional<Layout> layout_;  ///< Unset while no product wants the pairs.
  void (*narrow_)(const Rows&) = nullptr;
  bool keeps_floats_ = true;
};

}  // namespace tandem::simd
