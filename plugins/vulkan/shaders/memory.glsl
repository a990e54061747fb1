// Loads and stores. `at` counts elements of the type that the function names, and a quad is
// aligned. Memory is accessed in words of 32 bits or more, so that no device needs the narrower
// types.

#if CHAINED
#define UNCHANGING
#define HANDED_OVER queuefamilycoherent
#else
#define UNCHANGING restrict readonly
#define HANDED_OVER
#endif

#if !BASIC
REFERENCE(4) UNCHANGING buffer Words { HANDED_OVER uint at[]; };
REFERENCE(8) UNCHANGING buffer Pairs { HANDED_OVER uvec2 at[]; };
REFERENCE(16) UNCHANGING buffer Chunks { HANDED_OVER uvec4 at[]; };
REFERENCE(4) buffer TargetWords { HANDED_OVER uint at[]; };
REFERENCE(8) buffer TargetPairs { HANDED_OVER uvec2 at[]; };
REFERENCE(16) buffer TargetChunks { HANDED_OVER uvec4 at[]; };
REFERENCE(8) restrict readonly buffer ConstantPairs { uvec2 at[]; };
REFERENCE(16) restrict readonly buffer ConstantQuads { vec4 at[]; };
#endif

// For a driver whose conversion may cut digits off.
vec4 round_to_halves(vec4 v) {
  const uvec4 bits = floatBitsToUint(v);
  const vec4 rounded = uintBitsToFloat((bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu);
  return mix(v * INFINITY, rounded, lessThan(abs(v), vec4(65520)));
}

uvec2 pack_halves(vec4 v) {
  if (!ROUNDS_HALVES) v = round_to_halves(v);
  return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw));
}

vec4 unpack_halves(uvec2 pairs) { return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)); }

float load_float(Address base, int at) { return uintBitsToFloat(Words(base).at[at]); }
vec4 load_floats(Address base, int at) { return uintBitsToFloat(Chunks(base).at[at >> 2]); }
vec4 load_constant_floats(Address base, int at) { return ConstantQuads(base).at[at >> 2]; }
float load_half(Address base, int at) {
  return unpackHalf2x16(Words(base).at[at >> 1] >> 16 * (at & 1)).x;
}
uvec2 load_packed_halves(Address base, int at) { return Pairs(base).at[at >> 2]; }
vec4 load_halves(Address base, int at) { return unpack_halves(load_packed_halves(base, at)); }
int load_int(Address base, int at) { return int(Words(base).at[at]); }
Long load_long(Address base, int at) { return Pairs(base).at[at]; }

// Bytes need no alignment, and only the first `count` of them exist.
ivec4 load_bytes(Address base, int at, int count, bool is_signed) {
  const int skipped = at & 3;
  uint word = Words(base).at[at >> 2] >> 8 * skipped;
  if (skipped + min(count, 4) > 4) word |= Words(base).at[(at >> 2) + 1] << 8 * (4 - skipped);
  const ivec4 bytes = ivec4(word) << ivec4(24, 16, 8, 0) >> 24;
  return is_signed ? bytes : bytes & 255;
}
int load_byte(Address base, int at, bool is_signed) { return load_bytes(base, at, 1, is_signed).x; }

// An element of 8 or 16 bits. Other invocations may be writing the rest of its word.
void store_narrow(Target base, uint at, uint bits, uint value) {
  const uint word = at / (32 / bits), shift = at % (32 / bits) * bits;
  const uint mask = (1u << bits) - 1u;
  atomicAnd(TargetWords(base).at[word], ~(mask << shift));
  atomicOr(TargetWords(base).at[word], (value & mask) << shift);
}

void store_float(Target base, int at, float v) { TargetWords(base).at[at] = floatBitsToUint(v); }
void store_floats(Target base, int at, vec4 v) {
  TargetChunks(base).at[at >> 2] = floatBitsToUint(v);
}
void store_half(Target base, int at, float v) {
  store_narrow(base, at, 16, pack_halves(vec4(v)).x);
}
void store_halves(Target base, int at, vec4 v) { TargetPairs(base).at[at >> 2] = pack_halves(v); }
void store_int(Target base, int at, int v) { TargetWords(base).at[at] = v; }
void store_long(Target base, int at, Long v) { TargetPairs(base).at[at] = v; }
void store_byte(Target base, int at, int v) { store_narrow(base, at, 8, v); }

// A place among elements of the storage type.
struct Pointer {
  Address base;
  int at;
};

Pointer pointer_to(Address base, int at) { return Pointer(base, at); }
Pointer advance(Pointer p, int count) { return Pointer(p.base, p.at + count); }
Quad load_weights(Pointer p, int at) {
#if BYTES
  return Chunks(p.base).at[p.at + at >> 4];
#else
  return HALF ? load_halves(p.base, p.at + at) : load_floats(p.base, p.at + at);
#endif
}

Quad read_weights(Address base, int at) { return load_weights(Pointer(base, 0), at); }

#if HALF_PRODUCTS
#define Halves f16vec4
#define make_halves f16vec4
Halves read_halves(Address base, int at) {
  const uvec2 pairs = load_packed_halves(base, at);
  return Halves(unpackFloat2x16(pairs.x), unpackFloat2x16(pairs.y));
}
#define read_half_weights read_halves
#endif

// A chain takes only constant taps, which may then stay in the nearest cache.
vec4 load_taps(Pointer p, int at) {
  if (!CHAINED) return quad_bits(load_weights(p, at));
  return HALF ? unpack_halves(ConstantPairs(launch.constants).at[p.at + at >> 2])
              : load_constant_floats(launch.constants, p.at + at);
}

vec4 load_local(LocalPointer p) { return uintBitsToFloat(shared_chunks[p]); }
void store_local(LocalPointer p, vec4 v) { shared_chunks[p] = floatBitsToUint(v); }
float load_local_float(Context cx, int at) { return load_local(at).x; }
void store_local_float(Context cx, int at, float v) { store_local(at, vec4(v)); }
int load_local_int(Context cx) { return int(shared_chunks[0].x); }
void store_local_int(Context cx, int v) { shared_chunks[0].x = v; }
