// Storage access and activations. Arithmetic is float whatever the storage type.
//   HALF     the arena and the weights hold halves
//   GENERAL  also handle unaligned operands, and activations other than a clamp
//   PTX      NVIDIA's inline assembly is available
//   CHAINED  jobs of the launch read each other's results; see chain.cl

#define INLINE static inline __attribute__((always_inline))

// A long chain's table is larger than a constant buffer may be.
#if CHAINED
#define TABLE_SPACE global const
#else
#define TABLE_SPACE constant
#endif

// A private copy of the job. Compilers keep only the fields in use, and load each once, whereas
// they would read the table anew after every barrier, store and branch.
typedef const Job* JobRef;

#if HALF
typedef ushort stored;
#else
typedef float stored;
#endif

typedef struct {
  global const stored* source;  // The arena, where the job does not write it.
  global stored* target;        // The arena again.
  global const float* constants;
  global const float* input;
  global float* output;
  global int* counters;
  local float4* shared;
  TABLE_SPACE Job* table_entry;
  uint run;  // Counts the launches of this kernel, from 1.
} Memory;

// Returns *n modulo the divisor, and leaves the quotient in *n.
INLINE int peel(int* n, Divisor divisor) {
  const int quotient = (mul_hi((uint)*n, divisor.multiplier) + (uint)*n) >> divisor.shift;
  const int remainder = *n - quotient * divisor.value;
  *n = quotient;
  return remainder;
}

#if HALF
INLINE float load1(global const stored* p) { return vload_half(0, (global const half*)p); }
INLINE void store1(global stored* p, float v) { vstore_half(v, 0, (global half*)p); }
#else
INLINE float load1(global const stored* p) { return *p; }
INLINE void store1(global stored* p, float v) { *p = v; }
#endif

