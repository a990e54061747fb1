// Arithmetic that OpenCL C lacks, or has with other special cases.

// Unlike clamp(), fmin() and fmax(), these three keep a NaN.
INLINE float clip(float x, float low, float high) {
#if PTX
  __asm__("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(x) : "f"(low), "f"(high));
  return x;
#else
  x = x < low ? low : x;
  return x > high ? high : x;
#endif
}

INLINE float smaller(float a, float b) { return b < a || isnan(b) ? b : a; }

INLINE float larger(float a, float b) {
#if PTX
  __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return b > a || isnan(b) ? b : a;
#endif
}

// c - a b, without rounding the product.
INLINE float remainder_of(float c, float a, float b) { return fma(-a, b, c); }

// A device's quotients and roots may be a few units off in the last place, and Floor(21 / 7) then
// 2. A correction by the remainder makes them exact wherever a float can hold them.
INLINE float divide(float a, float b) {
  const float quotient = a / b;
  const float correction = remainder_of(a, quotient, b) / b;
  return isfinite(correction) && quotient != 0 ? quotient + correction : quotient;
}

INLINE float square_root(float x) {
  const float root = sqrt(x);
  const float correction = remainder_of(x, root, root) / (2 * root);
  return isfinite(correction) ? root + correction : root;
}

// These two are good to a few units in the last place, and may give 0 for a subnormal result.
INLINE float quick_reciprocal(float x) {
#if PTX
  __asm__("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

INLINE float quick_exp2(float x) {
#if PTX
  __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2(x);
#endif
}

#if ARM_DOT
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

// The sum, plus the dot product of two words of four int8.
INLINE uint add_dot(uint sum, uint a, uint b) {
#if PTX
  __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#elif KHR_DOT
  return sum + dot(as_char4(a), as_char4(b));
#elif ARM_DOT
  return sum + arm_dot(as_char4(a), as_char4(b));
#else
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return sum + (products.x + products.y + products.z + products.w);
#endif
}

#if NO_INT64
#define bit_width(word) (32 - (int)clz(word))
#include "long_words.kernel"
#else
typedef long Long;

INLINE Long long_from_int(int n) { return n; }
INLINE Long long_from_float(float x) { return isnan(x) ? 0 : convert_long_sat(x); }
INLINE float long_to_float(Long n) { return n; }
INLINE int saturated_int(Long n) { return convert_int_sat(n); }
INLINE bool long_equal(Long a, Long b) { return a == b; }
INLINE bool long_less(Long a, Long b) { return a < b; }
INLINE int low_word(Long n) { return n; }
INLINE int high_word(Long n) { return n >> 32; }
#endif
