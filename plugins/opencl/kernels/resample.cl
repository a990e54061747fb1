// Makes an image of another size, whose channels are the columns. A work-item takes four of them.

typedef struct {
  int first, second;
  float weight;
} Tap;

// The tuner runs kernels on arbitrary constants, so the table is not trusted.
INLINE Tap tap_of(Memory m, JobRef job, int index, int extent) {
  Tap tap = ((global const Tap*)(m.constants + job->operands[kWeights].offset))[index];
  tap.first = clamp(tap.first, 0, extent - 1);
  tap.second = clamp(tap.second, 0, extent - 1);
  return tap;
}

INLINE float4 blend_across(Memory m, JobRef job, int line, int column, Tap tap) {
  const int stride = job->source_strides[1];
  const float4 first = load_operand(m, job, kSource, line + tap.first * stride, column);
  if (tap.weight == 0) return first;
  const float4 second = load_operand(m, job, kSource, line + tap.second * stride, column);
  return first * (1 - tap.weight) + second * tap.weight;
}

INLINE float4 blend(Memory m, JobRef job, int image, int column, int y, int x) {
  const Tap down = tap_of(m, job, y, job->window.height);
  const Tap across = tap_of(m, job, job->window.output_height.value + x, job->window.width);
  const int stride = job->source_strides[0];
  const float4 first = blend_across(m, job, image + down.first * stride, column, across);
  if (down.weight == 0) return first;
  const float4 second = blend_across(m, job, image + down.second * stride, column, across);
  return first * (1 - down.weight) + second * down.weight;
}

// The input pixel that lies this far into the output, or -1.
INLINE int pixel_at(int distance, int stride, int extent) {
  const int pixel = distance / stride;
  return distance >= 0 && pixel * stride == distance && pixel < extent ? pixel : -1;
}

// The source holds a transposed convolution's patch for each input pixel.
INLINE float4 add_patches(Memory m, JobRef job, int image, int column, int y, int x) {
  const Window* w = &job->window;
  float4 sum = 0;
  for (int i = 0; i < w->kernel_height; ++i) {
    const int from_y = pixel_at(y + w->pad_top - i * w->dilation_y, w->stride_y, w->height);
    if (from_y < 0) continue;
    for (int j = 0; j < w->kernel_width.value; ++j) {
      const int from_x = pixel_at(x + w->pad_left - j * w->dilation_x, w->stride_x, w->width);
      if (from_x < 0) continue;
      const int at = from_y * job->source_strides[0] + from_x * job->source_strides[1] +
                     (i * w->kernel_width.value + j) * job->source_strides[2];
      sum += load_operand(m, job, kSource, image + at, column);
    }
  }
  return sum;
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  int row = group * THREADS + thread;
  const int column = 4 * peel(&row, job->column_tiles);
  if (row >= job->rows) return;
  int4 at;
  find_row(m, job, row, &at);
  const int x = peel(&row, job->window.output_width);
  const int y = peel(&row, job->window.output_height);
  float4 result;
  if (job->operation == kBlend) {
    result = blend(m, job, at.x, column, y, x);
  } else {
    result = add_patches(m, job, at.x, column, y, x);
    if (has(job, kWeights)) result += load_operand(m, job, kWeights, at.y, column);
  }
  const int stride = job->operands[kTarget].pitch;
  store_results(m, job, at.w + column * stride, stride, job->columns - column,
                activate4(job, result));
}
