// Pooling or, with DEPTHWISE, depthwise convolutions. With STRIPS the windows are 3x3
// and a pixel apart, and an invocation takes several, which share taps.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "image.glsl"
#include "window.glsl"

void fold_strip(int operation) {
  int line = group * THREADS + thread;
  const int channel = 4 * peel(line, job.column_tiles);
  const int left = kStripPixels * peel(line, job.row_tiles);
  const int width = job.window.output_width.value;
  const int row = line * width + left;
  if (row >= job.rows) return;
  Corner corner = corner_of(0, row);

  vec4 results[kStripPixels];
  [[unroll]] for (int i = 0; i < kStripPixels; ++i) {
    results[i] =
        DEPTHWISE ? start_depthwise(min(row + i, job.rows - 1), channel) : fold_start(operation);
  }
  [[unroll]] for (int y = 0; y < 3; ++y) {
    vec4 taps[kStripPixels + 2];
    [[unroll]] for (int x = 0; x < kStripPixels + 2; ++x) {
      taps[x] = load_tap(operation, corner, ivec2(y, x), channel, is_aligned(kSource));
    }
    [[unroll]] for (int x = 0; x < 3; ++x) {
      const vec4 weight = tap_weight(operation, 3 * y + x, channel);
      [[unroll]] for (int i = 0; i < kStripPixels; ++i) {
        results[i] = fold(operation, results[i], taps[i + x], weight);
      }
    }
  }
  [[unroll]] for (int i = 0; i < kStripPixels; ++i, ++corner.x) {
    if (left + i >= width) continue;
    if (DEPTHWISE) {
      store_quad(0, row + i, channel, activate(results[i]));
    } else {
      finish_pool(corner, row + i, channel, results[i]);
    }
  }
}

void main() {
  find_job();
  if (STRIPS && DEPTHWISE) {
    fold_strip(kDepthwise);
  } else if (STRIPS && job.operation == kMaxPool) {
    fold_strip(kMaxPool);
  } else if (STRIPS) {
    fold_strip(kAveragePool);
  } else if (DEPTHWISE) {
    convolve_depthwise();
  } else if (LANES > 1) {
    pool_together();
  } else {
    pool_alone();
  }
}
