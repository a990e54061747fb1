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
INLINE void fence_device(void) {
#if PTX
  __asm__ volatile("fence.acq_rel.gpu;" ::: "memory");
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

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
    fence_device();
    *arrived = atomic_inc(counter) + 1;
    fence_device();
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

INLINE int result_row(Tile tile, int thread, int i) {
  return tile.row + item_row(thread, finished_sum(thread, i) / ITEM_QUADS);
}

INLINE int result_column(Tile tile, int thread, int i) {
  return tile.column + item_column(thread, finished_sum(thread, i) % ITEM_QUADS);
}

// Loads come first and without conditions, so that they are all in flight together.
INLINE void finish(Memory m, JobRef job, Tile tile, int thread, float4* sums) {
  const int last_column = (job->columns - 1) & ~3;
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
    sums[i] +=
        load_bias(m, job, kBias, tile.batch, min(result_column(tile, thread, i), last_column));
  }
  if (has(job, kAddend)) {
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) {
      sums[i] += load_addend(m, job, tile.batch, min(result_row(tile, thread, i), job->rows - 1),
                             min(result_column(tile, thread, i), last_column));
    }
  }
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) {
    const int row = result_row(tile, thread, i);
    const int column = result_column(tile, thread, i);
    if (row >= job->rows || column >= job->columns) continue;
    store_results(m, job, locate(job, kTarget, tile.batch, row, column), 1, job->columns - column,
                  activate4(job, sums[i]));
  }
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
#if WITH_POOLING
  if (job->operation != kConvolve) {
    pool_item(m, job, group * THREADS + thread);
    return;
  }
#endif
  const Tile tile = tile_of(job, group);
  float4 sums[SUMS];
#pragma unroll
  for (int i = 0; i < SUMS; ++i) sums[i] = 0;
  accumulate(m, job, tile, thread, sums);
  add_slices(m, thread, sums);
#if WITH_SPLIT
  if (job->splits.value > 1 && !add_splits(m, job, tile, thread, sums)) return;
#endif
  finish(m, job, tile, thread, sums);
}
