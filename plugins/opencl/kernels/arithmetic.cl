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

typedef long Long;

INLINE Long long_from_int(int n) { return n; }
INLINE Long long_from_float(float x) { return isnan(x) ? 0 : convert_long_sat(x); }
INLINE float long_to_float(Long n) { return n; }
INLINE bool long_less(Long a, Long b) { return a < b; }
INLINE int low_word(Long n) { return n; }
INLINE int high_word(Long n) { return n >> 32; }
