#include "formats/onnx/blocks.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/block_weights.hpp"
#include "formats/onnx/term.hpp"
#include "graph/block_operators.hpp"
#include "graph/quantisation.hpp"

namespace tandem::onnx {
namespace {

using graph::Constant;

Constant stored_weight(OnnxLayer& layer, std::size_t index, std::string_view role) {
  const auto constant = layer.constant_input(index);
  if (!constant) layer.refuse(fmt::format("its {} must be constants", role));
  return *constant;
}

/// Of an input that is a constant of 4 or 8 bits.
std::optional<PackedIntegers> small_integers(OnnxLayer& layer, std::size_t index) {
  if (const PackedIntegers* nibbles = layer.four_bit_input(index)) return *nibbles;
  const auto constant = layer.constant_input(index);
  if (!constant || !graph::is_8_bit(constant->type())) return {};
  return PackedIntegers{*constant, 8, constant->type() == DataType::kInt8, constant->shape()};
}

/// ONNX Runtime takes these in any shape that has the right number of elements.
Constant as_table(OnnxLayer& layer, const Constant& given, const Shape& shape,
                  std::string_view role) {
  if (Dims(given.shape()).count() != Dims(shape).count()) {
    layer.refuse(fmt::format("its {} are {}, but should be {}", role, to_string(given.shape()),
                             to_string(shape)));
  }
  return given.reshaped(shape);
}

std::int64_t blocks_in(std::int64_t width, std::int64_t block) { return (width - 1) / block + 1; }

/// From ONNX Runtime's bytes, whose rows are each padded to a whole byte.
Constant unpack_zero_points(OnnxLayer& layer, const Constant& given, std::int64_t bits,
                            const Shape& shape) {
  if (given.type() != DataType::kUint8 || bits == 8)
    return as_table(layer, given, shape, "zero points");
  const std::int64_t row_bytes = blocks_in(shape[1], 2);
  const Constant bytes = as_table(layer, given, {shape[0], row_bytes}, "zero points");
  const graph::ValueId padded =
      layer.add_constant(PackedIntegers{bytes, 4, false, {shape[0], 2 * row_bytes}}.widened());
  return *layer.constant(layer.slice_axis(padded, 1, 0, shape[1]));
}

std::int64_t take_bits(OnnxLayer& layer) {
  const std::int64_t bits = layer.take_int("bits", 4);
  if (bits != 4 && bits != 8)
    layer.refuse(fmt::format("its weights have {} bits, but only 4 and 8 are supported", bits));
  return bits;
}

void check_block_size(OnnxLayer& layer, std::int64_t block) {
  if (block <= 0 || block % graph::kBlockUnit != 0 || block > std::int64_t{kMaxElements})
    layer.refuse(fmt::format("its block_size is {}, which is not supported", block));
}

/// Takes a matrix whose blocks lie along `axis`, with the scales at input `index` and any zero
/// points after them. Without those, ONNX's zero point is 0.
BlockWeights blocks_of_matrix(OnnxLayer& layer, const PackedIntegers& matrix, std::int64_t axis,
                              std::int64_t block, std::size_t index) {
  const std::int64_t width = matrix.shape[axis];
  const std::int64_t blocks = blocks_in(width, block);
  Shape stored = matrix.shape;
  stored[axis] = blocks;
  const Constant given = stored_weight(layer, index, "scales");
  if (given.shape().size() > 1 && given.shape() != stored) {
    layer.refuse(fmt::format("scales of {} do not fit blocks of {} in {}", to_string(given.shape()),
                             block, to_string(matrix.shape)));
  }
  graph::ValueId scales =
      layer.add_constant(as_table(layer, given, stored, "scales").converted(DataType::kFloat32));
  if (axis == 0) scales = layer.add("Transpose", {scales}, {{"perm", graph::Ints{1, 0}}});
  BlockWeights result{matrix.as_rows(axis == 0, blocks * block, matrix.bits),
                      *layer.constant(scales),
                      {},
                      matrix.bits,
                      block,
                      width};
  if (layer.has_input(index + 1)) {
    auto zeros = small_integers(layer, index + 1);
    if (!zeros || zeros->bits != matrix.bits || zeros->is_signed != matrix.is_signed ||
        element_count(zeros->shape) != element_count(stored))
      layer.refuse("its zero points must be constants of the weights' type, one for each scale");
    zeros->shape = stored;
    result.zeros = zeros->as_rows(axis == 0, blocks, 8);
  } else if (!matrix.is_signed) {
    result.zeros = Constant::derived(DataType::kUint8, result.scales.shape(), "zeros",
                                     [](auto bytes) { std::ranges::fill(bytes, std::byte{}); });
  }
  return result;
}

}  // namespace

void lower_block_product(OnnxLayer& layer) {
  const auto width = layer.require<std::int64_t>("K");
  const auto rows = layer.require<std::int64_t>("N");
  const auto block = layer.require<std::int64_t>("block_size");
  const std::int64_t bits = take_bits(layer);
  constexpr std::int64_t kInt8Level = 4;
  const bool may_round = layer.take_int("accuracy_level", 0) == kInt8Level;
  if (layer.take_int("weight_prepacked", 0) != 0)
    layer.refuse("its weights are packed for one kind of GPU");
  check_block_size(layer, block);
  const Term x = operand(layer, 0);
  if (x.rank() == 0 || x.dim(-1) != width || width <= 0 || rows <= 0) {
    layer.refuse(
        fmt::format("its input {} does not fit K = {}, N = {}", to_string(x.dims()), width, rows));
  }
  if (layer.has_input(4)) {
    const Tensor order = stored_weight(layer, 4, "g_idx").converted(DataType::kInt64).read();
    std::int64_t k = 0;
    for (const std::int64_t owner : order.values<std::int64_t>())
      if (owner != k++ / block) layer.refuse("its g_idx reorders the weights");
  }
  const Shape table{rows, blocks_in(width, block)};
  BlockWeights weights{as_table(layer, stored_weight(layer, 1, "weights"),
                                {rows, table[1] * block * bits / 8}, "weights"),
                       as_table(layer, stored_weight(layer, 2, "scales"), table, "scales"),
                       {},
                       bits,
                       block,
                       width};
  if (layer.has_input(3))
    weights.zeros = unpack_zero_points(layer, stored_weight(layer, 3, "zero points"), bits, table);
  const Term y(layer, weights.multiply(layer, x.id(), may_round));
  layer.set_output((layer.has_input(5) ? y + operand(layer, 5, 1) : y).id(), 0,
                   layer.declared_input_type(0));
}

void lower_block_gather(OnnxLayer& layer) {
  const std::int64_t bits = take_bits(layer);
  const std::int64_t block = layer.take_int("block_size", 128);
  check_block_size(layer, block);
  auto table = small_integers(layer, 0);
  if (!table || table->shape.size() != 2 || element_count(table->shape) == 0)
    layer.refuse("its data must be a constant matrix of 4-bit or 8-bit integers");
  const std::int64_t gathered = layer.positive_axis(layer.take_int("gather_axis", 0), 2);
  const std::int64_t axis = layer.positive_axis(layer.take_int("quantize_axis", 1), 2);
  const graph::ValueId indices = layer.input(1);
  const DataType declared = layer.declared_input_type(2);
  if (table->bits == 8 && !table->is_signed) {
    // These bytes are as in MatMulNBits, with which a model may share them.
    if (gathered != 0 || axis != 1) layer.refuse("it must gather rows of uint8 data");
    table->bits = static_cast<int>(bits);
    const std::int64_t width = table->shape[1] *= 8 / bits;
    const Shape shape{table->shape[0], blocks_in(width, block)};
    BlockWeights weights{table->as_rows(false, shape[1] * block, table->bits),
                         as_table(layer, stored_weight(layer, 2, "scales"), shape, "scales"),
                         {},
                         bits,
                         block,
                         width};
    if (layer.has_input(3)) {
      weights.zeros =
          unpack_zero_points(layer, stored_weight(layer, 3, "zero points"), bits, shape);
    }
    return layer.set_output(weights.gather(layer, indices), 0, declared);
  }
  const BlockWeights weights = blocks_of_matrix(layer, *table, axis, block, 2);
  if (gathered == 0 && axis == 1)
    return layer.set_output(weights.gather(layer, indices), 0, declared);
  const Term real(layer, weights.dequantise(layer));
  const Term matrix = axis == 0 ? real.transpose({1, 0}) : real;
  layer.set_output(matrix.gather(gathered, {layer, indices}).id(), 0, declared);
}

std::optional<graph::ValueId> dequantise_packed(OnnxLayer& layer, std::int64_t axis,
                                                std::int64_t block) {
  const auto numbers = small_integers(layer, 0);
  if (!numbers || (numbers->bits == 8 && block == 0)) return {};
  const auto scales = layer.constant_input(1);
  if (numbers->shape.size() == 2 && element_count(numbers->shape) != 0 && scales &&
      element_count(scales->shape()) > 1 && (!layer.has_input(2) || small_integers(layer, 2)) &&
      block % graph::kBlockUnit == 0 && scales->shape().size() == (block == 0 ? 1 : 2)) {
    std::int64_t along = layer.positive_axis(axis, 2);
    if (block == 0) {
      // A scale for each channel is one block along the other axis, in whole groups of a kernel.
      constexpr std::int64_t kGroup = 32;
      along = 1 - along;
      block = blocks_in(numbers->shape[along], kGroup) * kGroup;
    }
    check_block_size(layer, block);
    const Term real(layer, blocks_of_matrix(layer, *numbers, along, block, 1).dequantise(layer));
    return (along == 0 ? real.transpose({1, 0}) : real).id();
  }
  if (numbers->bits == 8) return {};
  std::vector inputs{layer.add_constant(numbers->widened()), layer.input(1)};
  if (layer.has_input(2)) {
    const PackedIntegers* zeros = layer.four_bit_input(2);
    if (zeros == nullptr) layer.refuse("its zero points must be constants of 4 bits");
    inputs.push_back(layer.add_constant(zeros->widened()));
  }
  return layer.lower_as("DequantizeLinear", inputs, {{"axis", axis}, {"block_size", block}});
}

}  // namespace tandem::onnx
