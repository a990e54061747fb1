// What the 32 work-items of a warp do together on NVIDIA's GPUs.
#define SHUFFLES PTX
#if PTX

// The value of the lane whose number differs in these bits.
INLINE float swap_lanes(float value, int bits) {
  __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(bits));
  return value;
}

// c + a b, for 16 x 16 and 16 x 8 halves. `c` is two columns of a row, then the same of the row
// eight below.
INLINE float4 multiply_halves(uint4 a, uint b_front, uint b_back, float4 c) {
  float x = c.x, y = c.y, z = c.z, w = c.w;
  __asm__ volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_front), "r"(b_back));
  return (float4)(x, y, z, w);
}

INLINE uint4 load_chunk(Address base, int at) {
  return *(global const uint4*)FROM(ushort, base, at);
}

INLINE void store_chunk(Target base, int at, uint4 v) { *(global uint4*)INTO(ushort, base, at) = v; }
INLINE void store_eight_bytes(Target base, int at, uint2 v) {
  *(global uint2*)INTO(uchar, base, at) = v;
}

#endif
