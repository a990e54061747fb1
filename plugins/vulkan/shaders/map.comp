// Element-wise arithmetic, and every copy: changes of layout or type, padding, concatenation.
// An invocation takes four columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "axes.glsl"

vec4 combine(vec4 a, vec4 b, vec4 c) {
  switch (job.operation) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide:
      return vec4(divide(a.x, b.x), divide(a.y, b.y), divide(a.z, b.z), divide(a.w, b.w));
    case kPower: return vec4(power(a.x, b.x), power(a.y, b.y), power(a.z, b.z), power(a.w, b.w));
    case kMinimum: return mix(mix(min(a, b), a, isnan(a)), b, isnan(b));
    case kMaximum: return mix(mix(max(a, b), a, isnan(a)), b, isnan(b));
    case kPRelu: return mix(a, a * b, lessThan(a, vec4(0)));
    case kMultiplyAdd: return a * b + c;
    default: return job.alpha * a + job.beta * b;
  }
}

void main() {
  find_job();
  int row = group * THREADS + thread;
  const int column = 4 * peel(row, job.column_tiles);
  if (row >= job.rows) return;
  vec4 result = vec4(0);
  if (find_row(row) && column < job.filled_columns) {
    result = load_operand(kSource, 0, column);
    if (job.operation != kCopy) {
      const vec4 third = has(kAddend) ? load_operand(kAddend, 0, column) : vec4(0);
      result = combine(result, load_operand(kWeights, 0, column), third);
    }
    const bvec4 filled = lessThan(ivec4(0, 1, 2, 3) + column, ivec4(job.filled_columns));
    result = mix(vec4(0), activate(result), filled);
  }
  store_operand(column, result);
}
