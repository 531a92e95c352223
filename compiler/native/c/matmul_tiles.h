// The blocked product behind matrix products and convolutions, for one type of `scalar`.
//
// A task owns a block of the result. It walks the depth a slab at a time. For each slab it copies a
// panel of the right operand, one tile wide, into contiguous memory, and multiplies every tile of
// rows by that panel. The left operand is read in place, through a table of pointers: a row of it
// may lie in several segments, as the patch under a convolution's window does.
#ifndef PREJIT_MATMUL_TILES_H_
#define PREJIT_MATMUL_TILES_H_

#include "matmul.h"
#include "pool.h"
#include "simd.h"

// A tile of the result fills three quarters of the registers. The rest hold the operands.
enum { TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8, TILE_COLUMNS = TILE_VECTORS * LANES };

enum {
  BLOCK_ROWS = 44 * TILE_ROWS,
  BLOCK_ELEMENTS = 512 * BLOCK_ROWS,
  SLAB_DEPTH = 1536 / sizeof(scalar),
  SLAB_SEGMENTS = 32,
  VECTORS_PER_NANOSECOND = 4,  // Multiplied and added, on one core.
  SHALLOW_DEPTH = 32,          // About as many runs of memory as a core prefetches by itself.
};

typedef struct {
  scalar panel[SLAB_DEPTH * TILE_COLUMNS];
  const scalar* table[BLOCK_ROWS * SLAB_SEGMENTS];  // See table_entry.
  scalar copies[BLOCK_ROWS * SLAB_DEPTH];           // For rows that cannot be read in place.
} workspace;

_Static_assert(sizeof(workspace) <= PREJIT_SCRATCH_BYTES, "A workspace is a thread's scratch");

// A slab of some rows of one matrix in the batch: the same `elements` of each of `segments`.
typedef struct {
  int64_t matrix;
  range rows, segments, elements;
} slab;

typedef struct product product;

struct product {
  prejit_pool* pool;
  const void *shape, *lhs, *rhs;  // For `locate` and `pack`.
  scalar* out;
  int64_t matrices, rows, columns;
  int64_t segments, segment_length;  // The depth is their product.
  int64_t inner;                     // How many matrices share an outer index.
  prejit_strides out_strides;
  bool shallow;  // Thin slabs and wide blocks, to read the right operand in long runs.
  int64_t block_rows, block_columns, slab_segments, slab_length;  // Set by `multiply`.
};

INLINE int64_t matrix_offset(const product* p, prejit_strides strides, int64_t matrix) {
  return matrix / p->inner * strides.outer + matrix % p->inner * strides.inner;
}

// Lines of memory that the next panel will be copied from: `count` runs of `bytes`.
typedef struct {
  const void* start;
  int64_t count, bytes, stride;
} lookahead;

// The including file defines these two. `locate` fills the table for a slab.
static void locate(const product* p, const slab* s, workspace* w);

// `pack` copies these rows and columns of the right operand into rows of `width` scalars.
static lookahead pack(const product* p, int64_t matrix, range depth, range columns, scalar* panel,
                      int64_t width);

// Where the pointer to a segment of a row goes. Both count from the start of the slab.
INLINE const scalar** table_entry(workspace* w, const slab* s, int64_t row, int64_t segment) {
  return &w->table[(row / TILE_ROWS * s->segments.count + segment) * TILE_ROWS + row % TILE_ROWS];
}

typedef struct {
  const scalar* const* table;
  const scalar* panel;
  int64_t segments, length;
  scalar* out;
  int64_t stride;
  bool add;  // To what `out` holds.
} tile;

INLINE void multiply_tile(const tile* t, const int rows, const int vectors) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  scalar* const out = t->out;
  const int64_t stride = t->stride, length = t->length;
  UNROLLED(i, rows) UNROLLED(j, vectors) {
    sums[i][j] = (vector){0};
    __builtin_prefetch(out + i * stride + j * LANES, 1);
  }
  const scalar* panel = t->panel;
  ROLLED for (int64_t segment = 0; segment < t->segments; segment++) {
    const scalar* left[TILE_ROWS];
    UNROLLED(i, rows) left[i] = t->table[segment * TILE_ROWS + i];
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < length; k++, panel += vectors * LANES) {
      vector right[TILE_VECTORS];
      UNROLLED(j, vectors) right[j] = load(panel + j * LANES);
      UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] += left[i][k] * right[j];
    }
  }
  if (t->add) {
    UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] += load(out + i * stride + j * LANES);
  }
  UNROLLED(i, rows) UNROLLED(j, vectors) store(out + i * stride + j * LANES, sums[i][j]);
}

INLINE void multiply_rows(const tile* t, const int rows, int64_t vectors) {
  if (vectors == TILE_VECTORS) {
    multiply_tile(t, rows, TILE_VECTORS);
  } else if (vectors == 2) {
    multiply_tile(t, rows, 2);
  } else {
    multiply_tile(t, rows, 1);
  }
}

// There are kernels for 2, 4 and 6 rows, and for 1, 2 and TILE_VECTORS vectors.
static __attribute__((noinline)) void run_kernel(const tile* t, int64_t rows, int64_t vectors) {
  if (rows > 4) {
    multiply_rows(t, 6, vectors);
  } else if (rows > 2) {
    multiply_rows(t, 4, vectors);
  } else {
    multiply_rows(t, 2, vectors);
  }
}

