// Attention for a few queries, which is bound by reading the keys and the values once.
#include <algorithm>
#include <cmath>

#include "simd/steps/attention.hpp"
#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

/// A work item takes a span of the keys for a bundle of groups. If there are several spans, a
/// second phase merges their softmaxes.
class DecodingStep {
  using enum Attention::Axis;

 public:
  DecodingStep(const Schedule& schedule, const Attention& operands)
      : a_(operands),
        kernels_(&schedule.kernels()),
        rows_(a_.rows()),
        queries_(a_.queries.dims[kSequence]),
        key_size_(a_.queries.dims[kElement]),
        value_size_(a_.output.dims[kElement]) {
    // Where the heads of a position lie together, an item takes them all, and so reads one stream.
    const View& keys = a_.keys.find(0).first;
    if (keys.strides[kHead] < keys.strides[kSequence]) bundle_ = keys.dims[kHead];
  }

  void add_to(Schedule& schedule) {
    constexpr size_t kLeastSpan = 32;
    constexpr size_t kLongestSpan = 512;
    Phase phase = a_.make_phase(schedule);
    const size_t bundles = a_.groups() / bundle_;
    const size_t keys = a_.keys.length();
    const size_t threads = schedule.threads_for(phase.cost_ns);
    if (bundles % threads != 0 && bundles < 4 * threads) {
      spans_ =
          std::min(round_up(divide_up(keys, kLongestSpan), threads), divide_up(keys, kLeastSpan));
    }
    score_stride_ = round_up(divide_up(keys, spans_), kMaxLanes);
    parts_ = schedule.add_temporary(bundles * spans_ * part_floats());
    phase.scratch_floats = bundle_ * rows_ * (score_stride_ + key_size_) + score_stride_;
    phase.divides_columns = spans_ == 1 && a_.queries.dims[kBatch] == 1;
    phase.writes.push_back(parts_);
    schedule.add_loop(std::move(phase), bundles * spans_,
                      [self = *this](const Frame& frame, size_t i) {
                        self.attend(frame, i / self.spans_, i % self.spans_);
                        if (self.spans_ == 1) self.merge(frame, i);
                      });
    if (spans_ == 1) return;
    schedule.add_loop({.method = "attention",
                       .cost_ns = schedule.passing_ns(bundles * spans_ * part_floats()),
                       .scratch_floats = spans_,
                       .reads = {parts_},
                       .writes = {a_.output.place}},
                      bundles,
                      [self = *this](const Frame& frame, size_t i) { self.merge(frame, i); });
  }

 private:
  /// An item's result: each row's sum of values, then each row's peak and total.
  size_t part_floats() const { return bundle_ * rows_ * (value_size_ + 2); }
  float* part_of(const Frame& frame, size_t bundle, size_t span) const {
    return frame.at(parts_) + (bundle * spans_ + span) * part_floats();
  }
  float* row_in(const Frame& frame, const View& view, size_t bundle, size_t row) const {
    return Attention::row_of(frame, view, (bundle * bundle_ * rows_ + row) / queries_,
                             row % queries_);
  }

  /// `vectors` and `scores` have a row for each query of the bundle.
  void pass_over(const Frame& frame, const KeySequence& sequence, size_t bundle, Range keys,
                 void (*kernel)(const CachePass&), float* vectors, float* scores) const {
    // The groups of a bundle take turns, and so do the columns of wide values. Short turns keep
    // the reads from memory in order.
    constexpr size_t kTurn = 16;
    const size_t size = sequence.added.dims[kElement];
    for (size_t key = keys.begin; key < keys.end;) {
      const auto [view, position] = sequence.find(key);
      const size_t count = std::min({keys.end - key, view.dims[kSequence] - position, kTurn});
      const float* const first = Attention::row_of(frame, view, bundle * bundle_, position);
      for (size_t i = 0; i < bundle_; ++i) {
        kernel({rows_, count, size, first + i * view.strides[kHead], view.strides[kSequence],
                vectors + i * rows_ * size, scores + i * rows_ * score_stride_ + (key - keys.begin),
                score_stride_});
      }
      key += count;
    }
  }

