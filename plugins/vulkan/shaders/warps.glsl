// What the 32 invocations of a subgroup do together on NVIDIA's GPUs.
#if SHUFFLES

// The value of the lane whose number differs in these bits.
float swap_lanes(float value, int bits) { return subgroupShuffleXor(value, uint(bits)); }

// c + a b, for 16 x 16 and 16 x 8 halves. Vulkan does not say which invocation holds which element.
// For the matrices of khr_matrices.hpp, NVIDIA's driver gives each those of PTX's mma, with the
// left factor's row by row. A kernel's check would show any other order.
vec4 multiply_halves(uvec4 a, uint b_front, uint b_back, vec4 c) {
  fcoopmatNV<16, gl_ScopeSubgroup, 16, 16> left;
  fcoopmatNV<16, gl_ScopeSubgroup, 16, 8> right;
  fcoopmatNV<32, gl_ScopeSubgroup, 16, 8> sum;
  UNROLL for (int i = 0; i < 8; ++i) left[i] = unpackFloat2x16(a.xzyw[i / 2])[i % 2];
  UNROLL for (int i = 0; i < 4; ++i) {
    right[i] = unpackFloat2x16(i < 2 ? b_front : b_back)[i % 2];
    sum[i] = c[i];
  }
  sum = coopMatMulAddNV(left, right, sum);
  return vec4(sum[0], sum[1], sum[2], sum[3]);
}

uvec4 load_chunk(Address base, int at) { return Chunks(base).at[at >> 3]; }

void store_eight_bytes(Target base, int at, uvec2 v) { TargetPairs(base).at[at >> 3] = v; }
void store_chunk(Target base, int at, uvec4 v) { TargetChunks(base).at[at >> 3] = v; }

#endif