#if HALF && PTX
INLINE float2 unpack_halves(uint pair) {
  float low, high;
  __asm__("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(low), "=f"(high)
      : "r"(pair));
  return (float2)(low, high);
}
INLINE uint pack_halves(float low, float high) {
  uint pair;
  __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
INLINE uint2 pack4(float4 v) { return (uint2)(pack_halves(v.x, v.y), pack_halves(v.z, v.w)); }
INLINE float4 load4(global const stored* p) {
  const uint2 pairs = *(global const uint2*)p;
  return (float4)(unpack_halves(pairs.x), unpack_halves(pairs.y));
}
INLINE void store4(global stored* p, float4 v) { *(global uint2*)p = pack4(v); }
#elif HALF
INLINE float4 load4(global const stored* p) { return vloada_half4(0, (global const half*)p); }
INLINE void store4(global stored* p, float4 v) { vstorea_half4(v, 0, (global half*)p); }
#else
INLINE float4 load4(global const stored* p) { return *(global const float4*)p; }
INLINE void store4(global stored* p, float4 v) { *(global float4*)p = v; }
#endif

INLINE bool is_aligned(JobRef job, int role) { return !GENERAL || (job->aligned >> role & 1); }

// Where four columns lie, of which only `count` exist: the others repeat the last.
INLINE int4 spread(int stride, int count) { return min((int4)(0, 1, 2, 3), (int4)(count - 1)) * stride; }

INLINE float4 load_stored(global const stored* p, int stride, int count, bool aligned) {
  if (aligned) return load4(p);
  const int4 at = spread(stride, count);
  return (float4)(load1(p), load1(p + at.y), load1(p + at.z), load1(p + at.w));
}

INLINE float4 load_floats(global const float* p, int stride, int count, bool aligned) {
  if (aligned) return *(global const float4*)p;
  const int4 at = spread(stride, count);
  return (float4)(p[0], p[at.y], p[at.z], p[at.w]);
}

INLINE global const float* floats_of(Memory m, JobRef job, int role) {
  const int space = job->operands[role].space;
  if (HALF && space == kWideArena) return (global const float*)m.source;
  return space == kInput ? m.input : m.constants;
}

INLINE global const stored* weights_of(Memory m, JobRef job, int role) {
  const bool computed = job->operands[role].space == kArena;
  return (computed ? m.source : (global const stored*)m.constants) + job->operands[role].offset;
}

INLINE bool writes_halves(JobRef job) { return HALF && job->operands[kTarget].space == kArena; }

INLINE global float* target_floats(Memory m, JobRef job) {
  return job->operands[kTarget].space == kOutput ? m.output : (global float*)m.target;
}

INLINE void store_result(Memory m, JobRef job, int at, float v) {
  if (writes_halves(job)) {
    store1(m.target + at, v);
  } else {
    target_floats(m, job)[at] = v;
  }
}

INLINE void store_results(Memory m, JobRef job, int at, int stride, int count, float4 v) {
  if (!is_aligned(job, kTarget)) {
    store_result(m, job, at, v.x);
    if (count > 1) store_result(m, job, at + stride, v.y);
    if (count > 2) store_result(m, job, at + 2 * stride, v.z);
    if (count > 3) store_result(m, job, at + 3 * stride, v.w);
  } else if (writes_halves(job)) {
    store4(m.target + at, v);
  } else {
    *(global float4*)(target_floats(m, job) + at) = v;
  }
}

// Unlike clamp(), this keeps a NaN.
INLINE float limit(float x, float low, float high) {
#if PTX
  __asm__("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(x) : "f"(low), "f"(high));
  return x;
#else
  x = x < low ? low : x;
  return x > high ? high : x;
#endif
}

INLINE float4 limit4(float4 v, float low, float high) {
  return (float4)(limit(v.x, low, high), limit(v.y, low, high), limit(v.z, low, high),
                  limit(v.w, low, high));
}

// Kahan's summation: `excess` is what rounding has added to the sum. An infinite sum has none.
INLINE void add_compensated(float* sum, float* excess, float x) {
  const float term = x - *excess;
  const float next = *sum + term;
  *excess = isfinite(next) ? (next - *sum) - term : 0;
  *sum = next;
}

// A device's quotients and roots may be a few units off in the last place, and Floor(21 / 7) then
// 2. A correction by the remainder makes them exact wherever a float can hold them.
INLINE float divide(float a, float b) {
  const float quotient = a / b;
  const float correction = fma(-quotient, b, a) / b;
  return isfinite(correction) && quotient != 0 ? quotient + correction : quotient;
}

INLINE float square_root(float x) {
  const float root = sqrt(x);
  const float correction = fma(-root, root, x) / (2 * root);
  return isfinite(correction) ? root + correction : root;
}

#if GENERAL
// The normal distribution's integral up to x. Unlike 1 + erf(), it keeps the digits of the lower
// tail: the polynomial is a minimax fit of erfc(z) exp(z^2), to 3e-7 of its value.
INLINE float normal_cdf(float x) {
  const float t = 1 / (1 + 0.375f * M_SQRT1_2_F * fabs(x));
  float fit = 0.0615429059f * t - 0.287350565f;
  fit = ((fit * t + 0.432439834f) * t - 0.22945936f) * t + 0.273755759f;
  fit = (((fit * t + 0.121491976f) * t + 0.205316752f) * t + 0.210649192f) * t + 0.211613506f;
  const float tail = 0.5f * t * fit * exp(-0.5f * x * x);
  return x < 0 ? tail : 1 - tail;
}

// Some drivers' tanh and erf stop one unit short of 1, which a large factor would show.
INLINE float saturated(float x, float from, float y) { return fabs(x) > from ? sign(x) : y; }

// Out of line, since an epilogue would hold dozens of copies.
__attribute__((noinline)) float curve(float x, int kind, float alpha, float beta) {
  switch (kind) {
    case kLeakyRelu: return x < 0 ? alpha * x : x;
    case kElu: return x < 0 ? alpha * expm1(x) : x;
    case kSigmoid: return 1 / (1 + exp(-x));
    case kSwish: return x / (1 + exp(-x));
    case kHardSigmoid: return limit(alpha * x + beta, 0, 1);
    case kHardSwish: return x * limit(x * (1.0f / 6) + 0.5f, 0, 1);
    case kTanh: return saturated(x, 9, tanh(x));
    case kSoftplus: return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
    case kGelu: return x * normal_cdf(x);
    case kGeluTanh: return x / (1 + exp(-1.5957691216f * (x + 0.044715f * x * x * x)));
    case kAbs: return fabs(x);
    case kScale: return alpha * x;
    case kSqrt: return square_root(x);
    case kInverseSqrt: return rsqrt(x + alpha);
    case kExp: return exp(x);
    case kLog: return log(x);
    default: return saturated(x, 4, erf(x));
  }
}
#endif

INLINE float activate(JobRef job, float x) {
  const Activation a = job->activation;
#if GENERAL
  if (a.kind != kClamp) return curve(x, a.kind, a.alpha, a.beta);
#endif
  return limit(x, a.alpha, a.beta);
}

INLINE float4 activate4(JobRef job, float4 v) {
  const Activation a = job->activation;
  if (!GENERAL || a.kind == kClamp) return limit4(v, a.alpha, a.beta);
  return (float4)(activate(job, v.x), activate(job, v.y), activate(job, v.z), activate(job, v.w));
}

// The bias and the addend of up to four columns. A bias is padded to whole quads.
INLINE float4 load_bias(Memory m, JobRef job, int role, int batch, int column) {
  const Operand* bias = &job->operands[role];
  return *(global const float4*)(m.constants + bias->offset + batch * bias->batch_pitch + column);
}

INLINE int locate(JobRef job, int role, int batch, int row, int column) {
  const Operand* operand = &job->operands[role];
  return operand->offset + batch * operand->batch_pitch + row * operand->pitch + column;
}

INLINE float4 load_addend(Memory m, JobRef job, int batch, int row, int column) {
  return load_stored(m.source + locate(job, kAddend, batch, row, column), 1, job->columns - column,
                     is_aligned(job, kAddend));
}

INLINE bool has(JobRef job, int role) { return job->operands[role].space != kAbsent; }

// The top left corner of an output pixel's window, which may lie in the padding: its x, its y, and
// in z its offset. Mesa 25's Rusticl miscompiles storing a struct into a private array.
typedef int3 Corner;

INLINE Corner corner_of(JobRef job, int batch, int row) {
  const Window* w = &job->window;
  const int x = peel(&row, w->output_width) * w->stride_x - w->pad_left;
  const int y = peel(&row, w->output_height) * w->stride_y - w->pad_top;
  return (Corner)(x, y, locate(job, kSource, batch, (row * w->height + y) * w->width + x, 0));
}

INLINE bool is_inside(JobRef job, Corner corner, int dy, int dx) {
  return ((uint)(corner.y + dy) < (uint)job->window.height) &
         ((uint)(corner.x + dx) < (uint)job->window.width);
}

INLINE int tap_offset(JobRef job, int dy, int dx) {
  return (dy * job->window.width + dx) * job->operands[kSource].pitch;
}
