// Products, depthwise convolution and pooling of 8-bit tensors. A work-item takes four columns of
// kStripPixels rows. Sums are unsigned, since they may wrap around.

INLINE int4 load_bytes(global const uchar* p, int count, bool is_signed) {
  const int4 at = spread(1, count);
  const uchar4 bytes = count >= 4 ? vload4(0, p) : (uchar4)(p[0], p[at.y], p[at.z], p[at.w]);
  return is_signed ? convert_int4(as_char4(bytes)) : convert_int4(bytes);
}

typedef struct {
  global const uchar* source;
  global const uchar* weights;  // At the first of the columns.
  int batch, column, count;
  int4 weight_zeros;
  Corner corners[kStripPixels];
} Patch;

INLINE int4 centred_source(JobRef job, const Patch* patch, int at, int count) {
  return load_bytes(patch->source + at, count, job->types[kSource] == kInt8) - job->zeros[kSource];
}

INLINE int4 centred_weights(JobRef job, const Patch* patch, int row) {
  return load_bytes(patch->weights + row * job->operands[kWeights].pitch, patch->count, true) -
         patch->weight_zeros;
}

INLINE void multiply_tap(JobRef job, const Patch* patch, int tap, int dy, int dx, uint4* sums) {
  const int channels = job->channels.value;
  for (int c = 0; c < channels; c += 4) {
    int4 w[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      w[k] = c + k < channels ? centred_weights(job, patch, tap * channels + c + k) : 0;
    }
#pragma unroll
    for (int i = 0; i < kStripPixels; ++i) {
      if (!is_inside(job, patch->corners[i], dy, dx)) continue;
      const int at = patch->corners[i].z + tap_offset(job, dy, dx) + c;
      const int4 x = centred_source(job, patch, at, channels - c);
      sums[i] += as_uint4(x.x * w[0] + x.y * w[1] + x.z * w[2] + x.w * w[3]);
    }
  }
}

// For the operations whose column reads one channel.
INLINE void slide_tap(JobRef job, const Patch* patch, int tap, int dy, int dx, uint4* sums,
                      int* divisors) {
  const Window* w = &job->window;
  const int4 weights = job->operation == kDepthwise ? centred_weights(job, patch, tap) : 1;
#pragma unroll
  for (int i = 0; i < kStripPixels; ++i) {
    const Corner corner = patch->corners[i];
    const bool inside = is_inside(job, corner, dy, dx);
    const bool padded =
        corner.y + dy < w->height + w->pad_bottom && corner.x + dx < w->width + w->pad_right;
    divisors[i] += job->operation == kPaddedAveragePool ? padded : inside;
    if (!inside) continue;
    const int at = corner.z + tap_offset(job, dy, dx) + patch->column;
    const int4 x = centred_source(job, patch, at, patch->count);
    sums[i] = job->operation == kMaxPool ? as_uint4(max(as_int4(sums[i]), x))
                                         : sums[i] + as_uint4(x * weights);
  }
}

INLINE void store_sum(Memory m, JobRef job, int at, int sum, float multiplier) {
  if (job->types[kTarget] == kInt32) {
    ((global int*)target_elements(m, job))[at] = sum;
  } else {
    ((global uchar*)target_elements(m, job))[at] =
        job->operation == kMaxPool ? sum : requantise(job, sum, multiplier);
  }
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  Patch patch;
  patch.batch = group * THREADS + thread;
  patch.column = 4 * peel(&patch.batch, job->column_tiles);
  const int row = kStripPixels * peel(&patch.batch, job->row_tiles);
  if (patch.batch >= job->batches) return;
  patch.count = job->columns - patch.column;
  patch.source = elements_of(m, job, kSource);

  global const float* table = m.constants + job->operands[kScales].offset;
  const int4 channels =
      patch.batch * job->operands[kScales].batch_pitch + patch.column + spread(1, patch.count);
  global const Scale* scales = (global const Scale*)table;
  float4 multipliers = 0;
  int4 start = job->operation == kMaxPool ? INT_MIN : 0;
  if (has(job, kWeights)) {
    patch.weights = (global const uchar*)elements_of(m, job, kWeights) +
                    locate(job, kWeights, patch.batch, 0, patch.column);
    const Scale a = scales[channels.x], b = scales[channels.y], c = scales[channels.z],
                d = scales[channels.w];
    patch.weight_zeros = (int4)(a.zero, b.zero, c.zero, d.zero);
    multipliers = (float4)(a.scale, b.scale, c.scale, d.scale);
  }
  if (has(job, kBias)) {
    global const int* bias = elements_of(m, job, kBias);
    const int4 at = job->operands[kBias].offset + channels * job->operands[kBias].pitch;
    start = (int4)(bias[at.x], bias[at.y], bias[at.z], bias[at.w]);
  }

  uint4 sums[kStripPixels];
  int divisors[kStripPixels];
#pragma unroll
  for (int i = 0; i < kStripPixels; ++i) {
    patch.corners[i] = corner_of(job, patch.batch, min(row + i, job->rows - 1));
    sums[i] = as_uint4(start);
    divisors[i] = 0;
  }
  for (int tap = 0; tap < job->depth; ++tap) {
    int dy = tap;
    const int dx = peel(&dy, job->window.kernel_width) * job->window.dilation_x;
    dy *= job->window.dilation_y;
    if (job->operation == kConvolve) {
      multiply_tap(job, &patch, tap, dy, dx, sums);
    } else {
      slide_tap(job, &patch, tap, dy, dx, sums, divisors);
    }
  }

#pragma unroll
  for (int i = 0; i < kStripPixels; ++i) {
    if (row + i >= job->rows) continue;
    if (!has(job, kWeights) && job->operation != kMaxPool) multipliers = table[divisors[i]];
    const int at = locate(job, kTarget, patch.batch, row + i, patch.column);
    const int4 sum = as_int4(sums[i]);
    store_sum(m, job, at, sum.x, multipliers.x);
    if (patch.count > 1) store_sum(m, job, at + 1, sum.y, multipliers.y);
    if (patch.count > 2) store_sum(m, job, at + 2, sum.z, multipliers.z);
    if (patch.count > 3) store_sum(m, job, at + 3, sum.w, multipliers.w);
  }
}
