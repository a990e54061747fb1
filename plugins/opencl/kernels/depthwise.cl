// Depthwise convolution. A work-item takes four channels of one pixel.

INLINE void work(Memory m, JobRef job, int group, int thread) {
  int row = group * THREADS + thread;
  const int channel = 4 * peel(&row, job->column_tiles);
  if (row >= job->rows) return;
  float4 sum = load_bias(m, job, kBias, 0, channel);
  sum += fold_window(m, job, kConvolve, corner_of(job, 0, row), channel, 0, 1);
  if (has(job, kAddend)) sum += load_addend(m, job, 0, row, channel);
  store_results(m, job, locate(job, kTarget, 0, row, channel), 1, job->columns - channel,
                activate4(job, sum));
}
