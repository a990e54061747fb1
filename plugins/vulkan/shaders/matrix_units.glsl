// The micro-kernel for cooperative matrices. A square is a fragment of 16 x 16 sums.

#if MATRICES == MATRICES_KHR
#define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE, use>
#define PIECES 1
#define SourceMatrix MATRIX(float16_t, gl_MatrixUseA)
#define WeightMatrix MATRIX(float16_t, gl_MatrixUseB)
#define SumMatrix MATRIX(float, gl_MatrixUseAccumulator)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#else
// Here a square matrix has one layout for both operands, and the weights would be turned over in
// registers. So a square is two pieces of eight columns.
#define PIECES 2
#if BYTES
#define SourceMatrix icoopmatNV<8, gl_ScopeSubgroup, 16, 32>
#define WeightMatrix icoopmatNV<8, gl_ScopeSubgroup, 32, 8>
#define SumMatrix icoopmatNV<32, gl_ScopeSubgroup, 16, 8>
#else
#define SourceMatrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_SIDE, MATRIX_SIDE>
#define WeightMatrix fcoopmatNV<16, gl_ScopeSubgroup, MATRIX_SIDE, 8>
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, MATRIX_SIDE, 8>
#endif
#define BY_ROWS false
#define BY_COLUMNS true
#define coopMatLoad coopMatLoadNV
#define coopMatStore coopMatStoreNV
#define coopMatMulAdd coopMatMulAddNV
#endif

const int ACROSS = ITEM_QUADS * PIECES;
const int MATRIX_CHUNKS = MATRIX_SIDE / 8;  // Along the depth.

SumMatrix pieces[SUMS / 2 * PIECES];

// Matrices of 8 x 8 come with subgroups of 8, so each of a warp's four takes a quarter of a square.
int quarter_row() { return MATRIX_SIDE == 8 ? thread >> 1 & 8 : 0; }
int quarter_column() { return MATRIX_SIDE == 8 ? thread & 8 : 0; }

#if BYTES
void start_sums(Context cx, Tile tile) {
  UNROLL for (int i = 0; i < SUMS / 2 * PIECES; ++i) pieces[i] = SumMatrix(0);
}
#else
// A matrix cannot start from the bias and the addend. A few of them wait in registers, so that they
// load with the first operands and not after the last.
const bool ADDITIONS_WAIT = RESULTS <= 2;

vec4 additions[RESULTS];

void load_additions(Context cx, Tile tile) {
  UNROLL for (int i = 0; i < RESULTS; ++i) additions[i] = bias_of(cx, tile, finished_sum(cx, i));
  if (!has(cx, kAddend)) return;
  UNROLL for (int i = 0; i < RESULTS; ++i) additions[i] += addend_of(cx, tile, finished_sum(cx, i));
}

void start_sums(Context cx, Tile tile) {
  if (ADDITIONS_WAIT) load_additions(cx, tile);
  UNROLL for (int i = 0; i < SUMS / 2 * PIECES; ++i) pieces[i] = SumMatrix(0.0);
}

void end_sums(Context cx, Tile tile) {
  if (!ADDITIONS_WAIT) load_additions(cx, tile);
  UNROLL for (int i = 0; i < RESULTS; ++i) sums[i] += additions[i];
}
#endif

// In shared memory, each warp's square lies in one piece.
int sum_place(int i, int item) {
  const int square = over(i, 2 * ITEM_QUADS) * ITEM_QUADS + modulo(i, ITEM_QUADS);
  return 2 * square * THREADS + 2 * WARP * over(item, WARP) + WARP * (over(i, ITEM_QUADS) & 1) +
         modulo(item, WARP);
}

void multiply_stage(Context cx, LocalPointer stage) {
  const int source = stage + (warp_row(cx) + quarter_row()) * ROW_PITCH;
  const int weights = stage + WEIGHTS_START + (warp_column(cx) + quarter_column()) * ROW_PITCH;
  UNROLL for (int turn = 0; turn < ROW_CHUNKS / MATRIX_CHUNKS / SLICES; ++turn) {
    const int chunk = (turn * SLICES + slice_of(cx)) * MATRIX_CHUNKS;
    WeightMatrix b[ACROSS];
    UNROLL for (int j = 0; j < ACROSS; ++j) {
      coopMatLoad(b[j], shared_chunks, weights + FRAGMENT / PIECES * j * ROW_PITCH + chunk,
                  ROW_PITCH, BY_COLUMNS);
    }
    UNROLL for (int i = 0; i < ITEM_ROWS / 2; ++i) {
      SourceMatrix a;
      coopMatLoad(a, shared_chunks, source + FRAGMENT * i * ROW_PITCH + chunk, ROW_PITCH, BY_ROWS);
      UNROLL for (int j = 0; j < ACROSS; ++j) {
        pieces[i * ACROSS + j] = coopMatMulAdd(a, b[j], pieces[i * ACROSS + j]);
      }
    }
  }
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
  UNROLL for (int i = 0; i < PIECES; ++i) {
    coopMatStore(pieces[square * PIECES + i], shared_chunks, corner + 2 * i, 4, BY_ROWS);
  }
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

// Which invocation holds which element of a matrix is not known, so they go through shared memory.
// With slices they stay there, for add_slices.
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
