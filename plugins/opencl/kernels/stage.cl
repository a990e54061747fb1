// A stage is TILE_DEPTH steps of both operands in local memory, in chunks of 16 bytes: eight halves
// for the matrix units, else four floats.

#define CHUNK (MATRIX_UNITS ? 8 : 4)
#define ROW_CHUNKS (TILE_DEPTH / CHUNK)
#define SOURCE_CHUNKS (TILE_ROWS * ROW_CHUNKS)
#define WEIGHT_CHUNKS (TILE_COLUMNS * ROW_CHUNKS)
#define STAGE_CHUNKS (SOURCE_CHUNKS + WEIGHT_CHUNKS)

// Shuffles each row's chunks, so that one chunk of eight successive rows covers all the banks.
INLINE int chunk_at(uint row, uint chunk) {
  const uint shuffle = ROW_CHUNKS >= 8 ? row % 8 : row * ROW_CHUNKS / 8 % ROW_CHUNKS;
  return row * ROW_CHUNKS + (chunk ^ shuffle);
}

#if MATRIX_UNITS

INLINE uint4 load_fragments(local const float4* row) {
  uint a, b, c, d;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
               : "r"((uint)(size_t)row)
               : "memory");
  return (uint4)(a, b, c, d);
}

// The sums are two columns of a row, then the same of the row eight below.
INLINE float4 multiply_fragments(uint4 a, uint2 b, float4 sums) {
  float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
  __asm__ volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}

// The unit gives a work-item two neighbouring columns of each eight. Staging the weights in this
// order makes them four of each sixteen, for wider stores.
INLINE int staged_column(int row) {
  return (row & ~15) | (row & 6) << 1 | (row & 8) >> 2 | (row & 1);
}

INLINE void multiply_stage(local const float4* stage, uint thread, float4* sums) {
  const uint lane = thread % 32;
#pragma unroll
  for (int step = 0; step < ROW_CHUNKS / 2 / SLICES; ++step) {
    const int chunk = 2 * (step * SLICES + thread / SLICE_THREADS);
    local const float4* source = stage + chunk_at(warp_row(thread) + lane % 16, chunk + lane / 16);
    local const float4* weights =
        stage + SOURCE_CHUNKS +
        chunk_at(warp_column(thread) + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2);
    uint4 b[ITEM_QUADS];
#pragma unroll
    for (int j = 0; j < ITEM_QUADS; ++j) b[j] = load_fragments(weights + 16 * j * ROW_CHUNKS);
#pragma unroll
    for (int i = 0; i < ITEM_ROWS; i += 2) {
      const uint4 a = load_fragments(source + 8 * i * ROW_CHUNKS);
#pragma unroll
      for (int j = 0; j < ITEM_QUADS; ++j) {
        float4* upper = sums + i * ITEM_QUADS + j;
        float4* lower = upper + ITEM_QUADS;
        const float4 left = multiply_fragments(a, b[j].lo, (float4)((*upper).lo, (*lower).lo));
        const float4 right = multiply_fragments(a, b[j].hi, (float4)((*upper).hi, (*lower).hi));
        *upper = (float4)(left.lo, right.lo);
        *lower = (float4)(left.hi, right.hi);
      }
    }
  }
}

#else

INLINE void multiply_stage(local const float4* stage, uint thread, float4* sums) {
  local const float4* weights = stage + SOURCE_CHUNKS + item_column(thread, 0) / 4;
#pragma unroll
  for (int step = 0; step < ROW_CHUNKS / SLICES; ++step) {
    const int chunk = step * SLICES + thread / SLICE_THREADS;
    float4 a[ITEM_ROWS];
#pragma unroll
    for (int i = 0; i < ITEM_ROWS; ++i) {
      // The shuffle repeats every eight rows; saying so saves a register for each address.
      const int down = i * THREADS_DOWN;
      a[i] = stage[chunk_at(item_row(thread, 0) + down % 8, chunk) + down / 8 * 8 * ROW_CHUNKS];
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      float4 b[ITEM_QUADS];
#pragma unroll
      for (int j = 0; j < ITEM_QUADS; ++j) {
        b[j] = weights[(4 * chunk + k) * (TILE_COLUMNS / 4) + j * THREADS_ACROSS];
      }
      add_outer_product(sums, a, k, b);
    }
  }
}

#endif
