// Defines the functions MATMUL and MATVEC of matmul.h, for a real `scalar`.
#include "matmul.h"
#include "matmul_copies.h"

static void locate(const product* p, const slab* s, workspace* w) {
  const prejit_matmul* shape = p->shape;
  prejit_strides strides = shape->lhs;
  const scalar* first = (const scalar*)p->lhs + matrix_offset(p, strides, s->matrix) +
                        s->rows.first * strides.row + s->elements.first * strides.column;
  if (strides.column != 1) {
    view rows = {first, false, s->rows.count, s->elements.count, strides.row, strides.column};
    first = w->copies;
    strides.row = divide_up(s->elements.count, LANES) * LANES;
    copy_matrix(rows, w->copies, strides.row);
  }
  ROLLED for (int64_t i = 0; i < s->rows.count; i++) w->table[i] = first + i * strides.row;
}

static lookahead pack(const product* p, int64_t matrix, range depth, range columns, scalar* panel,
                      int64_t width) {
  const prejit_matmul* shape = p->shape;
  prejit_strides strides = shape->rhs;
  const stored* first = (const stored*)p->rhs + matrix_offset(p, strides, matrix) +
                        depth.first * strides.row + columns.first * strides.column;
  view from = {first, true, depth.count, columns.count, strides.row, strides.column};
  return pack_panel(from, columns.first + columns.count == p->columns, panel, width);
}

void MATMUL(prejit_pool* pool, const prejit_matmul* shape, const void* lhs, const void* rhs,
            void* out) {
  // With few rows, a large right operand takes about as long to fetch as to multiply by.
  bool shallow = shape->rows <= 64 && shape->rhs.column == 1 && shape->columns >= 256 &&
                 shape->depth * shape->columns >= 128 << 10;
  multiply(&(product){.pool = pool,
                      .shallow = shallow,
                      .shape = shape,
                      .lhs = lhs,
                      .rhs = rhs,
                      .out = out,
                      .matrices = shape->outer * shape->inner,
                      .rows = shape->rows,
                      .columns = shape->columns,
                      .segments = 1,
                      .segment_length = shape->depth,
                      .inner = shape->inner,
                      .out_strides = shape->out});
}

// Matrix-vector products read `rhs` once, in place, as STREAMS runs of memory side by side. While
// they read those, they prefetch the next STREAMS.
enum { STREAMS = 8 };

// out += the sum of x[i] * row i, for `count` rows.
INLINE void add_rows(const int count, const scalar* x, const stored* rows, int64_t stride,
                     int64_t length, scalar* restrict out) {
  int64_t j = 0;
  ROLLED for (; j + LANES <= length; j += LANES) {
    vector sum = {0};
    UNROLLED(i, count) {
      prefetch(rows + i * stride + j, STREAMS * stride * sizeof(stored));
      sum += x[i] * load_stored(rows + i * stride + j);
    }
    store(out + j, load(out + j) + sum);
  }
  ROLLED for (; j < length; j++) {
    scalar sum = 0;
    ROLLED for (int i = 0; i < count; i++) sum += x[i] * widen(rows[i * stride + j]);
    out[j] += sum;
  }
}

// out[i] = the dot product of x and column i, for `count` columns.
INLINE void dot_columns(const int count, const scalar* x, const stored* columns, int64_t stride,
                        int64_t length, scalar* restrict out) {
  vector sums[STREAMS];
  UNROLLED(i, count) sums[i] = (vector){0};
  int64_t k = 0;
  ROLLED for (; k + LANES <= length; k += LANES) {
    UNROLLED(i, count) {
      prefetch(columns + i * stride + k, STREAMS * stride * sizeof(stored));
      sums[i] += load(x + k) * load_stored(columns + i * stride + k);
    }
  }
  UNROLLED(i, count) out[i] = sum_lanes(sums[i]);
  ROLLED for (; k < length; k++) {
    ROLLED for (int i = 0; i < count; i++) out[i] += x[k] * widen(columns[i * stride + k]);
  }
}

static void matvec_block(void* context, int64_t index, int thread) {
  (void)thread;
  const product* p = context;
  const prejit_matmul s = *(const prejit_matmul*)p->shape;
  int64_t across = divide_up(s.columns, p->block_columns), matrix = index / across;
  range columns = part(index % across * p->block_columns, p->block_columns, s.columns);
  const scalar* lhs = (const scalar*)p->lhs + matrix_offset(p, s.lhs, matrix);
  const stored* rhs =
      (const stored*)p->rhs + matrix_offset(p, s.rhs, matrix) + columns.first * s.rhs.column;
  scalar* out = p->out + matrix_offset(p, s.out, matrix) + columns.first;
  bool by_rows = s.rhs.column == 1;
  ROLLED for (int64_t i = 0; by_rows && i < s.rows; i++) {
    memset(out + i * s.out.row, 0, columns.count * sizeof(scalar));
  }
  ROLLED for (int64_t at = 0, end = by_rows ? s.depth : columns.count; at < end;) {
    bool all = at + STREAMS <= end;
    ROLLED for (int64_t i = 0; i < s.rows; i++) {
      const scalar* x = lhs + i * s.lhs.row;
      scalar* y = out + i * s.out.row;
      if (by_rows && all) {
        add_rows(STREAMS, x + at, rhs + at * s.rhs.row, s.rhs.row, columns.count, y);
      } else if (by_rows) {
        add_rows(1, x + at, rhs + at * s.rhs.row, s.rhs.row, columns.count, y);
      } else if (all) {
        dot_columns(STREAMS, x, rhs + at * s.rhs.column, s.rhs.column, s.depth, y + at);
      } else {
        dot_columns(1, x, rhs + at * s.rhs.column, s.rhs.column, s.depth, y + at);
      }
    }
    at += all ? STREAMS : 1;
  }
}

void MATVEC(prejit_pool* pool, const prejit_matmul* shape, const void* lhs, const void* rhs,
            void* out) {
  enum { MOST_COLUMNS = 4096, COLUMN_UNIT = 32, BYTES_PER_NANOSECOND = 16 };
  int64_t matrices = shape->outer * shape->inner;
  int64_t cost = matrices * shape->depth * shape->columns * sizeof(stored) / BYTES_PER_NANOSECOND;
  // Long runs of memory read fastest, so there are no more tasks than the threads need.
  int64_t shares = divide_up(smaller(prejit_pool_threads(pool), cost / PREJIT_GRAIN + 1), matrices);
  int64_t across = divide_up(shape->columns, MOST_COLUMNS * shares) * shares;
  product p = {.shape = shape,
               .lhs = lhs,
               .rhs = rhs,
               .out = out,
               .inner = shape->inner,
               .block_columns = part_size(shape->columns, across, COLUMN_UNIT)};
  int64_t tasks = matrices * divide_up(shape->columns, p.block_columns);
  prejit_pool_run(pool, tasks, cost, matvec_block, &p);
}
