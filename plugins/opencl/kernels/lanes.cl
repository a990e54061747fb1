// Reductions over the LANES work-items that share a row: one, or the whole work-group.

INLINE float fold(int operation, float a, float b) {
  switch (operation) {
    case kMultiply: return a * b;
    case kMinimum: return b < a || isnan(b) ? b : a;
    case kMaximum: return b > a || isnan(b) ? b : a;
    default: return a + b;
  }
}

INLINE float across_lanes(Memory m, int lane, float value, int operation) {
#if LANES > 1
  local float* values = (local float*)m.shared;
  values[lane] = value;
  for (int width = LANES / 2; width > 0; width /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < width) values[lane] = fold(operation, values[lane], values[lane + width]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  value = values[0];
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  return value;
}
