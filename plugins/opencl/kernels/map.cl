// Element-wise arithmetic, and every copy: changes of layout or type, padding, concatenation.
// A work-item takes four columns.

// Small whole powers are products, and so exact where a float can hold them.
INLINE float power(float base, float exponent) {
  if (!(exponent >= 1 && exponent < 32) || exponent != floor(exponent)) return pow(base, exponent);
  float result = 1;
  for (int bits = (int)exponent; bits != 0; bits >>= 1, base *= base) {
    if (bits & 1) result *= base;
  }
  return result;
}

#define EACH(f, a, b) (float4)(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w))

INLINE float4 combine(JobRef job, float4 a, float4 b, float4 c) {
  switch (job->operation) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return EACH(divide, a, b);
    case kPower: return EACH(power, a, b);
    case kMinimum: return select(a, b, (b < a) | isnan(b));
    case kMaximum: return select(a, b, (b > a) | isnan(b));
    case kPRelu: return select(a, a * b, a < 0);
    case kMultiplyAdd: return a * b + c;
    default: return job->alpha * a + job->beta * b;
  }
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  int row = group * THREADS + thread;
  const int column = 4 * peel(&row, job->column_tiles);
  if (row >= job->rows) return;
  int4 at;
  float4 result = 0;
  if (find_row(m, job, row, &at) && column < job->filled_columns) {
    result = load_operand(m, job, kSource, at.x, column);
    if (job->operation != kCopy) {
      const float4 second = load_operand(m, job, kWeights, at.y, column);
      const float4 third = has(job, kAddend) ? load_operand(m, job, kAddend, at.z, column) : 0;
      result = combine(job, result, second, third);
    }
    const int4 filled = (int4)(0, 1, 2, 3) + column < job->filled_columns;
    result = select((float4)0, activate4(job, result), filled);
  }
  const int stride = job->operands[kTarget].pitch;
  store_results(m, job, at.w + column * stride, stride, job->columns - column, result);
}
