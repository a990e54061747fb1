#include "gpu/excitation.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"
#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

/// What 256 work-items load in one go.
constexpr std::int64_t kShortestRun = 128;
/// Each work-group of the second step reads them all.
constexpr std::int64_t kMostShares = 64;

const Layer* next_layer(const LayerGraph& fused, const Layer* layer) {
  while (const auto reader = fused.sole_reader(layer->output)) {
    layer = &fused.layers[*reader];
    if (layer->op != Op::kReshape) return layer;
  }
  return nullptr;
}

std::int64_t units_of(const Layer& dense) {
  return dense.op == Op::kConv ? dense.output.dim(1) : dense.output.dims().back();
}

/// Whether it is a dense layer over one vector for each of so many images.
bool is_dense_layer(const Layer* layer, std::int64_t images) {
  using common::Function;
  constexpr std::array kActivations{Function::kClamp, Function::kSigmoid, Function::kSwish,
                                    Function::kHardSigmoid, Function::kHardSwish};
  if (layer == nullptr) return false;
  const bool multiplies = layer->op == Op::kConv
                              ? layer->window.is_pointwise() && layer->groups == 1 &&
                                    layer->method == Method::kAny && layer->output.dim(0) == images
                              : (layer->op == Op::kGemm || layer->op == Op::kMatMul) &&
                                    layer->inputs[1].rank() == 2 && !layer->transposes_left &&
                                    layer->product_scale == 1;
  return multiplies && layer->inputs[1].is_constant() && !layer->addend &&
         !has_computed_bias(*layer) && product(layer->output.dims()) == images * units_of(*layer) &&
         std::ranges::count(kActivations, layer->activation.function) > 0;
}

/// Cuts the job's pixels into about so many runs, or fewer.
void cut_into_runs(Job& job, std::int64_t runs) {
  job.steps_per_split = static_cast<int>(
      round_up(divide_up(job.rows, std::max<std::int64_t>(runs, 1)), kShortestRun));
  job.row_tiles = make_divisor(divide_up(job.rows, job.steps_per_split));
}

}  // namespace

std::optional<Excitation> find_excitation(const LayerGraph& fused, const Layer& pool) {
  if (pool.op != Op::kAveragePool || !is_global(pool)) return std::nullopt;
  const sdk::Value& image = pool.inputs[0];
  Excitation block{&pool, next_layer(fused, &pool)};
  if (image.dim(1) % 4 != 0 || !is_dense_layer(block.hidden, image.dim(0)) ||
      units_of(*block.hidden) > kMostHiddenUnits) {
    return std::nullopt;
  }
  block.gates = next_layer(fused, block.hidden);
  if (!is_dense_layer(block.gates, image.dim(0))) return std::nullopt;
  block.scaling = next_layer(fused, block.gates);
  if (block.scaling == nullptr || block.scaling->op != Op::kMul ||
      block.scaling->activation.function != common::Function::kClamp) {
    return std::nullopt;
  }
  const std::vector<sdk::Value>& factors = block.scaling->inputs;
  const sdk::Value& gates = factors[factors[0] == image ? 1 : 0];
  if (std::ranges::count(factors, image) == 0 || Dims(gates.dims()) != Dims(pool.output.dims()))
    return std::nullopt;
  return block;
}

bool pays(const Excitation& block) {
  const auto dims = block.pool->inputs[0].dims();
  const std::int64_t units = units_of(*block.hidden);
  return dims[0] * dims[1] * units <= 1 << 21 || 2 * units <= dims[2] * dims[3];
}

bool Lowering::postpone_excitation(const Layer& pool) {
  const bool has_kernel =
      limits_.excites && limits_.local_bytes >= 8192 && limits_.max_threads >= 64;
  const auto block = packing_.excites && has_kernel ? find_excitation(fused_, pool) : std::nullopt;
  if (!block) return false;
  for (const Layer* layer = &pool; layer != block->scaling;
       layer = &fused_.layers[*fused_.sole_reader(layer->output)])
    postponed_[layer->output] = &pool;
  return true;
}

void Lowering::lower_excitation(const Excitation& block) {
  const sdk::Value& image = block.pool->inputs[0];
  const std::int64_t images = image.dim(0);
  const std::int64_t channels = image.dim(1);
  const std::int64_t units = units_of(*block.hidden);
  const std::int64_t pitch = round_up(units, 4);
  const std::int64_t slices = divide_up(channels, kSliceChannels);
  const auto bind_weights = [&](Step& step, const Layer& dense, const Dims& padded) {
    const bool has_units_first = dense.op == Op::kConv || dense.transposes_right;
    const View weights = view(dense.inputs[1]).permuted(has_units_first ? Dims{1, 0} : Dims{0, 1});
    steps_.bind(step, kWeights, as_weights(weights, padded, {0, 1}), padded[1]);
  };
  const auto bind_bias_of = [&](Step& step, int role, const Layer& dense) {
    steps_.bind(step, role,
                start_of(steps_.add_storage(packed_bias(dense.bias, 1, units_of(dense)))), 1);
  };

  Step squeeze(Kind::kExcitation);
  Job& job = squeeze.job;
  job.batches = static_cast<int>(images);
  job.rows = static_cast<int>(image.dim(2) * image.dim(3));
  job.columns = static_cast<int>(channels);
  job.depth = static_cast<int>(units);
  job.lanes = static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(pitch / 4)));
  job.column_tiles = make_divisor(slices);
  const View pixels = view(image).permuted({0, 2, 3, 1});
  const Matrices source =
      as_matrix(pixels, 1, 4, !halves_[image] || steps_.space(pixels) == kArena);
  steps_.bind(squeeze, kSource, source.view, source.pitch, source.batch_pitch);
  Step excite = squeeze;

  const std::int64_t most_runs = 3 * limits_.compute_units / (images * slices);
  job.operation = kSqueeze;
  job.gamma = 1.F / static_cast<float>(job.rows);
  job.tap_activation = kIdentity;
  cut_into_runs(job,
                std::max(std::min(most_runs, kMostShares / slices), divide_up(job.rows, 1 << 14)));
  const std::int64_t count = slices * job.row_tiles.value;
  const View shares = steps_.wide_scratch({images, count, pitch});
  bind_weights(squeeze, *block.hidden, {channels, pitch});
  steps_.bind(squeeze, kTarget, shares, pitch, count * pitch);
  steps_.list.push_back(std::move(squeeze));

  excite.job.operation = kExcite;
  excite.job.gamma = 1;
  excite.job.splits = make_divisor(count);
  excite.job.tap_activation = activation_of(*block.hidden);
  excite.job.activation = activation_of(*block.gates);
  excite.job.alpha = block.scaling->activation.alpha;
  excite.job.beta = block.scaling->activation.beta;
  cut_into_runs(excite.job, std::max(most_runs, divide_up(excite.job.rows, 1 << 14)));
  steps_.bind(excite, kAddend, shares, pitch, count * pitch);
  bind_weights(excite, *block.gates, {units, channels});
  bind_bias_of(excite, kTapBias, *block.hidden);
  bind_bias_of(excite, kBias, *block.gates);
  const sdk::Value& output = block.scaling->output;
  const View& result = place(output);
  const bool is_direct = is_in_quads(result, 1) && result.joint_stride(2, 4);
  const View target =
      is_direct ? result
                : View::channels_last(dense_scratch(output, result.dims).place.buffer, result.dims);
  steps_.bind(excite, kTarget, target, *target.joint_stride(2, 4), target.strides[0]);
  steps_.list.push_back(std::move(excite));
  if (!is_direct) steps_.copy(target, result);
}

}  // namespace tandem::gpu
