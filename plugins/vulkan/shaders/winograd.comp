// The two transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. An
// invocation takes one channel of one tile. The job's window has a stride of 4, and its output is
// the grid of tiles.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "image.glsl"

float v[36];

void transform(int at, int stride) {
  const float a = v[at], b = v[at + stride], c = v[at + 2 * stride], d = v[at + 3 * stride],
              e = v[at + 4 * stride], f = v[at + 5 * stride];
  if (WINOGRAD_INPUT) {
    v[at] = 4 * a - 5 * c + e;
    v[at + stride] = (e - 4 * c) + (d - 4 * b);
    v[at + 2 * stride] = (e - 4 * c) - (d - 4 * b);
    v[at + 3 * stride] = (e - c) + 2 * (d - b);
    v[at + 4 * stride] = (e - c) - 2 * (d - b);
    v[at + 5 * stride] = 4 * b - 5 * d + f;
  } else {
    v[at] = a + (b + c) + (d + e);
    v[at + stride] = (b - c) + 2 * (d - e);
    v[at + 2 * stride] = (b + c) + 4 * (d + e);
    v[at + 3 * stride] = (b - c) + 8 * (d - e) + f;
  }
}

void transform_tile() {
  [[unroll]] for (int i = 0; i < 6; ++i) transform(i, 6);
  [[unroll]] for (int i = 0; i < 6; ++i) transform(6 * i, 1);
}

void transform_input(int tile, int channel) {
  const Corner corner = corner_of(0, tile);
  [[unroll]] for (int i = 0; i < 36; ++i) {
    const ivec2 tap = ivec2(i / 6, i % 6);
    v[i] = 0;
    if (is_inside(corner, tap)) {
      v[i] = load_float(launch.arena, corner.offset + tap_offset(tap) + channel);
    }
  }
  transform_tile();
  [[unroll]] for (int i = 0; i < 36; ++i) store_result(locate(kTarget, i, tile, channel), v[i]);
}

void transform_output(int tile, int channel) {
  [[unroll]] for (int i = 0; i < 36; ++i) {
    v[i] = load_float(launch.arena, locate(kSource, i, tile, channel));
  }
  transform_tile();
  const Window w = job.window;
  const int left = 4 * peel(tile, w.output_width);
  const int top = 4 * peel(tile, w.output_height);
  const float bias = load_float(launch.constants, job.operands[kBias].offset + channel);
  const int count = w.width - left;
  [[unroll]] for (int y = 0; y < 4; ++y) {
    if (top + y >= w.height) continue;
    const int row = (tile * w.height + top + y) * w.width + left;
    vec4 sums = vec4(v[6 * y], v[6 * y + 1], v[6 * y + 2], v[6 * y + 3]) + bias;
    if (has(kAddend)) {
      sums += load_columns(launch.arena, locate(kAddend, 0, row, channel), false,
                           job.operands[kAddend].pitch, count, false);
    }
    sums = activate(sums);
    [[unroll]] for (int x = 0; x < 4; ++x) {
      if (x < count) store_result(locate(kTarget, 0, row + x, channel), sums[x]);
    }
  }
}

void main() {
  find_job();
  int tile = group * THREADS + thread;
  const int channel = peel(tile, job.column_tiles);
  if (tile >= job.rows) return;
  if (WINOGRAD_INPUT) {
    transform_input(tile, channel);
  } else {
    transform_output(tile, channel);
  }
}
