// The 8-bit GEMM under QConv and QMatMul. Whole tiles are requantised in registers. The sums
// of the others pass through memory to one function, which keeps the code small.
#pragma once

#include "simd/kernels/byte_vector.hpp"
#include "simd/kernels/gemm.hpp"

namespace tandem::simd {

/// Adds the words in bytes [k, end) of each row of A, times the panel's next rows, to the sums.
template <class V, size_t MR, size_t NV>
TANDEM_INLINE void accumulate_words(Ints<V> (&sums)[MR][NV], const Byte* const (&a_rows)[MR],
                                    size_t k, size_t end, const int*& panel, Prefetcher& ahead) {
  for (; k != end; k += kWordBytes, panel += NV * V::kLanes) {
    prefetch<V>(ahead);
    Ints<V> weights[NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) weights[j] =
        load_as<V, Ints<V>>(panel + j * V::kLanes);
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      const Ints<V> x = Ints<V>{} + load_as<V, int>(a_rows[i] + k);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] = V::dot(sums[i][j], x, weights[j]);
    }
  }
}

/// Sums wrap around, which only unsigned numbers may.
template <class V>
TANDEM_INLINE Ints<V> wrapping_sum(Ints<V> a, Ints<V> b, int times = 1) {
  using Unsigned [[gnu::vector_size(sizeof a)]] = unsigned;
  return __builtin_bit_cast(Ints<V>,
                            __builtin_bit_cast(Unsigned, a) +
                                __builtin_bit_cast(Unsigned, b) * static_cast<unsigned>(times));
}

template <class V>
void sum_rows(const QGemmArgs& args, int* sums) {
  for (size_t row = 0; row < args.m; ++row) {
    const Byte* a =
        args.a + (args.a_offsets != nullptr ? args.a_offsets[row] : row * args.a_stride);
    Ints<V> lanes{};
    for (const Segment* part = args.segments; part != args.segments + args.segment_count; ++part) {
      for (size_t k = 0; k < part->length; k += kBlockBytes<V>) {
        const Bytes<V> bytes = load_bytes<V>(a + part->offset + k, part->length - k);
        lanes = V::dot(lanes, __builtin_bit_cast(Ints<V>, bytes), Ints<V>{} + kFourOnes);
      }
    }
    unsigned total = 0;
    for (size_t lane = 0; lane < V::kLanes; ++lane) total += static_cast<unsigned>(lanes[lane]);
    sums[row] = static_cast<int>(total);
  }
}

/// Turns tiles of int32 sums into the output: adds the bias, corrects for zero points, requantises.
template <class V, size_t NV>
class QGemmEpilogue {
 public:
  explicit QGemmEpilogue(const QGemmArgs& args)
      : args_(args),
        is_plain_(args.nr == NV * V::kLanes),
        requantizer_(args.quant),
        final_(args.residual != nullptr ? args.residual->output : args.quant) {
    for (size_t j = 0; j < NV; ++j) {
      const size_t first = j * V::kLanes;
      offsets[j] = load_as<V, Ints<V>>(args.panel + first);
      if constexpr (requires { V::kHasColumnSums; })
        offsets[j] = wrapping_sum<V>(Ints<V>{}, offsets[j], args.centre);
      if (args.bias != nullptr) {
        offsets[j] = wrapping_sum<V>(
            offsets[j],
            __builtin_bit_cast(Ints<V>,
                               load_bytes<V>(args.bias + first, (args.nr - first) * sizeof(int))),
            args.dynamic_zero_point != nullptr ? -*args.dynamic_zero_point : 1);
      }
      if (args.multipliers != nullptr) {
        multipliers_[j] = load_as<V, Floats<V>>(args.multipliers + first);
      } else if (args.scales != nullptr) {
        const size_t bytes = (args.nr - first) * sizeof(float);
        multipliers_[j] = __builtin_bit_cast(Floats<V>, load_bytes<V>(args.scales + first, bytes));
        shifts_[j] = __builtin_bit_cast(Floats<V>, load_bytes<V>(args.shifts + first, bytes));
      }
    }
  }

  TANDEM_INLINE const Byte* a_row(size_t row) const {
    return args_.a + (args_.a_offsets != nullptr ? args_.a_offsets[row] : row * args_.a_stride);
  }

