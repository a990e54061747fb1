// The 8-bit kernels that pass once along a row, and the table of all for one vector type.
#pragma once

#include "simd/kernels/byte_windows.hpp"

namespace tandem::simd {

/// Requantises scaled_at(i, count), which gives up to kLanes numbers, along a row.
template <class V, class Scaled>
TANDEM_INLINE void requantize_row(const QuantParams& quant, Byte* output, size_t length,
                                  const Scaled& scaled_at) {
  const Requantizer<V> requantizer(quant);
  Floats<V> scaled[kWordBytes] = {};
  size_t i = 0;
  for (; i + kBlockBytes<V> <= length; i += kBlockBytes<V>) {
    TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) scaled[v] =
        scaled_at(i + v * V::kLanes, V::kLanes);
    store_bytes<V>(output + i, requantizer.consecutive(scaled), kBlockBytes<V>);
  }
  if (i == length) return;
  Floats<V> rest[kWordBytes] = {};
  for (size_t at = i; at < length; at += V::kLanes)
    rest[(at - i) / V::kLanes] = scaled_at(at, length - at);
  store_bytes<V>(output + i, requantizer.consecutive(rest), length - i);
}

/// Sums and products of two bytes are exact in float32.
template <class V>
void combine_bytes(const BytePair& given) {
  const BytePair pair = given;
  const auto centred = [](const ByteOperand& operand, size_t i,
                          size_t count) __attribute__((always_inline)) {
    const QuantParams& quant = operand.quant;
    if (operand.repeats)
      return Floats<V>{} + static_cast<float>((*operand.data ^ quant.flip) - quant.zero_point);
    return load_as_floats<V>(operand.data + i, count, quant.flip) -
           static_cast<float>(quant.zero_point);
  };
  requantize_row<V>(pair.quant, pair.output, pair.length,
                    [&](size_t i, size_t count) __attribute__((always_inline)) {
                      const Floats<V> a = centred(pair.a, i, count);
                      const Floats<V> b = centred(pair.b, i, count);
                      return (pair.multiplies ? a * b
                                              : a * static_cast<float>(pair.a.factor) +
                                                    b * static_cast<float>(pair.b.factor)) *
                             pair.multiplier;
                    });
}

template <class V>
void quantize(const float* input, float scale, const QuantParams& quant, Byte* output,
              size_t length) {
  requantize_row<V>(
      quant, output, length, [=](size_t i, size_t count) __attribute__((always_inline)) {
        constexpr float kBelowAll = -256;
        const Floats<V> scaled =
            __builtin_bit_cast(Floats<V>, load_bytes<V>(input + i, count * sizeof(float))) / scale;
        return scaled > kBelowAll ? scaled : Floats<V>{} + kBelowAll;  // NaN too.
      });
}

template <class V>
void cast_to_uint8(const float* input, Byte* output, size_t length) {
  requantize_row<V>({}, output, length, [=](size_t i, size_t count) __attribute__((always_inline)) {
    const auto x = __builtin_bit_cast(Floats<V>, load_bytes<V>(input + i, count * sizeof(float)));
    const Floats<V> inside = V::min(x > 0 ? x : Floats<V>{}, Floats<V>{} + 255);
    return to_floats<V>(__builtin_convertvector(inside, Ints<V>));
  });
}

template <class V>
void dequantize(const Byte* input, float scale, const QuantParams& given, float* output,
                size_t length) {
  const QuantParams quant = given;
  for (size_t i = 0; i < length; i += V::kLanes) {
    const Floats<V> scaled =
        load_as_floats<V>(input + i, length - i, quant.flip) - static_cast<float>(quant.zero_point);
    store_bytes<V>(output + i, scaled * scale, (length - i) * sizeof(float));
  }
}

template <class V>
consteval IntegerKernels make_integer_kernels(
    const char* name, double multiplications_per_ns,
    decltype(IntegerKernels::look_up) look_up = nullptr, const OutlierKernels* outliers = nullptr,
    const ByteWinogradKernels* winograd = nullptr,
    void (*small_weight_qgemm)(const QGemmArgs&) = nullptr) {
  static_assert(sizeof(Ints<V>) == kBlockBytes<V> && sizeof(Bytes<V>) == kBlockBytes<V>);
  static_assert(sizeof(Floats<V>) == sizeof(Ints<V>));
  return {.name = name,
          .tiling = tiling_of<V>(multiplications_per_ns),
          .native_flip = V::kNativeFlip,
          .qgemm = qgemm<V>,
          .sum_rows = sum_rows<V>,
          .depthwise = depthwise<V>,
          .depthwise_columns = depthwise_columns<V>,
          .average = average_bytes<V>,
          .maximum = maximum_bytes<V>,
          .combine = combine_bytes<V>,
          .quantize = quantize<V>,
          .dequantize = dequantize<V>,
          .cast_to_uint8 = cast_to_uint8<V>,
          .look_up = look_up,
          .outliers = outliers,
          .winograd = winograd,
          .small_weight_qgemm = small_weight_qgemm};
}

}  // namespace tandem::simd
