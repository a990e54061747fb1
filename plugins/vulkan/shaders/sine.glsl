// Vulkan's sine is right to only 11 bits, and only within half a turn of zero.

// 1 / (2 pi), with one word before the point.
const uint kTurnsPerRadian[] = {
    0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u};

uint turn_bits(int first) {
  const int shift = first % 32;
  return kTurnsPerRadian[first / 32] << shift |
         kTurnsPerRadian[first / 32 + 1] >> 1 >> (31 - shift);
}

// Of an angle above 1/2, the part of a turn beyond the whole ones, in 64 bits.
Long part_of_turn(float angle) {
  const uint bits = floatBitsToUint(angle);
  const uint digits = bits & 0x7fffffu | 0x800000u;
  const int first = int(bits >> 23) - 150 + 32;
  Long part;
  umulExtended(digits, turn_bits(first + 32), part.y, part.x);
  part.y += digits * turn_bits(first);
  return part;
}

// sin(angle + quarters * pi / 2), for an angle that is not negative.
float sine(float angle, uint quarters) {
  if (isnan(angle) || isinf(angle)) return NAN;
  if (angle > 0.78) {
    const Long part = part_of_turn(angle);
    const uint nearest = (part.y + (1u << 29)) >> 30;
    quarters += nearest;
    angle = long_to_float(Long(part.x, part.y - (nearest << 30))) *
            (6.283185307 / 18446744073709551616.0);
  }
  const int odd = quarters % 2 == 0 ? 1 : 0;
  float series = 1;
  for (int n = 10 + odd; n > 1; n -= 2) series = 1 - series * angle * angle / (n * (n - 1));
  if (odd == 1) series *= angle;
  return quarters % 4 < 2 ? series : -series;
}

float accurate_sin(float x) { return sine(abs(x), x < 0 ? 2 : 0); }
float accurate_cos(float x) { return sine(abs(x), 1); }
#define sin accurate_sin
#define cos accurate_cos
