// GEMMs with packed weights, and the convolutions that run as one. A is M x K and holds the
// activations. B is K x N, and is packed into panels of at most NR columns.
#pragma once

#include <span>
#include <vector>

#include "simd/steps/outlet.hpp"

namespace tandem::simd {

/// Column ranges of about equal width, each for one register tile. Only the last may be ragged.
class Panels {
 public:
  Panels(const GemmTiling& tiling, size_t columns)
      : lanes_(tiling.lanes),
        columns_(columns),
        vectors_(divide_up(columns, lanes_)),
        count_(divide_up(vectors_, tiling.nr_vectors)),
        equal_width_(vectors_ % count_ == 0 ? vectors_ / count_ * lanes_ : 0) {}

  size_t size() const { return count_; }
  /// With the last rounded up to whole vectors.
  size_t padded_columns() const { return vectors_ * lanes_; }
  Range padded(size_t index) const {
    if (equal_width_ != 0) return {index * equal_width_, (index + 1) * equal_width_};
    const Range vectors = share(vectors_, count_, index);
    return {vectors.begin * lanes_, vectors.end * lanes_};
  }
  Range operator[](size_t index) const {
    const Range range = padded(index);
    return {range.begin, std::min(range.end, columns_)};
  }

 private:
  size_t lanes_;
  size_t columns_;
  size_t vectors_;
  size_t count_;
  size_t equal_width_;  ///< 0 unless all are alike, which spares the divisions.
};

/// Divides a GEMM into work items, each a block of A's rows times a range of B's panels.
class GemmBlocking {
 public:
  /// `depth` counts floats, or words of that size. If a thread `prepares_rows` before it multiplies
  /// them, its items share their rows where they can.
  GemmBlocking(const Schedule& schedule, const GemmTiling& tiling, double cost_ns, size_t rows,
               size_t depth, size_t columns, size_t panels, bool prepares_rows = false);

  size_t most_rows() const { return divide_up(rows_, row_blocks_); }
  bool divides_columns() const { return panels_outermost_; }
  size_t items() const { return row_blocks_ * panel_blocks_; }
  Range rows(size_t item) const {
    return share(rows_, row_blocks_, panels_outermost_ ? item % row_blocks_ : item / panel_blocks_);
  }
  Range panels(size_t item) const {
    return share(panels_, panel_blocks_,
                 panels_outermost_ ? item / row_blocks_ : item % panel_blocks_);
  }

 private:
  size_t rows_;
  size_t panels_;
  bool panels_outermost_;
  size_t row_blocks_ = 1;
  size_t panel_blocks_;
};

/// Where the window of each output pixel starts in a padded image. These are the offsets of A's
/// rows. Each work item writes its own, so nothing as large as the image is made for a shape.
class WindowOrigins {
 public:
  /// For rows that are evenly spaced.
  WindowOrigins() = default;
  WindowOrigins(const ConvolutionShape& shape, const View& image);

  bool empty() const { return width_ == 0; }
  size_t scratch_floats(size_t rows) const {
    return empty() ? 0 : rows * sizeof(size_t) / sizeof(float);
  }
  const size_t* write(Range rows, float* scratch) const;

 private:
  size_t height_ = 0;
  size_t width_ = 0;
  size_t image_stride_ = 0;
  size_t row_stride_ = 0;
  size_t pixel_stride_ = 0;
};

/// One for each tap, over so many elements of a pixel.
std::vector<Segment> window_segments(const Window& window, const View& image, size_t length);

/// Starting and storing a register tile costs as much as this many steps of its sums.
inline constexpr size_t kTileOverhead = 4;

/// So few weights stay in the L2 cache from one block of rows to the next.
inline constexpr size_t kCachedWeightFloats = 64 << 10;
/// So many do not stay in the L2 cache from one run to the next.
inline constexpr size_t kStreamedWeightFloats = 128 << 10;

/// An estimate with all threads at work. The columns are whole vectors.
double gemm_cost_ns(const Schedule& schedule, size_t rows, size_t depth, size_t columns);

/// Weights in panels, each by tap, then channel, then column.
struct PackedWeights {
  Place place;
  size_t columns;
  size_t group_floats;
};

/// Packs so many columns, from `source` on, into rows of `width`. The view's last axes are those of
/// the Conv operator's weights.
void pack_panel(const float* source, const View& weights, size_t columns, size_t width, float scale,
                float* panel);

/// The weights' axes are any number that count groups, then column, channel, tap row, tap column.
/// They stay `stored_as` they came, if that is given, and `half` is then null.
PackedWeights pack_weights(Schedule& schedule, const Kernels& kernels, const HalfKernels* half,
                           const View& weights, float scale = 1,
                           std::optional<ShortFloat> stored_as = {});

/// The kinds of packing that a plain GEMM asks for.
inline constexpr std::string_view kPanelPacking = "panels";
inline constexpr std::string_view kHalfPanelPacking = "16-bit panels";

/// The matrix A while its GEMM runs.
struct GemmInput {
  const float* data;
  size_t stride;
  const size_t* rows = nullptr;  ///< The offset of each row, if they are not evenly spaced.
  /// What the caller reads next. It is fetched meanwhile if the weights are too few to need that.
  std::span<const float> next = {};
};

/// Several matrices of one shape.
struct MatrixBatch {
  float* data;
  size_t matrix_stride;
  size_t row_stride;

