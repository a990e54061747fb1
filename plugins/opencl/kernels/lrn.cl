// Local response normalisation over `depth` neighbouring columns. A work-item takes one element.

INLINE void work(Memory m, JobRef job, int group, int thread) {
  int row = group * THREADS + thread;
  const int column = peel(&row, job->column_tiles);
  if (row >= job->rows) return;
  int4 at;
  find_row(m, job, row, &at);
  const int last = min(column + job->depth / 2, job->columns - 1);
  float squares = 0, excess = 0;
  for (int i = max(column - (job->depth - 1) / 2, 0); i <= last; ++i) {
    const float x = load_source(m, job, at.x, i);
    add_compensated(&squares, &excess, x * x);
  }
  store_result(
      m, job, at.w + column * job->operands[kTarget].pitch,
      load_source(m, job, at.x, column) * pow(job->gamma + job->alpha * squares, -job->beta));
}
