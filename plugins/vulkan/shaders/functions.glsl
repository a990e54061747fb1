// Activations. GLSL lacks some of these functions, and leaves others undefined for some arguments.

float not_a_number() { return uintBitsToFloat(0x7fc00000u); }

// Unlike clamp(), this keeps a NaN.
vec4 limit(vec4 x, float low, float high) { return mix(min(max(x, low), high), x, isnan(x)); }
float limit(float x, float low, float high) { return limit(vec4(x), low, high).x; }

// exp(x) - 1, for x <= 0.
float exp_less_one(float x) {
  float series = 1;
  [[unroll]] for (int n = 7; n > 1; --n) series = 1 + series * x * (1.0 / n);
  return x > -0.35 ? x * series : exp(x) - 1;
}

// log(1 + x), for x in [0, 1], by the series of 2 atanh(x / (2 + x)).
float log_of_one_plus(float x) {
  const float s = x / (2 + x);
  float series = 0;
  [[unroll]] for (int n = 13; n > 0; n -= 2) series = 1.0 / n + series * s * s;
  return 2 * s * series;
}

float hyperbolic_tangent(float x) {
  const float e = exp_less_one(-2 * abs(x));
  return (x < 0 ? e : -e) / (2 + e);
}

// Taylor's series near zero, and formula 7.1.26 of Abramowitz and Stegun beyond.
float error_function(float x) {
  float series = 0;
  [[unroll]] for (int n = 7; n >= 0; --n) {
    series = 1.0 / (2 * n + 1) - series * x * x * (1.0 / (n + 1));
  }
  const float t = 1 / (1 + 0.3275911 * abs(x));
  const float tail =
      t * (0.254829592 +
           t * (-0.284496736 + t * (1.421413741 + t * (t * 1.061405429 - 1.453152027))));
  const float far = 1 - tail * exp(-x * x);
  return abs(x) < 0.75 ? 1.1283791671 * x * series : x < 0 ? -far : far;
}

// As C's pow.
float power(float base, float exponent) {
  if (exponent == 2) return base * base;
  if (exponent == 0 || base == 1 || (base == -1 && isinf(exponent))) return 1;
  const bool is_whole = floor(exponent) == exponent;
  if (base < 0 && !is_whole && !isinf(base)) return not_a_number();
  const float size = exp2(exponent * (base == 0 ? -kInfinity : log2(abs(base))));
  const bool is_odd = is_whole && floor(exponent * 0.5) != exponent * 0.5;
  return is_odd && floatBitsToInt(base) < 0 ? -size : size;
}

float curve(float x, Activation a) {
  switch (a.kind) {
    case kLeakyRelu: return x < 0 ? a.alpha * x : x;
    case kElu: return x < 0 ? a.alpha * exp_less_one(x) : x;
    case kSigmoid: return 1 / (1 + exp(-x));
    case kSwish: return x / (1 + exp(-x));
    case kHardSigmoid: return limit(a.alpha * x + a.beta, 0, 1);
    case kHardSwish: return x * limit(x * (1.0 / 6) + 0.5, 0, 1);
    case kTanh: return hyperbolic_tangent(x);
    case kSoftplus: return (x > 0 ? x : 0) + log_of_one_plus(exp(-abs(x)));
    case kGelu: return 0.5 * x * (1 + error_function(x * 0.70710678119));
    case kGeluTanh: return x / (1 + exp(-1.5957691216 * (x + 0.044715 * x * x * x)));
    case kAbs: return abs(x);
    case kScale: return a.alpha * x;
    case kSqrt: return x < 0 ? not_a_number() : sqrt(x);
    case kInverseSqrt: return power(x + a.alpha, -0.5);
    case kExp: return exp(x);
    case kLog: return x < 0 ? not_a_number() : x == 0 ? -kInfinity : log(x);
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
