#include "formats/tflite/stored_weights.hpp"

#include <algorithm>
#include <cstring>

#include "base/digest.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/tflite/layout.hpp"

namespace tandem::tflite {
namespace {

void require_sound(bool is_sound) {
  if (!is_sound) fail("its sparse indices are damaged");
}

struct SparseAxis {
  std::int64_t extent = 0;
  std::int64_t stride = 0;
};

std::vector<SparseAxis> sparse_axes(const Sparsity& sparsity, const Shape& shape) {
  const std::size_t count = shape.size() + sparsity.blocked_axes.size();
  require_sound(count <= 2 * kMaxRank && sparsity.levels.size() == count &&
                std::ranges::is_permutation(sparsity.order, dense_order(count)));
  std::vector<SparseAxis> axes;
  std::int64_t stride = element_count(shape);
  require_sound(stride > 0);
  for (const std::int64_t extent : shape) axes.push_back({extent, stride /= extent});
  for (const std::int64_t axis : sparsity.blocked_axes) {
    const std::int64_t block = sparsity.levels[inverse(sparsity.order)[axes.size()]].size;
    require_sound(axis >= 0 && axis < std::ssize(shape) && block > 0 &&
                  axes[axis].extent % block == 0);
    const SparseAxis whole = axes[axis];
    axes[axis] = {whole.extent / block, whole.stride * block};
    axes.push_back({block, whole.stride});
  }
  return axes;
}

}  // namespace

std::vector<std::uint32_t> stored_places(const Sparsity& sparsity, const Shape& shape,
                                         std::size_t most) {
  const std::vector<SparseAxis> axes = sparse_axes(sparsity, shape);
  std::vector<std::uint32_t> places{0};
  for (std::size_t depth = 0; depth < axes.size(); ++depth) {
    const Sparsity::Level& level = sparsity.levels[depth];
    const SparseAxis& axis = axes[sparsity.order[depth]];
    require_sound(level.is_compressed ? level.segments.size() > places.size()
                                      : level.size == axis.extent);
    std::vector<std::uint32_t> children;
    for (std::size_t parent = 0; parent < places.size(); ++parent) {
      const std::int64_t first = level.is_compressed ? level.segments[parent] : 0;
      const std::int64_t end = level.is_compressed ? level.segments[parent + 1] : level.size;
      require_sound(first >= 0 && first <= end && children.size() + (end - first) <= most &&
                    (!level.is_compressed || end <= std::ssize(level.indices)));
      for (std::int64_t child = first; child < end; ++child) {
        const std::int64_t index = level.is_compressed ? level.indices[child] : child;
        require_sound(index >= 0 && index < axis.extent);
        children.push_back(places[parent] + index * axis.stride);
      }
    }
    places = std::move(children);
  }
  return places;
}

graph::Constant densified(const graph::Constant& values, std::vector<std::uint32_t> places,
                          const Shape& shape) {
  const std::string recipe =
      fmt::format("densified {} {}", values.id(), digest(std::as_bytes(std::span(places))));
  return graph::Constant::derived(
      values.type(), shape, recipe,
      [values, at = std::move(places)](std::span<std::byte> dense) {
        const Tensor stored = values.read();
        const std::size_t size = element_size(values.type());
        std::ranges::fill(dense, std::byte{});
        for (std::size_t i = 0; i < at.size(); ++i)
          std::memcpy(&dense[at[i] * size], &stored.bytes()[i * size], size);
      },
      &values);
}

graph::Constant unpacked(const graph::Constant& bytes, int bits, bool is_signed,
                         const Shape& shape) {
  const std::string recipe = fmt::format("unpacked {} {} {}", bytes.id(), bits, is_signed);
  return graph::Constant::derived(
      DataType::kInt8, shape, recipe,
      [=](std::span<std::byte> numbers) {
        const Tensor stored = bytes.read();
        const auto packed = stored.values<std::uint8_t>();
        const int sign = is_signed ? 1 << (bits - 1) : 0;
        for (std::size_t i = 0; i < numbers.size(); ++i) {
          const int field = packed[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
          numbers[i] = static_cast<std::byte>((field ^ sign) - sign);
        }
      },
      &bytes);
}

}  // namespace tandem::tflite
