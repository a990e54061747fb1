#include "simd/steps/attention.hpp"

#include <algorithm>
#include <limits>

#include "simd/steps/gemm.hpp"

namespace tandem::simd {
namespace {

/// So many keys, values and scores stay in the L1 cache together.
constexpr size_t kKeyBlock = 64;

class AttentionStep {
  using enum Attention::Axis;

 public:
  AttentionStep(const Schedule& schedule, const Attention& operands)
      : a_(operands),
        queries_(a_.queries.dims[kSequence]),
        key_size_(a_.queries.dims[kElement]),
        value_size_(a_.output.dims[kElement]),
        group_heads_(a_.group_heads()),
        kernels_(&schedule.kernels_within(std::max(a_.rows(), kMaxLanes / 2))),
        tiles_(*kernels_, a_.rows()) {}

  void add_to(Schedule& schedule) && {
    const size_t width = kernels_->nr_vectors * kernels_->lanes;
    Phase phase = a_.make_phase(schedule);
    phase.scratch_floats = width * (key_size_ + value_size_ + 2 + 2 * kKeyBlock);
    const View by_token = a_.output.permuted({kBatch, kSequence, kHead, kElement});
    if (value_size_ % 2 == 0 &&
        by_token == View::packed(by_token.place, by_token.dims, dense_order(4))) {
      const size_t columns = a_.output.dims[kHead] * value_size_;
      outlet_ = Outlet::offer(schedule, phase, {by_token.place, columns},
                              by_token.elements() / columns, columns);
    }
    if (outlet_) phase.scratch_floats += width * value_size_;
    phase.divides_columns = a_.queries.dims[kBatch] == 1;
    // Later causal tiles see more keys, so there must be enough items for threads to even that out.
    constexpr double kLeastItemNs = 4000;
    const size_t count = a_.groups() * tiles_.size();
    phase.items = std::min(count, std::max(static_cast<size_t>(phase.cost_ns / kLeastItemNs),
                                           schedule.threads_for(phase.cost_ns)));
    phase.run = [self = *this, count, items = phase.items](const Frame& frame, size_t item) {
      const Range range = share(count, items, item);
      const size_t tiles = self.tiles_.size();
      for (size_t i = range.begin; i < range.end; ++i) self.run_tile(frame, i / tiles, i % tiles);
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
          Attention::row_of(frame, *a_.mask, run.head, run.query) + keys.begin * strides[kElement];
      Operand bias{mask, strides[kElement], true};
      if (strides[kSequence] != 0 && run.count > 1) {
        copy_block(keys.size(), run.count, mask, {strides[kElement], strides[kSequence]}, spare,
                   {block.width, 1});
        bias = {spare, block.width, false};
      }
      add_to_scores({keys.size(), run.count, scores, block.width, scores, block.width}, bias);
    }
    const size_t seen_by_all = a_.visible_keys(run.query);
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
    AttentionBlock block{.width = width, .value_size = value_size_};
    block.sums = panel + key_size_ * width;
    block.totals = block.sums + value_size_ * width;
    block.peaks = block.totals + width;
    block.scores = block.peaks + width;
    std::fill(rows.size() == width ? block.sums : panel, block.peaks, 0.F);
    std::fill_n(block.peaks, width, std::numeric_limits<float>::lowest());
    size_t visible = 0;
    for_each_run(group, rows, [&](const Run& run) {
      copy_block(key_size_, run.count, Attention::row_of(frame, a_.queries, run.head, run.query),
                 {1, a_.queries.strides[kSequence]}, panel + run.lane, {width, 1});
      visible = std::max(visible, a_.visible_keys(run.query + run.count - 1));
    });
    kernels_->activate({Function::kScale, a_.query_scale()},
                       {1, key_size_ * width, panel, 0, panel, 0}, {});

    const Segment segment{0, key_size_};
    GemmArgs product{.nr = width,
                     .segments = &segment,
                     .segment_count = 1,
                     .panel = panel,
                     .output = block.scores,
                     .output_stride = width,
                     .kc = key_size_,
                     .next_weights = panel};
    const size_t past = a_.keys.past_length();
    for (const Range part : {Range{0, past}, Range{past, visible}}) {
      const size_t blocks = divide_up(part.size(), kKeyBlock);
      for (size_t i = 0; i < blocks; ++i) {
        const Range own = share(part.size(), blocks, i);
        const Range keys{part.begin + own.begin, part.begin + own.end};
        const View& key_view = a_.keys.find(keys.begin).first;
        product.m = block.keys = keys.size();
        product.a = Attention::row_of(frame, key_view, group, own.begin);
        product.a_stride = key_view.strides[kSequence];
        kernels_->gemm(product);
        a_.cap(*kernels_, block.scores, keys.size() * width);
        for_each_run(group, rows, [&](const Run& run) {
          mask_block(frame, run, keys, block, block.scores + kKeyBlock * width);
        });
        const View& value_view = a_.values.find(keys.begin).first;
        block.values = Attention::row_of(frame, value_view, group, own.begin);
        block.value_stride = value_view.strides[kSequence];
        kernels_->attend(block);
      }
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
      write_results(frame, run, block, block.scores + 2 * kKeyBlock * width);
    });
  }