  template <size_t MR>
  TANDEM_INLINE void finish(size_t row, Ints<V> (&tile)[MR][NV]) {
    if (args_.row_sums != nullptr) {
      TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) subtract_zero_points(tile[i], row + i);
    }
    if constexpr (MR == V::kMR[NV - 1]) {
      if (is_plain_) {
        if (args_.multipliers == nullptr) return store_sums(tile, row, MR, NV * V::kLanes);
        return args_.residual != nullptr ? requantise<true>(tile, row, MR, NV * V::kLanes)
                                         : requantise<false>(tile, row, MR, NV * V::kLanes);
      }
    }
    TANDEM_UNROLL for (size_t i = 0; i < MR * NV; ++i) sums_[i / NV][i % NV] = tile[i / NV][i % NV];
    finish_from_memory(row, MR);
  }

  /// The same for sums in memory, with at most a tile's rows.
  TANDEM_INLINE void finish_rows(size_t row, size_t height, const int* sums) {
    if (height == V::kMR[NV - 1]) {
      Sums tile;
      TANDEM_UNROLL for (size_t i = 0; i < V::kMR[NV - 1] * NV; ++i) tile[i / NV][i % NV] =
          load_as<V, Ints<V>>(sums + i * V::kLanes);
      return finish(row, tile);
    }
    __builtin_memcpy(sums_, sums, height * sizeof sums_[0]);
    for (size_t i = 0; i < height && args_.row_sums != nullptr; ++i)
      subtract_zero_points(sums_[i], row + i);
    finish_from_memory(row, height);
  }

  Ints<V> offsets[NV];

 private:
  using Sums = Ints<V>[V::kMR[NV - 1]][NV];

  /// The rows of a tile whose results fill one vector of bytes.
  static constexpr size_t kRowsAtOnce = kWordBytes / NV;

  [[gnu::noinline]] void finish_from_memory(size_t row, size_t height) {
    if (args_.multipliers == nullptr) return store_sums(sums_, row, height, args_.nr);
    args_.residual != nullptr ? requantise<true>(sums_, row, height, args_.nr)
                              : requantise<false>(sums_, row, height, args_.nr);
  }

  TANDEM_INLINE void subtract_zero_points(Ints<V> (&sums)[NV], size_t row) const {
    const auto times = static_cast<int>(-static_cast<unsigned>(args_.row_sums[row]));
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[j] =
        wrapping_sum<V>(sums[j], load_as<V, Ints<V>>(args_.panel + (NV + j) * V::kLanes), times);
  }

  TANDEM_INLINE void store_sums(const Sums& sums, size_t row, size_t height, size_t columns) const {
    // Stores cannot alias local copies.
    const bool as_floats = args_.scales != nullptr;
    const size_t stride = args_.output_stride;
    Byte* const output = args_.output + row * stride;
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) {
      const Floats<V> scale = multipliers_[j];
      const Floats<V> shift = shifts_[j];
      TANDEM_UNROLL for (size_t i = 0; i < V::kMR[NV - 1]; ++i) {
        if (i == height) break;
        store_bytes<V>(output + i * stride + j * kBlockBytes<V>,
                       as_floats
                           ? __builtin_bit_cast(Ints<V>, to_floats<V>(sums[i][j]) * scale + shift)
                           : sums[i][j],
                       (columns - j * V::kLanes) * sizeof(int));
      }
    }
  }

  template <bool Adds>
  TANDEM_INLINE void requantise(const Sums& sums, size_t row, size_t height, size_t columns) const {
    // Stores cannot alias local copies.
    const size_t stride = args_.output_stride;
    const size_t addend_stride = args_.addend_stride;
    const Byte* const addend = args_.addend;
    Byte* const output = args_.output + row * stride;
    const Requantizer<V> own = requantizer_;
    const Requantizer<V> requantizer = final_;
    const Residual add = Adds ? *args_.residual : Residual{};
    const auto shift =
        static_cast<float>((args_.quant.zero_point - add.own_zero_point) * add.own_factor -
                           add.other.zero_point * add.other_factor);
    Floats<V> multipliers[NV];
    TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) multipliers[j] = multipliers_[j];

    TANDEM_UNROLL for (size_t first = 0; first < V::kMR[NV - 1]; first += kRowsAtOnce) {
      if (first >= height) break;
      Floats<V> scaled[kWordBytes] = {};
      TANDEM_UNROLL for (size_t v = 0; v < kRowsAtOnce * NV; ++v) {
        const size_t i = v < NV || first + v / NV < height ? first + v / NV : first;
        const size_t j = v % NV;
        scaled[v] = to_floats<V>(sums[i][j]) * multipliers[j];
        if constexpr (Adds) {
          // Each term and each partial sum is a whole number below 2^24, and so exact.
          const Floats<V> a =
              to_floats<V>(V::round(V::min(V::max(scaled[v], own.least), own.most)));
          const Floats<V> b =
              load_as_floats<V>(addend + (row + i) * addend_stride + j * V::kLanes,
                                j + 1 < NV ? V::kLanes : columns - j * V::kLanes, add.other.flip);
          scaled[v] = (a * static_cast<float>(add.own_factor) +
                       (b * static_cast<float>(add.other_factor) + shift)) *
                      add.multiplier;
        }
      }
      const Bytes<V> bytes = requantizer.consecutive(scaled);
      TANDEM_UNROLL for (size_t i = 0; i < kRowsAtOnce; ++i) {
        if (i != 0 && first + i >= height) break;
        Byte* const to = output + (first + i) * stride;
        if (columns == NV * V::kLanes) {
          __builtin_memcpy(to, reinterpret_cast<const Byte*>(&bytes) + i * NV * V::kLanes,
                           NV * V::kLanes);
        } else {
          V::store_range(to, bytes, i * NV * V::kLanes, columns);
        }
      }
    }
  }

  const QGemmArgs& args_;
  bool is_plain_;
  Sums sums_;
  Requantizer<V> requantizer_;
  Requantizer<V> final_;
  Floats<V> multipliers_[NV] = {};
  Floats<V> shifts_[NV] = {};
};

