#include "gpu/packing.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::gpu {
namespace {

/// Not for reading: a new shape makes every key again, and printing numbers is slow.
std::string make_key(std::string_view form,
                     std::initializer_list<std::span<const std::int64_t>> lists) {
  std::size_t bytes = form.size();
  for (const auto list : lists) bytes += 1 + list.size_bytes();
  std::string key(bytes, '\0');
  char* next = std::ranges::copy(form, key.data()).out;
  for (const auto list : lists) {
    *next++ = static_cast<char>(list.size());
    next = std::copy_n(reinterpret_cast<const char*>(list.data()), list.size_bytes(), next);
  }
  return key;
}

using Numbers = std::initializer_list<std::int64_t>;

std::int64_t id(const sdk::Value& value) { return static_cast<std::int64_t>(value.constant_id()); }

template <class Source, class Stored>
void scatter(const Source* source, Stored* target, const View& from, const Dims& to,
             std::size_t axis) {
  for (std::int64_t i = 0; i < from.dims[axis]; ++i) {
    if (axis + 1 < from.rank()) {
      scatter(source + i * from.strides[axis], target + i * to[axis], from, to, axis + 1);
    } else if constexpr (sizeof(Stored) == 2) {
      target[i * to[axis]] = to_half(source[i * from.strides[axis]]);
    } else {
      target[i * to[axis]] = source[i * from.strides[axis]];
    }
  }
}

void require_half_range(const sdk::Value& weights, std::span<const float> content) {
  int overflows = 0;
  for (const float x : content)
    overflows += static_cast<int>(std::fabs(x) >= 65520 && std::isfinite(x));
  if (overflows == 0) return;
  throw sdk::Failure(
      TANDEM_INVALID_ARGUMENT,
      "the weights '" + std::string(weights.name()) +
          "' exceed 65504, the largest number in f16; give their layer the precision f32");
}

std::int64_t batch_count(const ByteWeights& weights) {
  return product(std::span<const std::int64_t>(weights.from.dims).first(weights.batch_axes));
}

std::string key_of(const char* form, const ByteWeights& weights, Numbers more) {
  const View& from = weights.from;
  // There may be too many zero points for a list's own count.
  return make_key(form, {Numbers{id(weights.value), from.place.offset, batch_count(weights),
                                 weights.shares_channels, std::ssize(weights.numbers.zeros)},
                         more, from.dims, from.strides, weights.numbers.zeros});
}

/// Calls `visit` with each column's batch, its index, its output channel and its weights.
template <class Visit>
void for_each_column(const ByteWeights& weights, const Visit& visit) {
  const View& from = weights.from;
  const std::vector<std::int8_t> content = weights.value.read<std::int8_t>();
  std::vector<std::int8_t> dense(from.elements());
  scatter(content.data() + from.place.offset, dense.data(), from,
          View::dense(-1, from.dims).strides, 0);
  const std::int64_t columns = from.dims[weights.batch_axes];
  const std::int64_t count = batch_count(weights) * columns;
  const std::int64_t depth = from.elements() / count;
  for (std::int64_t i = 0; i < count; ++i) {
    visit(i / columns, i % columns, weights.shares_channels ? i % columns : i,
          std::span<const std::int8_t>(dense).subspan(i * depth, depth));
  }
}

/// Evaluates a three-tap filter at the points of F(4, 3), divided by each point's Lagrange factor.
std::array<double, 6> winograd_filter(double a, double b, double c) {
  return {
      a / 4, -(a + b + c) / 6, -(a - b + c) / 6, (a + 2 * b + 4 * c) / 24, (a - 2 * b + 4 * c) / 24,
      c};
}

}  // namespace

std::uint16_t to_half(float value) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520.0F) return sign | 0x7c00;
  // Adding a half leaves a subnormal's rounded digits in the last bits of the float.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7ff);
  return sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

Storage plain_constant(const sdk::Value& value) {
  return {.space = kConstants,
          .elements = static_cast<std::int64_t>(value.elements()),
          .element_bytes = static_cast<int>(sdk::element_size(value.type())),
          .type = element_type(value),
          .key = make_key("plain", {Numbers{id(value)}}),
          .fill = [value](std::byte* target) { value.read_into(target); },
          .origin = value};
}

Storage packed_weights(const sdk::Value& value, const View& from, const View& to,
                       std::int64_t elements, bool half) {
  const auto fill = [=](std::byte* target) {
    const std::vector<float> content = value.read<float>();
    const float* source = content.data() + from.place.offset;
    if (half) {
      require_half_range(value, content);
      return scatter(source, reinterpret_cast<std::uint16_t*>(target) + to.place.offset, from,
                     to.strides, 0);
    }
    scatter(source, reinterpret_cast<float*>(target) + to.place.offset, from, to.strides, 0);
  };
  return {.space = kConstants,
          .elements = elements,
          .element_bytes = half ? 2 : 4,
          .key = make_key(half ? "f16" : "f32",
                          {Numbers{id(value), from.place.offset, to.place.offset, elements},
                           from.dims, from.strides, to.strides}),
          .fill = fill,
          .origin = value};
}

