// A GEMM through shared memory. Shaders have no asynchronous copies, so the next stage is fetched
// into registers while this one is multiplied.
#include "stage.kernel"

// Rows are a chunk longer than their content, so that successive ones start in different banks.
const int ROW_PITCH = ROW_CHUNKS + 1;
const int WEIGHTS_START = TILE_ROWS * ROW_PITCH;
const int STAGE_CHUNKS = WEIGHTS_START + TILE_COLUMNS * (MATRIX_UNITS ? ROW_PITCH : ROW_CHUNKS);
const int WEIGHT_ROWS_A_PASS =
    MATRIX_UNITS ? THREADS / ROW_CHUNKS : WORD_STEPS * THREADS / (TILE_COLUMNS / 4);

#include "parking.glsl"

#if MATRIX_UNITS
#include "matrix_units.glsl"
#else
int source_place(Context cx, int i, int chunk) { return item_row(cx, i) * ROW_PITCH + chunk; }
void multiply_stage(Context cx, LocalPointer stage) {
  multiply_quads(cx, stage, stage + WEIGHTS_START);
}
void hand_over_sums() {}
void collect_sums() {}
#endif

int end;  // Of the depth that this work-group adds up.
Corner corners[SOURCE_LOADS];
Pointer first_weights;  // This invocation's first chunk.
int weight_columns;     // From that chunk's on.
uvec4 held_source[SOURCE_LOADS];
uvec4 held_weights[WEIGHT_LOADS];

int weight_depth(Context cx) {
  return MATRIX_UNITS ? staged_chunk(cx) * CHUNK : WORD_STEPS * over(thread, TILE_COLUMNS / 4);
}

void find_weights(Context cx, Tile tile) {
#if MATRIX_UNITS
  const int column = tile.column + staged_column(staged_row(cx, 0));
#else
  const int column = tile.column + 4 * modulo(thread, TILE_COLUMNS / 4);
#endif
  const int pitch = job.operands[kWeights].pitch;
  weight_columns = job.columns - column;
  first_weights = advance(tile_weights(cx, tile),
                          MATRIX_UNITS ? column * pitch + weight_depth(cx)
                                       : weight_depth(cx) * pitch + WORD_STEPS * column);
}

uvec4 fetch(Address base, int at, bool exists, uint padding) {
  if (!exists) return uvec4(padding);
  if (BYTES) return Chunks(base).at[at >> 4];
  return MATRIX_UNITS ? Chunks(base).at[at >> 3] : floatBitsToUint(load4(base, at, HALF));
}

void fetch_source(Context cx, int depth) {
  const int k = depth + staged_chunk(cx) * CHUNK;
  const ivec3 tap = tap_of_step(cx, k);
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) {
    if (WITH_DEPTHWISE) {
      held_source[i] = k < end ? depthwise_chunk(cx, corners[i], k) : uvec4(0);
    } else {
      const bool exists = k < end && is_inside(cx, corners[i], tap.xy);
      held_source[i] = fetch(launch.arena, corners[i].z + tap.z, exists, uint(source_padding(cx)));
    }
  }
}

void fetch_weights(Context cx, int depth) {
  const int pitch = job.operands[kWeights].pitch;
  const int k = depth + weight_depth(cx);
  const int at = first_weights.at + (MATRIX_UNITS ? depth : depth * pitch);
  UNROLL for (int i = 0; i < WEIGHT_LOADS; ++i) {
#if MATRIX_UNITS
    const int row = staged_column(i * WEIGHT_ROWS_A_PASS);
    const bool exists = k < end && row < weight_columns;
#else
    const int row = i * WEIGHT_ROWS_A_PASS;
    const bool exists = k + row < end && weight_columns > 0;
#endif
    held_weights[i] = fetch(first_weights.base, at + row * pitch, exists, 0);
  }
}

void deposit(Context cx, LocalPointer stage) {
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) {
#if BYTES && MATRIX_UNITS
    held_source[i] = signed_source(cx, held_source[i]);
#endif
    shared_chunks[stage + staged_row(cx, i) * ROW_PITCH + staged_chunk(cx)] = held_source[i];
  }
  UNROLL for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int at =
        MATRIX_UNITS ? staged_row(cx, i) * ROW_PITCH + staged_chunk(cx) : i * THREADS + thread;
    shared_chunks[stage + WEIGHTS_START + at] = held_weights[i];
  }
}

Tile accumulate(Context cx, Tile tile) {
  park_epilogue(tile);
  find_weights(cx, tile);
  int depth = depth_begin(cx, tile);
  end = depth_end(cx, tile);
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) corners[i] = staged_corner(cx, tile, i);
  // Constant weights need not wait for the level before.
  const bool early = !CHAINED || job.operands[kWeights].space == kConstants;
  if (early) fetch_weights(cx, depth);
  load_biases(cx, tile);
  await_level(cx);
  if (!early) fetch_weights(cx, depth);
  fetch_source(cx, depth);

  start_sums(cx, tile);
  hand_over_sums();
  LocalPointer stage = 0;
  DONT_UNROLL do {
    if (STAGES == 1) barrier();
    deposit(cx, stage);
    barrier();
    depth += TILE_DEPTH;
    fetch_source(cx, depth);
    fetch_weights(cx, depth);
    multiply_stage(cx, stage);
    if (STAGES == 2) stage = STAGE_CHUNKS - stage;
  } while (depth < end);
  unpark_epilogue(tile);
  if (SLICES > 1 || OPAQUE_SUMS) barrier();
  collect_sums();
  return tile;
}

#include "product.kernel"
