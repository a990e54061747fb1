#include "simd/steps/attention.hpp"

#include <algorithm>
#include <limits>

#include "simd/steps/gemm.hpp"

namespace tandem::simd {
namespace {

enum AttentionAxis : size_t { kBatch, kHead, kSequence, kElement };

/// So many keys, values and scores stay in the L1 cache together.
constexpr size_t kKeyBlock = 64;
/// With fewer queries for each head of keys, a tile's lanes would be mostly empty.
constexpr size_t kLeastTileQueries = 4;
/// The softmax costs as much for each score as this many multiplications.
constexpr size_t kSoftmaxCost = 16;

/// The query heads that share a head of keys make up a group, whose queries are numbered as rows.
class AttentionStep {
 public:
  AttentionStep(const Schedule& schedule, const Attention& operands)
      : a_(operands),
        queries_(a_.queries.dims[kSequence]),
        keys_(a_.keys.dims[kSequence]),
        key_size_(a_.keys.dims[kElement]),
        value_size_(a_.values.dims[kElement]),
        group_heads_(a_.queries.dims[kHead] / a_.keys.dims[kHead]),
        rows_(group_heads_ * queries_),
        kernels_(&schedule.kernels_within(std::max(rows_, kMaxLanes / 2))),
        tiles_(*kernels_, rows_) {}

  void add_to(Schedule& schedule) const {
    const bool in_tiles = rows_ >= kLeastTileQueries;
    const size_t groups = a_.keys.dims[kBatch] * a_.keys.dims[kHead];
    const size_t parts = in_tiles ? tiles_.size() : rows_;
    const size_t width = kernels_->nr_vectors * kernels_->lanes;
    const size_t head_floats = keys_ * (key_size_ + value_size_);
    Phase phase{
        .method = "attention",
        .cost_ns = schedule.passing_ns(groups * head_floats) +
                   schedule.multiplying_ns(groups * rows_ * (head_floats + keys_ * kSoftmaxCost)),
        .scratch_floats =
            in_tiles ? width * (key_size_ + value_size_ + 2 + 2 * kKeyBlock) : 2 * keys_,
        .divides_columns = a_.keys.dims[kBatch] == 1,
        .reads = {a_.queries.place, a_.keys.place, a_.values.place},
        .writes = {a_.output.place}};
    if (a_.mask) phase.reads.push_back(a_.mask->place);
    // Later causal tiles see more keys, so there must be enough items for threads to even that out.
    constexpr double kLeastItemNs = 4000;
    const size_t count = groups * parts;
    phase.items = std::min(count, std::max(static_cast<size_t>(phase.cost_ns / kLeastItemNs),
                                           schedule.threads_for(phase.cost_ns)));
    phase.run = [self = *this, in_tiles, parts, count, items = phase.items](const Frame& frame,
                                                                            size_t item) {
      const Range range = share(count, items, item);
      for (size_t i = range.begin; i < range.end; ++i) {
        if (in_tiles) {
          self.run_tile(frame, i / parts, i % parts);
        } else {
          self.run_query(frame, i / parts, i % parts);
        }
      }
    };
    schedule.add(std::move(phase));
  }

 private:
  /// Consecutive queries of one head, and the lane of the first.
  struct Run {
    size_t head;  ///< Counted through the batch.
    size_t query;
    size_t count;
    size_t lane;
  };

  template <class Body>
  void for_each_run(size_t group, Range rows, const Body& body) const {
    for (size_t row = rows.begin; row < rows.end;) {
      const size_t count = std::min(rows.end - row, queries_ - row % queries_);
      body(Run{group * group_heads_ + row / queries_, row % queries_, count, row - rows.begin});
      row += count;
    }
  }

  static float* row_of(const Frame& frame, const View& view, size_t head, size_t position) {
    return frame.at(view.place +
                    (view.offset_of(head, kSequence) + position * view.strides[kSequence]));
  }

  size_t visible_keys(size_t query) const {
    return a_.causal_offset ? std::min(keys_, query + *a_.causal_offset + 1) : keys_;
  }

  float query_scale() const { return a_.softcap == 0 ? a_.scale : a_.scale / a_.softcap; }

  void cap(float* scores, size_t count) const {
    if (a_.softcap != 0)
      kernels_->activate({Function::kTanh}, {1, count, scores, 0, scores, 0},
                         {.scale = a_.softcap});
  }

  void add_to_scores(const Rows& scores, const Operand& bias) const {
    kernels_->arithmetic({Arithmetic::kAdd,
                          scores.count,
                          scores.length,
                          {{scores.input, scores.input_stride, false}, bias},
                          scores.output,
                          scores.output_stride});
  }

  /// The block's scores have a row for each of `keys`. `spare` has room for as many.
  void mask_block(const Frame& frame, const Run& run, Range keys, const AttentionBlock& block,
                  float* spare) const {
    float* const scores = block.scores + run.lane;
    if (a_.mask) {
      const Dims& strides = a_.mask->strides;
      const float* mask =
          row_of(frame, *a_.mask, run.head, run.query) + keys.begin * strides[kElement];
      Operand bias{mask, strides[kElement], true};
      if (strides[kSequence] != 0 && run.count > 1) {
        copy_block(keys.size(), run.count, mask, {strides[kElement], strides[kSequence]}, spare,
                   {block.width, 1});
        bias = {spare, block.width, false};
      }
      add_to_scores({keys.size(), run.count, scores, block.width, scores, block.width}, bias);
    }
    const size_t seen_by_all = visible_keys(run.query);
    for (size_t key = std::max(keys.begin, seen_by_all); key < keys.end; ++key) {
      std::fill_n(scores + (key - keys.begin) * block.width,
                  std::min(run.count, key - seen_by_all + 1), -kInfinity);
    }
  }