Storage packed_bytes(const sdk::Value& value, const View& from) {
  const auto fill = [=](std::byte* target) {
    std::vector<std::byte> content(value.bytes());
    value.read_into(content.data());
    scatter(content.data() + from.place.offset, target, from, View::dense(-1, from.dims).strides,
            0);
  };
  return {
      .space = kConstants,
      .elements = product(from.dims),
      .element_bytes = 1,
      .type = element_type(value),
      .key = make_key("bytes", {Numbers{id(value), from.place.offset}, from.dims, from.strides}),
      .fill = fill};
}

bool ByteWeights::has_zero_points() const {
  return std::ranges::any_of(numbers.zeros, [](std::int64_t zero) { return zero != 0; });
}

Storage packed_byte_weights(const ByteWeights& weights, const View& to, std::int64_t joined,
                            std::int64_t drift, bool for_matrix_units) {
  const std::int64_t columns = to.dims[weights.batch_axes];
  const std::int64_t one_pass = to.strides[weights.batch_axes];
  const std::int64_t depth = weights.has_zero_points() ? 2 * one_pass : one_pass;
  const auto fill = [=](std::byte* target) {
    const View filled{to.place, weights.from.dims, to.strides};
    std::vector<std::int64_t> steps;  // Of a column's weights, in the padded depth.
    for_each_column(weights, [&](auto batch, auto column, auto channel, auto line) {
      for (std::int64_t i = std::ssize(steps); i < std::ssize(line); ++i)
        steps.push_back(to.place.offset + filled.offset_of(i, filled.rank()));
      const std::int64_t place = batch % joined;
      column += place * columns;
      const auto put = [&](std::int64_t k, std::int64_t weight) {
        k += place * filled.dims.back() + batch / joined * drift % 16;
        const auto at =
            for_matrix_units ? column * depth + k : (k / 4 * joined * columns + column) * 4 + k % 4;
        target[(batch - place) * columns * depth + at] = static_cast<std::byte>(weight);
      };
      for (std::size_t i = 0; i < line.size(); ++i) {
        put(steps[i], line[i]);
        if (depth > one_pass) put(one_pass + steps[i], -weights.numbers.zeros[channel]);
      }
    });
  };
  return {.space = kConstants,
          .elements = batch_count(weights) * columns * depth,
          .element_bytes = 1,
          .type = kInt8,
          .key = key_of("i8", weights, {to.place.offset, joined, drift, for_matrix_units}) +
                 make_key("", {to.dims}),
          .fill = fill};
}

Storage packed_byte_taps(const ByteWeights& weights) {
  const std::int64_t channels = weights.from.dims[weights.batch_axes];
  const std::int64_t pitch = round_up(channels, 4);
  const auto fill = [=](std::byte* bytes) {
    auto* target = reinterpret_cast<float*>(bytes);
    for_each_column(weights, [&](auto, auto column, auto channel, auto taps) {
      for (std::int64_t i = 0; i < std::ssize(taps); ++i)
        target[i * pitch + column] = static_cast<float>(taps[i] - weights.numbers.zeros[channel]);
    });
  };
  return {.space = kConstants,
          .elements = weights.from.elements() / channels * pitch,
          .key = key_of("i8 taps", weights, {}),
          .fill = fill};
}

