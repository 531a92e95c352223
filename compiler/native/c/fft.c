// Stockham's algorithm, which needs no reordering, and Bluestein's for large prime factors.
//
// Real and imaginary parts are kept in separate arrays, and several lines are interleaved, so the
// innermost loop is always over contiguous numbers. Exchanging the two arrays inverts a transform.
#include "fft.h"

#include <stdbool.h>

#include "element.h"

#define PI 3.14159265358979323846
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

enum { LARGEST_UNROLLED = 5 };

typedef struct {
  real *re, *im;
} array;

typedef struct {
  real re, im;
} number;

static array array_at(real* start, int64_t size) { return (array){start, start + size}; }
static array exchanged(array x) { return (array){x.im, x.re}; }
INLINE number get(array x, int64_t i) { return (number){x.re[i], x.im[i]}; }
INLINE void put(array x, int64_t i, number z) { x.re[i] = z.re, x.im[i] = z.im; }
INLINE number plus(number a, number b) { return (number){a.re + b.re, a.im + b.im}; }
INLINE number minus(number a, number b) { return (number){a.re - b.re, a.im - b.im}; }
INLINE number scaled(number a, real by) { return (number){a.re * by, a.im * by}; }
INLINE number mirrored(number a) { return (number){a.re, -a.im}; }
INLINE number times_i(number a) { return (number){-a.im, a.re}; }

INLINE number product(number a, number b) {
  return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// exp(-2 pi i k / n), which is exact at each quarter of a turn.
static number root(int64_t k, int64_t n) {
  int64_t quarters = (4 * k + n / 2) / n;
  double angle = PI / 2 * (double)(4 * k - quarters * n) / (double)n;
  number z = {(real)cos(angle), (real)-sin(angle)};
  for (; quarters; quarters--) z = (number){z.im, -z.re};
  return z;
}

// The transform of `radix` numbers. `roots` has the powers of the radix's root of unity.
INLINE void butterfly(int radix, const number* roots, const number* x, number* y) {
  if (radix == 2) {
    y[0] = plus(x[0], x[1]), y[1] = minus(x[0], x[1]);
  } else if (radix == 4) {
    number a = plus(x[0], x[2]), b = minus(x[0], x[2]);
    number c = plus(x[1], x[3]), d = times_i(minus(x[1], x[3]));
    y[0] = plus(a, c), y[1] = minus(b, d), y[2] = minus(a, c), y[3] = plus(b, d);
  } else {
    y[0] = x[0];
    for (int j = 1; j < radix; j++) y[0] = plus(y[0], x[j]);
    for (int k = 1; k <= radix / 2; k++) {
      number even = x[0], odd = {0, 0};
      for (int j = 1, power = k; j <= radix / 2; j++) {
        even = plus(even, scaled(plus(x[j], x[radix - j]), roots[power].re));
        odd = plus(odd, scaled(minus(x[j], x[radix - j]), roots[power].im));
        power += power + k < radix ? k : k - radix;
      }
      y[k] = plus(even, times_i(odd)), y[radix - k] = minus(even, times_i(odd));
    }
  }
}

// Turns `width` interleaved transforms of length radix * m into radix * width of length m.
// `twiddles` has the powers of the root of unity of order radix * m * step.
INLINE void pass(int radix, int64_t m, int64_t width, array twiddles, int64_t step, array from,
                 array to) {
  number roots[LARGEST_UNROLLED], turns[LARGEST_UNROLLED];
  for (int k = 0; k < radix; k++) roots[k] = get(twiddles, k * m * step);
  for (int64_t p = 0; p < m; p++) {
    for (int k = 1; k < radix; k++) turns[k] = get(twiddles, k * p * step);
    INDEPENDENT for (int64_t q = 0; q < width; q++) {
      number x[LARGEST_UNROLLED], y[LARGEST_UNROLLED];
      for (int j = 0; j < radix; j++) x[j] = get(from, (j * m + p) * width + q);
      butterfly(radix, roots, x, y);
      put(to, p * radix * width + q, y[0]);
      for (int k = 1; k < radix; k++) put(to, (p * radix + k) * width + q, product(y[k], turns[k]));
    }
  }
}

// The same for any odd radix. The butterfly's sums are made in `to`.
static void odd_pass(int radix, int64_t m, int64_t width, array twiddles, int64_t step, array from,
                     array to) {
  for (int64_t p = 0; p < m; p++) {
    int64_t x = p * width, y = p * radix * width;
    INDEPENDENT for (int64_t q = 0; q < width; q++) put(to, y + q, get(from, x + q));
    for (int j = 1; j < radix; j++) {
      INDEPENDENT for (int64_t q = 0; q < width; q++) {
        put(to, y + q, plus(get(to, y + q), get(from, x + j * m * width + q)));
      }
    }
    for (int k = 1; k <= radix / 2; k++) {
      int64_t even = y + k * width, odd = y + (radix - k) * width;
      INDEPENDENT for (int64_t q = 0; q < width; q++) {
        put(to, even + q, get(from, x + q)), put(to, odd + q, (number){0, 0});
      }
      for (int j = 1; j <= radix / 2; j++) {
        number w = get(twiddles, j * k % radix * m * step);
        INDEPENDENT for (int64_t q = 0; q < width; q++) {
          number a = get(from, x + j * m * width + q),
                 b = get(from, x + (radix - j) * m * width + q);
          put(to, even + q, plus(get(to, even + q), scaled(plus(a, b), w.re)));
          put(to, odd + q, plus(get(to, odd + q), scaled(minus(a, b), w.im)));
        }
      }
      number up = get(twiddles, k * p * step), down = get(twiddles, (radix - k) * p * step);
      INDEPENDENT for (int64_t q = 0; q < width; q++) {
        number a = get(to, even + q), b = times_i(get(to, odd + q));
        put(to, even + q, product(plus(a, b), up)), put(to, odd + q, product(minus(a, b), down));
      }
    }
  }
}

// Transforms *data, with the help of *spare. The two may change places.
static void transform(int64_t n, int64_t lanes, array twiddles, array* data, array* spare) {
  for (int64_t step = 1; n > 1;) {
    int radix = n % 4 ? 2 : 4;
    while (n % radix) radix++;
    n /= radix;
    array from = *data, to = *spare;
    switch (radix) {  // Each common radix gets unrolled code.
      case 2:
        pass(2, n, step * lanes, twiddles, step, from, to);
        break;
      case 3:
        pass(3, n, step * lanes, twiddles, step, from, to);
        break;
      case 4:
        pass(4, n, step * lanes, twiddles, step, from, to);
        break;
      case 5:
        pass(5, n, step * lanes, twiddles, step, from, to);
        break;
      default:
        odd_pass(radix, n, step * lanes, twiddles, step, from, to);
    }
    *data = to, *spare = from;
    step *= radix;
  }
}

typedef struct {
  const prejit_fft_plan* plan;
  const real* input;
  real *output, *work;
  array twiddles;
  array halves;  // The powers of the root of unity of order `length`, if `points` is half of it.
  array chirp, filter;  // Bluestein's: exp(-pi i k^2 / points), and the transform of its conjugate.
} job;

static void fill_tables(const job* j) {
  int64_t n = j->plan->points, padded = j->plan->padded;
  for (int64_t k = 0; k < padded; k++) put(j->twiddles, k, root(k, padded));
  for (int64_t k = 0; k < n && n < j->plan->length; k++) put(j->halves, k, root(k, 2 * n));
  if (padded == n) return;
  array data = array_at(j->work, padded), spare = array_at(j->work + 2 * padded, padded);
  for (int64_t k = 0; k < padded; k++) put(data, k, (number){0, 0});
  for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k + 1) % (2 * n), k++) {
    number z = root(square, 2 * n);
    put(j->chirp, k, z);
    put(data, k, mirrored(z));
    put(data, (padded - k) % padded, mirrored(z));
  }
  transform(padded, 1, j->twiddles, &data, &spare);
  for (int64_t k = 0; k < padded; k++) put(j->filter, k, scaled(get(data, k), 1 / (real)padded));
}

