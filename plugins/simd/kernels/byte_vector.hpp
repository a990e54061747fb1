// What the 8-bit kernels ask of a vector type V, and the helpers that they share.
//
// V has the GCC vector types Ints, Floats and Bytes, all of one size; kLanes; kMR;
// kNativeFlip; and these:
//   dot(sums, x, w)   adds to each lane the four products of its bytes; those of w are signed
//   accumulate        as accumulate_words
//   round             to the nearest integer, halves to even; any large negative number stays one
//   widen(p, flip)    kLanes bytes as unsigned numbers
//   interleave        makes words of four vectors of bytes, in the order of DepthwiseWeights
//   narrow(q, zero)   adds `zero`, and undoes that order, saturating to unsigned bytes
//   straighten        what to apply after `narrow`, if the four vectors were consecutive instead
//   load_first, store_range   touch only the bytes named
#pragma once

#include "simd/kernels/integer_kernels.hpp"
#include "simd/kernels/vector.hpp"

namespace tandem::simd {

template <class V>
using Ints = typename V::Ints;
template <class V>
using Bytes = typename V::Bytes;
template <class V>
inline constexpr size_t kBlockBytes = V::kLanes * kWordBytes;

template <class V, class Vector>
TANDEM_INLINE Vector load_as(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class V>
TANDEM_INLINE Bytes<V> load_bytes(const void* source, size_t count) {
  return count >= kBlockBytes<V> ? load_as<V, Bytes<V>>(source) : V::load_first(source, count);
}

template <class V, class Vector>
TANDEM_INLINE void store_bytes(void* destination, Vector vector, size_t count) {
  if (count >= sizeof vector) {
    __builtin_memcpy(destination, &vector, sizeof vector);
  } else {
    V::store_range(destination, __builtin_bit_cast(Bytes<V>, vector), 0, count);
  }
}

template <class V>
TANDEM_INLINE Floats<V> to_floats(Ints<V> integers) {
  return __builtin_convertvector(integers, Floats<V>);
}

/// Up to kLanes bytes, as unsigned numbers.
template <class V>
TANDEM_INLINE Floats<V> load_as_floats(const Byte* source, size_t count, Byte flip) {
  if (count >= V::kLanes) return to_floats<V>(V::widen(source, flip));
  const Bytes<V> some = V::load_first(source, count);
  return to_floats<V>(V::widen(&some, flip));
}

/// Rounds values that are already divided by the scale, adds the zero point and saturates.
template <class V>
struct Requantizer {
  TANDEM_INLINE explicit Requantizer(const QuantParams& quant)
      : least(Floats<V>{} + static_cast<float>(quant.min - quant.zero_point)),
        most(Floats<V>{} + static_cast<float>(quant.max - quant.zero_point)),
        zero(Ints<V>{} + quant.zero_point * 0x10001),
        min(Bytes<V>{} + static_cast<Byte>(quant.min)),
        flip(Bytes<V>{} + quant.flip) {}

  TANDEM_INLINE Bytes<V> interleaved(const Floats<V> (&scaled)[kWordBytes]) const {
    Ints<V> whole[kWordBytes];
    TANDEM_UNROLL for (size_t i = 0; i < kWordBytes; ++i) whole[i] =
        V::round(V::min(scaled[i], most));
    const Bytes<V> bytes = V::narrow(whole, zero);
    return (bytes > min ? bytes : min) ^ flip;
  }
  TANDEM_INLINE Bytes<V> consecutive(const Floats<V> (&scaled)[kWordBytes]) const {
    return V::straighten(interleaved(scaled));
  }

  Floats<V> least;
  Floats<V> most;
  Ints<V> zero;  ///< In each half of each lane.
  Bytes<V> min;
  Bytes<V> flip;
};

/// Partial loads and stores where there are no masks.
template <class V>
struct WithoutMasks {
  static auto load_first(const void* source, size_t count) {
    Bytes<V> bytes{};
    __builtin_memcpy(&bytes, source, count);
    return bytes;
  }
  template <class Vector>
  TANDEM_INLINE static void store_range(void* destination, Vector bytes, size_t first,
                                        size_t count) {
    __builtin_memcpy(destination, reinterpret_cast<const Byte*>(&bytes) + first, count);
  }
};

}  // namespace tandem::simd
