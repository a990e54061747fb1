// Accumulates through a ring of STAGES stages in local memory, filling one while multiplying
// another. The weights are columns by depth for the matrix units, else depth by columns.
//   WITH_DEPTHWISE  the source is a 3x3 depthwise convolution, computed while it is staged

#define ASYNC (PTX && (MATRIX_UNITS || !HALF))
#define SOURCE_LOADS ((SOURCE_CHUNKS + THREADS - 1) / THREADS)
#define WEIGHT_LOADS ((WEIGHT_CHUNKS + THREADS - 1) / THREADS)
#define ROWS_A_PASS (THREADS / ROW_CHUNKS)

// Starts to move a chunk, or zeros, to `slot`. Without asynchronous copies it waits in `*held`.
INLINE void fetch(local float4* slot, float4* held, global const stored* base, int at, bool real) {
#if ASYNC
  // Through the first-level cache, where neighbouring taps and work-groups find it again.
  __asm__ volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;"
                   :
                   : "r"((uint)(size_t)slot), "l"((ulong)(base + at)), "r"(real ? 16 : 0)
                   : "memory");
#else
  *held = 0;
  if (real) *held = load4(base + at);
#endif
}

INLINE bool is_load(int chunks, int i, int thread) {
  return chunks % THREADS == 0 || i * THREADS + thread < chunks;
}

INLINE int source_slot(int i, uint thread) {
  return chunk_at(thread / ROW_CHUNKS, thread % ROW_CHUNKS) + i * THREADS;
}

INLINE int weight_slot(int i, int thread) {
  return SOURCE_CHUNKS + (MATRIX_UNITS ? source_slot(i, thread) : i * THREADS + thread);
}

#if WITH_DEPTHWISE
INLINE float4 depthwise_quad(Memory m, JobRef job, Corner corner, int channel) {
  const float4 bias = load_bias(m, job, kTapBias, 0, channel);
  return limit4(bias + fold_3x3(m, job, kDepthwise, corner, channel), job->tap_activation.alpha,
                job->tap_activation.beta);
}

INLINE float4 depthwise_chunk(Memory m, JobRef job, Corner corner, int channel) {
  const float4 first = depthwise_quad(m, job, corner, channel);
#if MATRIX_UNITS
  return as_float4((uint4)(pack4(first), pack4(depthwise_quad(m, job, corner, channel + 4))));
#else
  return first;
#endif
}
#endif

// Where a work-item fetches its chunks.
typedef struct {
  int end;  // Of the depth that this work-group adds up.
  Corner corners[SOURCE_LOADS];
  global const stored* weights;
  int weight_offsets[WEIGHT_LOADS];
} Cursor;

// How far into a stage's depth a work-item's i-th chunk of weights lies.
INLINE int weight_depth(int i, uint thread) {
  return MATRIX_UNITS ? thread % ROW_CHUNKS * CHUNK : (i * THREADS + thread) / (TILE_COLUMNS / 4);
}

// Rows and columns beyond the result are marked, and staged as zeros. Repeating the last one would
// be simpler, but so many requests for one line of the cache are served one at a time.
INLINE void start_cursor(Memory m, JobRef job, Tile tile, uint thread, Cursor* cursor) {
  cursor->end = min((tile.split + 1) * job->steps_per_split * TILE_DEPTH, job->depth);
  cursor->weights =
      weights_of(m, job, kWeights) + tile.batch * job->operands[kWeights].batch_pitch;
#pragma unroll
  for (int i = 0; i < SOURCE_LOADS; ++i) {
    const int row = tile.row + thread / ROW_CHUNKS + i * ROWS_A_PASS;
    cursor->corners[i] = corner_of(job, tile.batch, min(row, job->rows - 1));
    if (row >= job->rows) cursor->corners[i].y = job->window.height;
  }
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i) {
#if MATRIX_UNITS
    const int column = tile.column + staged_column(thread / ROW_CHUNKS + i * ROWS_A_PASS);
    cursor->weight_offsets[i] = column < job->columns ? column * job->operands[kWeights].pitch : -1;
#else
    const int column = tile.column + (i * THREADS + thread) % (TILE_COLUMNS / 4) * 4;
    cursor->weight_offsets[i] = column < job->columns ? column : -1;
#endif
  }
}