  /// The scores are transposed, K Q^T, so that only the tile's queries are packed.
  void run_tile(const Frame& frame, size_t group, size_t tile) const {
    const Range rows = tiles_[tile];
    const size_t width = tiles_.padded(tile).size();
    float* const panel = frame.scratch;
    AttentionBlock block{
        .width = width, .value_stride = a_.values.strides[kSequence], .value_size = value_size_};
    block.sums = panel + key_size_ * width;
    block.totals = block.sums + value_size_ * width;
    block.peaks = block.totals + width;
    block.scores = block.peaks + width;
    std::fill(rows.size() == width ? block.sums : panel, block.peaks, 0.F);
    std::fill_n(block.peaks, width, std::numeric_limits<float>::lowest());
    size_t visible = 0;
    for_each_run(group, rows, [&](const Run& run) {
      copy_block(key_size_, run.count, row_of(frame, a_.queries, run.head, run.query),
                 {1, a_.queries.strides[kSequence]}, panel + run.lane, {width, 1});
      visible = std::max(visible, visible_keys(run.query + run.count - 1));
    });
    kernels_->activate({Function::kScale, query_scale()},
                       {1, key_size_ * width, panel, 0, panel, 0}, {});

    const Segment segment{0, key_size_};
    GemmArgs product{.nr = width,
                     .a_stride = a_.keys.strides[kSequence],
                     .segments = &segment,
                     .segment_count = 1,
                     .panel = panel,
                     .output = block.scores,
                     .output_stride = width,
                     .kc = key_size_,
                     .next_weights = panel};
    const size_t blocks = divide_up(visible, kKeyBlock);
    for (size_t i = 0; i < blocks; ++i) {
      const Range keys = share(visible, blocks, i);
      product.m = block.keys = keys.size();
      product.a = row_of(frame, a_.keys, group, keys.begin);
      kernels_->gemm(product);
      cap(block.scores, keys.size() * width);
      for_each_run(group, rows, [&](const Run& run) {
        mask_block(frame, run, keys, block, block.scores + kKeyBlock * width);
      });
      block.values = row_of(frame, a_.values, group, keys.begin);
      kernels_->attend(block);
    }

    // A query that sees no key has a total of 0 and sums of 0, which make NaN without the guard.
    std::for_each_n(block.totals, width, [guards = a_.has_nan_guard](float& total) {
      total = guards && total == 0 ? 0 : 1 / total;
    });
    kernels_->arithmetic({Arithmetic::kMul,
                          value_size_,
                          width,
                          {{block.sums, width, false}, {block.totals, 0, false}},
                          block.sums,
                          width});
    for_each_run(group, rows, [&](const Run& run) {
      copy_block(run.count, value_size_, block.sums + run.lane, {1, width},
                 row_of(frame, a_.output, run.head, run.query),
                 {a_.output.strides[kSequence], a_.output.strides[kElement]});
    });
  }

  void run_query(const Frame& frame, size_t group, size_t row) const {
    const size_t head = group * group_heads_ + row / queries_;
    const size_t query = row % queries_;
    const size_t keys = visible_keys(query);
    float* const weights = frame.scratch;
    float* const output = row_of(frame, a_.output, head, query);
    const Rows scores{1, keys, weights, 0, weights, 0};
    kernels_->dot(row_of(frame, a_.queries, head, query), query_scale(),
                  {keys, key_size_, row_of(frame, a_.keys, group, 0), a_.keys.strides[kSequence],
                   weights, 1});
    cap(weights, keys);
    if (a_.mask) {
      float* const bias = weights + keys;
      copy_block(1, keys, row_of(frame, *a_.mask, head, query), {0, a_.mask->strides[kElement]},
                 bias, {0, 1});
      if (a_.has_nan_guard &&
          std::all_of(bias, bias + keys, [](float number) { return number == -kInfinity; })) {
        std::fill_n(output, value_size_, 0.F);
        return;
      }
      add_to_scores(scores, {bias, 0, false});
    }
    kernels_->softmax(scores);
    kernels_->weighted_sum(weights, {keys, value_size_, row_of(frame, a_.values, group, 0),
                                     a_.values.strides[kSequence], output, 0});
  }

  Attention a_;
  size_t queries_;
  size_t keys_;
  size_t key_size_;
  size_t value_size_;
  size_t group_heads_;
  size_t rows_;
  const Kernels* kernels_;
  Panels tiles_;
};

bool has_consecutive_elements(const View& view) {
  return view.dims[kElement] == 1 || view.strides[kElement] == 1;
}

}  // namespace

void add_attention(Schedule& schedule, Attention attention) {
  for (View* view : {&attention.queries, &attention.keys, &attention.values}) {
    if (!has_consecutive_elements(*view)) *view = as_rows(schedule, *view);
  }
  const View output = attention.output;
  const bool is_direct = has_consecutive_elements(output);
  if (!is_direct) attention.output = schedule.add_temporary(output.dims, dense_order(4));
  AttentionStep(schedule, attention).add_to(schedule);
  if (!is_direct) add_copy(schedule, attention.output, output);
}

}  // namespace tandem::simd
