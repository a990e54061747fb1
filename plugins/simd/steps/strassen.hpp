// Pointwise convolution by one level of Strassen's algorithm: seven half-size products for eight.
#pragma once

#include "simd/steps/gemm.hpp"

namespace tandem::simd {

/// Its weights are this much larger than the plain ones.
inline constexpr double kStrassenGrowth = 0.75;

class Strassen {
 public:
  /// How the work is divided. Each item sums the four blocks of its own rows.
  struct Blocks {
    size_t of_rows;
    size_t of_panels;
  };

  /// Whether it is faster than the plain GEMM, for an image that the filters read as a matrix. Once
  /// the weights are packed for only one of the two, that one is the answer.
  static bool pays(const Schedule& schedule, const Dims& image, const std::vector<Filter>& filters,
                   Blocks blocks);

  /// Packs the filters, and declares them in the phase.
  Strassen(Schedule& schedule, Phase& phase, const Dims& image, const std::vector<Filter>& filters);

  void add_to(Schedule& schedule, Phase phase, const Matrix& left, Blocks blocks) const;

  // For a phase that makes A itself.

  double cost_ns(const Schedule& schedule) const;
  size_t scratch_floats(size_t rows) const;
  Range all_panels() const { return {0, panels_.size()}; }
  /// `a` starts at the first of `rows`.
  void multiply(const Frame& frame, GemmInput a, Range rows, Range panels) const;

 private:
  /// Two neighbouring register tiles' worth of columns.
  struct Panel {
    size_t columns;
    size_t width;
    Place weights;
    Destination destination;
  };

  void multiply_pairs(const Frame& frame, const float* a, size_t stride, Range rows,
                      Range panels) const;

  const Kernels* kernels_;
  size_t rows_;
  size_t image_rows_;
  size_t depth_;
  size_t weight_floats_ = 0;
  std::vector<Panel> panels_;
};

/// Adds a pointwise convolution of an image that is a matrix, unless the plain GEMM is faster.
bool try_strassen(Schedule& schedule, const View& image, const std::vector<Filter>& filters);

}  // namespace tandem::simd
