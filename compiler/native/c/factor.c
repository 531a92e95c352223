// Cholesky and LU factorization and triangular solves, with the results of LAPACK's routines.
// Each halves its matrix until the pieces are small, so that most of the work is in one product.
#include <stdbool.h>
#include <string.h>

#include "batch.h"
#include "vectors.h"

// A matrix with any strides. Transposing it moves nothing.
typedef struct {
  element* data;
  int64_t down, across;
  bool conjugated;  // As read. No conjugated matrix is written.
} matrix;

static matrix by_columns(element* data, int64_t rows) { return (matrix){data, 1, rows, false}; }
static matrix transposed(matrix a) { return (matrix){a.data, a.across, a.down, a.conjugated}; }
static matrix adjoint(matrix a) { return (matrix){a.data, a.across, a.down, !a.conjugated}; }
static element* at(matrix a, int64_t i, int64_t j) { return a.data + i * a.down + j * a.across; }

static element get(matrix a, int64_t i, int64_t j) {
  return a.conjugated ? conjugate(*at(a, i, j)) : *at(a, i, j);
}

// The part of `a` whose first element is (i, j).
static matrix from(matrix a, int64_t i, int64_t j) {
  a.data = at(a, i, j);
  return a;
}

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));

enum {
  ROWS = 2 * VECTOR_BYTES / sizeof(element),  // A tile of the product stays in registers.
  COLUMNS = IS_COMPLEX ? 2 : 4,
  DEPTH = 128,
  SMALL = 32,  // Matrices up to this size are not halved.
};

// About half of n, in whole tiles.
static int64_t half(int64_t n) { return (n / 2 + 15) / 16 * 16; }

typedef struct {
  int64_t m, n, k;
  matrix a, b, c;
  bool lower;  // Whether to leave all that is above the diagonal of c alone.
} product;

// tile = the packed rows of a * the first `columns` of b.
static void multiply_tile(int64_t depth, element rows[DEPTH][ROWS], matrix b, int64_t columns,
                          element tile[COLUMNS][ROWS]) {
  enum { PARTS = 1 + IS_COMPLEX };
  vector sums[PARTS][COLUMNS][2] = {0};
  const real* column[COLUMNS];
  for (int j = 0; j < COLUMNS; j++) column[j] = (const real*)at(b, 0, lesser(j, columns - 1));
  for (int64_t p = 0; p < depth; p++) {
    vector top, bottom;
    memcpy(&top, rows[p], sizeof top);
    memcpy(&bottom, rows[p] + ROWS / 2, sizeof bottom);
#pragma GCC unroll 4
    for (int j = 0; j < COLUMNS; j++) {
#pragma GCC unroll 2
      for (int part = 0; part < PARTS; part++) {
        real factor = column[j][p * b.down * PARTS + part];
        sums[part][j][0] += top * factor;
        sums[part][j][1] += bottom * factor;
      }
    }
  }
  memcpy(tile, sums[0], sizeof sums[0]);
#if IS_COMPLEX
  element turned[COLUMNS][ROWS];  // The products with the imaginary parts of b.
  memcpy(turned, sums[1], sizeof turned);
  for (int j = 0; j < COLUMNS; j++) {
    for (int i = 0; i < ROWS; i++) {
      element x = from_parts(-imaginary_part(turned[j][i]), real_part(turned[j][i]));
      tile[j][i] += b.conjugated ? -x : x;
    }
  }
#endif
}

static void subtract_from_rows(void* context, int64_t index, int thread) {
  (void)thread;
  const product p = *(const product*)context;
  int64_t top = index * ROWS, height = lesser(ROWS, p.m - top);
  int64_t width = p.lower ? lesser(p.n, top + height) : p.n;
  element rows[DEPTH][ROWS], tile[COLUMNS][ROWS];
  for (int64_t first = 0; first < p.k; first += DEPTH) {
    int64_t depth = lesser(DEPTH, p.k - first);
    for (int64_t d = 0; d < depth; d++) {
      if (height == ROWS && p.a.down == 1 && !p.a.conjugated) {
        memcpy(rows[d], at(p.a, top, first + d), sizeof rows[d]);
      } else {
        for (int i = 0; i < ROWS; i++) rows[d][i] = i < height ? get(p.a, top + i, first + d) : 0;
      }
    }
    for (int64_t left = 0; left < width; left += COLUMNS) {
      int64_t columns = lesser(COLUMNS, width - left);
      multiply_tile(depth, rows, from(p.b, first, left), columns, tile);
      for (int64_t j = 0; j < columns; j++) {
        int64_t skipped = p.lower && left + j > top ? left + j - top : 0;
        element* c = at(p.c, top, left + j);
        if (height == ROWS && !skipped && p.c.down == 1) {
          for (int i = 0; i < ROWS; i++) c[i] -= tile[j][i];
        } else {
          for (int64_t i = skipped; i < height; i++) c[i * p.c.down] -= tile[j][i];
        }
      }
    }
  }
}

