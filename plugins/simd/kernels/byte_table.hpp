// The 8-bit kernels that pass once along a row, and the table of all for one vector type.
#pragma once

#include "simd/kernels/byte_windows.hpp"

namespace tandem::simd {

/// Encodes steps_at(i, count), which gives up to kLanes numbers, along a row.
template <class V, class Steps>
TANDEM_INLINE void encode_row(const Encoding& encoding, Byte* output, size_t length,
                              const Steps& steps_at) {
  const Encoder<V> encoder(encoding);
  Floats<V> steps[kWordBytes] = {};
  size_t i = 0;
  for (; i + kBlockBytes<V> <= length; i += kBlockBytes<V>) {
    TANDEM_UNROLL for (size_t v = 0; v < kWordBytes; ++v) steps[v] =
        steps_at(i + v * V::kLanes, V::kLanes);
    store_bytes<V>(output + i, encoder.consecutive(steps), kBlockBytes<V>);
  }
  if (i == length) return;
  Floats<V> rest[kWordBytes] = {};
  for (size_t at = i; at < length; at += V::kLanes)
    rest[(at - i) / V::kLanes] = steps_at(at, length - at);
  store_bytes<V>(output + i, encoder.consecutive(rest), length - i);
}

/// Sums and products of two bytes are exact in float32.
template <class V>
void combine_bytes(const BytePair& given) {
  const BytePair pair = given;
  const auto centred = [](const ByteOperand& operand, size_t i,
                          size_t count) __attribute__((always_inline)) {
    const Encoding& encoding = operand.encoding;
    if (operand.repeats)
      return Floats<V>{} + static_cast<float>((*operand.data ^ encoding.flip) - encoding.zero);
    return load_as_floats<V>(operand.data + i, count, encoding.flip) -
           static_cast<float>(encoding.zero);
  };
  encode_row<V>(pair.encoding, pair.output, pair.length,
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
void quantize(const float* input, float scale, const Encoding& encoding, Byte* output,
              size_t length) {
  encode_row<V>(
      encoding, output, length, [=](size_t i, size_t count) __attribute__((always_inline)) {
        constexpr float kBelowAll = -256;
        const Floats<V> steps =
            __builtin_bit_cast(Floats<V>, load_bytes<V>(input + i, count * sizeof(float))) / scale;
        return steps > kBelowAll ? steps : Floats<V>{} + kBelowAll;  // NaN too.
      });
}

template <class V>
void dequantize(const Byte* input, float scale, const Encoding& given, float* output,
                size_t length) {
  const Encoding encoding = given;
  for (size_t i = 0; i < length; i += V::kLanes) {
    const Floats<V> steps =
        load_as_floats<V>(input + i, length - i, encoding.flip) - static_cast<float>(encoding.zero);
    store_bytes<V>(output + i, steps * scale, (length - i) * sizeof(float));
  }
}

template <class V>
consteval IntegerKernels make_integer_kernels(const char* name, double multiplications_per_ns,
                                              const WideKernels* wide = nullptr) {
  return {.name = name,
          .tiling = tiling_of<V>(multiplications_per_ns),
          .native_flip = V::kNativeFlip,
          .multiply = multiply_bytes<V>,
          .depthwise = depthwise<V>,
          .depthwise_columns = depthwise_columns<V>,
          .average = average_bytes<V>,
          .maximum = maximum_bytes<V>,
          .combine = combine_bytes<V>,
          .quantize = quantize<V>,
          .dequantize = dequantize<V>,
          .wide = wide};
}

}  // namespace tandem::simd
