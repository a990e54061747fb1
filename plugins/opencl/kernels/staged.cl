// A GEMM through a ring of STAGES stages in local memory, filling one while multiplying another.
// NVIDIA's GPUs fill it with asynchronous copies.
#include "stage.kernel"

#define ASYNC (PTX && (MATRIX_UNITS || !HALF))
CONSTANT(SOURCE_CHUNKS, TILE_ROWS * ROW_CHUNKS);
CONSTANT(STAGE_CHUNKS, SOURCE_CHUNKS + TILE_COLUMNS * ROW_CHUNKS);
// With a long ring, warpgroups start a stage while the one before is still being multiplied.
CONSTANT(BUSY_STAGES, WARPGROUPS && STAGES > 3 ? 1 : 0);
CONSTANT(AHEAD, STAGES - 1 - BUSY_STAGES);

// Shuffles each row's chunks, so that one chunk of eight successive rows covers all the banks.
INLINE int swizzled(uint row, uint chunk) {
  const uint shuffle = ROW_CHUNKS >= 8 ? row % 8 : row * ROW_CHUNKS / 8 % ROW_CHUNKS;
  return row * ROW_CHUNKS + (chunk ^ shuffle);
}

#if WARPGROUPS
#include "warpgroups.cl"
#elif MATRIX_UNITS
#include "matrix_units.cl"
#else
// The shuffle repeats every eight rows; saying so saves a register for each address.
INLINE int source_place(Context cx, int i, int chunk) {
  const int down = i * THREADS_DOWN;
  return swizzled(item_row(cx, 0) + down % 8, chunk) + down / 8 * 8 * ROW_CHUNKS;
}

INLINE void multiply_stage(Context cx, LocalPointer stage) {
  multiply_quads(cx, stage, stage + SOURCE_CHUNKS);
}
#endif

// Copies go through the first-level cache, where neighbouring taps and work-groups find them again,
// unless the stages leave little of it.
#if SM_90A
#define CACHES "cg"
#else
#define CACHES "ca"
#endif

// Starts to move a chunk, or zeros, to `slot`. Without asynchronous copies it waits in `*held`.
INLINE void fetch(LocalPointer slot, float4* held, Pointer base, int at, bool exists) {
#if ASYNC
  __asm__ volatile("cp.async." CACHES ".shared.global.L2::128B [%0], [%1], 16, %2;"
                   :
                   : "r"((uint)(size_t)slot), "l"((ulong)(base + at)), "r"(exists ? 16 : 0)
                   : "memory");
#else
  *held = 0;
  if (exists) *held = quad_bits(load_weights(base, at));
#endif
}

// The same, with the source's padding in place of zeros.
INLINE void fetch_pixels(Context cx, LocalPointer slot, float4* held, int at, bool exists) {
#if BYTES && ASYNC
  __asm__ volatile(
      "{.reg .pred p; setp.ne.s32 p, %2, 0; @p cp.async.ca.shared.global.L2::128B [%0], [%1], 16;"
      "@!p st.shared.v4.b32 [%0], {%3, %3, %3, %3};}"
      :
      : "r"((uint)(size_t)slot), "l"((ulong)((Pointer)cx.arena + at)), "r"((int)exists),
        "r"(source_padding(cx))
      : "memory");
#else
  fetch(slot, held, (Pointer)cx.arena, at, exists);
  if (BYTES && !exists) *held = quad_bits(make_quad(source_padding(cx)));
#endif
}

INLINE void end_fetches(void) {
#if ASYNC
  __asm__ volatile("cp.async.commit_group;" ::: "memory");
#endif
}

INLINE int source_slot(Context cx, int i) {
  return swizzled(staged_row(cx, 0), staged_chunk(cx)) + i * THREADS;
}

INLINE int weight_slot(Context cx, int i) {
  return SOURCE_CHUNKS + (MATRIX_UNITS ? source_slot(cx, i) : i * THREADS + thread);
}

// Where a work-item fetches its chunks.
typedef struct {
  int end;
  Corner corners[SOURCE_LOADS];
  Pointer weights;
  int weight_offsets[WEIGHT_LOADS];  // -1 for a column beyond the result.
} Cursor;

INLINE void start_cursor(Context cx, Tile tile, Cursor* cursor) {
  cursor->end = depth_end(cx, tile);
  cursor->weights = tile_weights(cx, tile);
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) cursor->corners[i] = staged_corner(cx, tile, i);
  UNROLL for (int i = 0; i < WEIGHT_LOADS; ++i) {
#if MATRIX_UNITS
    const int column = tile.column + staged_column(staged_row(cx, i));
    cursor->weight_offsets[i] = column < job.columns ? column * job.operands[kWeights].pitch : -1;
#else
    const int column = tile.column + modulo(i * THREADS + thread, TILE_COLUMNS / 4) * 4;
    cursor->weight_offsets[i] = column < job.columns ? WORD_STEPS * column : -1;
#endif
  }
}

INLINE void fetch_source(Context cx, const Cursor* cursor, int depth, LocalPointer stage,
                         float4* held) {
  const int k = depth + staged_chunk(cx) * CHUNK;
#if WITH_DEPTHWISE
  if (depth >= cursor->end) return;
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) {
    const uint4 chunk = depthwise_chunk(cx, cursor->corners[i], min(k, cursor->end - CHUNK));
    held[i] = k < cursor->end ? as_float4(chunk) : 0;
  }
