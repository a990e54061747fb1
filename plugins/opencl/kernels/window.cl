// Windows over four channels of a channels-last image: pooling and depthwise convolution.

// Folds one tap into `result`. The load is unconditional, so that a whole window is in flight.
INLINE float4 fold_tap(Memory m, JobRef job, int operation, Corner corner, int channel, int ky,
                       int kx, float4 result) {
  const int dy = ky * job->window.dilation_y;
  const int dx = kx * job->window.dilation_x;
  const bool inside = is_inside(image_of(job), corner, dy, dx);
  const int at = inside ? corner.offset + tap_offset(image_of(job), dy, dx) : job->operands[kSource].offset;
  float4 x = load_stored(m.source + at + channel, 1, job->channels.value - channel,
                         is_aligned(job, kSource));
  if (operation == kMaxPool) return inside ? fmax(result, x) : result;
  if (operation != kConvolve) return inside ? result + x : result;
  const int tap = ky * job->window.kernel_width.value + kx;
  const float4 weight =
      load4(weights_of(m, job, kTaps) + tap * job->operands[kTaps].pitch + channel);
  return inside ? result + x * weight : result;
}

INLINE float4 fold_start(int operation) { return operation == kMaxPool ? -INFINITY : 0.0f; }

INLINE float4 fold_3x3(Memory m, JobRef job, int operation, Corner corner, int channel) {
  float4 result = fold_start(operation);
#pragma unroll
  for (int tap = 0; tap < 9; ++tap) {
    result = fold_tap(m, job, operation, corner, channel, tap / 3, tap % 3, result);
  }
  return result;
}

// Takes every `step`-th tap from `first` on.
INLINE float4 fold_window(Memory m, JobRef job, int operation, Corner corner, int channel,
                          int first, int step) {
  constant Window* w = &job->window;
  if (step == 1 && w->kernel_height == 3 && w->kernel_width.value == 3) {
    return fold_3x3(m, job, operation, corner, channel);
  }
  float4 result = fold_start(operation);
#pragma unroll 4
  for (int tap = first; tap < w->kernel_height * w->kernel_width.value; tap += step) {
    int ky = tap;
    const int kx = peel(&ky, w->kernel_width);
    result = fold_tap(m, job, operation, corner, channel, ky, kx, result);
  }
  return result;
}

// How many of a window's taps along one axis lie in [low, high).
INLINE int count_taps(int start, int taps, int dilation, int low, int high) {
  int count = 0;
  for (int i = 0; i < taps; ++i, start += dilation) count += (start >= low) & (start < high);
  return count;
}

INLINE float4 fold_pool(Memory m, JobRef job, Corner corner, int channel, int first, int step) {
  if (job->operation == kMaxPool) {
    return fold_window(m, job, kMaxPool, corner, channel, first, step);
  }
  return fold_window(m, job, kAveragePool, corner, channel, first, step);
}

INLINE void finish_pool(Memory m, JobRef job, Corner corner, int row, int channel, float4 result) {
  if (job->operation != kMaxPool) {
    constant Window* w = &job->window;
    const int padded = job->operation == kPaddedAveragePool;
    result *= 1.0f / (count_taps(corner.y, w->kernel_height, w->dilation_y, -padded * w->pad_top,
                                 w->height + padded * w->pad_bottom) *
                      count_taps(corner.x, w->kernel_width.value, w->dilation_x,
                                 -padded * w->pad_left, w->width + padded * w->pad_right));
  }
  store_results(m, job, locate(job, kTarget, 0, row, channel), 1, job->columns - channel, result);
}

INLINE void pool_item(Memory m, JobRef job, int item) {
  const int channel = 4 * peel(&item, job->column_tiles);
  if (item >= job->rows) return;
  const Corner corner = corner_of(job, 0, item);
  finish_pool(m, job, corner, item, channel, fold_pool(m, job, corner, channel, 0, 1));
}
