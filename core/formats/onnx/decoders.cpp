// Lowers the operators that onnxruntime-genai's builder writes for a decoder's attention.
#include "base/fail.hpp"
#include "formats/onnx/attention.hpp"

namespace tandem::onnx {
namespace {

/// Every layer of a decoder derives the same positions and masks, so only the first computes them.
template <class Make>
Term shared_term(OnnxLayer& layer, const std::string& key, const Make& make) {
  return {layer, layer.shared(key, [&] { return make().id(); })};
}

std::int64_t require_heads(OnnxLayer& layer, const char* attribute) {
  const auto heads = layer.require<std::int64_t>(attribute);
  if (heads < 1 || heads > INT32_MAX) layer.refuse(fmt::format("its {} is {}", attribute, heads));
  return heads;
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(OnnxLayer& layer)
      : layer_(layer),
        query_heads_(require_heads(layer, "num_heads")),
        key_heads_(require_heads(layer, "kv_num_heads")),
        batch_(operand(layer, kQuery, 3).dim(0)),
        length_(operand(layer, kQuery).dim(1)),
        past_(optional_operand(layer, kPastKey) ? operand(layer, kPastKey, 4).dim(2) : 0),
        may_have_padding_(past_ != 0 && batch_ != 1) {}

  void lower() {
    refuse_other_forms();
    Attention attention = project();
    if (const float scale = layer_.take<float>("scale").value_or(0); scale != 0)
      attention.scale = scale;
    attention.softcap = std::max(layer_.take<float>("softcap").value_or(0), 0.F);
    attention.past_keys = optional_operand(layer_, kPastKey);
    attention.past_values = optional_operand(layer_, kPastValue);
    if (may_have_padding_) {
      write_after_each_sequence(attention);
    } else {
      attention.is_causal = true;
      if (past_ != 0) attention.mask = zero_unless_padded();
    }
    if (const std::int64_t window = layer_.take_int("local_window_size", -1); window > 0) {
      attention.add_bias(shared(fmt::format("window {}", window), [&] {
        const Term ahead = keys_ahead();
        return bias_unless(layer_, less(ahead.number(-static_cast<double>(window)), ahead));
      }));
    }
    if (layer_.has_input(kBias)) attention.add_bias(operand(layer_, kBias, 4));

    const auto [output, keys, values] = attention.lower(layer_);
    if (layer_.has_output(1)) keys.set_as_output(1);
    if (layer_.has_output(2)) values.set_as_output(2);
    merge_heads(output).set_as_output();
  }

 private:
  // clang-format off
  enum Input : std::size_t {
    kQuery, kKey, kValue, kPastKey, kPastValue, kLastPositions, kTotalLength, kCosines, kSines,
    kPositions, kBias, kInputCount
  };
  // clang-format on

  void refuse_other_forms() {
    if (layer_.input_count() > kInputCount)
      layer_.refuse("head sinks, quantised caches and norms within the layer are not supported");
    if (layer_.take_int("smooth_softmax", 0) == 1) layer_.refuse("smooth_softmax is not supported");
    if (layer_.take_int("qk_output", 0) != 0) layer_.refuse("qk_output is not supported");
    if (!layer_.open_input(kTotalLength) && !layer_.constant_input(kTotalLength)) return;
    const Dims total = layer_.sizes_input(kTotalLength, "total length");
    if (total.size() != 1 || total[0] != past_ + length_) {
      layer_.refuse(
          fmt::format("its total length is {}, but the cache has {} position(s) and the input {}; "
                      "a cache whose "
                      "past and present share one buffer is not supported",
                      to_string(total), past_.sample(), length_.sample()));
    }
    // Each layer's cache has a length of its own, but this formula is the same in all.
    if (past_ != 0) past_ = total[0] - length_;
  }

  template <class Make>
  Term shared(const std::string& what, const Make& make) const {
    return shared_term(
        layer_,
        fmt::format("{} of {} with {} x {} after {}", what, layer_.input(kLastPositions),
                    formula_of(batch_), formula_of(length_), formula_of(past_)),
        make);
  }

  /// With the axes batch, sequence, head and head size.
  Term by_token(std::size_t input, std::int64_t heads) const {
    const Term x = operand(layer_, input, 3);
    if (x.dim(2) % heads != 0)
      layer_.refuse(fmt::format("{} does not have {} heads", to_string(x.dims()), heads));
    return x.reshape({x.dim(0), x.dim(1), heads, x.dim(2) / heads});
  }

  Attention project() const {
    const bool rotates = layer_.take_int("do_rotary", 0) != 0;
    const bool alternates = layer_.take_int("rotary_interleaved", 0) != 0;
    const auto turn = [&](const Term& x) {
      return rotates ? rotated(layer_, x, angles(kCosines), angles(kSines), alternates) : x;
    };
    const auto by_head = [](const Term& x) { return x.transpose({0, 2, 1, 3}); };
    if (layer_.has_input(kKey)) {
      return {by_head(turn(by_token(kQuery, query_heads_))),
              by_head(turn(by_token(kKey, key_heads_))), by_head(by_token(kValue, key_heads_))};
    }
    const Term all = by_token(kQuery, query_heads_ + 2 * key_heads_);
    const Term turned = turn(all.slice(2, 0, query_heads_ + key_heads_));
    return {by_head(turned.slice(2, 0, query_heads_)),
            by_head(turned.slice(2, query_heads_, key_heads_)),
            by_head(all.slice(2, query_heads_ + key_heads_, key_heads_))};
  }

  Term last_positions() const { return operand(layer_, kLastPositions).reshape({batch_, 1}); }

  /// Where each new token lies in its sequence. The batch axis is 1 if that is the same in all.
  Term positions() const {
    return shared("positions", [&] {
      if (!may_have_padding_) return Term(layer_, layer_.range(length_, past_)).unsqueeze(0);
      const Term steps = counting(layer_, length_, DataType::kInt32).unsqueeze(0);
      return steps + (last_positions() - steps.size(length_ - 1));
    });
  }

  /// A first prompt counts on from the first of the given positions, and ignores the others.
  Term given_positions() const {
    const Term given = operand(layer_, kPositions, 2);
    if (past_ != 0) return given;
    return shared(fmt::format("positions from {}", given.id()), [&] {
      return given.slice(0, 0, 1).slice(1, 0, 1) + counting(layer_, length_, given.type());
    });
  }

  /// The rows of a table of cosines or sines for the new tokens.
  Term angles(Input table) const {
    const Term rows = layer_.has_input(kPositions) ? given_positions() : positions();
    return shared(fmt::format("rows {} of {}", rows.id(), layer_.input(table)),
                  [&] { return operand(layer_, table, 2).gather(0, rows).unsqueeze(2); });
  }

  /// How far each key is ahead of each query, shaped to broadcast with the scores.
  Term keys_ahead() const {
    return counting(layer_, past_ + length_, DataType::kInt32) -
           positions().cast(DataType::kInt32).unsqueeze(1).unsqueeze(3);
  }

  /// The shorter sequences of a batch end before the cache does.
  void write_after_each_sequence(Attention& attention) const {
    if (!attention.past_values) layer_.refuse("it has past keys but no past values");
    const auto write = [&](std::optional<Term>& past, Term& added) {
      const Term places = positions().unsqueeze(1).unsqueeze(3).expand(added.dims());
      added = past->pad(2, 0, length_).combine("ScatterElements", {places, added}, {{"axis", 2}});
      past.reset();
    };
    write(attention.past_keys, attention.keys);
    write(attention.past_values, attention.values);
    attention.mask = shared("mask", [&] {
      const Term ahead = keys_ahead();
      return bias_unless(layer_, at_most(ahead, ahead.number(0)));
    });
  }

  /// A single sequence is taken to fill its cache, so that new tokens are only appended. This reads
  /// a table of one 0 at the length of the padding, which fails the run if there is any.
  Term zero_unless_padded() const {
    return shared("check", [&] {
      const Term last = last_positions();
      const Term padding = (last.size(past_ + length_ - 1) - last).apply("Abs");
      const Term zero = Term(layer_, layer_.scalar(0)).reshape({1}).gather(0, padding);
      layer_.name_check(zero.id(), "a single sequence must have no padding in its cache");
      return zero;
    });
  }

  OnnxLayer& layer_;
  std::int64_t query_heads_;
  std::int64_t key_heads_;
  Dim batch_;
  Dim length_;
  Dim past_;
  bool may_have_padding_;
};

void lower_group_query_attention(OnnxLayer& layer) { GroupQueryAttention(layer).lower(); }

/// Unlike ONNX's operator of this name, it may give only the position of the first token.
void lower_microsoft_rotary_embedding(OnnxLayer& layer) {
  if (layer.take_int("is_packed_batching", 0) != 0)
    layer.refuse("is_packed_batching is not supported");
  if (layer.take<float>("scale").value_or(1) != 1) layer.refuse("its scale is not 1");
  const Term input = operand(layer, 0);
  const Dim width = operand(layer, 2, 2).dim(1) * 2;
  if (const auto asked = layer.take_int("rotary_embedding_dim", 0); asked != 0 && width != asked)
    layer.refuse(fmt::format("its tables do not rotate {} numbers", asked));
  const std::int64_t stated_heads = layer.take_int("num_heads", 0);
  const bool has_merged_heads = input.rank() == 3;
  Term x = has_merged_heads ? input : operand(layer, 0, 4);
  if (has_merged_heads) {
    const Dim heads = stated_heads > 0 ? stated_heads : input.dim(2) / max(width, 1);
    x = input.reshape({input.dim(0), input.dim(1), heads, -1});
  }
  Term rows = operand(layer, 1);
  if (rows.rank() < 2) {
    const Dim length = x.dim(has_merged_heads ? 1 : 2);
    rows = rows.reshape({1, 1}) + counting(layer, length, rows.type());
  }
  const auto angles = [&](std::size_t table) {
    const auto key = fmt::format("rows {} of {}", rows.id(), layer.input(table));
    return shared_term(layer, key, [&] { return operand(layer, table, 2).gather(0, rows); })
        .unsqueeze(has_merged_heads ? 2 : 1);
  };
  const Term cosine = angles(2);
  rotated(layer, x, cosine, angles(3), layer.take_int("interleaved", 0) != 0)
      .reshape(input.dims())
      .set_as_output();
}

}  // namespace

OperatorTable microsoft_decoder_operators() {
  return {{"GroupQueryAttention", {lower_group_query_attention}},
          {"RotaryEmbedding", {lower_microsoft_rotary_embedding}}};
}

}  // namespace tandem::onnx
