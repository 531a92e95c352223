// Defines the function MATVEC of matmul.h, for a real `scalar`.
#include "matmul.h"
#include "simd.h"

typedef struct {
  const prejit_matmul* shape;
  const scalar* lhs;
  const stored* rhs;
  scalar* out;
  int64_t block_columns;
} matvec;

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
  const matvec* p = context;
  const prejit_matmul s = *p->shape;
  int64_t across = divide_up(s.columns, p->block_columns), matrix = index / across;
  int64_t outer = matrix / s.inner, inner = matrix % s.inner;
  range columns = part(index % across * p->block_columns, p->block_columns, s.columns);
  const scalar* lhs = p->lhs + outer * s.lhs.outer + inner * s.lhs.inner;
  const stored* rhs =
      p->rhs + outer * s.rhs.outer + inner * s.rhs.inner + columns.first * s.rhs.column;
  scalar* out = p->out + outer * s.out.outer + inner * s.out.inner + columns.first;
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
  matvec p = {.shape = shape,
              .lhs = lhs,
              .rhs = rhs,
              .out = out,
              .block_columns = part_size(shape->columns, across, COLUMN_UNIT)};
  int64_t tasks = matrices * divide_up(shape->columns, p.block_columns);
  prejit_pool_run(pool, tasks, cost, matvec_block, &p);
}
