// The part of Lowering that handles weights that are quantised by blocks.
#include <array>
#include <cstring>
#include <numeric>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

/// A matrix of words, with the words of each four rows side by side. With `widens`, each byte of
/// the value becomes a float.
Storage by_quads_of_rows(const sdk::Value& value, bool widens) {
  const std::int64_t rows = value.dim(0);
  const auto words = static_cast<std::int64_t>(widens ? value.dim(1) : value.bytes() / rows / 4);
  const auto fill = [=](std::byte* target) {
    std::vector<std::uint8_t> content(value.bytes());
    value.read_into(content.data());
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < words; ++i) {
        const float widened = content[row * words + i];
        const void* word = &widened;
        if (!widens) word = &content[4 * (row * words + i)];
        std::memcpy(target + 4 * ((row / 4 * words + i) * 4 + row % 4), word, 4);
      }
    }
  };
  return {.space = kConstants,
          .elements = round_up(rows, 4) * words,
          .key = (widens ? "widened quads " : "quads ") + std::to_string(value.constant_id()),
          .fill = fill};
}

Storage row_numbers(std::int64_t count) {
  const auto fill = [count](std::byte* target) {
    auto* numbers = reinterpret_cast<std::int32_t*>(target);
    std::iota(numbers, numbers + count, 0);
  };
  return {.space = kConstants,
          .elements = count,
          .type = kInt32,
          .key = "numbers " + std::to_string(count),
          .fill = fill};
}

}  // namespace

Step Lowering::block_step(const Layer& layer) {
  Step step(Kind::kBlocks);
  Job& job = step.job;
  job.columns = static_cast<int>(layer.output.dims().back());
  job.rows = static_cast<int>(product(layer.output.dims()) / job.columns);
  job.types[kWeights] = layer.blocks.bits == 8 ? kUint8 : kInt32;
  job.splits = make_divisor(static_cast<std::int64_t>(layer.blocks.length) / 8);
  constexpr std::array<int, 3> kRoles{kWeights, kScales, kTapBias};
  for (std::size_t i = 1; i < layer.inputs.size(); ++i) {
    const sdk::Value& table = layer.inputs[i];
    Storage storage = by_quads_of_rows(table, i > 1 && table.type() == TANDEM_UINT8);
    const std::int64_t pitch = storage.elements / divide_up(table.dim(0), 4);
    steps_.bind(step, kRoles[i - 1], start_of(steps_.add_storage(std::move(storage))), pitch);
  }
  steps_.bind(step, kTarget, place(layer.output), job.columns);
  return step;
}

bool Lowering::is_block_prologue(const sdk::Value& value) const {
  const auto multiplies_it = [&](std::uint32_t reader) {
    const Layer& layer = fused_.layers[reader];
    return layer.op == Op::kBlockMatMul && layer.inputs[0] == value && layer.addend != value;
  };
  const Expression& expression = *pending_[value];
  if (!expression.is_scaling() || !std::ranges::all_of(fused_.readers(value), multiplies_it))
    return false;
  const std::int64_t depth = value.dims().back();
  const View& factors = expression.sources()[1];
  const std::size_t last = factors.rank() - 1;
  // A normalisation's factors are read before the level that makes the source is done.
  const bool has_plain_factors =
      expression.keeps_rows() ? steps_.space(factors) == kConstants && is_in_quads(factors, last) &&
                                    factors.joint_stride(0, last) == 0
                              : find_matrix(factors, 0, 8, true).has_value();
  return product(value.dims()) / depth < kBlockStripRows && expression.dims().back() == depth &&
         has_plain_factors && find_matrix(expression.sources()[0], 0, 8, true);
}

void Lowering::lower_block_product(const Layer& layer) {
  Step step = block_step(layer);
  const std::optional<Expression>& prologue = pending_[layer.inputs[0]];
  if (prologue) {
    const View& factors = prologue->sources()[1];
    step.job.operation = prologue->links()[0].operation;
    step.job.gamma = prologue->links()[0].number;
    steps_.bind(step, kTaps, factors, factors.joint_stride(0, factors.rank() - 1).value_or(0));
  }
  const Matrices source =
      as_matrix(prologue ? prologue->sources()[0] : view(layer.inputs[0]), 0, 8, true);
  step.job.depth = static_cast<int>(source.view.dims.back());
  steps_.bind(step, kSource, source.view, source.pitch);
  if (layer.bias) bind_bias(step, layer.bias);
  if (layer.addend) {
    const Matrices addend =
        as_matrix(view(*layer.addend).broadcast(layer.output.dims()), 0, 1, true);
    steps_.bind(step, kAddend, addend.view, addend.pitch);
  }
  step.job.activation = activation_of(layer);
  steps_.list.push_back(std::move(step));
}

/// An ordinary look-up first checks the indices, and makes them dense and positive.
void Lowering::lower_block_gather(const Layer& layer) {
  const std::int64_t rows = layer.inputs[1].dim(0);
  const View indices = view(layer.inputs[0]);
  const View chosen = steps_.scratch(indices.dims, kInt32);
  const View numbers = start_of(steps_.add_storage(row_numbers(rows))).broadcast(indices.dims);
  Step& look_up = steps_.map(kLookUp, {numbers, indices}, chosen);
  look_up.job.depth = static_cast<int>(rows);
  look_up.job.source_strides[0] = 1;
  look_up.checked_layer = layer.node.name();

  Step step = block_step(layer);
  step.job.operation = kLookUp;
  step.job.filled_columns = static_cast<int>(rows);
  steps_.bind(step, kTaps, chosen, 1);
  steps_.list.push_back(std::move(step));
}

}  // namespace tandem::gpu
