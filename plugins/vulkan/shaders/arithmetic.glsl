// Arithmetic that keeps more digits than GLSL promises. `precise` stops a compiler from simplifying
// the corrections away.

float not_a_number() { return uintBitsToFloat(0x7fc00000u); }

// Kahan's summation: `excess` is what rounding has added to the sum. An infinite sum has none.
void add_compensated(inout vec4 sum, inout vec4 excess, vec4 x) {
  precise vec4 term = x - excess;
  precise vec4 next = sum + term;
  precise vec4 added = (next - sum) - term;
  excess = mix(added, vec4(0), isinf(next));
  sum = next;
}

void add_compensated(inout float sum, inout float excess, float x) {
  vec4 sums = vec4(sum), excesses = vec4(excess);
  add_compensated(sums, excesses, vec4(x));
  sum = sums.x;
  excess = excesses.x;
}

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
  return x < 0 ? not_a_number() : corrected(root, remainder_of(x, root, root) / (2 * root));
}
