// Loads and stores. `at` counts elements of the type that the function names, and a quad is
// aligned.

#define FROM(type, base, at) ((global const type*)(base) + (at))
#define INTO(type, base, at) ((global type*)(base) + (at))

INLINE float load_float(Address base, int at) { return *FROM(float, base, at); }
INLINE float4 load_floats(Address base, int at) {
  return *(global const float4*)FROM(float, base, at);
}
INLINE float load_half(Address base, int at) {
  return vload_half(0, (global const half*)FROM(ushort, base, at));
}
INLINE int load_int(Address base, int at) { return *FROM(int, base, at); }
INLINE Long load_long(Address base, int at) { return *FROM(Long, base, at); }
INLINE int load_byte(Address base, int at, bool is_signed) {
  return is_signed ? *FROM(char, base, at) : *FROM(uchar, base, at);
}
#define load_constant_floats load_floats

// Bytes need no alignment, and only the first `count` of them exist.
INLINE int4 load_bytes(Address base, int at, int count, bool is_signed) {
  global const uchar* p = FROM(uchar, base, at);
  const int4 each = min((int4)(0, 1, 2, 3), (int4)(count - 1));
  const uchar4 bytes = count >= 4 ? vload4(0, p) : (uchar4)(p[0], p[each.y], p[each.z], p[each.w]);
  return is_signed ? convert_int4(as_char4(bytes)) : convert_int4(bytes);
}

INLINE void store_float(Target base, int at, float v) { *INTO(float, base, at) = v; }
INLINE void store_floats(Target base, int at, float4 v) {
  *(global float4*)INTO(float, base, at) = v;
}
INLINE void store_half(Target base, int at, float v) {
  vstore_half(v, 0, (global half*)INTO(ushort, base, at));
}
INLINE void store_int(Target base, int at, int v) { *INTO(int, base, at) = v; }
INLINE void store_long(Target base, int at, Long v) { *INTO(Long, base, at) = v; }
INLINE void store_byte(Target base, int at, int v) { *INTO(uchar, base, at) = v; }

INLINE uint2 load_packed_halves(Address base, int at) {
  return *(global const uint2*)FROM(ushort, base, at);
}

#if PTX
INLINE float2 unpack_pair(uint pair) {
  float low, high;
  __asm__("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(low), "=f"(high)
      : "r"(pair));
  return (float2)(low, high);
}
INLINE uint pack_pair(float low, float high) {
  uint pair;
  __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
INLINE float4 unpack_halves(uint2 pairs) {
  return (float4)(unpack_pair(pairs.x), unpack_pair(pairs.y));
}
INLINE uint2 pack_halves(float4 v) { return (uint2)(pack_pair(v.x, v.y), pack_pair(v.z, v.w)); }
INLINE float4 load_halves(Address base, int at) {
  return unpack_halves(load_packed_halves(base, at));
}
INLINE void store_halves(Target base, int at, float4 v) {
  *(global uint2*)INTO(ushort, base, at) = pack_halves(v);
}
#else
INLINE float4 unpack_halves(uint2 pairs) { return vloada_half4(0, (const half*)&pairs); }
INLINE float4 load_halves(Address base, int at) {
  return vloada_half4(0, (global const half*)FROM(ushort, base, at));
}
INLINE void store_halves(Target base, int at, float4 v) {
  vstorea_half4(v, 0, (global half*)INTO(ushort, base, at));
}
#endif

// A place among elements of the storage type.
#if BYTES
typedef global const uchar* Pointer;
INLINE Quad load_weights(Pointer p, int at) { return *(global const Quad*)(p + at); }
#elif HALF
typedef global const ushort* Pointer;
#define load_weights load_halves
#else
typedef global const float* Pointer;
#define load_weights load_floats
#endif
INLINE float4 load_taps(Pointer p, int at) { return quad_bits(load_weights(p, at)); }

INLINE Pointer pointer_to(Address base, int at) { return (Pointer)base + at; }
INLINE Pointer advance(Pointer p, int count) { return p + count; }

#if HALF_PRODUCTS
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define Halves half4
#define make_halves (half4)
INLINE half4 read_halves(Address base, int at) { return as_half4(load_packed_halves(base, at)); }
#endif

// The image lies over the launch's constants, with a quad in each texel.
#if WEIGHT_IMAGE
#define TEXELS , texels
#define TEXELS_PARAMETER , read_only image1d_buffer_t texels
#define read_half_weights(base, at) read_imageh(texels, over(at, 4))
#if BYTES
#define read_weights(base, at) read_imageui(texels, over(at, 16))
#else
#define read_weights(base, at) read_imagef(texels, over(at, 4))
#endif
#else
#define TEXELS
#define TEXELS_PARAMETER
#define read_half_weights read_halves
#define read_weights(base, at) load_weights((Pointer)(base), at)
#endif

INLINE float4 load_local(LocalPointer p) { return *p; }
INLINE void store_local(LocalPointer p, float4 v) { *p = v; }
INLINE float load_local_float(Context cx, int at) { return ((local float*)LOCAL_MEMORY)[at]; }
INLINE void store_local_float(Context cx, int at, float v) { ((local float*)LOCAL_MEMORY)[at] = v; }
INLINE int load_local_int(Context cx) { return *(local int*)LOCAL_MEMORY; }
INLINE void store_local_int(Context cx, int v) { *(local int*)LOCAL_MEMORY = v; }
