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

#define QUAD_REGISTERS(j) \
  "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3]), "+f"(d[j][4]), "+f"(d[j][5]), \
      "+f"(d[j][6]), "+f"(d[j][7])
#define REGISTERS_64 QUAD_REGISTERS(0), QUAD_REGISTERS(1), QUAD_REGISTERS(2), QUAD_REGISTERS(3)
#define REGISTERS_96 REGISTERS_64, QUAD_REGISTERS(4), QUAD_REGISTERS(5)
#define REGISTERS_128 REGISTERS_96, QUAD_REGISTERS(6), QUAD_REGISTERS(7)
#define NAMES_64 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_96 \
  NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_128 \
  NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#if TILE_COLUMNS == 64
#define REGISTERS REGISTERS_64
#define OPERANDS "n64k16.f32.f16.f16 {" NAMES_64 "}, %32, %33"
#elif TILE_COLUMNS == 96
#define REGISTERS REGISTERS_96
#define OPERANDS "n96k16.f32.f16.f16 {" NAMES_96 "}, %48, %49"
#elif TILE_COLUMNS == 128
#define REGISTERS REGISTERS_128
#define OPERANDS "n128k16.f32.f16.f16 {" NAMES_128 "}, %64, %65"
#endif

// Starts the products. Until finish_stage, nothing may touch the sums or the stage.
INLINE void multiply_stage(Context cx, LocalPointer stage) {
  float d[ITEM_QUADS][8];
  UNROLL for (int j = 0; j < ITEM_QUADS; ++j) {
    const float4 upper = sums[j], lower = sums[ITEM_QUADS + j];
    d[j][0] = upper.x, d[j][1] = upper.y, d[j][2] = lower.x, d[j][3] = lower.y;
    d[j][4] = upper.z, d[j][5] = upper.w, d[j][6] = lower.z, d[j][7] = lower.w;
  }
  const ulong source = describe_matrix(stage + over(thread, WARPGROUP) * WARPGROUP_ROWS * ROW_CHUNKS);
  const ulong weights = describe_matrix(stage + SOURCE_CHUNKS);
  __asm__ volatile(ON_SM_90A "wgmma.fence.sync.aligned;" : REGISTERS::"memory");
  UNROLL for (int chunk = 0; chunk < ROW_CHUNKS; chunk += 2) {
    __asm__ volatile(ON_SM_90A "wgmma.mma_async.sync.aligned.m64" OPERANDS ", 1, 1, 1, 0, 0;"
                     : REGISTERS
                     : "l"(source + chunk), "l"(weights + chunk)
                     : "memory");
  }
  __asm__ volatile(ON_SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory");
  UNROLL for (int j = 0; j < ITEM_QUADS; ++j) {
    sums[j] = (float4)(d[j][0], d[j][1], d[j][4], d[j][5]);
    sums[ITEM_QUADS + j] = (float4)(d[j][2], d[j][3], d[j][6], d[j][7]);
  }
}

INLINE void finish_stage(Context cx) {
  __asm__ volatile(ON_SM_90A "wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // So that the compiler reads no sum before that.
  UNROLL for (int i = 0; i < SUMS; ++i) {
    float x = sums[i].x, y = sums[i].y, z = sums[i].z, w = sums[i].w;
    __asm__ volatile("" : "+f"(x), "+f"(y), "+f"(z), "+f"(w));
    sums[i] = (float4)(x, y, z, w);
  }
}
