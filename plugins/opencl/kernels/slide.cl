// Launches of pooling or of depthwise convolutions.
//   DEPTHWISE  which of the two
//   STRIPS     the windows are 3x3 and a pixel apart; a work-item takes several, which share taps

INLINE void fold_strip(Memory m, JobRef job, int operation, Corner corner, int channel,
                       float4* results) {
  Tap lines[3][kStripPixels + 2];
#pragma unroll
  for (int y = 0; y < 3; ++y) {
#pragma unroll
    for (int x = 0; x < kStripPixels + 2; ++x) {
      lines[y][x] = load_tap(m, job, operation, corner, y, x, channel);
    }
  }
#pragma unroll
  for (int y = 0; y < 3; ++y) {
#pragma unroll
    for (int x = 0; x < 3; ++x) {
      const float4 weight = tap_weight(m, job, operation, 3 * y + x, channel);
#pragma unroll
      for (int i = 0; i < kStripPixels; ++i) {
        results[i] = fold(operation, results[i], widen(lines[y][i + x]), weight);
      }
    }
  }
}

INLINE void strip_item(Memory m, JobRef job, int operation, int item) {
  const int channel = 4 * peel(&item, job->column_tiles);
  const int left = kStripPixels * peel(&item, job->row_tiles);
  const int width = job->window.output_width.value;
  const int row = item * width + left;
  if (row >= job->rows) return;
  Corner corner = corner_of(job, 0, row);
  float4 results[kStripPixels];
#pragma unroll
  for (int i = 0; i < kStripPixels; ++i) {
    results[i] = DEPTHWISE ? start_depthwise(m, job, min(row + i, job->rows - 1), channel)
                           : fold_start(operation);
  }
  fold_strip(m, job, operation, corner, channel, results);
#pragma unroll
  for (int i = 0; i < kStripPixels; ++i, ++corner.x) {
    if (left + i >= width) continue;
    if (DEPTHWISE) {
      finish_depthwise(m, job, row + i, channel, results[i]);
    } else {
      finish_pool(m, job, corner, row + i, channel, results[i]);
    }
  }
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  const int item = group * THREADS + thread;
#if STRIPS && DEPTHWISE
  strip_item(m, job, kDepthwise, item);
#elif STRIPS
  if (job->operation == kMaxPool) {
    strip_item(m, job, kMaxPool, item);
  } else {
    strip_item(m, job, kAveragePool, item);
  }
#elif DEPTHWISE
  depthwise_item(m, job, item);
#elif LANES > 1
  pool_together(m, job, group, thread);
#else
  pool_item(m, job, item);
#endif
}
