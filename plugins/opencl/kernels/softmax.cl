// Softmax along the columns. LANES work-items share a row: one, or the whole work-group.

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
  largest = across_lanes(m, lane, largest, kMaximum);

  float sum = 0, excess = 0;
  for (int i = lane; i < job->columns; i += LANES) {
    add_compensated(&sum, &excess, exp(load_source(m, job, at.x, i) - largest));
  }
  sum = across_lanes(m, lane, sum, kAdd);

  for (int i = lane; i < job->columns; i += LANES) {
    store_result(m, job, at.w + i * job->operands[kTarget].pitch,
                 exp(load_source(m, job, at.x, i) - largest) / sum);
  }
}
