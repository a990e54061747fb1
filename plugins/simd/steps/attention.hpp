// Attention whose memory does not grow with the square of the length.
#pragma once

#include <optional>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// Keys or values. Those of the past are read where they lie, so no step has to join the two.
struct KeySequence {
  std::optional<View> past;
  View added;

  size_t past_length() const { return past ? past->dims[2] : 0; }
  size_t length() const { return past_length() + added.dims[2]; }
  /// The view that holds a position, and the position within it.
  std::pair<const View&, size_t> find(size_t position) const {
    if (position < past_length()) return {*past, position};
    return {added, position - past_length()};
  }
};

/// The mask has the dims of the scores, except that it may repeat along the batch. The query heads
/// that share a head of keys make up a group, whose queries are numbered as rows.
struct Attention {
  enum Axis : size_t { kBatch, kHead, kSequence, kElement };

  View queries;
  KeySequence keys;
  KeySequence values;
  std::optional<View> mask;
  View output;
  float scale;
  float softcap;
  bool has_nan_guard;
  /// If it is causal: how many keys come before the first query's own.
  std::optional<size_t> causal_offset;

  size_t groups() const { return keys.added.dims[kBatch] * keys.added.dims[kHead]; }
  size_t group_heads() const { return queries.dims[kHead] / keys.added.dims[kHead]; }
  size_t rows() const { return group_heads() * queries.dims[kSequence]; }
  size_t visible_keys(size_t query) const {
    return causal_offset ? std::min(keys.length(), query + *causal_offset + 1) : keys.length();
  }
  float query_scale() const { return softcap == 0 ? scale : scale / softcap; }
  void cap(const Kernels& kernels, float* scores, size_t count) const;
  /// With its cost and what it reads.
  Phase make_phase(const Schedule& schedule) const;

  /// Heads count through the batch.
  static float* row_of(const Frame& frame, const View& view, size_t head, size_t position) {
    return frame.at(view.place +
                    (view.offset_of(head, kSequence) + position * view.strides[kSequence]));
  }
};

void add_attention(Schedule& schedule, Attention attention);
/// What add_attention uses for a few rows, as when a decoder makes one token.
void add_decoding_attention(Schedule& schedule, const Attention& attention);

}  // namespace tandem::simd
