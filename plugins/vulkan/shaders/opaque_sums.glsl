// The sums of cooperative matrices on a driver that does not tell which invocation holds which.

// A matrix cannot start from the bias and the addend. A few of them wait in registers, so that they
// load with the first operands and not after the last.
const bool ADDITIONS_WAIT = RESULTS <= 2;

vec4 additions[RESULTS];

void load_additions(Context cx, Tile tile) {
  UNROLL for (int i = 0; i < RESULTS; ++i) additions[i] = bias_of(cx, tile, finished_sum(cx, i));
  if (!has(cx, kAddend)) return;
  UNROLL for (int i = 0; i < RESULTS; ++i) additions[i] += addend_of(cx, tile, finished_sum(cx, i));
}

void load_biases(Context cx, Tile tile) {}

void start_sums(Context cx, Tile tile) {
  if (ADDITIONS_WAIT) load_additions(cx, tile);
}

void hand_over_sums() {
  UNROLL for (int i = 0; i < SUMS / 2; ++i) pieces[i] = SumMatrix(0.0);
}

void end_sums(Context cx, Tile tile) {
  if (!ADDITIONS_WAIT) load_additions(cx, tile);
  UNROLL for (int i = 0; i < RESULTS; ++i) sums[i] += additions[i];
}

// In shared memory, each warp's square lies in one piece.
int sum_place(int i, int item) {
  const int square = over(i, 2 * ITEM_QUADS) * ITEM_QUADS + modulo(i, ITEM_QUADS);
  return 2 * square * THREADS + 2 * WARP * over(item, WARP) + WARP * (over(i, ITEM_QUADS) & 1) +
         modulo(item, WARP);
}

void warp_barrier() {
  if (MATRIX_SIDE == 8) {
    barrier();
  } else {
    subgroupBarrier();
  }
}

void share_square(int square, int place) {
  const int corner = 2 * place * THREADS + 2 * WARP * over(thread, WARP) + 4 * quarter_row() +
                     quarter_column() / 4;
  coopMatStore(pieces[square], shared_chunks, corner, 4, BY_ROWS);
}

void collect_square(int square) {
  if (square >= SUMS / 2) return;
  share_square(square, 0);
  warp_barrier();
  const int upper = square + square / ITEM_QUADS * ITEM_QUADS;
  sums[upper] = as_quad(load_local(sum_place(0, thread)));
  sums[upper + ITEM_QUADS] = as_quad(load_local(sum_place(ITEM_QUADS, thread)));
  warp_barrier();
}

void collect_four(int first) {
  collect_square(first);
  collect_square(first + 1);
  collect_square(first + 2);
  collect_square(first + 3);
}

// They go through shared memory. With slices they stay there, for add_slices.
void collect_sums() {
  if (SLICES > 1) {
    UNROLL for (int i = 0; i < SUMS / 2; ++i) share_square(i, i);
    return;
  }
  // NVIDIA's compiler unrolls no loop that has a barrier, and would take the sums out of registers.
  collect_four(0);
  collect_four(4);
  collect_four(8);
  collect_four(12);
}
