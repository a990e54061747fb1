// The part of Lowering that fuses the conversions between 8 bits and floats into their neighbours.
#include <algorithm>
#include <cmath>

#include "gpu/lowering.hpp"
#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

const Layer* reader_of(const LayerGraph& fused, const Layer& layer, Op op) {
  const auto reader = fused.sole_reader(layer.output);
  const bool follows =
      reader && fused.layers[*reader].op == op && is_identity(activation_of(layer));
  return follows ? &fused.layers[*reader] : nullptr;
}

/// The layer's other input, if that is a constant with one number, or one for each channel.
std::optional<sdk::Value> channel_constant(const Layer* layer, const sdk::Value& x,
                                           std::size_t channel_axis) {
  if (layer == nullptr || layer->output.rank() != x.rank()) return std::nullopt;
  const sdk::Value& other = layer->inputs[layer->inputs[0] == x ? 1 : 0];
  if (!other.is_constant()) return std::nullopt;
  const std::size_t later_axes = x.rank() - channel_axis;
  const bool is_along_channels = other.rank() >= later_axes &&
                                 other.dim(other.rank() - later_axes) == x.dim(channel_axis) &&
                                 product(other.dims()) == x.dim(channel_axis);
  return is_along_channels || other.elements() == 1 ? std::optional(other) : std::nullopt;
}

}  // namespace

bool Lowering::lower_dequantised_product(const Layer& layer) {
  if (layer.output.type() != TANDEM_INT32) return false;
  const std::size_t axis = layer.op == Op::kQConv ? 1 : layer.output.rank() - 1;
  const Layer* cast = reader_of(fused_, layer, Op::kCast);
  if (cast == nullptr || cast->output.type() != TANDEM_FLOAT32) return false;
  const Layer* scaling = reader_of(fused_, *cast, Op::kMul);
  const std::optional<sdk::Value> scales = channel_constant(scaling, cast->output, axis);
  if (!scales) return false;
  const Layer* sum = reader_of(fused_, *scaling, Op::kAdd);
  const Dequantisation floats{*scales, channel_constant(sum, scaling->output, axis)};
  const Layer& last = floats.biases ? *sum : *scaling;
  const auto groups =
      static_cast<std::int64_t>(layer.op == Op::kQConv && !slides(layer) ? layer.groups : 1);
  if (layer.output.dim(axis) / groups % 4 != 0 || shares_[last.output]) return false;

  Step step = tiled_byte_step(layer, byte_product(layer, place(last.output), true), floats);
  step.job.prologue = kDequantize;
  step.job.activation = activation_of(last);
  unread_results_.push_back(step.storages[kTarget]);
  steps_.list.push_back(std::move(step));
  absorbed_[cast->output] = absorbed_[scaling->output] = absorbed_[last.output] = true;
  return true;
}

bool Lowering::fold_quantisation(const Layer& layer) {
  const common::Quantisation& numbers = layer.quantisation;
  const View result = view(layer.inputs[0]);
  const auto step = sole_writer(result);
  if (step == steps_.list.end() || steps_.space(result) != kArena || shares_[layer.output] ||
      numbers.zeros.size() != 1 || !std::isnormal(1 / numbers.scales[0])) {
    return false;
  }
  // Attention's results are always aligned quads.
  const bool has_quads = step->kind == Kind::kAttention || (step->job.aligned >> kTarget & 1) != 0;
  if (!has_quads || !(step->dequantises() || has_routine(step->kind))) return false;
  Storage& storage = steps_.storages[result.place.buffer];
  storage.type = element_type(layer.output);
  storage.element_bytes = 1;
  step->quantise(storage.type, numbers.scales[0], static_cast<int>(numbers.zeros[0]));
  std::erase(unread_results_, result.place.buffer);
  views_[layer.output] = result;
  return true;
}

}  // namespace tandem::gpu