// c -= a b, where a is m by k and b is k by n.
static void subtract_product(prejit_pool* pool, product p) {
  if (p.c.down != 1 && !p.lower) {
    p = (product){p.n, p.m, p.k, transposed(p.b), transposed(p.a), transposed(p.c), false};
  }
  int64_t count = (p.m + ROWS - 1) / ROWS;
  if (pool) {
    prejit_pool_run(pool, count, p.m * p.n * p.k / ROWS / 2, subtract_from_rows, &p);
  } else {
    for (int64_t i = 0; i < count; i++) subtract_from_rows(&p, i, 0);
  }
}

typedef struct {
  matrix a;
  bool lower, unit;
} triangle;

// Solves for one contiguous column, reading the triangle in the order that it is stored in.
static void solve_column(int64_t n, triangle t, element* x) {
  for (int64_t step = 0; step < n; step++) {
    int64_t i = t.lower ? step : n - 1 - step;
    if (t.a.down != 1) {
      x[i] -= inner_product(step, at(t.a, i, t.lower ? 0 : i + 1), x + (t.lower ? 0 : i + 1));
    }
    if (!t.unit) x[i] = over(x[i], get(t.a, i, i));
    if (t.a.down == 1) {
      int64_t rest = t.lower ? i + 1 : 0;
      subtract_multiple(n - 1 - step, x[i], at(t.a, rest, i), x + rest);
    }
  }
}

// Solves a small system for ROWS columns at a time, one in each lane.
static void solve_small(int64_t n, int64_t columns, triangle t, matrix b) {
  element x[SMALL][ROWS];
  for (int64_t left = 0; left < columns; left += ROWS) {
    int64_t width = lesser(ROWS, columns - left);
    for (int64_t step = 0; step < n; step++) {
      int64_t i = t.lower ? step : n - 1 - step;
      element row[ROWS];
      for (int j = 0; j < ROWS; j++) row[j] = *at(b, i, left + lesser(j, width - 1));
      for (int64_t done = 0; done < step; done++) {
        subtract_multiple(ROWS, get(t.a, i, t.lower ? done : n - 1 - done), x[done], row);
      }
      if (!t.unit) scale(ROWS, over(1, get(t.a, i, i)), row);
      memcpy(x[step], row, sizeof row);
      for (int64_t j = 0; j < width; j++) *at(b, i, left + j) = row[j];
    }
  }
}

// b = inverse(t) b, where t is n by n.
static void solve(prejit_pool* pool, int64_t n, int64_t columns, triangle t, matrix b) {
  // solve_column() conjugates a triangle that is stored by rows, and no other.
  bool readable = !IS_COMPLEX || t.a.conjugated == (t.a.down != 1);
  if (columns < 4 && b.down == 1 && readable) {
    for (int64_t j = 0; j < columns; j++) solve_column(n, t, at(b, 0, j));
  } else if (n <= SMALL) {
    solve_small(n, columns, t, b);
  } else {
    int64_t size = half(n), first = t.lower ? 0 : n - size, second = t.lower ? size : 0;
    matrix solved = from(b, first, 0), rest = from(b, second, 0);
    solve(pool, size, columns, (triangle){from(t.a, first, first), t.lower, t.unit}, solved);
    subtract_product(
        pool, (product){n - size, columns, size, from(t.a, second, first), solved, rest, false});
    solve(pool, n - size, columns, (triangle){from(t.a, second, second), t.lower, t.unit}, rest);
  }
}

// Buffers: a, b. Options: side, uplo, trans, diag.
void TYPED(prejit_trsm)(const prejit_item* item) {
  const prejit_batch* call = item->batch;
  bool left = call->options[0] == 'L';
  int64_t n = left ? call->m : call->n;
  triangle t = {by_columns(item->buffers[0], n), call->options[1] == 'L', call->options[3] == 'U'};
  matrix b = by_columns(item->buffers[1], call->m);
  t.a.conjugated = call->options[2] == 'C';
  // x a = b is the transpose of a system with the triangle on the left.
  if ((call->options[2] != 'N') == left) t = (triangle){transposed(t.a), !t.lower, t.unit};
  solve(item->pool, n, left ? call->n : call->m, t, left ? b : transposed(b));
}

