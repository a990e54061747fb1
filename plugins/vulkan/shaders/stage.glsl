// A stage is TILE_DEPTH steps of both operands in shared memory, in 16-byte chunks: eight halves
// for cooperative matrices, else four floats. Rows are a chunk longer than their content, so that
// successive ones start in different banks.

const int CHUNK = MATRICES != 0 ? 8 : 4;
const int ROW_CHUNKS = TILE_DEPTH / CHUNK;
const int ROW_PITCH = ROW_CHUNKS + 1;
const int WEIGHTS_START = TILE_ROWS * ROW_PITCH;

#if MATRICES

#if MATRICES == MATRICES_KHR
#define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE, use>
#define SourceMatrix MATRIX(float16_t, gl_MatrixUseA)
#define WeightMatrix MATRIX(float16_t, gl_MatrixUseB)
#define SumMatrix MATRIX(float, gl_MatrixUseAccumulator)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#else
#define SourceMatrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE>
#define WeightMatrix SourceMatrix
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE>
#define BY_ROWS false
#define BY_COLUMNS true
#define coopMatLoad coopMatLoadNV
#define coopMatStore coopMatStoreNV
#define coopMatMulAdd coopMatMulAddNV
#endif

SumMatrix squares[SUMS / 2];

// Matrices of 8 x 8 come with subgroups of 8, so each of a team's four takes a quarter of a square.
int quarter_row() { return MATRIX_SIDE == 8 ? thread >> 1 & 8 : 0; }
int quarter_column() { return MATRIX_SIDE == 8 ? thread & 8 : 0; }

void start_sums() {
  [[unroll]] for (int i = 0; i < SUMS / 2; ++i) squares[i] = SumMatrix(0.0);
}

void multiply_stage() {
  const int source = (team_row() + quarter_row()) * ROW_PITCH;
  const int weights = WEIGHTS_START + (team_column() + quarter_column()) * ROW_PITCH;
  [[unroll]] for (int turn = 0; turn < TILE_DEPTH / MATRIX_SIDE / SLICES; ++turn) {
    const int chunk = (turn * SLICES + slice()) * (MATRIX_SIDE / CHUNK);
    WeightMatrix b[ITEM_QUADS];
    [[unroll]] for (int j = 0; j < ITEM_QUADS; ++j) {
      coopMatLoad(b[j], shared_chunks, weights + 16 * j * ROW_PITCH + chunk, ROW_PITCH, BY_COLUMNS);
    }
    [[unroll]] for (int i = 0; i < ITEM_ROWS / 2; ++i) {
      SourceMatrix a;
      coopMatLoad(a, shared_chunks, source + 16 * i * ROW_PITCH + chunk, ROW_PITCH, BY_ROWS);
      [[unroll]] for (int j = 0; j < ITEM_QUADS; ++j) {
        squares[i * ITEM_QUADS + j] = coopMatMulAdd(a, b[j], squares[i * ITEM_QUADS + j]);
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

// Which invocation holds which element of a matrix is not known, so they go through shared memory.
void collect_sums() {
  const int room = 64 * (thread >> 5);
  barrier();
  [[unroll]] for (int i = 0; i < ITEM_ROWS / 2; ++i) {
    [[unroll]] for (int j = 0; j < ITEM_QUADS; ++j) {
      coopMatStore(squares[i * ITEM_QUADS + j], shared_chunks,
                   room + 4 * quarter_row() + quarter_column() / 4, 4, BY_ROWS);
      meet_team();
      sums[2 * i * ITEM_QUADS + j] = shared_quad(room + (thread & 31));
      sums[(2 * i + 1) * ITEM_QUADS + j] = shared_quad(room + 32 + (thread & 31));
      meet_team();
    }
  }
}

#else

void start_sums() { clear_sums(); }

void multiply_stage() {
  [[unroll]] for (int turn = 0; turn < ROW_CHUNKS / SLICES; ++turn) {
    const int chunk = turn * SLICES + slice();
    vec4 a[ITEM_ROWS];
    [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) {
      a[i] = shared_quad(item_row(i) * ROW_PITCH + chunk);
    }
    [[unroll]] for (int k = 0; k < 4; ++k) {
      const int weights = WEIGHTS_START + (4 * chunk + k) * (TILE_COLUMNS / 4);
      [[unroll]] for (int j = 0; j < ITEM_QUADS; ++j) {
        const vec4 b = shared_quad(weights + (item_column(j) >> 2));
        [[unroll]] for (int i = 0; i < ITEM_ROWS; ++i) sums[i * ITEM_QUADS + j] += a[i][k] * b;
      }
    }
  }
}

void collect_sums() {}

#endif
