// Integers of 64 bits as two words, the low one first: many GPUs have no wider type.

#define Whole uvec2

Whole widen(int n) { return Whole(n, n >> 31); }
bool is_negative(Whole n) { return int(n.y) < 0; }
bool fits_int(Whole n) { return n == widen(int(n.x)); }
Whole negate(Whole n) { return Whole(0u - n.x, ~n.y + uint(n.x == 0)); }
bool is_less(Whole a, Whole b) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }
int saturate(Whole n) { return fits_int(n) ? int(n.x) : is_negative(n) ? 1 << 31 : 0x7fffffff; }

// Cuts the fraction off, and saturates. A NaN gives 0.
Whole to_whole(float x) {
  if (isnan(x)) return Whole(0);
  if (abs(x) >= 9223372036854775808.0) return x < 0 ? Whole(0, 1u << 31) : Whole(~0u, 0x7fffffffu);
  const uint high = uint(abs(x) * (1 / 4294967296.0));
  const Whole size = Whole(uint(abs(x) - float(high) * 4294967296.0), high);
  return x < 0 ? negate(size) : size;
}

float to_real(Whole n) {
  const Whole size = is_negative(n) ? negate(n) : n;
  const int shift = findMSB(size.y) + 1;
  // The top 32 bits, with the last set if any below is, round as all 64 would.
  const uint top = shift == 0 ? size.x
                              : size.y << (32 - shift) | size.x >> 1 >> (shift - 1) |
                                    uint(size.x << (32 - shift) != 0);
  const float real = ldexp(float(top), shift);
  return is_negative(n) ? -real : real;
}
