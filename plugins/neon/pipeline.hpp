// A GEMM's inner loop with its instructions in the order of a StepPlan. Each is a statement of
// assembly, which the compiler keeps in order while it chooses the registers.
//
// P has kLanesPerWord, the numbers in 32 bits of A that each meet a row of weights, and
// multiply<Lane>(sums, weights, row). For bursts it also has add(total, sums).
#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <utility>

#include "neon/step_plan.hpp"
#include "simd/kernels/gemm.hpp"
#include "simd/kernels/integer_kernels.hpp"

namespace tandem::neon {

template <class P, Issue Core, size_t MR, size_t NV>
class Pipeline {
 public:
  /// `k` counts bytes.
  template <class Number>
  TANDEM_INLINE Pipeline(const Number* const (&a_rows)[MR], size_t k, const void* panel,
                         simd::Prefetcher& ahead)
      : k_(k), panel_(static_cast<const char*>(panel)), ahead_(ahead) {
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) a_rows_[i] =
        reinterpret_cast<const char*>(a_rows[i]);
  }

  /// Adds the bytes of each row up to `end`, and gives the rest of the panel. With `BurstWords`,
  /// the sums move into the totals after about so many, and keep only the last burst.
  template <size_t BurstWords = 0, class Sum>
  TANDEM_INLINE const void* run(Sum (&sums)[MR][NV], size_t end, Sum (*totals)[MR][NV] = nullptr) {
    if ((end - k_) % kStepBytes != 0) {
      start<1>();
      step<1, false>(sums);
      if (k_ == end) return panel_;
    }
    start<2>();
    // The last step loads nothing ahead, which could lie outside the matrices.
    const size_t last = end - kStepBytes;
    while (true) {
      constexpr size_t kBurstBytes = BurstWords * simd::kWordBytes;
      const bool is_whole_burst = BurstWords != 0 && last - k_ >= kBurstBytes;
      for (const size_t stop = is_whole_burst ? k_ + kBurstBytes : last; k_ != stop;)
        step<2, true>(sums);
      if (!is_whole_burst) break;
      if constexpr (BurstWords != 0) end_burst(sums, *totals, std::make_index_sequence<MR * NV>{});
    }
    step<2, false>(sums);
    return panel_;
  }

 private:
  using Vector = uint8x16_t;
  static constexpr size_t kStepBytes = 2 * simd::kWordBytes;
  static constexpr size_t kVectorsPerWord = P::kLanesPerWord * NV;
  static_assert(kVectorsPerWord >= kVectorsAhead);
  /// How far ahead the panel is fetched into the L1 cache.
  static constexpr size_t kPrefetchBytes = 512;

  template <size_t Words, bool LoadsNext>
  static constexpr StepPlan kPlan{Core, MR, Words* kVectorsPerWord, LoadsNext};

  template <size_t Bytes>
  TANDEM_INLINE static const auto& memory(const char* address) {
    struct [[gnu::may_alias]] Part {
      char bytes[Bytes];
    };
    return *reinterpret_cast<const Part*>(address);
  }

  template <size_t Bytes>
  TANDEM_INLINE static void load(Vector& vector, const char* address) {
    // NOLINTBEGIN(bugprone-branch-clone): the check does not read assembly.
    if constexpr (Bytes == 4) {
      asm volatile("ldr %s0, %1" : "=w"(vector) : "m"(memory<Bytes>(address)));
    } else if constexpr (Bytes == 8) {
      asm volatile("ldr %d0, %1" : "=w"(vector) : "m"(memory<Bytes>(address)));
    } else {
      vector = pinned(vld1q_u8(reinterpret_cast<const std::uint8_t*>(address)));
    }
    // NOLINTEND(bugprone-branch-clone)
  }

  TANDEM_INLINE static void fetch(std::uint64_t& scalar, const char* address) {
    asm volatile("ldr %0, %1" : "=r"(scalar) : "m"(memory<sizeof scalar>(address)));
  }

  /// GCC would unroll a loop too late to keep the arrays in registers.
  template <class Sum, size_t... V>
  TANDEM_INLINE static void end_burst(Sum (&sums)[MR][NV], Sum (&totals)[MR][NV],
                                      std::index_sequence<V...> /*all*/) {
    ((P::add(totals[V / NV][V % NV], sums[V / NV][V % NV]), sums[V / NV][V % NV] = Sum{}), ...);
  }

