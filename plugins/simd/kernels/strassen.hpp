// The sums before and after Strassen's seven products. The four blocks of a matrix are its even and
// odd rows, by the first and second half of its columns.
#pragma once

#include "simd/kernels/vector.hpp"

namespace tandem::simd {

template <class V>
void strassen_input(const Rows& given, size_t product_stride) {
  TANDEM_PRECONDITION(given.length % (2 * V::kLanes) == 0);
  const Rows rows = given;  // Stores cannot alias a local copy.
  const size_t half = rows.length / 2;
  for (size_t i = 0; i < rows.count; i += 2) {
    const bool paired = i + 1 < rows.count;
    const float* even = rows.input + i * rows.input_stride;
    float* output = rows.output + i / 2 * rows.output_stride;
    for (size_t k = 0; k < half; k += V::kLanes) {
      const Floats<V> a11 = V::load(even + k);
      const Floats<V> a12 = V::load(even + half + k);
      const Floats<V> a21 = paired ? V::load(even + rows.input_stride + k) : Floats<V>{};
      const Floats<V> a22 = paired ? V::load(even + rows.input_stride + half + k) : Floats<V>{};
      const Floats<V> operands[kStrassenProducts] = {a11 + a22, a21 + a22, a11,      a22,
                                                     a11 + a12, a21 - a11, a12 - a22};
      TANDEM_UNROLL for (size_t p = 0; p < kStrassenProducts; ++p) {
        V::store(output + p * product_stride + k, operands[p]);
      }
    }
  }
}

template <class V>
void strassen_output(const StrassenOutput& given) {
  TANDEM_PRECONDITION(given.width % V::kLanes == 0 && given.columns <= 2 * given.width);
  const StrassenOutput args = given;
  const auto finish = [&](size_t row, size_t column, Floats<V> sum) {
    if (row >= args.rows || column >= args.columns) return;
    const size_t count = args.columns - column;
    if (args.bias != nullptr) sum += load_up_to<V>(args.bias + column, count);
    if (args.addend != nullptr) {
      sum += load_up_to<V>(args.addend + row * args.addend_stride + column, count);
    }
    store_up_to<V>(args.output + row * args.output_stride + column,
                   clamp<V>(sum, args.clamp.min, args.clamp.max), count);
  };
  for (size_t i = 0; i < args.rows; i += 2) {
    for (size_t j = 0; j < args.width; j += V::kLanes) {
      Floats<V> m[kStrassenProducts];
      TANDEM_UNROLL for (size_t p = 0; p < kStrassenProducts; ++p) {
        m[p] = V::load(args.products + p * args.product_stride + i / 2 * args.width + j);
      }
      finish(i, j, m[0] + m[3] - m[4] + m[6]);
      finish(i, args.width + j, m[2] + m[4]);
      finish(i + 1, j, m[1] + m[3]);
      finish(i + 1, args.width + j, m[0] - m[1] + m[2] + m[5]);
    }
  }
}

}  // namespace tandem::simd
