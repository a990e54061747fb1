// Makes an image of another size, whose channels are the columns. An invocation takes four of them.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "axes.glsl"

struct Tap {
  int first, second;
  float weight;
};

// The tuner runs shaders on arbitrary constants, so the table is not trusted.
Tap tap_of(int index, int extent) {
  const int at = job.operands[kWeights].offset + 3 * index;
  Words table = Words(launch.constants);
  return Tap(clamp(int(table.at[at]), 0, extent - 1), clamp(int(table.at[at + 1]), 0, extent - 1),
             uintBitsToFloat(table.at[at + 2]));
}

vec4 blend_across(int y, int column, Tap tap) {
  const int line = y * job.source_strides[0];
  const vec4 first = load_operand(kSource, line + tap.first * job.source_strides[1], column);
  if (tap.weight == 0) return first;
  const vec4 second = load_operand(kSource, line + tap.second * job.source_strides[1], column);
  return first * (1 - tap.weight) + second * tap.weight;
}

vec4 blend(int column, int y, int x) {
  const Tap down = tap_of(y, job.window.height);
  const Tap across = tap_of(job.window.output_height.value + x, job.window.width);
  const vec4 first = blend_across(down.first, column, across);
  if (down.weight == 0) return first;
  return first * (1 - down.weight) + blend_across(down.second, column, across) * down.weight;
}

// The input pixel that lies this far into the output, or -1.
int pixel_at(int distance, int stride, int extent) {
  const int pixel = distance / stride;
  return distance >= 0 && pixel * stride == distance && pixel < extent ? pixel : -1;
}

// The source holds a transposed convolution's patch for each input pixel.
vec4 add_patches(int column, int y, int x) {
  const Window w = job.window;
  vec4 sum = has(kWeights) ? load_operand(kWeights, 0, column) : vec4(0);
  for (int i = 0; i < w.kernel_height; ++i) {
    const int from_y = pixel_at(y + w.pad_top - i * w.dilation_y, w.stride_y, w.height);
    for (int j = 0; from_y >= 0 && j < w.kernel_width.value; ++j) {
      const int from_x = pixel_at(x + w.pad_left - j * w.dilation_x, w.stride_x, w.width);
      const int at = from_y * job.source_strides[0] + from_x * job.source_strides[1] +
                     (i * w.kernel_width.value + j) * job.source_strides[2];
      if (from_x >= 0) sum += load_operand(kSource, at, column);
    }
  }
  return sum;
}

void main() {
  find_job();
  int row = group * THREADS + thread;
  const int column = 4 * peel(row, job.column_tiles);
  if (row >= job.rows) return;
  find_row(row);
  const int x = peel(row, job.window.output_width);
  const int y = peel(row, job.window.output_height);
  store_operand(column,
                activate(job.operation == kBlend ? blend(column, y, x)
                                                 : add_patches(column, y, x)));
}
