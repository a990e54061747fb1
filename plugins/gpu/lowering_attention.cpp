// The part of Lowering for attention. Its kernels follow the strides of batches and heads, so the
// projections are read where they lie, and the result is written as the next product reads it.
#include <algorithm>
#include <cmath>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

enum AttentionInput : std::size_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues };

}  // namespace

View Lowering::as_quads(const View& view, bool wide) {
  const auto suits = [&](const View& v) {
    const bool is_stored = steps_.operand_space(v) == kArena;
    return (wide ? !is_stored || !steps_.half() : is_stored) && is_in_quads(v, v.rank() - 1);
  };
  if (suits(view)) return view;
  Dims padded = view.dims;
  padded.back() = round_up(padded.back(), 4);
  for (const auto& [original, copy] : matrix_copies_) {
    if (original == view && copy.dims == padded && suits(copy)) return copy;
  }
  const View copy = wide ? steps_.wide_scratch(padded) : steps_.scratch(padded);
  steps_.copy(view, copy);
  matrix_copies_.emplace_back(view, copy);
  return copy;
}

View Lowering::with_past(const Layer& layer, std::size_t input) {
  const View added = view(layer.inputs[input]);
  if (layer.further_outputs.empty()) return added;
  const View past = view(layer.inputs[input + kPastKeys - kKeys]);
  const sdk::Value& present = layer.further_outputs[input - kKeys];
  const View whole = views_[present].emplace(dense_scratch(present, present.dims()));
  steps_.copy(past, whole.sliced(2, 0, past.dims[2]));
  steps_.copy(added, whole.sliced(2, past.dims[2], added.dims[2]));
  return whole;
}

View Lowering::attention_mask(const sdk::Value& mask, std::int64_t keys) {
  Dims dims = mask.dims();
  dims.insert(0, Dims(4 - dims.size(), 1));
  const View given = unrepeated(view(mask).broadcast(dims));
  dims = given.dims;
  if (!mask.is_constant() || dims.back() == 1) {
    dims.back() = keys;
    return as_quads(given.broadcast(dims), true);
  }
  dims.back() = round_up(keys, 4);
  View padded = View::dense(-1, dims);
  padded.place.buffer =
      steps_.add_storage(packed_weights(mask, given, padded, product(dims), false));
  return padded;
}

View Lowering::attention_target(const sdk::Value& value) {
  Dims dims = value.dims();
  if (dims.back() % 4 != 0) {
    dims.back() = round_up(dims.back(), 4);
    const View padded = dense_scratch(value, dims);
    views_[value] = padded.sliced(3, 0, value.dim(3));
    return padded;
  }
  auto reader = fused_.sole_reader(value);
  if (reader && fused_.layers[*reader].op == Op::kReshape)
    reader = fused_.sole_reader(fused_.layers[*reader].output);
  if (reader && fused_.layers[*reader].op == Op::kTranspose) {
    const Layer& transpose = fused_.layers[*reader];
    auto target =
        View::packed({}, transpose.inputs[0].dims(), transpose.permutation).reshaped(dims);
    if (target && is_in_quads(*target, 3)) {
      target->place = dense_scratch(value, dims).place;
      views_[value] = target;
    }
  }
  return place(value);
}

void Lowering::lower_attention(const Layer& layer) {
  if (lower_cached_attention(layer)) return;
  const std::vector<sdk::Value>& in = layer.inputs;
  const View queries = as_quads(view(in[kQueries]), false);
  const View keys = as_quads(with_past(layer, kKeys), false);
  const View values = as_quads(with_past(layer, kValues), false);
  const std::int64_t key_count = keys.dims[2];
  std::vector<RoleView> operands;
  operands.reserve(5);
  operands.assign({{kSource, queries}, {kWeights, keys}, {kAddend, values}});
  std::int64_t period = 1;
  if (in.size() > kMask && numbers_[in[kMask]] != 0.F) {
    operands.push_back({kFourth, attention_mask(in[kMask], key_count)});
    period = operands.back().view.dims[0];
  }
  operands.push_back({kTarget, attention_target(layer.output)});

  const std::int64_t past = key_count - in[kKeys].dim(2);
  const bool is_causal = layer.attention.is_causal && past + 1 < key_count;
  // The axes become the mask's repeats and its period, the key heads and each one's group, and the
  // rows. The heads of a group that have one query each are taken as the rows of one.
  const std::int64_t groups = keys.dims[1];
  const bool stacks_heads = queries.dims[2] == 1 && !is_causal;
  const Dims heads{queries.dims[0] / period, period, groups, queries.dims[1] / groups};
  for (auto& [role, operand] : operands) {
    operand = operand.split(1, operand.dims[1] == 1 ? 1 : groups);
    operand = operand.split(0, operand.dims[0] / period);
    Dims whole = heads;
    const bool has_keys = role == kWeights || role == kAddend;
    whole.insert(4, {has_keys ? key_count : queries.dims[2], operand.dims.back()});
    operand = operand.broadcast(whole);
    if (stacks_heads && has_keys) operand = operand.sliced(3, 0, 1);
    if (stacks_heads && !has_keys) operand = operand.permuted({0, 1, 2, 4, 3, 5});
  }

  Step step = steps_.attention(operands);
  step.job.lookahead = static_cast<int>(is_causal ? past : key_count);
  step.job.alpha = layer.attention.scale;
  step.job.beta = layer.attention.softcap;
  step.fits_a_chain = step.job.beta == 0;
  step.job.gamma = layer.attention.has_nan_guard ? 0 : NAN;
  steps_.list.push_back(std::move(step));
}

}  // namespace tandem::gpu
