// Windows over four channels of a channels-last image: pooling and depthwise convolution.

vec4 fold_start(int operation) { return vec4(operation == kMaxPool ? -kInfinity : 0); }

// A tap in the padding loads the first pixel: without branches, a window's loads fly together.
vec4 load_tap(int operation, Corner corner, ivec2 tap, int channel, bool aligned) {
  const bool inside = is_inside(corner, tap);
  const int pixel = inside ? corner.offset + tap_offset(tap) : job.operands[kSource].offset;
  const bool is_half = GENERAL && operation != kDepthwise ? holds_halves(kSource) : HALF;
  const vec4 x = load_columns(launch.arena, pixel + channel, is_half, 1,
                              job.channels.value - channel, aligned);
  return inside ? x : fold_start(operation);
}

vec4 tap_weight(int operation, int tap, int channel) {
  if (operation != kDepthwise) return vec4(1);
  const Operand taps = job.operands[kTaps];
  const int at = taps.offset + tap * taps.pitch + channel;
  // A chain takes only constant taps, which may then stay in the nearest cache.
  return CHAINED != 0 ? load_constants(at, HALF) : load4(address_of(kTaps), at, HALF);
}

// Unlike max(), this keeps a NaN.
vec4 fold(int operation, vec4 result, vec4 x, vec4 weight) {
  if (operation != kMaxPool) return result + x * weight;
  return mix(mix(result, x, greaterThan(x, result)), x, isnan(x));
}

// All the taps are loaded first, so that the loads are in flight together.
vec4 fold_3x3(int operation, Corner corner, int channel, bool aligned) {
  const ivec2 dilation = ivec2(job.window.dilation_y, job.window.dilation_x);
  vec4 taps[9];
  [[unroll]] for (int i = 0; i < 9; ++i) {
    taps[i] = load_tap(operation, corner, ivec2(i / 3, i % 3) * dilation, channel, aligned);
  }
  vec4 result = fold_start(operation);
  [[unroll]] for (int i = 0; i < 9; ++i) {
    result = fold(operation, result, taps[i], tap_weight(operation, i, channel));
  }
  return result;
}

// Takes every `lanes`-th tap from `lane` on.
vec4 fold_window(int operation, Corner corner, int channel, int lane, int lanes) {
  const bool aligned = is_aligned(kSource);
  const bool is_3x3 = job.window.kernel_height == 3 && job.window.kernel_width.value == 3;
  if (lanes == 1 && aligned && is_3x3) return fold_3x3(operation, corner, channel, true);
  vec4 result = fold_start(operation), excess = vec4(0);
  for (int tap = lane; tap < tap_count(); tap += lanes) {
    const vec4 x = load_tap(operation, corner, tap_at(tap), channel, aligned);
    if (operation == kAveragePool) {
      add_compensated(result, excess, x);
    } else {
      result = fold(operation, result, x, tap_weight(operation, tap, channel));
    }
  }
  return result;
}

// How many of a window's taps along one axis lie in [low, high).
int count_taps(int start, int taps, int dilation, int low, int high) {
  if (dilation == 1) return min(start + taps, high) - max(start, low);
  int count = 0;
  for (int i = 0; i < taps; ++i, start += dilation) count += int(start >= low && start < high);
  return count;
}

vec4 fold_pool(Corner corner, int channel, int lane, int lanes) {
  if (job.operation == kMaxPool) return fold_window(kMaxPool, corner, channel, lane, lanes);
  return fold_window(kAveragePool, corner, channel, lane, lanes);
}

void finish_pool(Corner corner, int row, int channel, vec4 result) {
  if (job.operation != kMaxPool) {
    const Window w = job.window;
    const int padded = int(job.operation == kPaddedAveragePool);
    result /= count_taps(corner.y, w.kernel_height, w.dilation_y, -padded * w.pad_top,
                         w.height + padded * w.pad_bottom) *
              count_taps(corner.x, w.kernel_width.value, w.dilation_x, -padded * w.pad_left,
                         w.width + padded * w.pad_right);
  }
  store_quad(0, row, channel, result);
}

void pool_alone() {
  int row = group * THREADS + thread;
  const int channel = 4 * peel(row, job.column_tiles);
  if (row >= job.rows) return;
  const Corner corner = corner_of(0, row);
  finish_pool(corner, row, channel, fold_pool(corner, channel, 0, 1));
}

// kPoolLanes invocations share each window, which matters when it is the whole image.
void pool_together() {
  const int items = max(THREADS / kPoolLanes, 1);
  int row = group * items + modulo(thread, items);
  const int channel = 4 * peel(row, job.column_tiles);
  const Corner corner = corner_of(0, min(row, job.rows - 1));
  vec4 result = fold_pool(corner, channel, over(thread, items), kPoolLanes);
  share_quad(thread, result);
  barrier();
  if (thread >= items || row >= job.rows) return;
  for (int lane = 1; lane < kPoolLanes; ++lane) {
    result = fold(job.operation, result, shared_quad(thread + lane * items), vec4(1));
  }
  finish_pool(corner, row, channel, result);
}

vec4 start_depthwise(int row, int channel) {
  const vec4 bias = load_bias(kBias, 0, channel);
  return has(kAddend) ? bias + load_addend(0, row, channel) : bias;
}

void convolve_depthwise() {
  int row = group * THREADS + thread;
  const int channel = 4 * peel(row, job.column_tiles);
  if (row >= job.rows) return;
  const vec4 start = start_depthwise(row, channel);
  store_quad(0, row, channel,
             activate(start + fold_window(kDepthwise, corner_of(0, row), channel, 0, 1)));
}
