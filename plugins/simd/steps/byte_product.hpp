// What the methods for an 8-bit product share: the order of its panels, and what becomes of its
// sums.
#pragma once

#include "simd/steps/gemm.hpp"
#include "simd/steps/quantised.hpp"

namespace tandem::simd {

/// The panels of each group in turn.
struct BytePanels {
  Panels of_group;
  size_t groups;
  size_t group_outputs;
  size_t rows;  ///< Of words in a panel, with its header.

  struct Panel {
    size_t group;
    Range channels;  ///< Of the output.
    size_t width;
    size_t offset;  ///< In the packed weights.
  };
  size_t size() const { return groups * of_group.size(); }
  size_t columns() const { return groups * of_group.padded_columns(); }
  Panel operator[](size_t index) const {
    const size_t group = groups == 1 ? 0 : index / of_group.size();
    const Range padded = of_group.padded(index - group * of_group.size());
    const size_t first = group * group_outputs;
    return {group,
            {first + padded.begin, first + std::min(padded.end, group_outputs)},
            padded.size(),
            (group * of_group.padded_columns() + padded.begin) * rows};
  }
};
using BytePanel = BytePanels::Panel;

class ByteOutput {
 public:
  /// Room for what QGemmArgs says of each column of a float output.
  struct ColumnTerms {
    float scales[kMaxNR];
    float shifts[kMaxNR];
  };

  ByteOutput(const Schedule& schedule, ByteFilter filter);

  /// Notes what the phase reads and writes through this.
  void declare(Phase& phase) const;
  /// Sets the part of `args` that the epilogue reads, for one panel from this row on.
  void describe(const Frame& frame, size_t row, Range columns, QGemmArgs& args,
                ColumnTerms& terms) const;
  /// The zero point of A that only the run gives, or 0.
  int dynamic_zero_point(const Frame& frame) const {
    const std::optional<DynamicOutput>& dynamic = filter_.dynamic;
    return dynamic && dynamic->zero_point ? *frame.typed(*dynamic->zero_point) : 0;
  }
  /// Adds the residual to a float output and applies its activation, while the block is in the
  /// cache.
  void finish(const Frame& frame, Range rows, Range columns) const;

 private:
  const Kernels* floats_;
  ByteFilter filter_;
};

/// Adds a 3x3 convolution by Winograd's algorithm, unless the GEMM is faster or the only way.
bool try_byte_winograd(Schedule& schedule, const ConvolutionShape& shape, const ByteView& image,
                       const ByteFilter& filter);

}  // namespace tandem::simd
