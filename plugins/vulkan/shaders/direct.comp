// Products straight from global memory, for GPUs whose shared memory is no faster than their cache
// (Mali, VideoCore) and for CPUs. The weights are depth by columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "image.glsl"
#include "window.glsl"
#include "chain.glsl"
#include "tile.glsl"
#include "epilogue.glsl"

void accumulate() {
  start_sums();
  if (tile.row + item_row(0) >= job.rows || tile.column + item_column(0) >= job.columns) return;
  Corner corners[ITEM_ROWS];
  [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) {
    corners[i] = corner_of(tile.batch, min(tile.row + item_row(i), job.rows - 1));
  }
  int weight_row = first_weight();
  for (int index = 0; index < tap_count(); ++index) {
    const ivec2 tap = tap_at(index);
    for (int channel = 0; channel < job.channels.value; channel += 4) {
      vec4 a[ITEM_ROWS];
      [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) {
        const int at = corners[i].offset + tap_offset(tap) + channel;
        a[i] = is_inside(corners[i], tap) ? load4(launch.arena, at, HALF) : vec4(0);
      }
      [[unroll]] for (int k = 0; k < 4; ++k, weight_row += job.operands[kWeights].pitch) {
        [[unroll]] for (int j = 0; j < ITEM_QUADS; ++j) {
          const int column = min(tile.column + item_column(j), (job.columns - 1) & ~3);
          const vec4 b = load4(address_of(kWeights), weight_row + column, HALF);
          [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) sums[i * ITEM_QUADS + j] += a[i][k] * b;
        }
      }
    }
  }
}

#include "product.glsl"