static void multiply(int64_t n, int64_t lanes, array factors, array data) {
  for (int64_t k = 0; k < n; k++) {
    number factor = get(factors, k);
    for (int64_t i = k * lanes; i < (k + 1) * lanes; i++)
      put(data, i, product(get(data, i), factor));
  }
}

// A transform of any length is a convolution with a chirp, which may be padded.
static void bluestein(const job* j, int64_t lanes, array* data, array* spare) {
  int64_t n = j->plan->points, padded = j->plan->padded;
  multiply(n, lanes, j->chirp, *data);
  for (int64_t i = n * lanes; i < padded * lanes; i++) put(*data, i, (number){0, 0});
  transform(padded, lanes, j->twiddles, data, spare);
  multiply(padded, lanes, j->filter, *data);
  *data = exchanged(*data);
  transform(padded, lanes, j->twiddles, data, spare);
  *data = exchanged(*data);
  multiply(n, lanes, j->chirp, *data);
}

// Where a line starts, in an array whose lines hold `length` elements.
static int64_t start_of(const prejit_fft_plan* plan, int64_t line, int64_t length) {
  return line / plan->inner * length * plan->inner + line % plan->inner;
}

static void read_line(const job* j, int64_t line, array to, int64_t lane, int64_t lanes) {
  int64_t n = j->plan->length, inner = j->plan->inner;
  if (j->plan->kind == PREJIT_RFFT) {
    const real* x = j->input + start_of(j->plan, line, n);
    for (int64_t k = 0; k < n; k++) put(to, k * lanes + lane, (number){x[k * inner], 0});
    return;
  }
  int64_t stored = j->plan->kind == PREJIT_IRFFT ? n / 2 + 1 : n;
  const number* z = (const number*)j->input + start_of(j->plan, line, stored);
  for (int64_t k = 0; k < stored; k++) put(to, k * lanes + lane, z[k * inner]);
  if (j->plan->kind != PREJIT_IRFFT) return;
  for (int64_t k = stored; k < n; k++) {
    put(to, k * lanes + lane, mirrored(z[(n - k) * inner]));
  }
  to.im[lane] = 0;
}

