#include "formats/block_weights.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tandem {
namespace {

unsigned packed_field(const std::uint8_t* bytes, int bits, std::int64_t index) {
  return bits == 8 ? bytes[index] : bytes[index / 2] >> (index % 2 * 4) & 15U;
}

}  // namespace

graph::Constant PackedIntegers::widened() const {
  const auto read = [*this](std::span<std::byte> numbers) {
    const Tensor stored = bytes.read();
    const auto* fields = reinterpret_cast<const std::uint8_t*>(stored.bytes().data());
    const unsigned sign = is_signed ? 1U << (bits - 1) : 0;
    for (std::int64_t i = 0; i < std::ssize(numbers); ++i)
      numbers[i] = static_cast<std::byte>((packed_field(fields, bits, i) ^ sign) - sign);
  };
  return graph::Constant::derived(is_signed ? DataType::kInt8 : DataType::kUint8, shape,
                                  fmt::format("widened {} {}", bytes.id(), bits), read, &bytes);
}

graph::Constant PackedIntegers::as_rows(bool transposed, std::int64_t length, int new_bits) const {
  const std::int64_t rows = shape[transposed ? 1 : 0];
  const std::int64_t width = shape[transposed ? 0 : 1];
  const std::int64_t row_bytes = (length * new_bits + 7) / 8;
  const bool keeps_places =
      !transposed && length == width && new_bits == bits && row_bytes * 8 == width * bits;
  if (keeps_places && !is_signed) return bytes.reshaped({rows, row_bytes});
  const auto read = [=, *this](std::span<std::byte> packed) {
    if (keeps_places) {
      bytes.read_into(packed);
      for (std::byte& byte : packed) byte ^= std::byte(bits == 8 ? 0x80 : 0x88);
      return;
    }
    const Tensor stored = bytes.read();
    const auto* fields = reinterpret_cast<const std::uint8_t*>(stored.bytes().data());
    const unsigned sign = is_signed ? 1U << (bits - 1) : 0;
    std::ranges::fill(packed, std::byte{});
    // A few rows at a time, so that a transpose uses all of each cache line.
    const std::int64_t band = transposed ? 64 : 1;
    for (std::int64_t first = 0; first < rows; first += band) {
      for (std::int64_t k = 0; k < width; ++k) {
        for (std::int64_t row = first; row < std::min(rows, first + band); ++row) {
          const unsigned field =
              packed_field(fields, bits, transposed ? k * rows + row : row * width + k);
          packed[row * row_bytes + k * new_bits / 8] |=
              static_cast<std::byte>((field ^ sign) << (k * new_bits % 8));
        }
      }
    }
  };
  const std::string recipe = fmt::format("rows {} {} {} {} {} {}", bytes.id(), bits, is_signed,
                                         transposed, width, new_bits);
  return graph::Constant::derived(DataType::kUint8, {rows, row_bytes}, recipe, read, &bytes);
}

std::vector<graph::ValueId> BlockWeights::operands(LayerWriter& layer, graph::ValueId first) const {
  std::vector inputs{first, layer.add_constant(weights), layer.add_constant(scales)};
  if (zeros) inputs.push_back(layer.add_constant(*zeros));
  return inputs;
}

graph::ValueId BlockWeights::multiply(LayerWriter& layer, graph::ValueId x, bool may_round) const {
  Dims shape = layer.dims(x);
  if (shape.size() == 1) x = layer.reshape(x, {1, shape[0]});
  const graph::ValueId y =
      layer.add("BlockMatMul", operands(layer, x),
                {{"bits", bits}, {"block", block}, {"may_round", std::int64_t{may_round}}});
  shape.back() = weights.shape()[0];
  return layer.reshape(y, shape);
}

graph::ValueId BlockWeights::gather(LayerWriter& layer, graph::ValueId indices) const {
  return layer.add("BlockGather", operands(layer, indices),
                   {{"bits", bits}, {"block", block}, {"width", width}});
}

graph::ValueId BlockWeights::dequantise(LayerWriter& layer) const {
  return gather(layer, layer.range(weights.shape()[0]));
}

}  // namespace tandem