  MatrixBatch from(size_t row) const {
    return {data + row * row_stride, matrix_stride, row_stride};
  }
};

struct BatchShape {
  size_t matrices;
  size_t rows;
  size_t depth;
  size_t width;  ///< Of one panel, in whole vectors.
};

/// Multiplies each matrix with a panel of its own. The panels follow each other in memory, and
/// so does what is prefetched after them, unless `next_weights` names something else.
void batched_gemm(const Kernels& kernels, const BatchShape& shape, const MatrixBatch& left,
                  const float* panels, const MatrixBatch& output,
                  std::span<const float> next_weights = {});

/// One matrix A times any number of weight matrices, each with a destination of its own.
class PackedGemm {
 public:
  /// The segments make up a row of A, which holds pairs if `half` is given.
  PackedGemm(const Kernels& kernels, const HalfKernels* half, size_t rows,
             const std::vector<Segment>& segments, std::optional<ShortFloat> stored_as);

  /// Multiplies one group of the weights with the part of A that starts at `a_offset`. The outlet
  /// may be null, and otherwise is for the columns of all groups.
  void add_columns(const PackedWeights& weights, size_t group, size_t a_offset,
                   const Destination& destination, std::shared_ptr<const Outlet> outlet);

  /// Adds the phase that computes it all.
  void add_to(Schedule& schedule, Phase phase, const Matrix& a,
              const WindowOrigins& origins = {}) &&;

  // For a phase that makes A itself.

  double cost_ns(const Schedule& schedule) const;
  size_t scratch_floats(size_t rows) const {
    return widened_floats_ + (has_outlets_ ? rows * kMaxNR : 0);
  }
  Range all_panels() const { return {0, panel_count_}; }
  /// `a` starts at the first of `rows`.
  void multiply(const Frame& frame, GemmInput a, Range rows, Range panels) const;

 private:
  /// One matrix B.
  struct Columns {
    Panels panels;
    size_t first_panel;  ///< Counted through all of them.
    size_t a_offset;
    Place weights;
    Destination destination;
    std::shared_ptr<const Outlet> outlet;
    size_t first_column;  ///< In the outlet.
  };
  /// KC steps along K. A KC x NR block of B stays in the cache while all rows of A pass over it.
  struct KBlock {
    std::vector<Segment> segments;
    size_t depth = 0;
  };

  size_t floats_of(size_t weights) const { return shorts_ != nullptr ? weights / 2 : weights; }
  size_t weight_floats() const { return floats_of(depth_ * padded_columns_); }
  /// One block of K for one panel, which is `width` wide.
  void multiply_by_shorts(GemmArgs args, size_t width, float* widened) const;

  const Kernels* kernels_;
  const HalfKernels* half_;
  const ShortWeightKernels* shorts_;  ///< Null unless the weights stay in 16 bits for `kernels_`.
  // The scratch memory holds a block of widened weights, and then one of results for an outlet.
  size_t widened_floats_ = 0;
  bool has_outlets_ = false;
  GemmTiling tiling_;
  size_t rows_;
  size_t depth_ = 0;
  size_t padded_columns_ = 0;
  size_t panel_count_ = 0;
  std::vector<KBlock> k_blocks_;
  std::vector<Columns> matrices_;
};

/// Weights with the axes of the Conv operator, and where their sums go.
struct Filter {
  View weights;
  Destination destination;
};

/// The 16-bit kernels, if the GEMM of these filters is to use them.
const HalfKernels* half_for(const Schedule& schedule, const ConvolutionShape& shape,
                            const std::vector<Filter>& filters);

/// Prepares the GEMM of a convolution's filters, and declares them in the phase. The image's
/// strides give the segments; it holds pairs if `half_for` says so.
PackedGemm convolution_gemm(Schedule& schedule, Phase& phase, const ConvolutionShape& shape,
                            const View& image, const std::vector<Filter>& filters);

/// Several filters may differ in their number of output channels.
void add_convolution(Schedule& schedule, const ConvolutionShape& shape, View image,
                     const std::vector<Filter>& filters);

/// left (..., M, K) times right (..., K, N) times `scale`. Both have the output's rank, and `batch`
/// is its leading dims.
void add_matmul(Schedule& schedule, View left, const View& right, const Dims& batch, float scale,
                const Destination& destination);

}  // namespace tandem::simd
