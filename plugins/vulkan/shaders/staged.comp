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

const int SOURCE_CHUNKS = TILE_ROWS * ROW_CHUNKS;
const int WEIGHT_CHUNKS = TILE_COLUMNS * ROW_CHUNKS;
const int SOURCE_LOADS = (SOURCE_CHUNKS + THREADS - 1) / THREADS;
const int WEIGHT_LOADS = (WEIGHT_CHUNKS + THREADS - 1) / THREADS;

int end;  // Of the depth that this work-group adds up.
Corner corners[SOURCE_LOADS];
uvec4 held_source[SOURCE_LOADS];
uvec4 held_weights[WEIGHT_LOADS];

bool is_load(int chunks, int i) { return chunks % THREADS == 0 || i * THREADS + thread < chunks; }

// Where in a stage an invocation's i-th chunk lies.
int staged_row(int i) { return over(thread, ROW_CHUNKS) + i * (THREADS / ROW_CHUNKS); }
int staged_chunk() { return modulo(thread, ROW_CHUNKS); }

uvec4 fetch(Address base, int at, bool exists) {
  if (!exists) return uvec4(0);
  return MATRICES != 0 ? Chunks(base).at[at >> 3] : floatBitsToUint(load4(base, at, HALF));
}

vec4 depthwise_quad(Corner corner, int channel) {
  return limit(load_bias(kTapBias, 0, channel) + fold_3x3(kDepthwise, corner, channel),
               job.tap_activation.alpha, job.tap_activation.beta);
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
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i) {
#if MATRICES
    const int k = depth + staged_chunk() * CHUNK;
    const int column = tile.column + staged_row(i);
    const int at = column * pitch + k;
#else
    const int k = depth + over(i * THREADS + thread, TILE_COLUMNS / 4);
    const int column = tile.column + 4 * modulo(i * THREADS + thread, TILE_COLUMNS / 4);
    const int at = k * pitch + column;
#endif
    held_weights[i] = fetch(address_of(kWeights), first_weight() + at,
                            is_load(WEIGHT_CHUNKS, i) && k < end && column < job.columns);
  }
}

void deposit() {
  [[unroll]] for (int i = 0; i < SOURCE_LOADS; ++i) {
    const int at = staged_row(i) * ROW_PITCH + staged_chunk();
    if (is_load(SOURCE_CHUNKS, i)) shared_chunks[at] = held_source[i];
  }
  [[unroll]] for (int i = 0; i < WEIGHT_LOADS; ++i) {
    const int at =
        MATRICES != 0 ? staged_row(i) * ROW_PITCH + staged_chunk() : i * THREADS + thread;
    if (is_load(WEIGHT_CHUNKS, i)) shared_chunks[WEIGHTS_START + at] = held_weights[i];
  }
}

void accumulate() {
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
  for (int depth = begin; depth < end; depth += TILE_DEPTH) {
    barrier();
    deposit();
    barrier();
    fetch_source(depth + TILE_DEPTH);
    fetch_weights(depth + TILE_DEPTH);
    multiply_stage();
  }
  collect_sums();
}

#include "product.glsl"
