// Operands that are batches of matrices, whose rows may be the pixels of a channels-last image.

int locate(int role, int batch, int row, int column) {
  const Operand operand = job.operands[role];
  return operand.offset + batch * operand.batch_pitch + row * operand.pitch + column;
}

// A bias is padded to whole quads.
vec4 load_bias(int role, int batch, int column) {
  return load_constants(locate(role, batch, 0, column), false);
}

vec4 load_addend(int batch, int row, int column) {
  return load_columns(launch.arena, locate(kAddend, batch, row, column), HALF, 1,
                      job.columns - column, is_aligned(kAddend));
}

void store_quad(int batch, int row, int column, vec4 v) {
  store_results(locate(kTarget, batch, row, column), 1, job.columns - column, v);
}

// The top left corner of an output pixel's window, which may lie in the padding.
struct Corner {
  int y, x;
  int offset;
};

Corner corner_of(int batch, int row) {
  const Window w = job.window;
  const int x = peel(row, w.output_width) * w.stride_x - w.pad_left;
  const int y = peel(row, w.output_height) * w.stride_y - w.pad_top;
  return Corner(y, x, locate(kSource, batch, (row * w.height + y) * w.width + x, 0));
}

// How far down (x) and across (y) a tap lies from the corner.
ivec2 tap_at(int tap) {
  const int across = peel(tap, job.window.kernel_width);
  return ivec2(tap * job.window.dilation_y, across * job.window.dilation_x);
}

bool is_inside(Corner corner, ivec2 tap) {
  return all(lessThan(uvec2(ivec2(corner.y, corner.x) + tap),
                      uvec2(job.window.height, job.window.width)));
}

int tap_offset(ivec2 tap) {
  return (tap.x * job.window.width + tap.y) * job.operands[kSource].pitch;
}

int tap_count() { return job.window.kernel_height * job.window.kernel_width.value; }
