// Attention on the tensor cores of compute capability 9.0. A warpgroup takes 64 queries through 64
// keys at a time, which pass through a ring of three stages in local memory. Each matrix there has
// 64 rows of 64 halves, shuffled as in staged.cl. All the operands' chunks must be aligned.
#include "axes.kernel"
#include "scores.kernel"

CONSTANT(KEY_STEPS, 4);
CONSTANT(KEYS, 16 * KEY_STEPS);
CONSTANT(MATRIX_CHUNKS, 8 * KEYS);

#include "fragments.kernel"

// As in warpgroups.cl.
INLINE ulong describe_rows(LocalPointer start) {
  return ((uint)(size_t)start >> 4 & 0x3fff) | 1ul << 16 | 64ul << 32 | 1ul << 62;
}

// Starts to copy 64 of an operand's `rows`. What lies beyond those or their `size` becomes zeros.
INLINE void fetch_rows(Context cx, LocalPointer matrix, int start, int pitch, int first, int rows,
                       int size) {
  const int chunk = modulo(thread, 8), row = over(thread, 8);
  UNROLL for (int i = 0; i < 4; ++i) {
    const bool exists = both(first + 16 * i < rows, 8 * chunk < size);
    __asm__ volatile(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;"
        :
        : "r"((uint)(size_t)(matrix + 8 * (row + 16 * i) + (chunk ^ row % 8))),
          "l"((ulong)FROM(ushort, cx.arena, exists ? start + (first + 16 * i) * pitch + 8 * chunk : 0)),
          "r"(exists ? 16 : 0)
        : "memory");
  }
}

// The unit gives a lane two of each eight keys. This order makes them a quad of each sixteen.
INLINE void fetch_turn(Context cx, Row head, int key, int end, LocalPointer stage) {
  const int row = over(thread, 8);
  key += (row & 6) << 1 | (row & 8) >> 2 | (row & 1);
  fetch_rows(cx, stage, head.starts.y, job.operands[kWeights].pitch, key, end, job.channels.value);
  fetch_rows(cx, stage + MATRIX_CHUNKS, head.starts.z, job.operands[kAddend].pitch, key, end,
             job.columns);
  __asm__ volatile("cp.async.commit_group;" ::: "memory");
}

#define FRAGMENT_REGISTERS(j) "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
#define SUM_REGISTERS \
  FRAGMENT_REGISTERS(0), FRAGMENT_REGISTERS(1), FRAGMENT_REGISTERS(2), FRAGMENT_REGISTERS(3), \
      FRAGMENT_REGISTERS(4), FRAGMENT_REGISTERS(5), FRAGMENT_REGISTERS(6), FRAGMENT_REGISTERS(7)
#define BEGIN_PRODUCTS ON_SM_90A "wgmma.fence.sync.aligned;\n"
#define PRODUCT(operands) \
  ON_SM_90A "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " operands ";\n"
#define END_PRODUCTS \
  ON_SM_90A "wgmma.commit_group.sync.aligned;\n" ON_SM_90A "wgmma.wait_group.sync.aligned 0;\n"

INLINE void score_keys(LocalPointer queries, LocalPointer keys, float4 s[SCORE_QUADS]) {
  float d[8][4] = {{0}};
  const ulong a = describe_rows(queries), b = describe_rows(keys);
  __asm__ volatile(BEGIN_PRODUCTS
                   PRODUCT("%32, %33, 0, 1, 1, 0, 0") PRODUCT("%34, %35, 1, 1, 1, 0, 0")
                   PRODUCT("%36, %37, 1, 1, 1, 0, 0") PRODUCT("%38, %39, 1, 1, 1, 0, 0")
                   END_PRODUCTS
                   : SUM_REGISTERS
                   : "l"(a), "l"(b), "l"(a + 2), "l"(b + 2), "l"(a + 4), "l"(b + 4), "l"(a + 6),
                     "l"(b + 6)
                   : "memory");
  UNROLL for (int k = 0; k < KEY_STEPS; ++k) {
    s[k] = (float4)(d[2 * k][0], d[2 * k][1], d[2 * k + 1][0], d[2 * k + 1][1]);
    s[KEY_STEPS + k] = (float4)(d[2 * k][2], d[2 * k][3], d[2 * k + 1][2], d[2 * k + 1][3]);
  }
}