// Returns 0, or the order of the first leading minor that is not positive.
static int64_t cholesky(prejit_pool* pool, int64_t n, matrix a) {
  if (n <= SMALL) {
    for (int64_t j = 0; j < n; j++) {
      element* column = at(a, j, j);
      for (int64_t k = 0; k < j; k++) {
        subtract_multiple(n - j, conjugate(*at(a, j, k)), at(a, j, k), column);
      }
      if (real_part(*column) <= 0) return j + 1;  // A NaN spreads, as it does in OpenBLAS.
      real root = REAL(sqrt)(real_part(*column));
      *column = root;
      scale(n - j - 1, 1 / root, column + 1);
    }
    return 0;
  }
  int64_t size = half(n), rest = n - size, failed = cholesky(pool, size, a);
  if (failed) return failed;
  matrix below = from(a, size, 0), corner = from(a, size, size);
  solve(pool, size, rest, (triangle){transposed(adjoint(a)), true, false}, transposed(below));
  subtract_product(pool, (product){rest, rest, size, below, adjoint(below), corner, true});
  failed = cholesky(pool, rest, corner);
  return failed ? size + failed : 0;
}

// Buffers: a, info. It reads and writes the lower triangle.
void TYPED(prejit_potrf)(const prejit_item* item) {
  int64_t n = item->batch->n;
  *(int32_t*)item->buffers[1] = (int32_t)cholesky(item->pool, n, by_columns(item->buffers[0], n));
}

// Exchanges each row from `first` up to `end` with its pivot's row. Pivots count from 1.
static void exchange_rows(matrix a, int64_t columns, const int32_t* pivots, int64_t first,
                          int64_t end) {
  for (int64_t j = 0; j < columns; j++) {
    for (int64_t i = first; i < end; i++) exchange(at(a, i, j), at(a, pivots[i] - 1, j));
  }
}

static void lu_by_columns(int64_t m, int64_t n, matrix a, int32_t* pivots) {
  for (int64_t j = 0; j < lesser(m, n); j++) {
    element* column = at(a, 0, j);
    int64_t best = j;
    real largest = pivot_size(column[j]);
    for (int64_t i = j + 1; i < m; i++) {
      if (pivot_size(column[i]) > largest) best = i, largest = pivot_size(column[i]);
    }
    pivots[j] = (int32_t)(best + 1);
    exchange_rows(a, n, pivots, j, j + 1);
    if (largest != 0) scale(m - j - 1, over(1, column[j]), column + j + 1);
    for (int64_t k = j + 1; k < n; k++) {
      subtract_multiple(m - j - 1, *at(a, j, k), column + j + 1, at(a, j, k) + 1);
    }
  }
}

static void lu(prejit_pool* pool, int64_t m, int64_t n, matrix a, int32_t* pivots) {
  int64_t steps = lesser(m, n);
  if (steps <= 16) {
    lu_by_columns(m, n, a, pivots);
    return;
  }
  int64_t size = half(steps);
  matrix right = from(a, 0, size), corner = from(a, size, size);
  lu(pool, m, size, a, pivots);
  exchange_rows(right, n - size, pivots, 0, size);
  solve(pool, size, n - size, (triangle){a, true, true}, right);
  subtract_product(pool,
                   (product){m - size, n - size, size, from(a, size, 0), right, corner, false});
  lu(pool, m - size, n - size, corner, pivots + size);
  for (int64_t i = size; i < steps; i++) pivots[i] += (int32_t)size;
  exchange_rows(a, size, pivots, size, steps);
}

// Buffers: a, pivots, info.
void TYPED(prejit_getrf)(const prejit_item* item) {
  int64_t m = item->batch->m, n = item->batch->n;
  matrix a = by_columns(item->buffers[0], m);
  lu(item->pool, m, n, a, item->buffers[1]);
  int32_t* first_zero = item->buffers[2];
  *first_zero = 0;
  for (int64_t i = lesser(m, n); i-- > 0;) {
    if (*at(a, i, i) == 0) *first_zero = (int32_t)(i + 1);
  }
}
