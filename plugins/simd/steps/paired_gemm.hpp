// Convolutions by the paired GEMM of paired_kernels.hpp.
#pragma once

#include "simd/steps/gemm.hpp"

namespace tandem::simd {

class PairedGemm {
 public:
  /// How the work is divided. Each item prepares its own rows.
  struct Blocks {
    size_t of_rows;
    size_t of_panels;
  };

  /// Nothing if the plain GEMM is faster for so many rows. Once the weights are packed for only one
  /// of the two, that one is the answer. `bands` is given if the rows are divided already.
  static std::optional<Blocks> plan(const Schedule& schedule, size_t rows,
                                    const std::vector<Filter>& filters,
                                    std::optional<size_t> bands = std::nullopt);

  /// Packs the filters, and declares them in the phase. The segments make up a row.
  PairedGemm(Schedule& schedule, Phase& phase, size_t rows, std::vector<Segment> segments,
             const std::vector<Filter>& filters);

  /// Multiplies each channel of each image of A by its factor first.
  void gate(const Matrix& factors, size_t image_rows) {
    gates_ = factors;
    image_rows_ = image_rows;
  }

  void add_to(Schedule& schedule, Phase phase, const Matrix& a, const WindowOrigins& origins,
              Blocks blocks) &&;

  // For a phase that makes A itself.

  double cost_ns(const Schedule& schedule) const;
  size_t scratch_floats(size_t rows) const;
  Range all_panels() const { return {0, panel_count_}; }
  /// `a` starts at the first of `rows`.
  void multiply(const Frame& frame, GemmInput a, Range rows, Range panels) const;

 private:
  /// One matrix B.
  struct Columns {
    size_t count;
    size_t first_panel;  ///< Counted through all of them.
    Place weights;
    Destination destination;
  };

  size_t panel_floats() const { return (kPairedHeaderRows + depth_) * kPairedNR; }

  const Kernels* kernels_;
  const PairedKernels* paired_;
  size_t rows_;
  size_t depth_;
  size_t panel_count_ = 0;
  std::optional<Matrix> gates_;
  size_t image_rows_ = 0;
  std::vector<Segment> segments_;
  std::vector<Columns> matrices_;
};

/// Adds a convolution, unless the plain GEMM is faster.
bool try_paired_gemm(Schedule& schedule, const ConvolutionShape& shape, const View& image,
                     const std::vector<Filter>& filters);

/// Adds a pointwise convolution of an image that is a matrix, times a row of `gates` for each
/// image.
void add_gated_convolution(Schedule& schedule, const View& image, const Matrix& gates,
                           const Filter& filter, PairedGemm::Blocks blocks);

}  // namespace tandem::simd