#define WEIGHT_REGISTERS(k) \
  "r"(upper[k].x), "r"(lower[k].x), "r"(upper[k].y), "r"(lower[k].y), "l"(b + 128 * k)

// The weights go in from registers, and the unit transposes the values.
INLINE void weigh_values(float4 weights[SCORE_QUADS], LocalPointer values,
                         float4 results[RESULT_TILES]) {
  uint2 upper[KEY_STEPS], lower[KEY_STEPS];
  UNROLL for (int k = 0; k < KEY_STEPS; ++k) {
    upper[k] = pack_halves(weights[k]);
    lower[k] = pack_halves(weights[KEY_STEPS + k]);
  }
  float d[8][4];
  UNROLL for (int j = 0; j < 8; ++j) {
    d[j][0] = results[j].x, d[j][1] = results[j].y, d[j][2] = results[j].z, d[j][3] = results[j].w;
  }
  const ulong b = describe_rows(values);
  __asm__ volatile(BEGIN_PRODUCTS
                   PRODUCT("{%32, %33, %34, %35}, %36, 1, 1, 1, 1")
                   PRODUCT("{%37, %38, %39, %40}, %41, 1, 1, 1, 1")
                   PRODUCT("{%42, %43, %44, %45}, %46, 1, 1, 1, 1")
                   PRODUCT("{%47, %48, %49, %50}, %51, 1, 1, 1, 1")
                   END_PRODUCTS
                   : SUM_REGISTERS
                   : WEIGHT_REGISTERS(0), WEIGHT_REGISTERS(1), WEIGHT_REGISTERS(2),
                     WEIGHT_REGISTERS(3)
                   : "memory");
  UNROLL for (int j = 0; j < 8; ++j) results[j] = (float4)(d[j][0], d[j][1], d[j][2], d[j][3]);
}

INLINE void work(Context cx) {
  int index = group;
  const int tile = divmod(index, job.row_tiles) * KEYS, first = tile + 16 * over(thread, 32);
  const int end = key_end(cx, tile + KEYS - 1);
  const Row head = find_row(cx, index);
  const LocalPointer queries = LOCAL_MEMORY, ring = LOCAL_MEMORY + MATRIX_CHUNKS;
  fetch_rows(cx, queries, head.starts.x, job.operands[kSource].pitch, tile + over(thread, 8),
             job.rows, job.channels.value);
  fetch_turn(cx, head, 0, end, ring);
  fetch_turn(cx, head, KEYS, end, ring + 2 * MATRIX_CHUNKS);

  float4 results[RESULT_TILES];
  UNROLL for (int j = 0; j < RESULT_TILES; ++j) results[j] = 0;
  float largest[QUERIES] = {LOWEST_SCORE, LOWEST_SCORE}, totals[QUERIES] = {0, 0};
  int full = 0, empty = 4 * MATRIX_CHUNKS;
  DONT_UNROLL for (int key = 0; key < end; key += KEYS) {
    __asm__ volatile("cp.async.wait_group 1;\nfence.proxy.async.shared::cta;" ::: "memory");
    local_barrier();
    fetch_turn(cx, head, key + 2 * KEYS, end, ring + empty);
    float4 s[SCORE_QUADS];
    score_keys(queries, ring + full, s);
    finish_turn(cx, head, first, key, s);
    weigh_scores(s, largest, totals, results);
    weigh_values(s, ring + full + MATRIX_CHUNKS, results);
    empty = full;
    full = full == 4 * MATRIX_CHUNKS ? 0 : full + 2 * MATRIX_CHUNKS;
  }
  __asm__ volatile("cp.async.wait_all;" ::: "memory");
  store_fragments(cx, head, first, totals, results);
}
