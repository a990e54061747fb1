#include "neon/sme2.hpp"

#include <sys/auxv.h>

#include <algorithm>
#include <cstdint>

#include "neon/byte_base.hpp"
#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

/// A tile of the ZA array holds so many rows of so many 32-bit numbers.
constexpr size_t kSide = 16;
/// Of the four tiles, so many hold sums. The last transposes A.
constexpr size_t kSumTiles = 3;
constexpr size_t kWidest = kSumTiles * kSide;

/// What a 32-bit word of A and of the panel holds.
enum class Word { kFloat32, kFloat16, kBfloat16, kBytes };

/// Sixteen rows of A times a panel.
struct Strip {
  const void* rows[kSide];
  const simd::Segment* segments;
  const simd::Segment* segments_end;
  const void* panel;
  size_t width;  ///< Of the panel, in words.
};

size_t streaming_vector_bytes() {
  size_t bytes = 0;
  asm volatile(".arch_extension sme; rdsvl %0, 1" : "=r"(bytes));
  return bytes;
}

/// A caller may leave data in ZA for others to save, and announces that here.
bool holds_callers_tiles() {
  size_t block = 0;
  asm volatile(".arch_extension sme; mrs %0, tpidr2_el0" : "=r"(block));
  return block != 0;
}

/// It is one statement, because the compiler's own vector instructions are illegal in streaming
/// mode. Segments count floats, or bytes.
template <Word Kind, size_t Tiles, class Sum>
void add_outer_products(const Strip& strip, Sum (&sums)[kSide][kWidest]) {
  const simd::Segment* segment = strip.segments;
  const void* panel = strip.panel;
  asm volatile(
      R"(
    .arch_extension sve
    .arch_extension sme
    .macro add_to_tile tile, column
    .if \tile < %c[tiles]
    ld1w {z1\tile\().s}, p\tile/z, [%[panel], \tile, mul vl]
    .if %c[kind] == 0
    fmopa za\tile\().s, p6/m, p6/m, z\column\().s, z1\tile\().s
    .elseif %c[kind] == 1
    fmopa za\tile\().s, p6/m, p6/m, z\column\().h, z1\tile\().h
    .elseif %c[kind] == 2
    bfmopa za\tile\().s, p6/m, p6/m, z\column\().h, z1\tile\().h
    .else
    smopa za\tile\().s, p6/m, p6/m, z\column\().b, z1\tile\().b
    .endif
    .endif
    .endm
    smstart
    zero {za}
    .irp tile, 0, 1, 2  // The columns of each tile that the panel has.
    mov x11, 16 * \tile
    whilelo p\tile\().s, x11, %[width]
    .endr
    ptrue p6.b
  1:  // Each segment: x9 is the word, and x10 the end.
    ldp x9, x10, [%[segment]], 16
    lsr x9, x9, %[to_words]
    add x10, x9, x10, lsr %[to_words]
  2:  // Up to sixteen words of each row go into the last tile.
    whilelo p7.s, x9, x10
    mov w12, 0
  3:
    ldr x11, [%[rows], x12, lsl 3]
    ld1w {za3h.s[w12, 0]}, p7/z, [x11, x9, lsl 2]
    add w12, w12, 1
    cmp w12, 16
    b.ne 3b
    mov w12, 0
  4:  // Four of its columns each multiply a row of the panel.
    .inst 0xc0868460  // mova {z0.s-z3.s}, za3v.s[w12, 0:3], which binutils 2.40 does not know.
    .irp column, 0, 1, 2, 3
    add_to_tile 0, \column
    add_to_tile 1, \column
    add_to_tile 2, \column
    add %[panel], %[panel], %[width], lsl 2
    add x9, x9, 1
    cmp x9, x10
    b.eq 5f
    .endr
    add w12, w12, 4
    cmp w12, 16
    b.ne 4b
    b 2b
  5:
    cmp %[segment], %[segments_end]
    b.ne 1b
    mov x11, %[sums]
    mov w12, 0
  6:  // Each row of sums.
    .irp tile, 0, 1, 2
    st1w {za\tile\()h.s[w12, 0]}, p\tile, [x11]
    add x11, x11, 64
    .endr
    add w12, w12, 1
    cmp w12, 16
    b.ne 6b
    smstop
    .purgem add_to_tile
  )"
      : [segment] "+&r"(segment), [panel] "+&r"(panel)
      : [rows] "r"(strip.rows), [segments_end] "r"(strip.segments_end), [width] "r"(strip.width),
        [sums] "r"(sums), [tiles] "i"(Tiles), [kind] "i"(static_cast<int>(Kind)),
        [to_words] "i"(Kind == Word::kBytes ? 2 : 0)
      : "x9", "x10", "x11", "x12", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9",
        "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22",
        "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "cc", "memory");
}

struct SmeFloats : NeonBase<SmeFloats> {};
struct SmeBytes : ByteBase<SmeBytes> {
  static constexpr size_t kMR[] = {4, 4, 4, 4};
};
constexpr size_t kLanes = SmeFloats::kLanes;