static void write_line(const job* j, int64_t line, array from, int64_t lane, int64_t lanes) {
  int64_t n = j->plan->length, inner = j->plan->inner;
  if (j->plan->kind == PREJIT_IRFFT) {
    real *x = j->output + start_of(j->plan, line, n), by = 1 / (real)n;
    for (int64_t k = 0; k < n; k++) x[k * inner] = from.re[k * lanes + lane] * by;
    return;
  }
  int64_t stored = j->plan->kind == PREJIT_RFFT ? n / 2 + 1 : n;
  real by = j->plan->kind == PREJIT_IFFT ? 1 / (real)n : 1;
  number* z = (number*)j->output + start_of(j->plan, line, stored);
  for (int64_t k = 0; k < stored; k++) z[k * inner] = scaled(get(from, k * lanes + lane), by);
  if (j->plan->kind == PREJIT_RFFT) z[0].im = 0;
}

// A real line of even length is transformed as half as many complex numbers. The transforms of its
// even and odd elements are the parts of the result that are symmetric and antisymmetric.
static void read_halved(const job* j, int64_t line, array to, int64_t lane, int64_t lanes) {
  int64_t n = j->plan->points;
  if (j->plan->kind == PREJIT_RFFT) {
    const number* x = (const number*)j->input + line * n;
    for (int64_t k = 0; k < n; k++) put(to, k * lanes + lane, x[k]);
    return;
  }
  const number* z = (const number*)j->input + line * (n + 1);
  put(to, lane, (number){z[0].re + z[n].re, z[0].re - z[n].re});
  for (int64_t k = 1; k < n; k++) {
    number a = z[k], b = mirrored(z[n - k]), turn = mirrored(get(j->halves, k));
    put(to, k * lanes + lane, plus(plus(a, b), times_i(product(minus(a, b), turn))));
  }
}

static void write_halved(const job* j, int64_t line, array from, int64_t lane, int64_t lanes) {
  int64_t n = j->plan->points;
  if (j->plan->kind == PREJIT_IRFFT) {
    number* x = (number*)j->output + line * n;
    for (int64_t k = 0; k < n; k++) x[k] = scaled(get(from, k * lanes + lane), 1 / (real)(2 * n));
    return;
  }
  number *z = (number*)j->output + line * (n + 1), first = get(from, lane);
  z[0] = (number){first.re + first.im, 0};
  z[n] = (number){first.re - first.im, 0};
  for (int64_t k = 1; k < n; k++) {
    number a = scaled(get(from, k * lanes + lane), 0.5);
    number b = scaled(mirrored(get(from, (n - k) * lanes + lane)), 0.5);
    z[k] = minus(plus(a, b), times_i(product(minus(a, b), get(j->halves, k))));
  }
}

static void transform_lines(void* context, int64_t index, int thread) {
  const job* j = context;
  const prejit_fft_plan* plan = j->plan;
  int64_t first = index * plan->lanes, lanes = plan->outer * plan->inner - first;
  if (lanes > plan->lanes) lanes = plan->lanes;
  int64_t size = plan->padded * plan->lanes;
  real* work = j->work + thread * 4 * size;
  array data = array_at(work, size), spare = array_at(work + 2 * size, size);
  bool inverse = plan->kind == PREJIT_IFFT || plan->kind == PREJIT_IRFFT;
  bool halved = plan->points < plan->length;
  for (int64_t lane = 0; lane < lanes; lane++) {
    (halved ? read_halved : read_line)(j, first + lane, data, lane, lanes);
  }
  if (inverse) data = exchanged(data);
  if (plan->padded == plan->points) {
    transform(plan->points, lanes, j->twiddles, &data, &spare);
  } else {
    bluestein(j, lanes, &data, &spare);
  }
  if (inverse) data = exchanged(data);
  for (int64_t lane = 0; lane < lanes; lane++) {
    (halved ? write_halved : write_line)(j, first + lane, data, lane, lanes);
  }
}

void TYPED(prejit_fft)(prejit_pool* pool, const prejit_fft_plan* plan, const void* input,
                       void* output, void* tables, void* work) {
  int64_t lines = plan->outer * plan->inner, padded = plan->padded;
  real* table = tables;
  job j = {plan, input, output, work, .twiddles = array_at(table, padded)};
  real* next = table + 2 * padded;
  if (plan->points < plan->length) j.halves = array_at(next, plan->points), next += plan->length;
  if (padded != plan->points) {
    j.filter = array_at(next, padded);
    j.chirp = array_at(next + 2 * padded, plan->points);
  }
  if (table[0] == 0) fill_tables(&j);  // The first twiddle is 1.
  prejit_pool_run(pool, (lines + plan->lanes - 1) / plan->lanes, lines * padded * 6,
                  transform_lines, &j);
}
