// Integers of 64 bits as two words, the low one first: many GPUs have no wider type.

#define Long uvec2

const int INT_MIN = 1 << 31, INT_MAX = ~INT_MIN;

Long long_from_int(int n) { return Long(n, n >> 31); }
bool is_negative(Long n) { return int(n.y) < 0; }
bool fits_int(Long n) { return n == long_from_int(int(n.x)); }
Long negate(Long n) { return Long(0u - n.x, ~n.y + uint(n.x == 0)); }
bool long_less(Long a, Long b) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }
int low_word(Long n) { return int(n.x); }
int high_word(Long n) { return int(n.y); }
int convert_int_sat(Long n) { return fits_int(n) ? int(n.x) : is_negative(n) ? INT_MIN : INT_MAX; }

// Cuts the fraction off, and saturates. A NaN gives 0.
Long long_from_float(float x) {
  if (isnan(x)) return Long(0);
  if (abs(x) >= 9223372036854775808.0) return x < 0 ? Long(0, 1u << 31) : Long(~0u, 0x7fffffffu);
  const uint high = uint(abs(x) * (1 / 4294967296.0));
  const Long size = Long(uint(abs(x) - float(high) * 4294967296.0), high);
  return x < 0 ? negate(size) : size;
}

float long_to_float(Long n) {
  const Long size = is_negative(n) ? negate(n) : n;
  const int shift = findMSB(size.y) + 1;
  // The top 32 bits, with the last set if any below is, round as all 64 would.
  const uint top = shift == 0 ? size.x
                              : size.y << (32 - shift) | size.x >> 1 >> (shift - 1) |
                                    uint(size.x << (32 - shift) != 0);
  const float real = ldexp(float(top), shift);
  return is_negative(n) ? -real : real;
}

#if BYTES
// OpSDot, with the capabilities DotProduct and DotProductInput4x8BitPacked.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int format);

// The sum, plus the dot product of two words of four int8.
uint add_dot(uint sum, uint a, uint b) { return sum + uint(packed_dot(a, b, 0)); }
#endif
