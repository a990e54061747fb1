// Functions of C that GLSL lacks, or leaves undefined for some arguments.

float expm1(float x) {
  float series = 1;
  UNROLL for (int n = 7; n > 1; --n) series = 1 + series * x * (1.0 / n);
  return abs(x) < 0.35 ? x * series : exp(x) - 1;
}

// log(1 + x), for x in [-0.3, 1], by the series of 2 atanh(x / (2 + x)).
float log_of_one_plus(float x) {
  const float s = x / (2 + x);
  float series = 0;
  UNROLL for (int n = 13; n > 0; n -= 2) series = 1.0 / n + series * s * s;
  return 2 * s * series;
}

// A finite x > 0 is m 2^twos with m near 1; returns log(m). GLSL's log() has few digits there.
float log_of_mantissa(float x, out float twos) {
  const bool is_subnormal = floatBitsToInt(x) < 0x800000;
  const int bits = floatBitsToInt(is_subnormal ? float(floatBitsToInt(x)) : x);
  const int exponent = (bits - floatBitsToInt(0.70710678)) >> 23;
  twos = exponent - (is_subnormal ? 149 : 0);
  return log_of_one_plus(intBitsToFloat(bits - (exponent << 23)) - 1);
}

bool is_zero(float x) { return floatBitsToUint(x) << 1 == 0; }

float accurate_log(float x) {
  if (is_zero(x)) return -INFINITY;
  if (floatBitsToInt(x) < 0 || isnan(x)) return NAN;
  float twos;
  const float rest = log_of_mantissa(x, twos);
  return isinf(x) ? x : twos * 0.69314718056 + rest;
}

float log1p(float x) { return x > -0.3 && x <= 1 ? log_of_one_plus(x) : accurate_log(1 + x); }

// For a finite base > 0. The result's whole power of two stays apart, as it would swamp the digits
// of the rest.
float positive_power(float base, float exponent) {
  float twos;
  const float rest = exponent * (1.44269504089 * log_of_mantissa(base, twos));
  const float rough = exponent * twos + rest;
  if (abs(rough) > 160) return rough > 0 ? INFINITY : 0;
  const float whole = round(rough);
  precise float fraction = rest - remainder_of(whole, exponent, twos);
  const int first = int(whole) / 2;
  precise float result = exp2(fraction) * ldexp(1.0, first) * ldexp(1.0, int(whole) - first);
  return result;
}

float accurate_pow(float base, float exponent) {
  if (exponent == 0 || base == 1 || (base == -1 && isinf(exponent))) return 1;
  if (isnan(base) || isnan(exponent)) return NAN;
  const bool is_whole = floor(exponent) == exponent;
  if (base < 0 && !is_whole && !isinf(base)) return NAN;
  const float magnitude = uintBitsToFloat(floatBitsToUint(base) & 0x7fffffffu);
  const bool is_limit = is_zero(base) || isinf(base) || isinf(exponent);
  const float limiting = (magnitude > 1) == (exponent > 0) ? INFINITY : 0;
  const float size = is_limit ? limiting : positive_power(magnitude, exponent);
  const bool is_odd = is_whole && floor(exponent * 0.5) != exponent * 0.5;
  return is_odd && floatBitsToInt(base) < 0 ? -size : size;
}

#define log accurate_log
#define pow accurate_pow
