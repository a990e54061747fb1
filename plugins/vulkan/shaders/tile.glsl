// A convolution is a product of a matrix of windows (a row for each output pixel), which is never
// written out, and the weights. A work-group computes TILE_ROWS x TILE_COLUMNS of it, and each
// invocation ITEM_ROWS x ITEM_COLUMNS of that, over one of SLICES shares of the depth.

const int ITEM_QUADS = ITEM_COLUMNS / 4;
const int SUMS = ITEM_ROWS * ITEM_QUADS;
const int SLICE_THREADS = THREADS / SLICES;

struct Tile {
  int index;
  int batch, row, column;
  int split;
};

Tile tile;
vec4 sums[SUMS];

void find_tile() {
  tile.batch = group;
  tile.split = peel(tile.batch, job.splits);
  tile.index = tile.batch;
  tile.column = peel(tile.batch, job.column_tiles) * TILE_COLUMNS;
  tile.row = peel(tile.batch, job.row_tiles) * TILE_ROWS;
}

int slice() { return SLICES > 1 ? over(thread, SLICE_THREADS) : 0; }
int first_weight() { return locate(kWeights, tile.batch, 0, 0); }

void clear_sums() {
  [[unroll]] for (int i = 0; i < SUMS; ++i) sums[i] = vec4(0);
}

// Where in the tile an invocation's i-th row and j-th quad of columns lie.
#if MATRICES

// A team is 32 invocations, which take a block of squares of 16 x 16.
const int TEAMS_ACROSS = TILE_COLUMNS / (4 * ITEM_COLUMNS);

int team_row() { return over(modulo(thread, SLICE_THREADS), 32 * TEAMS_ACROSS) * 8 * ITEM_ROWS; }
int team_column() { return modulo(thread >> 5, TEAMS_ACROSS) * 4 * ITEM_COLUMNS; }
int item_row(int i) { return team_row() + 8 * i + (thread >> 2 & 7); }
int item_column(int j) { return team_column() + 16 * j + 4 * (thread & 3); }

// Where in shared memory an invocation's i-th sum goes: a square lies in one piece.
int sum_place(int i, int invocation) {
  const int square = over(i, 2 * ITEM_QUADS) * ITEM_QUADS + modulo(i, ITEM_QUADS);
  return 2 * square * THREADS + 64 * (invocation >> 5) + 32 * (over(i, ITEM_QUADS) & 1) +
         (invocation & 31);
}

#else

const int THREADS_DOWN = TILE_ROWS / ITEM_ROWS;
const int THREADS_ACROSS = TILE_COLUMNS / ITEM_COLUMNS;
// Four neighbours form a square, so that each wide read of shared memory serves two of them.
const int PAIR = THREADS_DOWN > 1 ? 2 : 1;

int item_row(int i) {
  return over(modulo(thread, SLICE_THREADS), PAIR * THREADS_ACROSS) * PAIR + modulo(thread, PAIR) +
         i * THREADS_DOWN;
}
int item_column(int j) {
  return 4 * (modulo(over(thread, PAIR), THREADS_ACROSS) + j * THREADS_ACROSS);
}

int sum_place(int i, int invocation) { return i * THREADS + invocation; }

#endif