INLINE void fetch_source(Memory m, JobRef job, const Cursor* cursor, int depth, uint thread,
                         local float4* stage, float4* held) {
  const int k = depth + thread % ROW_CHUNKS * CHUNK;
#if WITH_DEPTHWISE
  if (depth >= cursor->end) return;
#pragma unroll
  for (int i = 0; i < SOURCE_LOADS; ++i) {
    if (!is_load(SOURCE_CHUNKS, i, thread)) continue;
    const float4 chunk =
        depthwise_chunk(m, job, cursor->corners[i], min(k, cursor->end - CHUNK));
    held[i] = k < cursor->end ? chunk : 0;
  }
#else
  int tap = k;
  const int channel = peel(&tap, job->channels);
  const int dx = peel(&tap, job->window.kernel_width) * job->window.dilation_x;
  const int dy = tap * job->window.dilation_y;
  const int offset = tap_offset(job, dy, dx) + channel;
#pragma unroll
  for (int i = 0; i < SOURCE_LOADS; ++i) {
    if (!is_load(SOURCE_CHUNKS, i, thread)) continue;
    const Corner corner = cursor->corners[i];
    fetch(stage + source_slot(i, thread), held + i, m.source, corner.z + offset,
          (k < cursor->end) & is_inside(job, corner, dy, dx));
  }
#endif
}

INLINE void fetch_weights(JobRef job, const Cursor* cursor, int depth, uint thread, local float4* stage,
                          float4* held) {
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i) {
    if (!is_load(WEIGHT_CHUNKS, i, thread)) continue;
    const int k = depth + weight_depth(i, thread);
    const int at = cursor->weight_offsets[i] + (MATRIX_UNITS ? k : k * job->operands[kWeights].pitch);
    fetch(stage + weight_slot(i, thread), held + i, cursor->weights, at,
          (k < cursor->end) & (cursor->weight_offsets[i] >= 0));
  }
}

INLINE void deposit(local float4* stage, int thread, const float4* source, const float4* weights) {
#pragma unroll
  for (int i = 0; i < (!ASYNC || WITH_DEPTHWISE) * SOURCE_LOADS; ++i) {
    if (is_load(SOURCE_CHUNKS, i, thread)) stage[source_slot(i, thread)] = source[i];
  }
#pragma unroll
  for (int i = 0; i < !ASYNC * WEIGHT_LOADS; ++i) {
    if (is_load(WEIGHT_CHUNKS, i, thread)) stage[weight_slot(i, thread)] = weights[i];
  }
}

INLINE void end_fetches(void) {
#if ASYNC
  __asm__ volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Fetching runs STAGES - 1 turns ahead, and past the end fetches zeros: a loop without branches lets
// the compiler hide the arithmetic on addresses behind the products.
INLINE void accumulate(Memory m, JobRef job, Tile tile, int thread, float4* sums) {
  Cursor cursor;
  start_cursor(m, job, tile, thread, &cursor);
  const int begin = tile.split * job->steps_per_split * TILE_DEPTH;
  float4 source[SOURCE_LOADS], weights[WEIGHT_LOADS];
  // Constant weights need not wait for the level before.
  const bool early = ASYNC && CHAINED && job->operands[kWeights].space == kConstants;
#pragma unroll 1
  for (int i = 0; early && i < STAGES - 1; ++i) {
    fetch_weights(job, &cursor, begin + i * TILE_DEPTH, thread, m.shared + i * STAGE_CHUNKS, weights);
  }
  await_level(m, job, thread);
#pragma unroll 1
  for (int i = 0; i < STAGES - 1; ++i) {
    local float4* stage = m.shared + i * STAGE_CHUNKS;
    fetch_source(m, job, &cursor, begin + i * TILE_DEPTH, thread, stage, source);
    if (!early) fetch_weights(job, &cursor, begin + i * TILE_DEPTH, thread, stage, weights);
    end_fetches();
    deposit(stage, thread, source, weights);
  }
  start_sums(m, job, tile, thread, sums);

  int full = 0;
  int empty = (STAGES - 1) * STAGE_CHUNKS;
#pragma unroll 1
  for (int depth = begin; depth < cursor.end; depth += TILE_DEPTH) {
#if ASYNC
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    const int ahead = depth + (STAGES - 1) * TILE_DEPTH;
    fetch_source(m, job, &cursor, ahead, thread, m.shared + empty, source);
    fetch_weights(job, &cursor, ahead, thread, m.shared + empty, weights);
    end_fetches();
    multiply_stage(m.shared + full, thread, sums);
    deposit(m.shared + empty, thread, source, weights);
    empty = full;
    full = full == (STAGES - 1) * STAGE_CHUNKS ? 0 : full + STAGE_CHUNKS;
  }
#if ASYNC
  __asm__ volatile("cp.async.wait_all;" ::: "memory");
#endif
}
