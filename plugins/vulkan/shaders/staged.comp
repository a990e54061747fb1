// Products through shared memory. The next stage is fetched into registers while this one is
// multiplied. The weights are columns by depth for cooperative matrices, else depth by columns.
//   WITH_DEPTHWISE  the source is a 3x3 depthwise convolution, computed while it is fetched
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "image.glsl"
#include "window.glsl"
#include "chain.glsl"
#include "tile.glsl"
#include "stage.glsl"
#include "epilogue.glsl"
#include "parking.glsl"

const int SOURCE_CHUNKS = TILE_ROWS * ROW_CHUNKS;
const int WEIGHT_CHUNKS = TILE_COLUMNS * ROW_CHUNKS;
const int SOURCE_LOADS = (SOURCE_CHUNKS + THREADS - 1) / THREADS;
const int WEIGHT_LOADS = (WEIGHT_CHUNKS + THREADS - 1) / THREADS;
const int WEIGHT_ROWS_A_PASS = THREADS / (MATRICES != 0 ? ROW_CHUNKS : TILE_COLUMNS / 4);

int end;  // Of the depth that this work-group adds up.
Corner corners[SOURCE_LOADS];
Address weights;
int weight_offset;   // Of this invocation's first chunk.
int weight_columns;  // From that chunk's on.
uvec4 held_source[SOURCE_LOADS];
uvec4 held_weights[WEIGHT_LOADS];

bool is_load(int chunks, int i) { return chunks % THREADS == 0 || i * THREADS + thread < chunks; }

// Where in a stage an invocation's i-th chunk lies.
int staged_row(int i) { return over(thread, ROW_CHUNKS) + i * (THREADS / ROW_CHUNKS); }
int staged_chunk() { return modulo(thread, ROW_CHUNKS); }

int weight_depth() {
  return MATRICES != 0 ? staged_chunk() * CHUNK : over(thread, TILE_COLUMNS / 4);
}

void find_weights() {
  const int column =
      tile.column + (MATRICES != 0 ? staged_row(0) : 4 * modulo(thread, TILE_COLUMNS / 4));
  const int pitch = job.operands[kWeights].pitch;
  weights = address_of(kWeights);
  weight_columns = job.columns - column;
  weight_offset = first_weight() + (MATRICES != 0 ? column * pitch + weight_depth()
                                                  : weight_depth() * pitch + column);
}

uvec4 fetch(Address base, int at, bool exists) {
  if (!exists) return uvec4(0);
  return MATRICES != 0 ? Chunks(base).at[at >> 3] : floatBitsToUint(load4(base, at, HALF));
}

vec4 depthwise_quad(Corner corner, int channel) {
  const vec4 sum = fold_3x3(kDepthwise, corner, channel, is_aligned(kSource));
  return limit(load_bias(kTapBias, 0, channel) + sum, job.tap_activation.alpha, job.tap_activation.beta);
}

uvec4 depthwise_chunk(Corner corner, int channel) {
  const vec4 first = depthwise_quad(corner, channel);
  if (MATRICES == 0) return floatBitsToUint(first);
  return uvec4(pack_halves(first), pack_halves(depthwise_quad(corner, channel + 4)));
}

void fetch_source(int depth) {
  const int k = depth + staged_chunk() * CHUNK;
  int index = k;
  const int channel = peel(index, job.channels);
  const ivec2 tap = tap_at(index);
  [[unroll]] for (int i = 0; i < SOURCE_LOADS; ++i) {
    const bool exists = is_load(SOURCE_CHUNKS, i) && k < end;
    if (WITH_DEPTHWISE) {
      held_source[i] = exists ? depthwise_chunk(corners[i], k) : uvec4(0);
    } else {
      held_source[i] = fetch(launch.arena, corners[i].offset + tap_offset(tap) + channel,
                             exists && is_inside(corners[i], tap));
    }
  }
}

void fetch_weights(int depth) {
  const int pitch = job.operands[kWeights].pitch;
  const int k = depth + weight_depth();
  const int at = weight_offset + (MATRICES != 0 ? depth : depth * pitch);
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const bool exists = MATRICES != 0 ? k < end && i * WEIGHT_ROWS_A_PASS < weight_columns
                                      : k + i * WEIGHT_ROWS_A_PASS < end && weight_columns > 0;
    held_weights[i] =
        fetch(weights, at + i * WEIGHT_ROWS_A_PASS * pitch, is_load(WEIGHT_CHUNKS, i) && exists);
  }
}

void deposit() {
  [[unroll]] for (int i = 0; i < SOURCE_LOADS; ++i) {
    const int at = staged_row(i) * ROW_PITCH + staged_chunk();
    if (is_load(SOURCE_CHUNKS, i)) shared_chunks[stage + at] = held_source[i];
  }
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int at =
        MATRICES != 0 ? staged_row(i) * ROW_PITCH + staged_chunk() : i * THREADS + thread;
    if (is_load(WEIGHT_CHUNKS, i)) shared_chunks[stage + WEIGHTS_START + at] = held_weights[i];
  }
}

void accumulate() {
  park_epilogue();
  find_weights();
  const int begin = tile.split * job.steps_per_split * TILE_DEPTH;
  end = min(begin + job.steps_per_split * TILE_DEPTH, job.depth);
  [[unroll]] for (int i = 0; i < SOURCE_LOADS; ++i) {
    const int row = tile.row + staged_row(i);
    corners[i] = corner_of(tile.batch, min(row, job.rows - 1));
    // A row beyond the result is moved out of the image, and so staged as zeros.
    if (row >= job.rows) corners[i].y = job.window.height;
  }
  // Constant weights need not wait for the level before.
  const bool early = CHAINED == 0 || job.operands[kWeights].space == kConstants;
  if (early) fetch_weights(begin);
  await_level();
  if (!early) fetch_weights(begin);
  fetch_source(begin);

  start_sums();
  stage = 0;
  int depth = begin;
  [[dont_unroll]] do {
    if (STAGES == 1) barrier();
    deposit();
    barrier();
    depth += TILE_DEPTH;
    fetch_source(depth);
    fetch_weights(depth);
    multiply_stage();
    if (STAGES == 2) stage = STAGE_CHUNKS - stage;
  } while (depth < end);
  unpark_epilogue();
  barrier();
  collect_sums();
}

#include "product.glsl"