// A tile that no kernel fits exactly goes through a larger one on the stack.
static void run_edge(const tile* t, int64_t rows, int64_t columns, int64_t vectors) {
  scalar spare[TILE_ROWS][TILE_COLUMNS];
  tile whole = {t->table, t->panel, t->segments, t->length, spare[0], TILE_COLUMNS, false};
  run_kernel(&whole, rows, vectors);
  ROLLED for (int64_t i = 0; i < rows; i++) {
    scalar* out = t->out + i * t->stride;
    if (t->add) {
      ROLLED for (int64_t j = 0; j < columns; j++) spare[i][j] += out[j];
    }
    memcpy(out, spare[i], columns * sizeof(scalar));
  }
}

static void multiply_panel(const product* p, const slab* s, range columns, workspace* w) {
  range depth = {s->segments.first * p->segment_length + s->elements.first,
                 s->segments.count * s->elements.count};
  int64_t vectors = columns.count > 2 * LANES ? TILE_VECTORS : divide_up(columns.count, LANES);
  if (columns.count < vectors * LANES) memset(w->panel, 0, depth.count * vectors * VECTOR_BYTES);
  lookahead next = pack(p, s->matrix, depth, columns, w->panel, vectors * LANES);
  int64_t runs_per_tile = divide_up(next.count, divide_up(s->rows.count, TILE_ROWS)), run = 0;
  scalar* out = p->out + matrix_offset(p, p->out_strides, s->matrix) + columns.first;
  tile t = {NULL, w->panel,           s->segments.count, s->elements.count,
            NULL, p->out_strides.row, depth.first > 0};
  ROLLED for (int64_t row = 0; row < s->rows.count; row += TILE_ROWS) {
    ROLLED for (int64_t end = smaller(run + runs_per_tile, next.count); run < end; run++) {
      ROLLED for (int64_t at = 0; at < next.bytes; at += LINE) {
        prefetch(next.start, run * next.stride + at);
      }
    }
    t.table = table_entry(w, s, row, 0);
    t.out = out + (s->rows.first + row) * t.stride;
    int64_t rows = smaller(TILE_ROWS, s->rows.count - row);
    if (rows % 2 == 0 && columns.count == vectors * LANES) {
      run_kernel(&t, rows, vectors);
    } else {
      run_edge(&t, rows, columns.count, vectors);
    }
  }
}

static void multiply_block(void* context, int64_t index, int thread) {
  const product* p = context;
  workspace* w = prejit_pool_scratch(p->pool, thread);
  int64_t across = divide_up(p->columns, p->block_columns),
          down = divide_up(p->rows, p->block_rows);
  range columns = part(index % across * p->block_columns, p->block_columns, p->columns);
  slab s = {.matrix = index / across / down,
            .rows = part(index / across % down * p->block_rows, p->block_rows, p->rows)};
  for (int64_t segment = 0; segment < p->segments; segment += p->slab_segments) {
    s.segments = part(segment, p->slab_segments, p->segments);
    for (int64_t element = 0; element < p->segment_length; element += p->slab_length) {
      s.elements = part(element, p->slab_length, p->segment_length);
      locate(p, &s, w);
      ROLLED for (int64_t i = 0; s.rows.count % 2 && i < s.segments.count; i++) {
        *table_entry(w, &s, s.rows.count, i) = *table_entry(w, &s, 0, i);  // Kernels read pairs.
      }
      for (int64_t at = columns.first, end = at + columns.count; at < end; at += TILE_COLUMNS) {
        multiply_panel(p, &s, part(at, TILE_COLUMNS, end), w);
      }
    }
  }
}

static void multiply(product* p) {
  // Slabs decide the order of each sum, so they must not depend on the threads.
  int64_t deepest = p->shallow ? SHALLOW_DEPTH : SLAB_DEPTH;
  p->slab_length = part_size(p->segment_length, divide_up(p->segment_length, deepest), LANES);
  p->slab_segments = 1;
  if (p->segment_length <= deepest) {
    int64_t most = smaller(SLAB_SEGMENTS, deepest / p->segment_length);
    p->slab_segments = divide_up(p->segments, divide_up(p->segments, most));
  }

  // Each block of rows packs the right operand again, so threads first share out the columns.
  enum { FEWEST_ROWS = 8 * TILE_ROWS };
  int64_t panels = divide_up(p->columns, TILE_COLUMNS);
  int64_t cost = p->matrices * (p->rows + TILE_ROWS) * divide_up(p->columns, LANES) * p->segments *
                 p->segment_length / VECTORS_PER_NANOSECOND;
  int64_t threads = smaller(prejit_pool_threads(p->pool), cost / PREJIT_GRAIN);
  int64_t down = divide_up(p->rows, BLOCK_ROWS);
  int64_t across = divide_up(p->columns * smaller(p->rows, BLOCK_ROWS), BLOCK_ELEMENTS);
  if (threads > 1) {
    int64_t tasks_per_thread = p->shallow ? 1 : 4;
    int64_t wanted = smaller(panels, divide_up(tasks_per_thread * threads, p->matrices * down));
    if (across < wanted) across = wanted;
    int64_t tasks = p->matrices * across;
    if (tasks * down < threads || (tasks * down < 2 * threads && tasks * down % threads)) {
      down = smaller(divide_up(2 * threads, tasks), divide_up(p->rows, FEWEST_ROWS));
    }
  }
  p->block_rows = part_size(p->rows, down, TILE_ROWS);
  p->block_columns = part_size(p->columns, across, TILE_COLUMNS);
  int64_t blocks = divide_up(p->rows, p->block_rows) * divide_up(p->columns, p->block_columns);
  prejit_pool_run(p->pool, p->matrices * blocks, cost, multiply_block, p);
}

#endif  // PREJIT_MATMUL_TILES_H_