  template <size_t Words>
  TANDEM_INLINE void start() {
    load<sizeof(Vector)>(weights_[0], panel_);
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i)
        load<Words * simd::kWordBytes>(rows_[i], a_rows_[i] + k_);
    load<sizeof(Vector)>(weights_[1], panel_ + sizeof(Vector));
  }

  template <size_t Words, bool LoadsNext, class Sum>
  TANDEM_INLINE void step(Sum (&sums)[MR][NV]) {
    execute_all<Words, LoadsNext>(sums, std::make_index_sequence<kPlan<Words, LoadsNext>.size>{});
    TANDEM_UNROLL for (size_t v = 0; v < (LoadsNext ? kVectorsAhead : 0); ++v) weights_[v] =
        weights_[Words * kVectorsPerWord + v];
  }

  template <size_t Words, bool LoadsNext, class Sum, size_t... At>
  TANDEM_INLINE void execute_all(Sum (&sums)[MR][NV], std::index_sequence<At...> /*all*/) {
    constexpr const StepPlan& kOrder = kPlan<Words, LoadsNext>;
    constexpr size_t kAdvance = kOrder.position_of(Act::kAdvancePanel);
    (execute<kOrder.instructions[At].act, kOrder.instructions[At].index>(
         sums, Words, panel_ - (At > kAdvance ? Words * kVectorsPerWord * sizeof(Vector) : 0)),
     ...);
  }

  /// `panel` is where the step began.
  template <Act Kind, size_t I, class Sum>
  TANDEM_INLINE void execute(Sum (&sums)[MR][NV], size_t words, const char* panel) {
    constexpr size_t kHalf = sizeof(Vector) / 2;
    constexpr size_t kOffset = I * sizeof(Vector);
    // NOLINTBEGIN(bugprone-branch-clone): as above.
    if constexpr (Kind == Act::kMultiply) {
      P::template multiply<I / MR / NV>(sums[I % MR][I / MR % NV], weights_[I / MR], rows_[I % MR]);
    } else if constexpr (Kind == Act::kAdvanceRows) {
      advance(k_, words * simd::kWordBytes);
    } else if constexpr (Kind == Act::kLoadRow) {
      load<kHalf>(rows_[I], a_rows_[I] + k_);
    } else if constexpr (Kind == Act::kFetchRow) {
      fetch(fetched_rows_[I], a_rows_[I] + k_);
    } else if constexpr (Kind == Act::kMoveRow) {
      asm volatile("fmov %d0, %1" : "=w"(rows_[I]) : "r"(fetched_rows_[I]));
    } else if constexpr (Kind == Act::kLoadWeights) {
      load<sizeof(Vector)>(weights_[I], panel + kOffset);
    } else if constexpr (Kind == Act::kLoadLow) {
      load<kHalf>(weights_[I], panel + kOffset);
    } else if constexpr (Kind == Act::kFetchHigh) {
      fetch(highs_[I], panel + kOffset + kHalf);
    } else if constexpr (Kind == Act::kInsertHigh) {
      asm volatile("ins %0.d[1], %1" : "+w"(weights_[I]) : "r"(highs_[I]));
    } else if constexpr (Kind == Act::kPrefetchPanel) {
      asm volatile("prfm pldl1keep, [%0, %1]" : : "r"(panel_), "i"(kPrefetchBytes + kOffset));
    } else if constexpr (Kind == Act::kPrefetchNext) {
      asm volatile("prfm pldl2keep, [%0]" : : "r"(ahead_.address));
    } else if constexpr (Kind == Act::kAdvanceNext) {
      advance(ahead_.address, words * simd::kPrefetchesPerStep * ahead_.step);
    } else {
      advance(panel_, words * kVectorsPerWord * sizeof(Vector));
    }
    // NOLINTEND(bugprone-branch-clone)
  }

  const char* a_rows_[MR];
  size_t k_;
  const char* panel_;
  simd::Prefetcher& ahead_;
  Vector rows_[MR];
  std::uint64_t fetched_rows_[MR];
  Vector weights_[2 * kVectorsPerWord + kVectorsAhead];
  std::uint64_t highs_[2 * kVectorsPerWord + kVectorsAhead];
};

template <class Args, class Number, size_t MR>
TANDEM_INLINE void find_rows(const Args& args, size_t row, const Number* (&a_rows)[MR]) {
  if (args.a_offsets != nullptr) {
    TANDEM_UNROLL for (size_t i = 0; i < MR; ++i) a_rows[i] = args.a + args.a_offsets[row + i];
  } else {
    a_rows[0] = args.a + row * args.a_stride;
    TANDEM_UNROLL for (size_t i = 1; i < MR; ++i) a_rows[i] = a_rows[i - 1] + args.a_stride;
  }
}

/// Whether all the tiles that cover so many rows have V's full height, or one row less. Only those
/// are scheduled, to keep the code small.
template <class V, size_t NV>
TANDEM_INLINE bool has_tall_tiles(size_t m) {
  constexpr size_t kRows = V::kMR[NV - 1];
  return m != 0 && m >= (m + kRows - 1) / kRows * (kRows - 1);
}

}  // namespace tandem::neon
