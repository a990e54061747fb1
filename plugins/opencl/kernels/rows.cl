// Reductions and layer normalisation along the columns. LANES work-items share a row.

INLINE void work(Memory m, JobRef job, int group, int thread) {
  const int row = LANES > 1 ? group : group * THREADS + thread;
  const int lane = thread % LANES;
  if (LANES == 1 && row >= job->rows) return;
  int4 at;
  find_row(m, job, row, &at);
  const int operation = job->operation;

  // Measuring from the first element keeps the digits of a row that lies far from zero.
  const float origin = operation == kNormalise ? load_source(m, job, at.x, 0) : 0;
  float total = operation == kMinimum    ? INFINITY
                : operation == kMaximum  ? -INFINITY
                : operation == kMultiply ? 1
                                         : 0;
  float excess = 0;
  if (operation == kMinimum || operation == kMaximum || operation == kMultiply) {
    for (int i = lane; i < job->columns; i += LANES) {
      total = fold(operation, total, load_source(m, job, at.x, i));
    }
  } else {
    for (int i = lane; i < job->columns; i += LANES) {
      add_compensated(&total, &excess, load_source(m, job, at.x, i) - origin);
    }
  }
  total = across_lanes(m, lane, total, operation);
  const float mean = total / job->columns;
  if (operation != kNormalise && lane == 0) {
    store_result(m, job, at.w, operation == kMean ? divide(total, job->columns) : total);
  }

  // A reduction goes on with no columns, as some compilers mishandle barriers in branches.
  const int columns = operation == kNormalise ? job->columns : 0;
  float squares = 0;
  excess = 0;
  for (int i = lane; i < columns; i += LANES) {
    const float deviation = load_source(m, job, at.x, i) - origin - mean;
    add_compensated(&squares, &excess, deviation * deviation);
  }
  const float factor = rsqrt(across_lanes(m, lane, squares, kAdd) / job->columns + job->gamma);

  for (int i = lane; i < columns; i += LANES) {
    float y = (load_source(m, job, at.x, i) - origin - mean) * factor;
    if (has(job, kWeights)) y *= load_float(m, job, kWeights, at.y, i);
    if (has(job, kAddend)) y += load_float(m, job, kAddend, at.z, i);
    store_result(m, job, at.w + i * job->operands[kTarget].pitch, y);
  }
}
