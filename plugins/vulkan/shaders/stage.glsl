// A stage is TILE_DEPTH steps of both operands in shared memory, in 16-byte chunks: eight halves
// for cooperative matrices, else four floats. Rows are a chunk longer than their content, so that
// successive ones start in different banks.

const int CHUNK = MATRICES != 0 ? 8 : 4;
const int ROW_CHUNKS = TILE_DEPTH / CHUNK;
const int ROW_PITCH = ROW_CHUNKS + 1;
const int WEIGHTS_START = TILE_ROWS * ROW_PITCH;
const int STAGE_CHUNKS =
    WEIGHTS_START + TILE_COLUMNS * (MATRICES != 0 ? ROW_PITCH : ROW_CHUNKS);

int stage;  // Where the one in use starts.

#if MATRICES

#if MATRICES == MATRICES_KHR
#define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE, use>
#define PIECES 1
#define SourceMatrix MATRIX(float16_t, gl_MatrixUseA)
#define WeightMatrix MATRIX(float16_t, gl_MatrixUseB)
#define SumMatrix MATRIX(float, gl_MatrixUseAccumulator)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#else
#define SourceMatrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE>
// Here a square matrix has one layout for both operands, and the weights would be turned over in
// registers. So a square is two pieces of eight columns.
#define PIECES 2
#define WeightMatrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_SIDE, 8>
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, MATRIX_SIDE, 8>
#define BY_ROWS false
#define BY_COLUMNS true
#define coopMatLoad coopMatLoadNV
#define coopMatStore coopMatStoreNV
#define coopMatMulAdd coopMatMulAddNV
#endif

const int ACROSS = ITEM_QUADS * PIECES;

SumMatrix pieces[SUMS / 2 * PIECES];

// Matrices of 8 x 8 come with subgroups of 8, so each of a team's four takes a quarter of a square.
int quarter_row() { return MATRIX_SIDE == 8 ? thread >> 1 & 8 : 0; }
int quarter_column() { return MATRIX_SIDE == 8 ? thread & 8 : 0; }

void clear_pieces() {
  [[unroll]] for (int i = 0; i < SUMS / 2 * PIECES; ++i) pieces[i] = SumMatrix(0.0);
}

void multiply_stage() {
  const int source = stage + (team_row() + quarter_row()) * ROW_PITCH;
  const int weights = stage + WEIGHTS_START + (team_column() + quarter_column()) * ROW_PITCH;
  [[unroll]] for (int turn = 0; turn < TILE_DEPTH / MATRIX_SIDE / SLICES; ++turn) {
    const int chunk = (turn * SLICES + slice()) * (MATRIX_SIDE / CHUNK);
    WeightMatrix b[ACROSS];
    [[unroll]] for (int j = 0; j < ACROSS; ++j) {
      coopMatLoad(b[j], shared_chunks, weights + 16 / PIECES * j * ROW_PITCH + chunk, ROW_PITCH,
                  BY_COLUMNS);
    }
    [[unroll]] for (int i = 0; i < ITEM_ROWS / 2; ++i) {
      SourceMatrix a;
      coopMatLoad(a, shared_chunks, source + 16 * i * ROW_PITCH + chunk, ROW_PITCH, BY_ROWS);
      [[unroll]] for (int j = 0; j < ACROSS; ++j) {
        pieces[i * ACROSS + j] = coopMatMulAdd(a, b[j], pieces[i * ACROSS + j]);
      }
    }
  }
}

void meet_team() {
  if (MATRIX_SIDE == 8) {
    barrier();
  } else {
    subgroupBarrier();
  }
}

void share_square(int square, int place) {
  const int corner =
      2 * place * THREADS + 64 * (thread >> 5) + 4 * quarter_row() + quarter_column() / 4;
  [[unroll]] for (int i = 0; i < PIECES; ++i) {
    coopMatStore(pieces[square * PIECES + i], shared_chunks, corner + 2 * i, 4, BY_ROWS);
  }
}

void collect_square(int square) {
  if (square >= SUMS / 2) return;
  share_square(square, 0);
  meet_team();
  const int upper = square + square / ITEM_QUADS * ITEM_QUADS;
  sums[upper] = shared_quad(sum_place(0, thread));
  sums[upper + ITEM_QUADS] = shared_quad(sum_place(ITEM_QUADS, thread));
  meet_team();
}

void collect_four(int first) {
  collect_square(first);
  collect_square(first + 1);
  collect_square(first + 2);
  collect_square(first + 3);
}

// Which invocation holds which element of a matrix is not known, so they go through shared memory.
// With slices they stay there, for add_slices.
void collect_sums() {
  if (SLICES > 1) {
    [[unroll]] for (int i = 0; i < SUMS / 2; ++i) share_square(i, i);
    return;
  }
  // NVIDIA's compiler unrolls no loop that has a barrier, and would take the sums out of registers.
  collect_four(0);
  collect_four(4);
  collect_four(8);
  collect_four(12);
}

#else

void multiply_stage() {
  [[unroll]] for (int turn = 0; turn < ROW_CHUNKS / SLICES; ++turn) {
    const int chunk = turn * SLICES + slice();
    vec4 a[ITEM_ROWS];
    [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) {
      a[i] = shared_quad(stage + item_row(i) * ROW_PITCH + chunk);
    }
    [[unroll]] for (int k = 0; k < 4; ++k) {
      const int weights = stage + WEIGHTS_START + (4 * chunk + k) * (TILE_COLUMNS / 4);
      [[unroll]] for (int j = 0; j < ITEM_QUADS; ++j) {
        const vec4 b = shared_quad(weights + (item_column(j) >> 2));
        [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) sums[i * ITEM_QUADS + j] += a[i][k] * b;
      }
    }
  }
}

void collect_sums() {}

#endif
