// The sums before and after Strassen's seven products. The quarters of a matrix are its even and
// odd rows, by the first and second half of its columns.
#pragma once

#include "simd/kernels/vector.hpp"

namespace tandem::simd {

template <class V>
void split_quarters(const Rows& given, size_t product_stride) {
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
void join_quarters(const Join& given) {
  const Join join = given;
  const auto finish = [&](size_t row, size_t column, Floats<V> sum) {
    if (row >= join.rows || column >= join.columns) return;
    const size_t count = join.columns - column;
    if (join.bias != nullptr) sum += load_up_to<V>(join.bias + column, count);
    if (join.addend != nullptr) {
      sum += load_up_to<V>(join.addend + row * join.addend_stride + column, count);
    }
    store_up_to<V>(join.output + row * join.output_stride + column,
                   clamp<V>(sum, join.clamp.min, join.clamp.max), count);
  };
  for (size_t i = 0; i < join.rows; i += 2) {
    for (size_t j = 0; j < join.width; j += V::kLanes) {
      Floats<V> m[kStrassenProducts];
      TANDEM_UNROLL for (size_t p = 0; p < kStrassenProducts; ++p) {
        m[p] = V::load(join.products + p * join.product_stride + i / 2 * join.width + j);
      }
      finish(i, j, m[0] + m[3] - m[4] + m[6]);
      finish(i, join.width + j, m[2] + m[4]);
      finish(i + 1, j, m[1] + m[3]);
      finish(i + 1, join.width + j, m[0] - m[1] + m[2] + m[5]);
    }
  }
}

}  // namespace tandem::simd
