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
#define coopMatMulAdd coopMatMulAddNV
#endif

const int ACROSS = ITEM_QUADS * PIECES;
const int MATRIX_CHUNKS = MATRIX_SIDE / 8;  // Along the depth.

SumMatrix pieces[SUMS / 2 * PIECES];

// Matrices of 8 x 8 come with subgroups of 8, so each of a warp's four takes a quarter of a square.
int quarter_row() { return MATRIX_SIDE == 8 ? thread >> 1 & 8 : 0; }
int quarter_column() { return MATRIX_SIDE == 8 ? thread & 8 : 0; }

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

#if OPAQUE_SUMS
#include "opaque_sums.glsl"
#else

// NVIDIA's driver gives each invocation the sums that PTX's mma does: two neighbouring columns of a
// row, then the same of the row eight below. A kernel's check would show any other order.
#if BYTES
#define to_element int
#else
#define to_element float
#endif

// The quad that holds a piece's k-th element, and the part of it.
int quad_of(int piece, int k) { return (piece / ACROSS * 2 + k / 2) * ITEM_QUADS + piece % ACROSS / 2; }
int part_in_quad(int piece, int k) { return piece % 2 * 2 + k % 2; }

void hand_over_sums() {
  UNROLL for (int i = 0; i < SUMS; ++i) {
    UNROLL for (int k = 0; k < 4; ++k)
      pieces[i][k] = to_element(sums[quad_of(i, k)][part_in_quad(i, k)]);
  }
}

void collect_sums() {
  UNROLL for (int i = 0; i < SUMS; ++i) {
    UNROLL for (int k = 0; k < 4; ++k) sums[quad_of(i, k)][part_in_quad(i, k)] = Word(pieces[i][k]);
  }
}

#endif
