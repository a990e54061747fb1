// Element-wise work on any element type: copies, casts, look-ups, comparisons, and the functions
// that would burden every other kernel as activations. A work-item takes one element.

// `whole` is exact for integers, and for a float is what a cast gives.
typedef struct {
  float real;
  long whole;
} Number;

INLINE Number from_real(float real) {
  const Number number = {real, isnan(real) ? 0 : convert_long_sat(real)};
  return number;
}

INLINE Number from_whole(long whole) {
  const Number number = {(float)whole, whole};
  return number;
}

INLINE Number load_number(Memory m, JobRef job, int role, int row_offset, int column) {
  if (job->types[role] == kFloat) return from_real(load_float(m, job, role, row_offset, column));
  const int at = row_offset + column * job->operands[role].pitch;
  global const void* base = elements_of(m, job, role);
  switch (job->types[role]) {
    case kInt64: return from_whole(((global const long*)base)[at]);
    case kInt32: return from_whole(((global const int*)base)[at]);
    case kInt8: return from_whole(((global const char*)base)[at]);
    default: return from_whole(((global const uchar*)base)[at]);
  }
}

// A cast between integers keeps the low bits. A float stops at the integer type's limits.
INLINE void store_number(Memory m, JobRef job, int at, Number number) {
  global void* base = target_elements(m, job);
  const long n = number.whole;
  const bool wraps = job->operation == kCopy && job->types[kSource] != kFloat;
  switch (job->types[kTarget]) {
    case kFloat: store_result(m, job, at, number.real); break;
    case kInt64: ((global long*)base)[at] = n; break;
    case kInt32: ((global uint*)base)[at] = wraps ? n : convert_int_sat(n); break;
    case kUint8: ((global uchar*)base)[at] = wraps ? n : convert_uchar_sat(n); break;
    case kInt8: ((global uchar*)base)[at] = wraps ? n : convert_char_sat(n); break;
    default: ((global uchar*)base)[at] = number.real != 0;
  }
}

// The first index out of range is left for the host, which fails the run.
INLINE Number look_up(Memory m, JobRef job, int row_offset, int column, long index) {
  if (index >= -job->depth && index < job->depth) {
    const int place = (int)(index < 0 ? index + job->depth : index);
    return load_number(m, job, kSource, row_offset + place * job->source_strides[0], column);
  }
  global int* fault = m.counters + job->first_counter;
  if (atomic_xchg(fault, 1) == 0) *(global long*)(fault + 2) = index;
  return from_whole(0);
}

INLINE bool compare(JobRef job, Number a, Number b) {
  const bool real = job->types[kSource] == kFloat;
  const bool equal = real ? a.real == b.real : a.whole == b.whole;
  const bool less = real ? a.real < b.real : a.whole < b.whole;
  switch (job->operation) {
    case kEqual: return equal;
    case kLess: return less;
    case kLessOrEqual: return less || equal;
    case kAnd: return a.whole != 0 && b.whole != 0;
    default: return a.whole != 0 || b.whole != 0;
  }
}

INLINE float apply(int operation, float x) {
  switch (operation) {
    case kSine: return sin(x);
    case kCosine: return cos(x);
    case kFloor: return floor(x);
    case kCeiling: return ceil(x);
    case kRound: return rint(x);
    default: return x > 0 ? 1 : x < 0 ? -1 : x;
  }
}

// A device's division may be off by 2.5 units in the last place. Two corrections by the exact
// remainder give the rounded quotient. Past the bounds, or for a NaN, the store saturates.
INLINE long quantize(float x, Scale grid) {
  float steps = x * grid.reciprocal;
  if (!(fabs(steps) < 512)) return steps > 0 ? 512 : -512;
  for (int i = 0; i < 2; ++i) steps = fma(fma(-steps, grid.scale, x), grid.reciprocal, steps);
  return convert_int_rte(steps) + grid.zero;
}

INLINE Number quantised(Memory m, JobRef job, int4 at, int column) {
  const Number a = load_number(m, job, kSource, at.x, column);
  if (job->operation == kTable) return load_number(m, job, kWeights, at.y + (a.whole & 255), 0);
  if (job->operation == kQuantize || job->operation == kDequantize) {
    const int place = at.y + column * job->operands[kWeights].pitch;
    const Scale grid = *(global const Scale*)(m.constants + place);
    return job->operation == kQuantize ? from_whole(quantize(a.real, grid))
                                       : from_real((float)(int)(a.whole - grid.zero) * grid.scale);
  }
  // Whole numbers below 2^24, which are exact as floats.
  const float x = a.real - job->zeros[kSource];
  const float y = load_number(m, job, kWeights, at.y, column).real - job->zeros[kWeights];
  const float sum = job->operation == kByteSum ? x * job->alpha + y * job->beta : x * y;
  return from_whole(requantise(job, sum, job->gamma));
}

INLINE Number pick(Memory m, JobRef job, int4 at, int column) {
  const int operation = job->operation;
  if (operation >= kQuantize && operation < kSine) return quantised(m, job, at, column);
  const Number b =
      has(job, kWeights) ? load_number(m, job, kWeights, at.y, column) : from_whole(0);
  if (operation == kLookUp) return look_up(m, job, at.x, column, b.whole);
  const Number a = load_number(m, job, kSource, at.x, column);
  if (operation == kCopy) return a;
  if (operation == kWhere) return a.whole != 0 ? b : load_number(m, job, kAddend, at.z, column);
  return operation < kSine ? from_whole(compare(job, a, b)) : from_real(apply(operation, a.real));
}

INLINE void work(Memory m, JobRef job, int group, int thread) {
  int row = group * THREADS + thread;
  const int column = peel(&row, job->column_tiles);
  if (row >= job->rows) return;
  int4 at;
  find_row(m, job, row, &at);
  store_number(m, job, at.w + column * job->operands[kTarget].pitch, pick(m, job, at, column));
}
