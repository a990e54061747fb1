#include "simd/steps/short_weights.hpp"

#include <bit>

namespace tandem::simd {
namespace {

/// A part that is shortened or widened at once.
constexpr size_t kShortRun = 16 << 10;

std::uint16_t exact_float16(float x) {
  constexpr std::uint32_t kInfinityBits = 0x7f800000;
  constexpr std::uint32_t kLeastNormalBits = 0x38800000;
  constexpr std::uint32_t kBiasChange = (127U - 15U) << 23U;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(x) & 0x7fffffffU;
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(x) >> 31U << 15U;
  if (bits >= kInfinityBits) return sign | (bits == kInfinityBits ? 0x7c00U : 0x7e00U);
  if (bits >= kLeastNormalBits) return sign | (bits - kBiasChange) >> 13U;
  return sign | static_cast<std::uint32_t>(std::bit_cast<float>(bits) * 0x1p24F);
}

}  // namespace

std::optional<ShortFloat> short_type_of(const Schedule& schedule, const View& weights) {
  constexpr size_t kLeastWeights = 32 << 10;
  const Buffer& buffer = schedule.buffers[weights.place.buffer];
  return buffer.may_be_packed && buffer.floats >= kLeastWeights ? buffer.stored_as : std::nullopt;
}

bool must_stay_short(const Schedule& schedule, const View& weights) {
  constexpr size_t kLeastWeights = 256 << 10;
  return weights.elements() >= kLeastWeights && short_type_of(schedule, weights);
}

void shorten(ShortFloat type, const float* floats, size_t count, std::uint16_t* numbers) {
  if (type == ShortFloat::kFloat16) {
    std::transform(floats, floats + count, numbers, exact_float16);
  } else {
    std::transform(floats, floats + count, numbers, [](float x) {
      return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(x) >> 16U);
    });
  }
}

void add_short_table_gather(Schedule& schedule, const View& table, size_t axis,
                            const TypedView& indices, const View& output,
                            const std::string& layer) {
  const ShortFloat type = *short_type_of(schedule, table);
  const size_t size = table.elements();
  View packed = table;
  packed.place = schedule.add_packed(
      table, {packing_format("short table", {static_cast<size_t>(type)}), divide_up(size, 2),
              divide_up(size, kShortRun), [=](const float* source, float* to, size_t part) {
                const size_t first = part * kShortRun;
                shorten(type, source + first, std::min(kShortRun, size - first),
                        reinterpret_cast<std::uint16_t*>(to) + first);
              }});
  const size_t count = output.elements();
  View gathered = output;
  gathered.place = schedule.add_temporary(divide_up(count, 2));
  add_gather(schedule, {packed, TANDEM_UINT16}, axis, indices, gathered, layer);
  schedule.add_loop({.method = "widen",
                     .cost_ns = schedule.passing_ns(count),
                     .reads = {gathered.place},
                     .writes = {output.place}},
                    divide_up(count, kShortRun),
                    [count, from = gathered.place, to = output.place,
                     widen = schedule.kernels().short_weights[static_cast<size_t>(type)].widen](
                        const Frame& frame, size_t part) {
                      const size_t first = part * kShortRun;
                      widen(frame.typed<std::uint16_t>(from + first),
                            std::min(kShortRun, count - first), frame.at(to + first));
                    });
}

}  // namespace tandem::simd