template <class V, size_t MR, size_t NV>
[[gnu::noinline]] void qgemm_microkernel(const QGemmArgs& args, QGemmEpilogue<V, NV>& tile,
                                         size_t row, size_t end, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (; row != end; row += MR) {
    const Byte* a_rows[MR];
    Ints<V> sums[MR][NV];
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) {
      a_rows[i] = tile.a_row(row + i);
      __builtin_prefetch(args.output + (row + i) * args.output_stride);
      if (args.addend != nullptr) __builtin_prefetch(args.addend + (row + i) * args.addend_stride);
      TANDEM_UNROLL for (size_t j = 0; j < NV; ++j) sums[i][j] = tile.offsets[j];
    }
    const int* panel = args.panel + kHeaderRows * NV * V::kLanes;
    const Segment* segment = args.segments;
    [[maybe_unused]] const auto* marks =
        reinterpret_cast<const Byte*>(panel + args.kc / kWordBytes * NV * V::kLanes);
    do {
      const size_t stop = segment->offset + segment->length;
      if constexpr (requires { V::kReadsMarks; }) {
        V::accumulate(sums, a_rows, segment->offset, stop, panel, ahead, marks);
      } else {
        V::accumulate(sums, a_rows, segment->offset, stop, panel, ahead);
      }
    } while (++segment != args.segments + args.segment_count);
    tile.finish(row, sums);
  }
  prefetcher = ahead;
}

template <class V, size_t NV, size_t MR = V::kMR[NV - 1]>
TANDEM_INLINE void dispatch_qgemm_microkernel(size_t height, const QGemmArgs& args,
                                              QGemmEpilogue<V, NV>& tile, size_t row, size_t end,
                                              Prefetcher& ahead) {
  if (height == MR) {
    qgemm_microkernel<V, MR, NV>(args, tile, row, end, ahead);
  } else if constexpr (MR > 1) {
    dispatch_qgemm_microkernel<V, NV, MR - 1>(height, args, tile, row, end, ahead);
  }
}

template <class V, size_t NV = kMaxNV<V>>
void qgemm(const QGemmArgs& args) {
  if constexpr (NV > 1) {
    if (args.nr <= (NV - 1) * V::kLanes) return qgemm<V, NV - 1>(args);
  }
  TANDEM_PRECONDITION(args.m != 0 && args.kc != 0 && args.kc % kWordBytes == 0);
  TANDEM_PRECONDITION(args.nr != 0 && args.nr <= NV * V::kLanes && args.segment_count != 0);
  TANDEM_PRECONDITION((args.residual == nullptr) == (args.addend == nullptr));
  QGemmEpilogue<V, NV> tile(args);
  cover_with_tiles<V, NV>(args, args.kc / kWordBytes,
                          [&](size_t height, size_t row, size_t end, Prefetcher& ahead) {
                            dispatch_qgemm_microkernel<V, NV>(height, args, tile, row, end, ahead);
                          });
}

}  // namespace tandem::simd
