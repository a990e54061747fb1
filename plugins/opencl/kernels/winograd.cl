// The two transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. Between
// them runs a batch of 36 products. A work-item takes one channel of one tile.

#if WINOGRAD_INPUT

INLINE void transform(float* v, int stride) {
  const float a = v[0], b = v[stride], c = v[2 * stride], d = v[3 * stride], e = v[4 * stride];
  v[0] = 4 * a - 5 * c + e;
  v[stride] = (e - 4 * c) + (d - 4 * b);
  v[2 * stride] = (e - 4 * c) - (d - 4 * b);
  v[3 * stride] = (e - c) + 2 * (d - b);
  v[4 * stride] = (e - c) - 2 * (d - b);
  v[5 * stride] = 4 * b - 5 * d + v[5 * stride];
}

#else

INLINE void transform(float* v, int stride) {
  const float near_sum = v[stride] + v[2 * stride], near_gap = v[stride] - v[2 * stride];
  const float far_sum = v[3 * stride] + v[4 * stride], far_gap = v[3 * stride] - v[4 * stride];
  v[0] += near_sum + far_sum;
  v[stride] = near_gap + 2 * far_gap;
  v[2 * stride] = near_sum + 4 * far_sum;
  v[3 * stride] = near_gap + 8 * far_gap + v[5 * stride];
}

#endif

INLINE void transform_tile(float* v) {
#pragma unroll
  for (int i = 0; i < 6; ++i) transform(v + i, 6);
#pragma unroll
  for (int i = 0; i < 6; ++i) transform(v + 6 * i, 1);
}

// The job's window has a stride of 4, and its output is the grid of tiles.
INLINE void work(Memory m, JobRef job, int group, int thread) {
  int tile = group * THREADS + thread;
  const int channel = peel(&tile, job->column_tiles);
  if (tile >= job->rows) return;
  float v[36];
#if WINOGRAD_INPUT
  const Corner corner = corner_of(job, 0, tile);
#pragma unroll
  for (int i = 0; i < 36; ++i) {
    const int at = corner.z + tap_offset(job, i / 6, i % 6) + channel;
    v[i] = is_inside(job, corner, i / 6, i % 6) ? m.source[at] : 0;
  }
  transform_tile(v);
#pragma unroll
  for (int i = 0; i < 36; ++i) m.target[locate(job, kTarget, i, tile, channel)] = v[i];
#else
#pragma unroll
  for (int i = 0; i < 36; ++i) v[i] = m.source[locate(job, kSource, i, tile, channel)];
  transform_tile(v);
  const Window* w = &job->window;
  const int left = 4 * peel(&tile, w->output_width);
  const int top = 4 * peel(&tile, w->output_height);
  const float bias = m.constants[job->operands[kBias].offset + channel];
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int y = top + i / 4, x = left + i % 4;
    if (y >= w->height || x >= w->width) continue;
    const int row = (tile * w->height + y) * w->width + x;
    float sum = v[i / 4 * 6 + i % 4] + bias;
    if (has(job, kAddend)) sum += m.source[locate(job, kAddend, 0, row, channel)];
    store_result(m, job, locate(job, kTarget, 0, row, channel), activate(job, sum));
  }
#endif
}