#else
  const int3 tap = tap_of_step(cx, k);
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) {
    const Corner corner = cursor->corners[i];
    fetch_pixels(cx, stage + source_slot(cx, i), held + i, corner.z + tap.z,
                 both(k < cursor->end, is_inside(cx, corner, tap.xy)));
  }
#endif
}

INLINE void fetch_weights(Context cx, const Cursor* cursor, int depth, LocalPointer stage,
                          float4* held) {
  UNROLL for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int k = depth + (MATRIX_UNITS ? staged_chunk(cx) * CHUNK
                                        : WORD_STEPS * over(i * THREADS + thread, TILE_COLUMNS / 4));
    const int at =
        cursor->weight_offsets[i] + (MATRIX_UNITS ? k : k * job.operands[kWeights].pitch);
    fetch(stage + weight_slot(cx, i), held + i, cursor->weights, at,
          both(k < cursor->end, cursor->weight_offsets[i] >= 0));
  }
}

INLINE void deposit(Context cx, LocalPointer stage, const float4* source, const float4* weights) {
  UNROLL for (int i = 0; i < (!ASYNC || WITH_DEPTHWISE) * SOURCE_LOADS; ++i) {
    stage[source_slot(cx, i)] = source[i];
  }
  UNROLL for (int i = 0; i < !ASYNC * WEIGHT_LOADS; ++i) stage[weight_slot(cx, i)] = weights[i];
}

// While it waits, each work-group brings its share of the job's weights into the L2 cache.
INLINE void prefetch_weights(Context cx) {
#if CHAINED && PTX
  const ulong weights = (ulong)pointer_to(weights_of(cx, kWeights), job.operands[kWeights].offset);
  const int end = min((group + 1) * job.prefetched_lines, job.weight_lines);
  for (int line = group * job.prefetched_lines + thread; line < end; line += THREADS) {
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(weights + (size_t)line * kCacheLineBytes));
  }
#endif
}

INLINE int next_stage(int stage) {
  return stage == (STAGES - 1) * STAGE_CHUNKS ? 0 : stage + STAGE_CHUNKS;
}

// Fetching runs AHEAD turns ahead, and past the end fetches zeros: a loop without branches lets the
// compiler hide the arithmetic on addresses behind the products.
INLINE void multiply_stages(Context cx, const Cursor* cursor, int begin, bool is_signed) {
  float4 source[SOURCE_LOADS], weights[WEIGHT_LOADS];
  int full = 0;
  int empty = AHEAD * STAGE_CHUNKS;
  int depth = begin;
  // Mesa 25's Rusticl aborts on the SPIR-V that it makes of this loop with the hint.
#if !COMPACT
  DONT_UNROLL
#endif
  do {
#if ASYNC
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
#endif
#if WARPGROUPS
    // The tensor cores read local memory by a path of their own.
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    local_barrier();
#if WARPGROUPS
    multiply_stage(cx, LOCAL_MEMORY + full, is_signed);
#endif
    const int ahead = depth + AHEAD * TILE_DEPTH;
    fetch_source(cx, cursor, ahead, LOCAL_MEMORY + empty, source);
    fetch_weights(cx, cursor, ahead, LOCAL_MEMORY + empty, weights);
    end_fetches();
#if WARPGROUPS
    await_stage();
#else
    multiply_stage(cx, LOCAL_MEMORY + full);
#endif
    deposit(cx, LOCAL_MEMORY + empty, source, weights);
    empty = BUSY_STAGES > 0 ? next_stage(empty) : full;
    full = next_stage(full);
    depth += TILE_DEPTH;
  } while (depth < cursor->end);
#if WARPGROUPS
  await_sums(cx);
#endif
}

INLINE Tile accumulate(Context cx, Tile tile) {
  prefetch_weights(cx);
  Cursor cursor;
  start_cursor(cx, tile, &cursor);
  const int begin = depth_begin(cx, tile);
  float4 source[SOURCE_LOADS], weights[WEIGHT_LOADS];
  // Constant weights need not wait for the level before.
  const bool early = ASYNC && CHAINED && job.operands[kWeights].space == kConstants;
  DONT_UNROLL for (int i = 0; early && i < AHEAD; ++i) {
    fetch_weights(cx, &cursor, begin + i * TILE_DEPTH, LOCAL_MEMORY + i * STAGE_CHUNKS, weights);
  }
  load_biases(cx, tile);
  await_level(cx);
  DONT_UNROLL for (int i = 0; i < AHEAD; ++i) {
    LocalPointer stage = LOCAL_MEMORY + i * STAGE_CHUNKS;
    fetch_source(cx, &cursor, begin + i * TILE_DEPTH, stage, source);
    if (!early) fetch_weights(cx, &cursor, begin + i * TILE_DEPTH, stage, weights);
    end_fetches();
    deposit(cx, stage, source, weights);
  }
  start_sums(cx, tile);
  // A branch inside the loop would make the assembler await each product before the next.
  if (WARPGROUPS && BYTES && job.types[kSource] == kUint8) {
    multiply_stages(cx, &cursor, begin, false);
  } else {
    multiply_stages(cx, &cursor, begin, true);
  }
#if ASYNC
  __asm__ volatile("cp.async.wait_all;" ::: "memory");
#endif
  // The slices' sums will take the stages' place.
  if (SLICES > 1) local_barrier();
  return tile;
}

#include "product.kernel"
