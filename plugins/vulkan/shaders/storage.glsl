// Reading and writing tensors. Arithmetic is float whatever the storage type. Memory is accessed in
// words of 32 bits or more, so that no device needs the features for narrower types.

#if CHAINED
#define UNCHANGING
#define HANDED_OVER queuefamilycoherent
#else
#define UNCHANGING restrict readonly
#define HANDED_OVER
#endif

REFERENCE(4) UNCHANGING buffer Words { HANDED_OVER uint at[]; };
REFERENCE(8) UNCHANGING buffer Pairs { HANDED_OVER uvec2 at[]; };
REFERENCE(16) UNCHANGING buffer Chunks { HANDED_OVER uvec4 at[]; };
REFERENCE(4) buffer TargetWords { HANDED_OVER uint at[]; };
REFERENCE(8) buffer TargetPairs { HANDED_OVER uvec2 at[]; };
REFERENCE(16) buffer TargetChunks { HANDED_OVER uvec4 at[]; };
REFERENCE(8) restrict readonly buffer ConstantPairs { uvec2 at[]; };
REFERENCE(16) restrict readonly buffer ConstantQuads { vec4 at[]; };

const float kInfinity = 1.0 / 0.0;

Address address_of(int role) {
  const int space = job.operands[role].space;
  if (HALF && space == kWideArena) return launch.arena;
  return space == kArena ? launch.arena : space == kInput ? launch.input_edge : launch.constants;
}

bool holds_halves(int role) { return HALF && job.operands[role].space == kArena; }
bool writes_output() { return job.operands[kTarget].space == kOutput; }
Address target_address() { return writes_output() ? launch.output_edge : launch.arena; }

// For a driver whose conversion may cut digits off.
vec4 round_to_halves(vec4 v) {
  const uvec4 bits = floatBitsToUint(v);
  const vec4 rounded = uintBitsToFloat((bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu);
  return mix(v * kInfinity, rounded, lessThan(abs(v), vec4(65520)));
}

uvec2 pack_halves(vec4 v) {
  if (!ROUNDS_HALVES) v = round_to_halves(v);
  return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw));
}

float load_float(Address base, int at) { return uintBitsToFloat(Words(base).at[at]); }
vec4 load_floats(Address base, int at) { return uintBitsToFloat(Chunks(base).at[at >> 2]); }

float load1(Address base, int at, bool is_half) {
  if (!is_half) return load_float(base, at);
  return unpackHalf2x16(Words(base).at[at >> 1] >> 16 * (at & 1)).x;
}

vec4 unpack_halves(uvec2 pairs) { return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)); }

vec4 load4(Address base, int at, bool is_half) {
  return is_half ? unpack_halves(Pairs(base).at[at >> 2]) : load_floats(base, at);
}

vec4 load_constants(int at, bool is_half) {
  return is_half ? unpack_halves(ConstantPairs(launch.constants).at[at >> 2])
                 : ConstantQuads(launch.constants).at[at >> 2];
}

// Four columns, of which only `count` exist: the others repeat the last.
vec4 load_columns(Address base, int at, bool is_half, int stride, int count, bool aligned) {
  if (aligned) return load4(base, at, is_half);
  const ivec4 each = at + min(ivec4(0, 1, 2, 3), count - 1) * stride;
  return vec4(load1(base, each.x, is_half), load1(base, each.y, is_half),
              load1(base, each.z, is_half), load1(base, each.w, is_half));
}

// An element of 8 or 16 bits. Other invocations may be writing the rest of its word.
void store_narrow(int at, int bits, uint value) {
  const int word = over(at, 32 / bits);
  const int shift = modulo(at, 32 / bits) * bits;
  const uint mask = (1u << bits) - 1u;
  atomicAnd(TargetWords(target_address()).at[word], ~(mask << shift));
  atomicOr(TargetWords(target_address()).at[word], (value & mask) << shift);
}

void store_result(int at, float v) {
  if (holds_halves(kTarget)) {
    store_narrow(at, 16, pack_halves(vec4(v)).x);
  } else {
    TargetWords(target_address()).at[at] = floatBitsToUint(v);
  }
}

void store_results(int at, int stride, int count, vec4 v) {
  if (!is_aligned(kTarget)) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (i < count) store_result(at + i * stride, v[i]);
    }
  } else if (holds_halves(kTarget)) {
    TargetPairs(launch.arena).at[at >> 2] = pack_halves(v);
  } else {
    TargetChunks(target_address()).at[at >> 2] = floatBitsToUint(v);
  }
}
