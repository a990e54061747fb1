// Convolutions and matrix products: accumulates a tile, adds up the shares of its depth in a fixed
// order, and applies the epilogue.
//   WITH_SPLIT    several work-groups may share a tile's depth
//   WITH_POOLING  the launch also holds pooling jobs

const int RESULTS = SUMS / SLICES;

REFERENCE(16) nonprivate buffer Shares { vec4 at[]; };

// Which of its slice's sums an invocation finishes as its i-th result.
int finished_sum(int i) { return i * SLICES + slice(); }

void add_slices() {
  barrier();
  [[unroll]] for (int i = 0; i < SUMS; ++i) share_quad(i * THREADS + thread, sums[i]);
  barrier();
  [[unroll]] for (int i = 0; i < RESULTS; ++i) {
    const int first = finished_sum(i) * THREADS + modulo(thread, SLICE_THREADS);
    sums[i] = shared_quad(first);
    [[unroll]] for (int s = 1; s < SLICES; ++s) sums[i] += shared_quad(first + s * SLICE_THREADS);
  }
}

// Every work-group writes its share, and the last to arrive adds them up: none ever waits for
// another. Returns whether this is the last.
bool add_splits() {
  const int splits = job.splits.value;
  Shares shares = Shares(launch.arena);
  const int first =
      job.operands[kPartials].offset + tile.index * splits * RESULTS * THREADS + thread;
  [[unroll]] for (int i = 0; i < RESULTS; ++i) {
    shares.at[first + (tile.split * RESULTS + i) * THREADS] = sums[i];
  }
  meet();
  if (thread == 0) {
    const int arrived = arrive(job.first_counter + tile.index);
    if (arrived == splits) launch.counters.at[job.first_counter + tile.index] = 0;
    shared_chunks[0].x = arrived;
  }
  meet();
  if (shared_chunks[0].x != splits) return false;
  clear_sums();
  for (int split = 0; split < splits; ++split) {
    [[unroll]] for (int i = 0; i < RESULTS; ++i) {
      sums[i] += shares.at[first + (split * RESULTS + i) * THREADS];
    }
  }
  return true;
}

int result_row(int i) { return tile.row + item_row(over(finished_sum(i), ITEM_QUADS)); }
int result_column(int i) { return tile.column + item_column(modulo(finished_sum(i), ITEM_QUADS)); }

void store_sum(int i, vec4 sum) {
  if (result_row(i) >= job.rows || result_column(i) >= job.columns) return;
  store_quad(tile.batch, result_row(i), result_column(i), activate(sum));
}

void finish() {
  // These loads have no conditions of their own, so that they are all in flight together.
  const int last_quad = (job.columns - 1) & ~3;
  [[unroll]] for (int i = 0; i < RESULTS; ++i) {
    sums[i] += load_bias(kBias, tile.batch, min(result_column(i), last_quad));
  }
  if (has(kAddend)) {
    [[unroll]] for (int i = 0; i < RESULTS; ++i) {
      sums[i] += load_addend(tile.batch, min(result_row(i), job.rows - 1),
                             min(result_column(i), last_quad));
    }
  }
  if (!GENERAL) {
    [[unroll]] for (int i = 0; i < RESULTS; ++i) store_sum(i, sums[i]);
    return;
  }
  // A general store is too long to repeat, and indexing `sums` would take them out of registers.
  vec4 results[RESULTS];
  [[unroll]] for (int i = 0; i < RESULTS; ++i) results[i] = sums[i];
  [[dont_unroll]] for (int i = 0; i < RESULTS; ++i) store_sum(i, results[i]);
}

void slide() {
  await_level();
  if (CHAINED != 0 && job.operation == kDepthwise) {
    convolve_depthwise();
  } else if (CHAINED != 0 && job.lanes > 1) {
    pool_together();
  } else {
    pool_alone();
  }
}

void main() {
  find_job();
  if ((WITH_POOLING || CHAINED != 0) && job.operation != kConvolve) {
    slide();
  } else {
    find_tile();
    accumulate();
    if (SLICES > 1) add_slices();
    if (WITH_SPLIT && job.splits.value > 1 && !add_splits()) return;
    finish();
  }
  report_done();
}