  /// With an outlet, `spare` has room for the run's results.
  void write_results(const Frame& frame, const Run& run, const AttentionBlock& block,
                     float* spare) const {
    const bool keeps_floats = !outlet_ || outlet_->keeps_floats();
    float* const results =
        keeps_floats ? Attention::row_of(frame, a_.output, run.head, run.query) : spare;
    const size_t stride = keeps_floats ? a_.output.strides[kSequence] : value_size_;
    copy_block(run.count, value_size_, block.sums + run.lane, {1, block.width}, results,
               {stride, a_.output.strides[kElement]});
    if (!outlet_) return;
    const size_t heads = a_.output.dims[kHead];
    const size_t row = run.head / heads * queries_ + run.query;
    const size_t column = run.head % heads * value_size_;
    outlet_->write(frame, results, stride, {row, row + run.count}, {column, column + value_size_});
  }

  Attention a_;
  size_t queries_;
  size_t key_size_;
  size_t value_size_;
  size_t group_heads_;
  const Kernels* kernels_;
  Panels tiles_;
  std::shared_ptr<const Outlet> outlet_;
};

bool has_consecutive_elements(const View& view) {
  return view.dims[Attention::kElement] == 1 || view.strides[Attention::kElement] == 1;
}

/// With so few rows, a tile's lanes would be mostly empty.
bool is_decoding(const Attention& attention) {
  constexpr size_t kLeastTileRows = 4;
  constexpr size_t kMostHeadsOfOneToken = 8;
  return attention.rows() < kLeastTileRows || (attention.queries.dims[Attention::kSequence] == 1 &&
                                               attention.rows() <= kMostHeadsOfOneToken);
}

}  // namespace

void Attention::cap(const Kernels& kernels, float* scores, size_t count) const {
  if (softcap != 0)
    kernels.activate({Function::kTanh}, {1, count, scores, 0, scores, 0}, {.scale = softcap});
}

Phase Attention::make_phase(const Schedule& schedule) const {
  // The softmax costs as much for each score as this many multiplications.
  constexpr size_t kSoftmaxCost = 16;
  const size_t sizes = queries.dims[kElement] + output.dims[kElement];
  const size_t all_keys = groups() * keys.length();
  Phase phase{.method = "attention",
              .cost_ns = schedule.passing_ns(all_keys * sizes) +
                         schedule.multiplying_ns(all_keys * rows() * (sizes + kSoftmaxCost)),
              .reads = {queries.place, keys.added.place, values.added.place},
              .writes = {output.place}};
  for (const std::optional<View>* view : {&keys.past, &values.past, &mask}) {
    if (*view) phase.reads.push_back((*view)->place);
  }
  return phase;
}

void add_attention(Schedule& schedule, Attention attention) {
  const auto gather_elements = [&](View& view) {
    if (!has_consecutive_elements(view)) view = as_rows(schedule, view);
  };
  gather_elements(attention.queries);
  for (KeySequence* sequence : {&attention.keys, &attention.values}) {
    if (sequence->past) gather_elements(*sequence->past);
    gather_elements(sequence->added);
    // Each tile of queries reads all of a head. Between the other heads, its rows would share few
    // sets of the cache, and no prefetcher would follow them.
    constexpr size_t kManyQueries = 256;
    View& added = sequence->added;
    if (attention.rows() >= kManyQueries &&
        added.strides[Attention::kSequence] > added.dims[Attention::kElement]) {
      const View by_head = schedule.add_temporary(added.dims, dense_order(4));
      add_copy(schedule, added, by_head);
      added = by_head;
    }
  }
  const View output = attention.output;
  const bool is_direct = has_consecutive_elements(output);
  if (!is_direct) attention.output = schedule.add_temporary(output.dims, dense_order(4));
  if (is_decoding(attention)) {
    add_decoding_attention(schedule, attention);
  } else {
    AttentionStep(schedule, attention).add_to(schedule);
  }
  if (!is_direct) add_copy(schedule, attention.output, output);
}

}  // namespace tandem::simd
