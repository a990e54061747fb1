// Integers of 64 bits, and dot products of bytes.

const int INT_MIN = 1 << 31, INT_MAX = ~INT_MIN;
#define bit_width(word) (findMSB(word) + 1)
#include "long_words.kernel"

#if BYTES && BASIC
uint add_dot(uint sum, uint a, uint b) {
  const ivec4 shifts = ivec4(24, 16, 8, 0);
  const ivec4 products = (ivec4(a) << shifts >> 24) * (ivec4(b) << shifts >> 24);
  return sum + uint(products.x + products.y + products.z + products.w);
}
#elif defined(MIXED_DOTS)
// An Adreno has an instruction only for OpSUDot, whose second operand is unsigned. So that is
// raised by 128, and a second product, which the rows of a tile share, takes the excess off.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018],
                  id = 4452) int mixed_dot(uint a, uint b, spirv_literal int format);
uint add_dot(uint sum, uint a, uint b) {
  return sum + uint(mixed_dot(b, a ^ 0x80808080u, 0) - mixed_dot(b, 0x80808080u, 0));
}
#elif BYTES
// OpSDot, with the capabilities DotProduct and DotProductInput4x8BitPacked.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int format);

// The sum, plus the dot product of two words of four int8.
uint add_dot(uint sum, uint a, uint b) { return sum + uint(packed_dot(a, b, 0)); }
#endif
