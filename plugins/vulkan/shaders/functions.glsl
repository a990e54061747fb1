// Activations. GLSL lacks some of these functions, and leaves others undefined for some arguments.

// Unlike clamp(), this keeps a NaN.
vec4 limit(vec4 x, float low, float high) { return mix(min(max(x, low), high), x, isnan(x)); }
float limit(float x, float low, float high) { return limit(vec4(x), low, high).x; }

// exp(x) - 1, for x <= 0.
float exp_less_one(float x) {
  float series = 1;
  [[unroll]] for (int n = 7; n > 1; --n) series = 1 + series * x * (1.0 / n);
  return x > -0.35 ? x * series : exp(x) - 1;
}

// log(1 + x), for x in [-0.3, 1], by the series of 2 atanh(x / (2 + x)).
float log_of_one_plus(float x) {
  const float s = x / (2 + x);
  float series = 0;
  [[unroll]] for (int n = 13; n > 0; n -= 2) series = 1.0 / n + series * s * s;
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

float logarithm(float x) {
  if (is_zero(x)) return -kInfinity;
  if (floatBitsToInt(x) < 0) return not_a_number();
  float twos;
  const float rest = log_of_mantissa(x, twos);
  return isinf(x) ? x : twos * 0.69314718056 + rest;
}

float hyperbolic_tangent(float x) {
  const float e = exp_less_one(-2 * abs(x));
  return (x < 0 ? e : -e) / (2 + e);
}

// 1 - erf(z), for z >= 0. The polynomial is a minimax fit of erfc(z) exp(z^2), good to 3e-7.
float error_tail(float z) {
  const float t = 1 / (1 + 0.375 * z);
  float fit = 0.0615429059 * t - 0.287350565;
  fit = ((fit * t + 0.432439834) * t - 0.22945936) * t + 0.273755759;
  fit = (((fit * t + 0.121491976) * t + 0.205316752) * t + 0.210649192) * t + 0.211613506;
  return t * fit * exp(-z * z);
}

// Taylor's series keeps the digits near zero.
float error_function(float x) {
  float series = 0;
  [[unroll]] for (int n = 7; n >= 0; --n) {
    series = 1.0 / (2 * n + 1) - series * x * x * (1.0 / (n + 1));
  }
  const float far = 1 - error_tail(abs(x));
  return abs(x) < 0.75 ? 1.1283791671 * x * series : x < 0 ? -far : far;
}

float normal_cdf(float x) {
  const float tail = 0.5 * error_tail(0.70710678119 * abs(x));
  return x < 0 ? tail : 1 - tail;
}

// For a finite base > 0. The result's whole power of two stays apart, as it would swamp the digits
// of the rest.
float positive_power(float base, float exponent) {
  float twos;
  const float rest = exponent * (1.44269504089 * log_of_mantissa(base, twos));
  const float rough = exponent * twos + rest;
  if (abs(rough) > 160) return rough > 0 ? kInfinity : 0;
  const float whole = round(rough);
  precise float fraction = rest - remainder_of(whole, exponent, twos);
  const int first = int(whole) / 2;
  precise float result = exp2(fraction) * ldexp(1.0, first) * ldexp(1.0, int(whole) - first);
  return result;
}

// Small whole powers are products, and so exact where a float can hold them.
float whole_power(float base, int exponent) {
  float result = 1;
  [[unroll]] for (int bit = 0; bit < 5; ++bit, base *= base) {
    if ((exponent >> bit & 1) != 0) result *= base;
  }
  return result;
}

// As C's pow.
float power(float base, float exponent) {
  if (exponent == 0 || base == 1 || (base == -1 && isinf(exponent))) return 1;
  if (isnan(base) || isnan(exponent)) return not_a_number();
  const bool is_whole = floor(exponent) == exponent;
  if (is_whole && exponent > 0 && exponent < 32) return whole_power(base, int(exponent));
  if (base < 0 && !is_whole && !isinf(base)) return not_a_number();
  const float magnitude = uintBitsToFloat(floatBitsToUint(base) & 0x7fffffffu);
  const bool is_limit = is_zero(base) || isinf(base) || isinf(exponent);
  const float limiting = (magnitude > 1) == (exponent > 0) ? kInfinity : 0;
  const float size = is_limit ? limiting : positive_power(magnitude, exponent);
  const bool is_odd = is_whole && floor(exponent * 0.5) != exponent * 0.5;
  return is_odd && floatBitsToInt(base) < 0 ? -size : size;
}

float curve(float x, Activation a) {
  if (isnan(x)) return x;
  switch (a.kind) {
    case kLeakyRelu: return x < 0 ? a.alpha * x : x;
    case kElu: return x < 0 ? a.alpha * exp_less_one(x) : x;
    case kSigmoid: return 1 / (1 + exp(-x));
    case kSwish: return x / (1 + exp(-x));
    case kHardSigmoid: return limit(a.alpha * x + a.beta, 0, 1);
    case kHardSwish: return x * limit(x * (1.0 / 6) + 0.5, 0, 1);
    case kTanh: return hyperbolic_tangent(x);
    case kSoftplus: return (x > 0 ? x : 0) + log_of_one_plus(exp(-abs(x)));
    case kGelu: return x * normal_cdf(x);
    case kGeluTanh: return x / (1 + exp(-1.5957691216 * (x + 0.044715 * x * x * x)));
    case kAbs: return abs(x);
    case kScale: return a.alpha * x;
    case kSqrt: return square_root(x);
    case kInverseSqrt: return 1 / square_root(x + a.alpha);
    case kExp: return exp(x);
    case kLog: return logarithm(x);
    default: return error_function(x);
  }
}

vec4 activate(vec4 v) {
  const Activation a = job.activation;
  if (!GENERAL || a.kind == kClamp) return limit(v, a.alpha, a.beta);
  // One copy of the curves for all four.
  [[dont_unroll]] for (int i = 0; i < 4; ++i) v = vec4(v.yzw, curve(v.x, a));
  return v;
}
