// Accumulates straight from global memory, for GPUs whose local memory is no faster than their
// cache (Mali) and for CPUs. The weights are depth by columns.

INLINE void accumulate(Memory m, JobRef job, Tile tile, int thread, float4* sums) {
  start_sums(m, job, tile, thread, sums);
  if (tile.row + item_row(thread, 0) >= job->rows) return;
  if (tile.column + item_column(thread, 0) >= job->columns) return;
  Corner corners[ITEM_ROWS];
#pragma unroll
  for (int i = 0; i < ITEM_ROWS; ++i) {
    corners[i] = corner_of(job, tile.batch, min(tile.row + item_row(thread, i), job->rows - 1));
  }
  int columns[ITEM_QUADS];
#pragma unroll
  for (int j = 0; j < ITEM_QUADS; ++j) columns[j] = clamped_column(job, tile, thread, j);
  const int pitch = job->operands[kWeights].pitch;
  global const stored* weights =
      weights_of(m, job, kWeights) + tile.batch * job->operands[kWeights].batch_pitch;

  const Window* w = &job->window;
  for (int tap = 0; tap < w->kernel_height * w->kernel_width.value; ++tap) {
    int ky = tap;
    const int dx = peel(&ky, w->kernel_width) * w->dilation_x;
    const int dy = ky * w->dilation_y;
    const int offset = tap_offset(job, dy, dx);
    for (int channel = 0; channel < job->channels.value; channel += 4) {
      float4 a[ITEM_ROWS];
#pragma unroll
      for (int i = 0; i < ITEM_ROWS; ++i) {
        a[i] = 0;
        if (is_inside(job, corners[i], dy, dx)) {
          a[i] = load4(m.source + (corners[i].z + offset + channel));
        }
      }
#pragma unroll
      for (int k = 0; k < 4; ++k, weights += pitch) {
        float4 b[ITEM_QUADS];
#pragma unroll
        for (int j = 0; j < ITEM_QUADS; ++j) b[j] = load4(weights + columns[j]);
        add_outer_product(sums, a, k, b);
      }
    }
  }
}
