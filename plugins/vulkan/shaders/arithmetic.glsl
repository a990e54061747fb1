// Arithmetic that keeps more digits than GLSL promises. `precise` stops a compiler from simplifying
// the corrections away.

const float INFINITY = 1.0 / 0.0;
#define NAN uintBitsToFloat(0x7fc00000u)

#if BASIC
// Without float controls, a compiler may take the built-in tests to be always false.
bool has_nan_bits(float x) { return floatBitsToUint(x) << 1 > 0xff000000u; }
bool has_infinite_bits(float x) { return floatBitsToUint(x) << 1 == 0xff000000u; }
bvec4 has_nan_bits(vec4 x) { return greaterThan(floatBitsToUint(x) << 1, uvec4(0xff000000u)); }
bvec4 has_infinite_bits(vec4 x) { return equal(floatBitsToUint(x) << 1, uvec4(0xff000000u)); }
#define isnan has_nan_bits
#define isinf has_infinite_bits
#endif

// Unlike clamp(), min() and max(), these three keep a NaN.
float clip(float x, float low, float high) { return mix(min(max(x, low), high), x, isnan(x)); }
float smaller(float a, float b) { return mix(mix(min(a, b), a, isnan(a)), b, isnan(b)); }
float larger(float a, float b) { return mix(mix(a, b, b > a), b, isnan(b)); }

// The first 12 bits, so that the product of two such numbers is exact.
float leading_bits(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }

// c - a b, by Dekker's product, since fma() may round twice.
float remainder_of(float c, float a, float b) {
  const float a_high = leading_bits(a), b_high = leading_bits(b);
  precise float a_low = a - a_high, b_low = b - b_high;
  precise float rest = c - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low;
  return rest;
}

float corrected(float x, float correction) {
  precise float sum = x + correction;
  return isnan(correction) || isinf(correction) || x == 0 ? x : sum;
}

// A device's quotients and roots may be a few units off in the last place, and Floor(21 / 7) then
// 2. A correction by the remainder makes them exact wherever a float can hold them.
float divide(float a, float b) {
  // Division by more than 2^126 is undefined.
  const float scale = abs(b) > 1e37 ? 0.25 : 1;
  precise float top = a * scale, bottom = b * scale;
  precise float quotient = top / bottom;
  return corrected(quotient, remainder_of(top, quotient, bottom) / bottom);
}

float square_root(float x) {
  const float root = sqrt(x);
  return x < 0 ? NAN : corrected(root, remainder_of(x, root, root) / (2 * root));
}
