// Reductions over the LANES invocations that share a row: one, or the whole work-group.

int lane;

// False if this invocation has none.
bool take_row() {
  const int row = LANES > 1 ? group : group * THREADS + thread;
  lane = modulo(thread, LANES);
  find_row(row);
  return row < job.rows;
}

float fold(int operation, float a, float b) {
  switch (operation) {
    case kMultiply: return a * b;
    case kMinimum: return isnan(a) ? a : isnan(b) ? b : min(a, b);
    case kMaximum: return isnan(a) ? a : isnan(b) ? b : max(a, b);
    default: return a + b;
  }
}

float across_lanes(int operation, float value) {
  if (LANES == 1) return value;
  for (int width = LANES / 2; width > 0; width /= 2) {
    if (lane >= width && lane < 2 * width) share_quad(lane, vec4(value));
    barrier();
    if (lane < width) value = fold(operation, value, shared_quad(lane + width).x);
  }
  if (lane == 0) share_quad(0, vec4(value));
  barrier();
  return shared_quad(0).x;
}
