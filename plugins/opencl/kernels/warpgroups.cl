// The micro-kernel for the tensor cores of compute capability 9.0. A warpgroup of four warps
// multiplies 64 rows by all the tile's columns, straight from local memory, while its work-items go
// on. The stages' shuffle is one that the hardware knows, and the sums lie as in matrix_units.cl.

CONSTANT(WARPGROUP, 4 * WARP);
CONSTANT(WARPGROUP_ROWS, 64);

// In chunks: where a matrix starts, and how far apart its blocks of eight rows are. Then that it
// is shuffled in rows of 128 bytes.
INLINE ulong describe_matrix(LocalPointer start) {
  return ((uint)(size_t)start >> 4 & 0x3fff) | 1ul << 16 | (ulong)(8 * ROW_CHUNKS) << 32 | 1ul << 62;
}

#if BYTES
#define SUM "+r"
#else
#define SUM "+f"
#endif
#define QUAD_REGISTERS(j) \
  SUM(d[j][0]), SUM(d[j][1]), SUM(d[j][2]), SUM(d[j][3]), SUM(d[j][4]), SUM(d[j][5]), SUM(d[j][6]), \
      SUM(d[j][7])
#define FOUR_QUADS(j) \
  QUAD_REGISTERS(j), QUAD_REGISTERS(j + 1), QUAD_REGISTERS(j + 2), QUAD_REGISTERS(j + 3)
#define TEN_NAMES(n) \
  ", %" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9"
#define NAMES_30 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" TEN_NAMES(1) TEN_NAMES(2)
#define NAMES_60 NAMES_30 TEN_NAMES(3) TEN_NAMES(4) TEN_NAMES(5)
#define NAMES_90 NAMES_60 TEN_NAMES(6) TEN_NAMES(7) TEN_NAMES(8)

// The sums, and then the two matrices.
#if TILE_COLUMNS == 64
#define SHAPE "m64n64"
#define REGISTERS FOUR_QUADS(0)
#define OPERANDS NAMES_30 ", %30, %31}, %32, %33"
#elif TILE_COLUMNS == 96
#define SHAPE "m64n96"
#define REGISTERS FOUR_QUADS(0), QUAD_REGISTERS(4), QUAD_REGISTERS(5)
#define OPERANDS NAMES_30 TEN_NAMES(3) ", %40, %41, %42, %43, %44, %45, %46, %47}, %48, %49"
#elif TILE_COLUMNS == 128
#define SHAPE "m64n128"
#define REGISTERS FOUR_QUADS(0), FOUR_QUADS(4)
#define OPERANDS NAMES_60 ", %60, %61, %62, %63}, %64, %65"
#elif TILE_COLUMNS == 192
#define SHAPE "m64n192"
#define REGISTERS FOUR_QUADS(0), FOUR_QUADS(4), FOUR_QUADS(8)
#define OPERANDS NAMES_90 ", %90, %91, %92, %93, %94, %95}, %96, %97"
#elif TILE_COLUMNS == 256
#define SHAPE "m64n256"
#define REGISTERS FOUR_QUADS(0), FOUR_QUADS(4), FOUR_QUADS(8), FOUR_QUADS(12)
#define OPERANDS \
  NAMES_90 TEN_NAMES(9) TEN_NAMES(10) TEN_NAMES(11) \
      ", %120, %121, %122, %123, %124, %125, %126, %127}, %128, %129"
#endif

#define MULTIPLY(types, options) \
  __asm__ volatile(ON_SM_90A "wgmma.fence.sync.aligned;" : REGISTERS::"memory"); \
  UNROLL for (int chunk = 0; chunk < ROW_CHUNKS; chunk += 2) { \
    __asm__ volatile(ON_SM_90A "wgmma.mma_async.sync.aligned." SHAPE types " " OPERANDS options ";" \
                     : REGISTERS : "l"(source + chunk), "l"(weights + chunk) : "memory"); \
  } \
  __asm__ volatile(ON_SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory")

// Starts the products. Until they are awaited, only more of them may touch the sums or the stage.
INLINE void multiply_stage(Context cx, LocalPointer stage, bool is_signed) {
  Word d[ITEM_QUADS][8];
  UNROLL for (int j = 0; j < ITEM_QUADS; ++j) {
    const Quad upper = sums[j], lower = sums[ITEM_QUADS + j];
    d[j][0] = upper.x, d[j][1] = upper.y, d[j][2] = lower.x, d[j][3] = lower.y;
    d[j][4] = upper.z, d[j][5] = upper.w, d[j][6] = lower.z, d[j][7] = lower.w;
  }
  const ulong source = describe_matrix(stage + over(thread, WARPGROUP) * WARPGROUP_ROWS * ROW_CHUNKS);
  const ulong weights = describe_matrix(stage + SOURCE_CHUNKS);
#if BYTES
  if (is_signed) {
    MULTIPLY("k32.s32.s8.s8", ", 1");
  } else {
    MULTIPLY("k32.s32.u8.s8", ", 1");
  }
#else
  MULTIPLY("k16.f32.f16.f16", ", 1, 1, 1, 0, 0");
#endif
  UNROLL for (int j = 0; j < ITEM_QUADS; ++j) {
    sums[j] = (Quad)(d[j][0], d[j][1], d[j][4], d[j][5]);
    sums[ITEM_QUADS + j] = (Quad)(d[j][2], d[j][3], d[j][6], d[j][7]);
  }
}

// Waits for all but the last BUSY_STAGES.
INLINE void await_stage(void) {
  __asm__ volatile(ON_SM_90A "wgmma.wait_group.sync.aligned %0;" ::"n"(BUSY_STAGES) : "memory");
}

INLINE void await_sums(Context cx) {
  __asm__ volatile(ON_SM_90A "wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // So that the compiler reads no sum before that.
  UNROLL for (int i = 0; i < SUMS; ++i) {
    Word x = sums[i].x, y = sums[i].y, z = sums[i].z, w = sums[i].w;
    __asm__ volatile("" : SUM(x), SUM(y), SUM(z), SUM(w));
    sums[i] = (Quad)(x, y, z, w);
  }
}