/// Calls finish(first row, height, sums) for each strip of rows.
template <Word Kind, class Sum, class Args, class Finish>
void for_each_strip(const Args& args, const void* panel, const Finish& finish) {
  TANDEM_PRECONDITION(args.m != 0 && args.nr != 0 && args.nr <= kWidest && args.segment_count != 0);
  TANDEM_PRECONDITION(streaming_vector_bytes() == kSide * sizeof(Sum) && !holds_callers_tiles());
  Strip strip{{},
              args.segments,
              args.segments + args.segment_count,
              panel,
              simd::round_up(args.nr, kLanes)};
  const auto add = args.nr <= kSide       ? add_outer_products<Kind, 1, Sum>
                   : args.nr <= 2 * kSide ? add_outer_products<Kind, 2, Sum>
                                          : add_outer_products<Kind, 3, Sum>;
  alignas(64) Sum sums[kSide][kWidest];
  for (size_t first = 0; first < args.m; first += kSide) {
    for (size_t i = 0; i < kSide; ++i) {
      const size_t row = std::min(first + i, args.m - 1);
      strip.rows[i] =
          args.a + (args.a_offsets != nullptr ? args.a_offsets[row] : row * args.a_stride);
    }
    add(strip, sums);
    finish(first, std::min(kSide, args.m - first), sums);
  }
}

template <Word Kind>
void sme2_gemm(const simd::GemmArgs& args) {
  // Thinner strips would leave most of a tile idle.
  if (Kind == Word::kFloat32 && args.m < kSide / 2) return kNeon.gemm(args);
  for_each_strip<Kind, float>(args, args.panel, [&](size_t first, size_t height, auto& sums) {
    for (size_t i = 0; i < height; ++i) {
      for (size_t j = 0; args.bias != nullptr && j < args.nr; j += kLanes) {
        vst1q_f32(sums[i] + j,
                  vld1q_f32(sums[i] + j) + simd::load_up_to<SmeFloats>(args.bias + j, args.nr - j));
      }
      simd::finish_ragged<SmeFloats>(args, first + i, 1, sums[i]);
    }
  });
}

/// Gives the sums from `column` on to the epilogue of the NEON kernels, as if they had a panel of
/// their own.
template <size_t NV = kSide / kLanes>
void finish_byte_tile(simd::QGemmArgs args, size_t column, size_t first, size_t height,
                      const int (&sums)[kSide][kWidest]) {
  if constexpr (NV > 1) {
    if (args.nr - column <= (NV - 1) * kLanes)
      return finish_byte_tile<NV - 1>(args, column, first, height, sums);
  }
  int header[simd::kHeaderRows][NV * kLanes];
  for (size_t i = 0; i < simd::kHeaderRows; ++i)
    std::copy_n(args.panel + i * simd::round_up(args.nr, kLanes) + column, NV * kLanes, header[i]);
  args.panel = header[0];
  args.nr = std::min(args.nr - column, kSide);
  args.output += column * (args.multipliers != nullptr ? 1 : sizeof(int));
  const auto skip = [column](auto*&... rows) { ((rows += rows != nullptr ? column : 0), ...); };
  skip(args.bias, args.multipliers, args.addend, args.scales, args.shifts);

  simd::QGemmEpilogue<SmeBytes, NV> epilogue(args);
  constexpr size_t kRows = SmeBytes::kMR[NV - 1];
  for (size_t row = 0; row < height; row += kRows) {
    int32x4_t tile[kRows * NV];
    for (size_t v = 0; v < kRows * NV; ++v) {
      tile[v] = simd::wrapping_sum<SmeBytes>(
          epilogue.offsets[v % NV], vld1q_s32(&sums[row + v / NV][column + v % NV * kLanes]));
    }
    epilogue.finish_rows(first + row, std::min(kRows, height - row), reinterpret_cast<int*>(tile));
  }
}

void sme2_qgemm(const simd::QGemmArgs& args) {
  const int* words = args.panel + simd::kHeaderRows * simd::round_up(args.nr, kLanes);
  for_each_strip<Word::kBytes, int>(args, words, [&](size_t first, size_t height, auto& sums) {
    for (size_t column = 0; column < args.nr; column += kSide)
      finish_byte_tile(args, column, first, height, sums);
  });
}

}  // namespace

bool has_sme2() {
  constexpr unsigned long kSme2Feature = 1UL << 37;  // Older headers lack HWCAP2_SME2.
  return (getauxval(AT_HWCAP2) & kSme2Feature) != 0 &&
         streaming_vector_bytes() == kSide * sizeof(float);
}

void use_sme2(simd::KernelSet& set) {
  static const struct Tables {
    Tables() {
      // The rates are guesses: those of NEON, since several cores share the unit.
      const auto widen = [](simd::GemmTiling& tiling) {
        tiling = {kLanes, kWidest / kLanes, kSide, tiling.multiplications_per_ns};
      };
      // Other kernels read the panels in float32 too, so those keep their width.
      floats.name = integers.name = "sme2";
      floats.gemm = sme2_gemm<Word::kFloat32>;
      integers.qgemm = sme2_qgemm;
      fp16.gemm = sme2_gemm<Word::kFloat16>;
      fp16.keeps_pairs_together = true;
      bf16.gemm = sme2_gemm<Word::kBfloat16>;
      for (simd::GemmTiling* tiling : {&integers.tiling, &fp16.tiling, &bf16.tiling})
        widen(*tiling);
    }
    simd::Kernels floats = kNeon;
    simd::IntegerKernels integers = kI8mm;
    simd::HalfKernels fp16 = kFp16;
    simd::HalfKernels bf16 = kBf16;
  } kTables;
  set.floats = &kTables.floats;
  set.integers = &kTables.integers;
  set.halves = {&kTables.fp16, &kTables.bf16};
}

}  // namespace tandem::neon
