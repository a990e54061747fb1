// Convolutions and matrix products: accumulates a tile, adds up the shares of its depth in a fixed
// order, and applies the epilogue.
//   WITH_SPLIT    several work-groups may share a tile's depth
//   WITH_POOLING  the launch also holds pooling jobs

REFERENCE(16) buffer Shares { queuefamilycoherent vec4 at[]; };

void add_slices() {
#if !MATRICES
  [[unroll]] for (int i = 0; i < SUMS; ++i) share_quad(sum_place(i, thread), sums[i]);
#endif
  barrier();
  [[unroll]] for (int i = 0; i < RESULTS; ++i) {
    const int first = sum_place(finished_sum(i), modulo(thread, SLICE_THREADS));
    sums[i] = shared_quad(first);
    [[unroll]] for (int s = 1; s < SLICES; ++s) {
      sums[i] += shared_quad(first + sum_place(0, s * SLICE_THREADS));
    }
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
    if (arrived == splits) {
      acquire();
      launch.counters.at[job.first_counter + tile.index] = 0;
    }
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
