// With STREAMS the weights pass shared memory by, whose bandwidth bounds the other tiles. A warp
// takes few columns of many rows, and loads their weights straight into its matrices, whose layout
// is that of warps.glsl. The order of a sum's terms is free, so each lane takes whole chunks, and
// the source is staged in the order that matches them.

const int FOURS = STREAMS ? ROW_CHUNKS / 4 : 1;  // Of chunks along a stage's depth.

uvec4 arriving_weights[ACROSS * FOURS], present_weights[ACROSS * FOURS];

int lane_depth() { return modulo(thread, 4) * CHUNK; }

void find_streamed_weights(Context cx, Tile tile) {
  const int column = tile.column + staged_column(warp_column(cx) + over(modulo(thread, WARP), 4));
  weight_columns = job.columns - column;
  first_weights = advance(tile_weights(cx, tile), column * job.operands[kWeights].pitch + lane_depth());
}

void stream_weights(Context cx, int depth) {
  UNROLL for (int i = 0; i < ACROSS * FOURS; ++i) {
    const int column = staged_column(8 * (i / FOURS)), k = depth + 4 * CHUNK * (i % FOURS);
    const int at = first_weights.at + column * job.operands[kWeights].pitch + k;
    arriving_weights[i] = fetch(first_weights.base, at, k + lane_depth() < end && column < weight_columns, 0);
  }
}

// The words of each four chunks are transposed.
void deposit_for_stream(Context cx, LocalPointer stage) {
  const int chunk = staged_chunk(cx);
  UNROLL for (int i = 0; i < SOURCE_LOADS; ++i) {
    const int at = stage + staged_row(cx, i) * ROW_PITCH + (chunk & ~3);
    UNROLL for (int word = 0; word < 4; ++word) shared_chunks[at + word][chunk & 3] = held_source[i][word];
  }
  UNROLL for (int i = 0; i < ACROSS * FOURS; ++i) present_weights[i] = arriving_weights[i];
}

void multiply_stream(Context cx, LocalPointer stage) {
  UNROLL for (int turn = 0; turn < 2 * FOURS; ++turn) {
    WeightMatrix b[ACROSS];
    UNROLL for (int j = 0; j < ACROSS; ++j) {
      const uvec4 words = present_weights[j * FOURS + turn / 2];
#if BYTES
      UNROLL for (int k = 0; k < 8; ++k) b[j][k] = unpack8(int(words[turn % 2 * 2 + k / 4]))[k % 4];
#else
      UNROLL for (int k = 0; k < 4; ++k) b[j][k] = unpackFloat2x16(words[turn % 2 * 2 + k / 2])[k % 2];
#endif
    }
    UNROLL for (int i = 0; i < ITEM_ROWS / 2; ++i) {
      SourceMatrix a;
      coopMatLoad(a, shared_chunks, stage + (warp_row(cx) + FRAGMENT * i) * ROW_PITCH + 2 * turn,
                  ROW_PITCH, BY_ROWS);
      UNROLL for (int j = 0; j < ACROSS; ++j)
        pieces[i * ACROSS + j] = coopMatMulAdd(a, b[j], pieces[i * ACROSS + j]);
    }
  }
}
