// Convolutions and matrix products: accumulates a tile, adds up the shares of its depth in a fixed
// order, and applies the epilogue.
//   WITH_SPLIT    several work-groups may share a tile's depth
//   WITH_POOLING  the launch also holds pooling jobs

#define RESULTS (SUMS / SLICES)

// Which of its slice's sums a work-item finishes as its i-th result.
INLINE uint finished_sum(uint thread, int i) { return i * SLICES + thread / SLICE_THREADS % SLICES; }

INLINE void add_slices(Memory m, uint thread, float4* sums) {
#if SLICES > 1
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (int i = 0; i < SUMS; ++i) m.shared[i * THREADS + thread] = sums[i];
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
    local const float4* shares =
        m.shared + finished_sum(thread, i) * THREADS + thread % SLICE_THREADS;
    sums[i] = shares[0];
#pragma unroll
    for (int slice = 1; slice < SLICES; ++slice) sums[i] += shares[slice * SLICE_THREADS];
  }
#endif
}

#if WITH_SPLIT
// Every work-group writes its share, and the last to arrive adds them up: none ever waits for
// another. Returns whether this is the last.
INLINE bool add_splits(Memory m, JobRef job, Tile tile, int thread, float4* sums) {
  const int splits = job->splits.value;
  global float4* shares = (global float4*)m.target + job->operands[kPartials].offset +
                          tile.index * splits * RESULTS * THREADS + thread;
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) shares[(tile.split * RESULTS + i) * THREADS] = sums[i];
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  local int* arrived = (local int*)m.shared;
  if (thread == 0) {
    global int* counter = m.counters + job->first_counter + tile.index;
    *arrived = arrive(counter) + 1;
    if (*arrived == splits) *counter = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (*arrived != splits) return false;
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) sums[i] = 0;
#if RESULTS <= 4
#pragma unroll 4
#else
#pragma unroll 1
#endif
  for (int split = 0; split < splits; ++split) {
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) sums[i] += shares[(split * RESULTS + i) * THREADS];
  }
  return true;
}
#endif

INLINE void store_tile(Memory m, JobRef job, Tile tile, int thread, const float4* sums) {
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
    const int row = tile.row + item_row(thread, finished_sum(thread, i) / ITEM_QUADS);
    const int column = tile.column + item_column(thread, finished_sum(thread, i) % ITEM_QUADS);
    if (row >= job->rows || column >= job->columns) continue;
    store_results(m, job, locate(job, kTarget, tile.batch, row, column), 1, job->columns - column,
                  activate4(job, sums[i]));
  }
}

// With the space known in each branch, the stores need no branches of their own.
INLINE void finish(Memory m, JobRef job, Tile tile, int thread, const float4* sums) {
  if (!GENERAL && writes_halves(job)) {
    Job inner = *job;
    inner.operands[kTarget].space = kArena;
    store_tile(m, &inner, tile, thread, sums);
  } else {
    store_tile(m, job, tile, thread, sums);
  }
}

INLINE void slide(Memory m, JobRef job, int group, int thread) {
  await_level(m, job, thread);
  if (CHAINED && job->operation == kDepthwise) {
    depthwise_item(m, job, group * THREADS + thread);
  } else if (CHAINED && job->lanes > 1) {
    pool_together(m, job, group, thread);
  } else {
    pool_item(m, job, group * THREADS + thread);
  }
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  if ((WITH_POOLING || CHAINED) && job->operation != kConvolve) {
    slide(m, job, group, thread);
    report_done(m, job, thread);
    return;
  }
  prefetch_weights(m, job, group, thread);
  const Tile tile = tile_of(job, group);
  float4 sums[SUMS];
  accumulate(m, job, tile, thread, sums);
  add_slices(m, thread, sums);
#if !CHAINED
  // A fresh copy, so that the epilogue's fields take no registers while the sums need them all.
  const Job fresh = *m.table_entry;
  job = &fresh;
#endif
#if WITH_SPLIT
  if (job->splits.value > 1 && !add_splits(m, job, tile, thread, sums)) return;
#endif
  finish(m, job, tile, thread, sums);
  report_done(m, job, thread);
}
