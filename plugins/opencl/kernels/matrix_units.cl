// The micro-kernel for NVIDIA's tensor cores.

INLINE uint4 load_fragments(LocalPointer row) {
  uint a, b, c, d;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
               : "r"((uint)(size_t)row)
               : "memory");
  return (uint4)(a, b, c, d);
}

// `c` is two columns of a row, then the same of the row eight below.
INLINE Quad multiply_fragments(uint4 a, uint2 b, Quad c) {
  Word x = c.x, y = c.y, z = c.z, w = c.w;
#if BYTES
  __asm__ volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  __asm__ volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
  return (Quad)(x, y, z, w);
}

INLINE void multiply_stage(Context cx, LocalPointer stage) {
  const uint lane = modulo(thread, WARP);
  UNROLL for (int turn = 0; turn < ROW_CHUNKS / 2 / SLICES; ++turn) {
    const int chunk = 2 * (turn * SLICES + slice_of(cx));
    LocalPointer source = stage + swizzled(warp_row(cx) + lane % 16, chunk + lane / 16);
    LocalPointer weights =
        stage + SOURCE_CHUNKS +
        swizzled(warp_column(cx) + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2);
    uint4 b[ITEM_QUADS];
    UNROLL for (int j = 0; j < ITEM_QUADS; ++j) {
      b[j] = load_fragments(weights + FRAGMENT * j * ROW_CHUNKS);
    }
    UNROLL for (int i = 0; i < ITEM_ROWS; i += 2) {
      const uint4 words = load_fragments(source + FRAGMENT / 2 * i * ROW_CHUNKS);
      const uint4 a = as_uint4(signed_source(cx, as_quad(words)));
      UNROLL for (int j = 0; j < ITEM_QUADS; ++j) {
        Quad* upper = sums + i * ITEM_QUADS + j;
        Quad* lower = upper + ITEM_QUADS;
        const Quad left = multiply_fragments(a, b[j].lo, (Quad)((*upper).lo, (*lower).lo));
        const Quad right = multiply_fragments(a, b[j].hi, (Quad)((*upper).hi, (*lower).hi));
        *upper = (Quad)(left.lo, right.lo);
        *lower = (Quad)(left.hi, right.hi);
      }
    }
  }
}
