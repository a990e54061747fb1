// What becomes of an invocation's sums: the bias, the addend, the activation and the store.

const int RESULTS = SUMS / SLICES;

// Which of its slice's sums an invocation finishes as its i-th result.
int finished_sum(int i) { return i * SLICES + slice(); }
int sum_row(int sum) { return tile.row + item_row(over(sum, ITEM_QUADS)); }
int sum_column(int sum) { return tile.column + item_column(modulo(sum, ITEM_QUADS)); }

// These loads have no conditions of their own, so that they are all in flight together.
int last_quad() { return (job.columns - 1) & ~3; }
vec4 bias_of(int sum) { return load_bias(kBias, tile.batch, min(sum_column(sum), last_quad())); }
vec4 addend_of(int sum) {
  return load_addend(tile.batch, min(sum_row(sum), job.rows - 1),
                     min(sum_column(sum), last_quad()));
}

#if MATRICES

// A matrix cannot start from the bias and the addend. A few of them wait in registers, so that they
// load with the first operands and not after the last.
const bool ADDITIONS_WAIT = RESULTS <= 2;

vec4 additions[RESULTS];

void load_additions() {
  [[unroll]] for (int i = 0; i < RESULTS; ++i) additions[i] = bias_of(finished_sum(i));
  if (!has(kAddend)) return;
  [[unroll]] for (int i = 0; i < RESULTS; ++i) additions[i] += addend_of(finished_sum(i));
}

void start_sums() {
  if (ADDITIONS_WAIT) load_additions();
  clear_pieces();
}

void end_sums() {
  if (!ADDITIONS_WAIT) load_additions();
  [[unroll]] for (int i = 0; i < RESULTS; ++i) sums[i] += additions[i];
}

#else

// The first share of the depth starts from the bias and the addend.
void start_sums() {
  clear_sums();
  if (tile.split > 0 || slice() > 0) return;
  if (has(kAddend)) {
    [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] = addend_of(i);
  }
  [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] += bias_of(i);
}

void end_sums() {}

#endif

void store_sum(int i, vec4 value) {
  const int row = sum_row(finished_sum(i)), column = sum_column(finished_sum(i));
  if (row < job.rows && column < job.columns) store_quad(tile.batch, row, column, activate(value));
}

void finish() {
  end_sums();
  if (!GENERAL) {
    [[unroll]] for (int i = 0; i < RESULTS; ++i) store_sum(i, sums[i]);
    return;
  }
  // A general store is too long to repeat, and indexing `sums` would take them out of registers.
  [[dont_unroll]] for (int i = 0; i < RESULTS; ++i) {
    store_sum(i, sums[0]);
    [[unroll]] for (int next = 1; next < RESULTS; ++next) sums[next - 1] = sums[next];
  }
}
