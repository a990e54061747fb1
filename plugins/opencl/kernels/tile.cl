// A convolution is a product of a matrix of windows (a row for each output pixel), which is never
// written out, and the weights. A work-group computes TILE_ROWS x TILE_COLUMNS of it, and each
// work-item ITEM_ROWS x ITEM_COLUMNS of that, over one of SLICES shares of the depth.

#define ITEM_QUADS (ITEM_COLUMNS / 4)
#define SUMS (ITEM_ROWS * ITEM_QUADS)
#define SLICE_THREADS (THREADS / SLICES)

#if SUMS % SLICES != 0
#error "Each slice finishes an equal part of the sums."
#endif

typedef struct {
  int index;
  int batch, row, column;
  int split;
} Tile;

INLINE Tile tile_of(JobRef job, int group) {
  Tile tile;
  tile.split = peel(&group, job->splits);
  tile.index = group;
  tile.column = peel(&group, job->column_tiles) * TILE_COLUMNS;
  tile.row = peel(&group, job->row_tiles) * TILE_ROWS;
  tile.batch = group;
  return tile;
}

// Where in the tile a work-item's i-th row and j-th quad of columns lie.
#if MATRIX_UNITS

#define WARP_ROWS (8 * ITEM_ROWS)
#define WARP_COLUMNS (4 * ITEM_COLUMNS)
#define WARPS_ACROSS (TILE_COLUMNS / WARP_COLUMNS)

INLINE int warp_row(uint thread) { return thread % SLICE_THREADS / 32 / WARPS_ACROSS * WARP_ROWS; }
INLINE int warp_column(uint thread) { return thread / 32 % WARPS_ACROSS * WARP_COLUMNS; }
INLINE int item_row(uint thread, int i) { return warp_row(thread) + 8 * i + thread % 32 / 4; }
INLINE int item_column(uint thread, int j) { return warp_column(thread) + 16 * j + thread % 4 * 4; }

#else

#define THREADS_DOWN (TILE_ROWS / ITEM_ROWS)
#define THREADS_ACROSS (TILE_COLUMNS / ITEM_COLUMNS)
// Four neighbours form a square, so each wide read of local memory is shared by a pair of them,
// which halves its cost on NVIDIA's GPUs.
#define PAIR (THREADS_DOWN > 1 ? 2 : 1)

INLINE int item_row(uint thread, int i) {
  return thread % SLICE_THREADS / (PAIR * THREADS_ACROSS) * PAIR + thread % PAIR + i * THREADS_DOWN;
}
INLINE int item_column(uint thread, int j) {
  return 4 * (thread / PAIR % THREADS_ACROSS + j * THREADS_ACROSS);
}

// sums += a (four steps of depth for each row) times `weights`, the k-th of those steps.
INLINE void add_outer_product(float4* sums, const float4* a, int k, const float4* weights) {
#pragma unroll
  for (int i = 0; i < ITEM_ROWS; ++i) {
    const float x = k == 0 ? a[i].x : k == 1 ? a[i].y : k == 2 ? a[i].z : a[i].w;
#pragma unroll
    for (int j = 0; j < ITEM_QUADS; ++j) sums[i * ITEM_QUADS + j] += x * weights[j];
  }
}

#endif

INLINE int clamped_column(JobRef job, Tile tile, int thread, int j) {
  return min(tile.column + item_column(thread, j), (job->columns - 1) & ~3);
}

// The first share of the depth starts from the bias and the addend, so that they load while the
// first operands do. The loads have no conditions, so that they are all in flight together.
INLINE void start_sums(Memory m, JobRef job, Tile tile, int thread, float4* sums) {
#pragma unroll
  for (int i = 0; i < SUMS; ++i) sums[i] = 0;
  if (tile.split > 0 || (SLICES > 1 && thread >= SLICE_THREADS)) return;
  int columns[ITEM_QUADS];
#pragma unroll
  for (int j = 0; j < ITEM_QUADS; ++j) columns[j] = clamped_column(job, tile, thread, j);
  if (has(job, kAddend)) {
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
      const int row = min(tile.row + item_row(thread, i / ITEM_QUADS), job->rows - 1);
      sums[i] = load_addend(m, job, tile.batch, row, columns[i % ITEM_QUADS]);
    }
  }
#pragma unroll
  for (int i = 0; i < SUMS; ++i) {
    sums[i] += load_bias(m, job, kBias, tile.batch, columns[i % ITEM_QUADS]);
  }
}