Storage packed_byte_bias(const ByteWeights& weights, const std::optional<sdk::Value>& bias,
                         int source_zero, int shift, const std::optional<Dequantisation>& floats) {
  const std::int64_t quads = divide_up(weights.from.dims[weights.batch_axes], 4);
  const std::span<const float> multipliers = weights.numbers.scales;
  const std::optional<sdk::Value> float_bias = floats ? floats->biases : std::nullopt;
  const auto fill = [=](std::byte* bytes) {
    const auto given = bias ? bias->read<std::int32_t>() : std::vector<std::int32_t>();
    const std::vector<float> factors =
        floats ? floats->scales.read<float>() : std::vector(multipliers.begin(), multipliers.end());
    // Adding this zero changes no float, not even the other zero.
    const std::vector<float> terms = float_bias ? float_bias->read<float>() : std::vector{-0.F};
    std::vector<ByteColumns> table(batch_count(weights) * quads);
    for_each_column(weights, [&](auto batch, auto column, auto channel, auto line) {
      const std::int64_t sum = std::accumulate(line.begin(), line.end(), std::int64_t{0}) -
                               std::ssize(line) * weights.numbers.zeros[channel];
      const std::int64_t unshifted = (bias ? given[channel] : 0) - source_zero * sum;
      ByteColumns& entry = table[batch * quads + column / 4];
      entry.biases[column % 4] = static_cast<int>(unshifted + shift * sum);
      entry.unshifted_biases[column % 4] = static_cast<int>(unshifted);
      if (!factors.empty()) entry.multipliers[column % 4] = factors[channel % factors.size()];
      entry.float_biases[column % 4] = terms[channel % terms.size()];
    });
    std::memcpy(bytes, table.data(), table.size() * sizeof(ByteColumns));
  };
  std::string key = key_of(
      "i8 bias", weights,
      {bias.has_value(), bias ? id(*bias) : 0, source_zero, shift, floats ? id(floats->scales) : 0,
       float_bias ? id(*float_bias) : 0, std::ssize(multipliers)});
  key.append(reinterpret_cast<const char*>(multipliers.data()), multipliers.size_bytes());
  return {.space = kConstants,
          .elements = batch_count(weights) * quads * 16,
          .type = kInt32,
          .key = key,
          .fill = fill};
}

Storage table_of_words(std::span<const std::byte> content, int type) {
  const std::string bytes(reinterpret_cast<const char*>(content.data()), content.size());
  return {.space = kConstants,
          .elements = std::ssize(bytes) / 4,
          .type = type,
          .key = make_key("table", {Numbers{std::ssize(bytes)}}) + bytes,
          .fill = [bytes](std::byte* target) {
            std::ranges::copy(std::as_bytes(std::span(bytes)), target);
          }};
}

Storage table_for_shape(std::span<const std::byte> content) {
  Storage table = table_of_words(content);
  table.depends_on_shape = true;
  return table;
}

Storage winograd_weights(const sdk::Value& filters, std::int64_t depth, std::int64_t pitch) {
  const auto fill = [=](std::byte* bytes) {
    const std::vector<float> content = filters.read<float>();
    auto* target = reinterpret_cast<float*>(bytes);
    for (std::int64_t channel = 0; channel < filters.dim(1); ++channel) {
      for (std::int64_t column = 0; column < filters.dim(0); ++column) {
        const float* g = &content[(column * filters.dim(1) + channel) * 9];
        const std::array down{winograd_filter(g[0], g[3], g[6]), winograd_filter(g[1], g[4], g[7]),
                              winograd_filter(g[2], g[5], g[8])};
        for (int y = 0; y < 6; ++y) {
          const auto across = winograd_filter(down[0][y], down[1][y], down[2][y]);
          for (int x = 0; x < 6; ++x) {
            target[((y * 6 + x) * depth + channel) * pitch + column] =
                static_cast<float>(across[x]);
          }
        }
      }
    }
  };
  return {.space = kConstants,
          .elements = 36 * depth * pitch,
          .key = make_key("winograd", {Numbers{id(filters), filters.dim(0), depth, pitch}}),
          .fill = fill};
}

Storage packed_bias(const std::optional<sdk::Value>& value, std::int64_t batches,
                    std::int64_t columns) {
  const std::int64_t pitch = round_up(columns, 4);
  const auto fill = [=](std::byte* bytes) {
    if (!value) return;
    const std::vector<float> content = value->read<float>();
    auto* target = reinterpret_cast<float*>(bytes);
    for (std::int64_t i = 0; i < batches * columns; ++i) {
      target[i / columns * pitch + i % columns] = content[i];
    }
  };
  return {.space = kConstants,
          .elements = batches * pitch,
          .key = make_key("bias", {Numbers{value ? id(*value) : 0, batches, columns}}),
          .fill = fill};
}

Storage folded_batch_norm(const Layer& layer) {
  const std::vector<sdk::Value> in = layer.inputs;
  const float epsilon = layer.epsilon;
  const auto fill = [in, epsilon](std::byte* bytes) {
    const auto scale = in[1].read<float>();
    const auto bias = in[2].read<float>();
    const auto mean = in[3].read<float>();
    const auto variance = in[4].read<float>();
    auto* target = reinterpret_cast<float*>(bytes);
    for (std::size_t i = 0; i < scale.size(); ++i) {
      const double factor = scale[i] / std::sqrt(double{variance[i]} + epsilon);
      target[i] = static_cast<float>(factor);
      target[scale.size() + i] = static_cast<float>(bias[i] - mean[i] * factor);
    }
  };
  return {.space = kConstants,
          .elements = 2 * in[0].dim(1),
          .key = make_key("norm", {Numbers{id(in[1]), id(in[2]), id(in[3]), id(in[4]),
                                           std::bit_cast<int>(epsilon)}}),
          .fill = fill};
}

}  // namespace tandem::gpu