  void add_mask(const float* mask, Range keys, float* scores, float* spare) const {
    const size_t step = a_.mask->strides[kElement];
    if (step == 0 && *mask == 0) return;
    mask += keys.begin * step;
    if (step > 1) copy_block(1, keys.size(), mask, {0, step}, spare, {0, 1});
    const Operand bias{step > 1 ? spare : mask, 0, step == 0};
    kernels_->arithmetic({Arithmetic::kAdd, 1, keys.size(), {{scores, 0, false}, bias}, scores, 0});
  }

  void attend(const Frame& frame, size_t bundle, size_t span) const {
    const Range keys = share(a_.keys.length(), spans_, span);
    const size_t rows = bundle_ * rows_;
    float* const scores = frame.scratch;
    float* const spare = scores + rows * score_stride_;
    float* const queries = spare + score_stride_;
    const float scale = a_.query_scale();
    for (size_t row = 0; row < rows; ++row) {
      const float* const query = row_in(frame, a_.queries, bundle, row);
      kernels_->activate({Function::kScale, scale},
                         {1, key_size_, query, 0, queries + row * key_size_, 0}, {});
    }
    pass_over(frame, a_.keys, bundle, keys, kernels_->score_keys, queries, scores);

    float* const sums = part_of(frame, bundle, span);
    for (size_t row = 0; row < rows; ++row) {
      float* const own = scores + row * score_stride_;
      a_.cap(*kernels_, own, keys.size());
      if (a_.mask) add_mask(row_in(frame, *a_.mask, bundle, row), keys, own, spare);
      const size_t visible = std::clamp(a_.visible_keys(row % queries_), keys.begin, keys.end);
      std::fill(own + (visible - keys.begin), own + score_stride_, -kInfinity);
      const PartialSoftmax softmax = kernels_->weigh_scores(own, score_stride_);
      sums[rows * value_size_ + 2 * row] = softmax.peak;
      sums[rows * value_size_ + 2 * row + 1] = softmax.total;
    }
    std::fill_n(sums, rows * value_size_, 0.F);
    pass_over(frame, a_.values, bundle, keys, kernels_->sum_values, sums, scores);
  }

  void merge(const Frame& frame, size_t bundle) const {
    const size_t rows = bundle_ * rows_;
    const size_t stride = part_floats();
    const float* const sums = part_of(frame, bundle, 0);
    float* const factors = frame.scratch;
    for (size_t row = 0; row < rows; ++row) {
      const float* const peaks = sums + rows * value_size_ + 2 * row;
      float peak = peaks[0];
      for (size_t i = 1; i < spans_; ++i) peak = std::max(peak, peaks[i * stride]);
      float total = 0;
      for (size_t i = 0; i < spans_; ++i) {
        factors[i] = std::exp(peaks[i * stride] - peak);
        total += factors[i] * peaks[i * stride + 1];
      }
      // A query that sees no key has a total of 0 and sums of 0, which make NaN without the guard.
      const float scale = a_.has_nan_guard && total == 0 ? 0 : 1 / total;
      for (size_t i = 0; i < spans_; ++i) factors[i] *= scale;
      kernels_->weighted_sum(factors, {spans_, value_size_, sums + row * value_size_, stride,
                                       row_in(frame, a_.output, bundle, row), 0});
    }
  }

  Attention a_;
  const Kernels* kernels_;
  size_t rows_;
  size_t queries_;
  size_t key_size_;
  size_t value_size_;
  size_t bundle_ = 1;
  size_t spans_ = 1;
  size_t score_stride_ = 0;
  Place parts_{};
};

}  // namespace

void add_decoding_attention(Schedule& schedule, const Attention& attention) {
  DecodingStep(schedule, attention).add_to(schedule);
}

}  // namespace tandem::simd
