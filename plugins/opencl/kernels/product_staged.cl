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
  __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint)(size_t)slot),
               "l"((ulong)(base + at)), "r"(real ? 16 : 0)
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
  return limit4(bias + fold_3x3(m, job, kConvolve, corner, channel), job->tap_activation.alpha,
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

// All that a work-item needs in order to fetch a stage, kept in registers.
typedef struct {
  Image image;
  Divisor channels, kernel_width;
  int dilation_y, dilation_x;
  int depth;
  Corner corners[SOURCE_LOADS];
  global const stored* weights;
  int weight_pitch;
  int weight_offsets[WEIGHT_LOADS];
} Cursor;

// How far into a stage's depth a work-item's i-th chunk of weights lies.
INLINE int weight_depth(int i, uint thread) {
  return MATRIX_UNITS ? thread % ROW_CHUNKS * CHUNK : (i * THREADS + thread) / (TILE_COLUMNS / 4);
}

// Rows and columns beyond the result repeat its last ones, and are dropped in the end.
INLINE void start_cursor(Memory m, JobRef job, Tile tile, uint thread, Cursor* cursor) {
  cursor->image = image_of(job);
  cursor->channels = job->channels;
  cursor->kernel_width = job->window.kernel_width;
  cursor->dilation_y = job->window.dilation_y;
  cursor->dilation_x = job->window.dilation_x;
  cursor->depth = job->depth;
  cursor->weights =
      weights_of(m, job, kWeights) + tile.batch * job->operands[kWeights].batch_pitch;
  cursor->weight_pitch = job->operands[kWeights].pitch;
#pragma unroll
  for (int i = 0; i < SOURCE_LOADS; ++i) {
    const int row = tile.row + thread / ROW_CHUNKS + i * ROWS_A_PASS;
    cursor->corners[i] = corner_of(job, tile.batch, min(row, job->rows - 1));
  }
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i) {
#if MATRIX_UNITS
    const int column = tile.column + staged_column(thread / ROW_CHUNKS + i * ROWS_A_PASS);
    cursor->weight_offsets[i] = min(column, job->columns - 1) * cursor->weight_pitch;
#else
    const int column = tile.column + (i * THREADS + thread) % (TILE_COLUMNS / 4) * 4;
    cursor->weight_offsets[i] = min(column, (job->columns - 1) & ~3);
#endif
  }
}

INLINE void fetch_source(Memory m, JobRef job, const Cursor* cursor, int depth, uint thread,
                         local float4* stage, float4* held) {
  const int k = depth + thread % ROW_CHUNKS * CHUNK;
#if WITH_DEPTHWISE
#pragma unroll
  for (int i = 0; i < SOURCE_LOADS; ++i) {
    if (!is_load(SOURCE_CHUNKS, i, thread)) continue;
    const float4 chunk =
        depthwise_chunk(m, job, cursor->corners[i], min(k, cursor->depth - CHUNK));
    held[i] = k < cursor->depth ? chunk : 0;
  }
#else
  int tap = k;
  const int channel = peel(&tap, cursor->channels);
  const int dx = peel(&tap, cursor->kernel_width) * cursor->dilation_x;
  const int dy = tap * cursor->dilation_y;
  const int offset = tap_offset(cursor->image, dy, dx) + channel;
#pragma unroll
  for (int i = 0; i < SOURCE_LOADS; ++i) {
    if (!is_load(SOURCE_CHUNKS, i, thread)) continue;
    const Corner corner = cursor->corners[i];
    fetch(stage + source_slot(i, thread), held + i, m.source, corner.offset + offset,
          (k < cursor->depth) & is_inside(cursor->image, corner, dy, dx));
  }
#endif
}

INLINE void fetch_weights(const Cursor* cursor, int depth, uint thread, local float4* stage,
                          float4* held) {
#pragma unroll
  for (int i = 0; i < WEIGHT_LOADS; ++i) {
    if (!is_load(WEIGHT_CHUNKS, i, thread)) continue;
    const int k = depth + weight_depth(i, thread);
    const int at = cursor->weight_offsets[i] + (MATRIX_UNITS ? k : k * cursor->weight_pitch);
    fetch(stage + weight_slot(i, thread), held + i, cursor->weights, at, k < cursor->depth);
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

INLINE void accumulate(Memory m, JobRef job, Tile tile, int thread, float4* sums) {
  Cursor cursor;
  start_cursor(m, job, tile, thread, &cursor);
  const int begin = tile.split * job->steps_per_split * TILE_DEPTH;
  const int end = min(begin + job->steps_per_split * TILE_DEPTH, job->depth);

  // Multiplying lags STAGES - 1 turns behind fetching.
  const int lag = (STAGES - 1) * TILE_DEPTH;
  int filling = 0;
#pragma unroll 1
  for (int depth = begin; depth < end + lag; depth += TILE_DEPTH) {
#if ASYNC
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
    local float4* stage = m.shared + filling * STAGE_CHUNKS;
    filling = filling == STAGES - 1 ? 0 : filling + 1;
    float4 held_source[SOURCE_LOADS], held_weights[WEIGHT_LOADS];
    if (depth < end) {
      fetch_weights(&cursor, depth, thread, stage, held_weights);
      fetch_source(m, job, &cursor, depth, thread, stage, held_source);
    }
#if ASYNC
    __asm__ volatile("cp.async.commit_group;" ::: "memory");
#endif
    if (depth >= begin + lag) multiply_stage(m.shared + filling * STAGE_CHUNKS, thread, sums);
    if (depth < end) deposit(stage, thread, held_source, held_weights);
  }
}
