// Softmax along the columns. LANES work-items share a row: one, or the whole work-group.

INLINE float across_lanes(Memory m, int lane, float value, bool maximum) {
#if LANES > 1
  local float* values = (local float*)m.shared;
  values[lane] = value;
  for (int width = LANES / 2; width > 0; width /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < width) {
      const float other = values[lane + width];
      values[lane] = maximum ? fmax(values[lane], other) : values[lane] + other;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  value = values[0];
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  return value;
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  const int row = LANES > 1 ? group : group * THREADS + thread;
  const int lane = thread % LANES;
  if (LANES == 1 && row >= job->rows) return;
  int4 at;
  find_row(m, job, row, &at);

  float largest = -INFINITY;
  for (int i = lane; i < job->columns; i += LANES) {
    largest = fmax(largest, load_source(m, job, at.x, i));
  }
  largest = across_lanes(m, lane, largest, true);

  float sum = 0;
  for (int i = lane; i < job->columns; i += LANES) {
    sum += exp(load_source(m, job, at.x, i) - largest);
  }
  sum = across_lanes(m, lane, sum, false);

  for (int i = lane; i < job->columns; i += LANES) {
    store_result(m, job, at.w + i * job->operands[kTarget].pitch,
                 exp(load_source(m, job, at.x, i) - largest) / sum);
  }
}
