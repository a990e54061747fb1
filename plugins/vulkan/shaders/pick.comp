// Element-wise work on any element type: copies, casts, look-ups, comparisons, and the functions
// that would burden every other shader as activations. An invocation takes one element.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "axes.glsl"
#include "integers.glsl"
#include "sine.glsl"

// `whole` is exact for integers, and for a float is what a cast gives.
struct Number {
  float real;
  Whole whole;
};

Number from_real(float real) { return Number(real, to_whole(real)); }
Number from_whole(Whole whole) { return Number(to_real(whole), whole); }

Number load_number(int role, int at) {
  const Address base = address_of(role);
  const int type = job.types[role];
  if (type == kFloat) return from_real(load1(base, at, holds_halves(role)));
  if (type == kInt64) return from_whole(Pairs(base).at[at]);
  if (type == kInt32) return from_whole(widen(int(Words(base).at[at])));
  const int byte = int(Words(base).at[at >> 2] >> 8 * (at & 3) & 255u);
  return from_whole(widen(type == kInt8 && byte > 127 ? byte - 256 : byte));
}

// A cast between integers keeps the low bits. A float stops at the integer type's limits.
uint narrowed(Whole whole, int lowest, int highest) {
  const bool wraps = job.operation == kCopy && job.types[kSource] != kFloat;
  return wraps ? whole.x : uint(clamp(saturate(whole), lowest, highest));
}

void store_number(int at, Number number) {
  const Whole n = number.whole;
  switch (job.types[kTarget]) {
    case kFloat: store_result(at, number.real); break;
    case kInt64: TargetPairs(target_address()).at[at] = n; break;
    case kInt32: TargetWords(target_address()).at[at] = narrowed(n, 1 << 31, 0x7fffffff); break;
    case kUint8: store_narrow(at, 8, narrowed(n, 0, 255)); break;
    case kInt8: store_narrow(at, 8, narrowed(n, -128, 127)); break;
    default: store_narrow(at, 8, uint(isnan(number.real) || number.real != 0));
  }
}

// The first index out of range is left for the host, as a gpu::IndexFault.
Number look_up(int column, Whole index) {
  const int narrow = saturate(index);
  if (narrow >= -job.depth && narrow < job.depth) {
    const int entry = narrow < 0 ? narrow + job.depth : narrow;
    return load_number(kSource, place(kSource, column) + entry * job.source_strides[0]);
  }
  if (atomicExchange(launch.counters.at[job.first_counter], 1u) == 0) {
    launch.counters.at[job.first_counter + 2] = index.x;
    launch.counters.at[job.first_counter + 3] = index.y;
  }
  return Number(0, Whole(0));
}

bool compare(Number a, Number b) {
  if (isnan(a.real) || isnan(b.real)) return false;
  const bool real = job.types[kSource] == kFloat;
  const bool same = real ? a.real == b.real : a.whole == b.whole;
  const bool less = real ? a.real < b.real : is_less(a.whole, b.whole);
  switch (job.operation) {
    case kEqual: return same;
    case kLess: return less;
    case kLessOrEqual: return less || same;
    case kAnd: return a.whole != Whole(0) && b.whole != Whole(0);
    default: return a.whole != Whole(0) || b.whole != Whole(0);
  }
}

float apply(float x) {
  switch (job.operation) {
    case kSine: return sine(abs(x), x < 0 ? 2 : 0);
    case kCosine: return sine(abs(x), 1);
    case kFloor: return floor(x);
    case kCeiling: return ceil(x);
    case kRound: return roundEven(x);
    default: return isnan(x) ? x : sign(x);
  }
}

Number pick(int column) {
  const int operation = job.operation;
  Number b = Number(0, Whole(0));
  if (has(kWeights)) b = load_number(kWeights, place(kWeights, column));
  if (operation == kLookUp) return look_up(column, b.whole);
  const Number a = load_number(kSource, place(kSource, column));
  if (operation == kCopy) return a;
  if (operation == kWhere) {
    return a.whole != Whole(0) ? b : load_number(kAddend, place(kAddend, column));
  }
  return from_real(operation < kSine ? float(compare(a, b)) : apply(a.real));
}

void main() {
  find_job();
  int row = group * THREADS + thread;
  const int column = peel(row, job.column_tiles);
  if (row >= job.rows) return;
  find_row(row);
  store_number(place(kTarget, column), pick(column));
}
