// Windows over four channels of a channels-last image: pooling and depthwise convolution.

INLINE float4 fold_start(int operation) { return operation == kMaxPool ? -INFINITY : 0.0f; }

// A tap is loaded first and widened later, so that all the loads of a window are in flight together.
#if HALF && PTX && !GENERAL
typedef uint2 Tap;
INLINE Tap blank_tap(int operation) { return operation == kMaxPool ? 0xfc00fc00 : 0; }
INLINE Tap read_tap(Memory m, JobRef job, int operation, int at, int channel) {
  return *(global const Tap*)(m.source + at);
}
INLINE float4 widen(Tap tap) { return (float4)(unpack_halves(tap.x), unpack_halves(tap.y)); }
#else
typedef float4 Tap;
INLINE Tap blank_tap(int operation) { return fold_start(operation); }
INLINE Tap read_tap(Memory m, JobRef job, int operation, int at, int channel) {
  const int count = job->channels.value - channel;
  if (HALF && GENERAL && operation != kDepthwise && job->operands[kSource].space == kWideArena) {
    return load_floats((global const float*)m.source + at, 1, count, is_aligned(job, kSource));
  }
  return load_stored(m.source + at, 1, count, is_aligned(job, kSource));
}
INLINE float4 widen(Tap tap) { return tap; }
#endif

INLINE Tap load_tap(Memory m, JobRef job, int operation, Corner corner, int dy, int dx,
                    int channel) {
  const int at = corner.z + channel + tap_offset(job, dy, dx);
  Tap tap = blank_tap(operation);
  if (is_inside(job, corner, dy, dx)) tap = read_tap(m, job, operation, at, channel);
  return tap;
}

INLINE float4 tap_weight(Memory m, JobRef job, int operation, int tap, int channel) {
  if (operation != kDepthwise) return 1;
  return load4(weights_of(m, job, kTaps) + (tap * job->operands[kTaps].pitch + channel));
}

// Unlike fmax(), this keeps a NaN.
INLINE float larger(float a, float b) {
#if PTX
  __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return b > a || isnan(b) ? b : a;
#endif
}

INLINE float4 fold(int operation, float4 result, float4 x, float4 weight) {
  if (operation != kMaxPool) return result + x * weight;
  return (float4)(larger(result.x, x.x), larger(result.y, x.y), larger(result.z, x.z),
                  larger(result.w, x.w));
}

// As add_compensated, for four sums.
INLINE void add_compensated4(float4* sum, float4* excess, float4 x) {
  const float4 term = x - *excess;
  const float4 next = *sum + term;
  *excess = select((float4)0, (next - *sum) - term, isfinite(next));
  *sum = next;
}

INLINE float4 fold_3x3(Memory m, JobRef job, int operation, Corner corner, int channel) {
  const int dy = job->window.dilation_y, dx = job->window.dilation_x;
  Tap taps[9];
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    taps[i] = load_tap(m, job, operation, corner, i / 3 * dy, i % 3 * dx, channel);
  }
  float4 result = fold_start(operation);
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    result = fold(operation, result, widen(taps[i]), tap_weight(m, job, operation, i, channel));
  }
  return result;
}

// Takes every `step`-th tap from `first` on.
INLINE float4 fold_window(Memory m, JobRef job, int operation, Corner corner, int channel,
                          int first, int step) {
  const Window* w = &job->window;
  if (step == 1 && w->kernel_height == 3 && w->kernel_width.value == 3) {
    return fold_3x3(m, job, operation, corner, channel);
  }
  float4 result = fold_start(operation), excess = 0;
#if PTX
#pragma unroll 4
#endif
  for (int tap = first; tap < w->kernel_height * w->kernel_width.value; tap += step) {
    int ky = tap;
    const int dx = peel(&ky, w->kernel_width) * w->dilation_x;
    const Tap x = load_tap(m, job, operation, corner, ky * w->dilation_y, dx, channel);
    if (operation == kAveragePool) {
      add_compensated4(&result, &excess, widen(x));
    } else {
      result = fold(operation, result, widen(x), tap_weight(m, job, operation, tap, channel));
    }
  }
  return result;
}

// How many of a window's taps along one axis lie in [low, high).
INLINE int count_taps(int start, int taps, int dilation, int low, int high) {
  if (dilation == 1) return min(start + taps, high) - max(start, low);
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
    const Window* w = &job->window;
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

// kPoolLanes work-items share each window, which matters when it is the whole image.
INLINE void pool_together(Memory m, JobRef job, int group, uint thread) {
  const int items = max(THREADS / kPoolLanes, 1);
  int row = group * items + thread % items;
  const int channel = 4 * peel(&row, job->column_tiles);
  const Corner corner = corner_of(job, 0, min(row, job->rows - 1));
  float4 result = fold_pool(m, job, corner, channel, thread / items, kPoolLanes);
  m.shared[thread] = result;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (thread >= items || row >= job->rows) return;
  for (int lane = 1; lane < kPoolLanes; ++lane) {
    result = fold(job->operation, result, m.shared[thread + lane * items], 1);
  }
  finish_pool(m, job, corner, row, channel, result);
}

INLINE float4 start_depthwise(Memory m, JobRef job, int row, int channel) {
  const float4 bias = load_bias(m, job, kBias, 0, channel);
  return has(job, kAddend) ? bias + load_addend(m, job, 0, row, channel) : bias;
}

INLINE void finish_depthwise(Memory m, JobRef job, int row, int channel, float4 sum) {
  store_results(m, job, locate(job, kTarget, 0, row, channel), 1, job->columns - channel,
                activate4(job, sum));
}

INLINE void depthwise_item(Memory m, JobRef job, int item) {
  const int channel = 4 * peel(&item, job->column_tiles);
  if (item >= job->rows) return;
  const float4 sum = fold_window(m, job, kDepthwise, corner_of(job, 0, item), channel, 0, 1);
  finish_depthwise(m, job, item, channel, sum + start_depthwise(m, job, item, channel));
}
