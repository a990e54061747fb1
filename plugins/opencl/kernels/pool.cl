// Pooling. LANES work-items share a window, which matters when it is the whole image.

INLINE void work(Memory m, JobRef job, int group, int thread) {
#if LANES == 1
  pool_item(m, job, group * THREADS + thread);
#else
  const int items = THREADS / LANES;
  int row = group * items + thread % items;
  const int channel = 4 * peel(&row, job->column_tiles);
  const Corner corner = corner_of(job, 0, min(row, job->rows - 1));
  float4 result = fold_pool(m, job, corner, channel, thread / items, LANES);
  m.shared[thread] = result;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (thread >= items || row >= job->rows) return;
  for (int lane = 1; lane < LANES; ++lane) {
    const float4 other = m.shared[thread + lane * items];
    result = job->operation == kMaxPool ? fmax(result, other) : result + other;
  }
  finish_pool(m, job, corner, row, channel, result);
#endif
}
