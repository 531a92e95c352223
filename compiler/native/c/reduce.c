#include "reduce.h"

typedef float scalar;
#include "simd.h"

enum {
  TASK_ELEMENTS = 16384,
  ELEMENTS_PER_NANOSECOND = 8,
  RUN = 16 * LANES,
  INFINITE = 0x7F800000
};

typedef struct {
  int64_t rows, length, rows_per_task;
  const float* input;
  float* out;
  float (*reduce_row)(const float* row, int64_t length);
} reduction;

// Sums short runs first, which keeps the rounding error near that of XLA's tree.
static float add(const float* row, int64_t length) {
  vector total = {0};
  int64_t at = 0;
  while (at + LANES <= length) {
    vector run = {0};
    ROLLED for (int64_t end = smaller(at + RUN, length); at + LANES <= end; at += LANES) {
      run += load(row + at);
    }
    total += run;
  }
  float rest = 0;
  ROLLED for (; at < length; at++) rest += row[at];
  return sum_lanes(total) + rest;
}

// Turns a float's bits into an integer of the same order, and back. NaNs lie beyond the infinities.
INLINE int32_t ordered(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

INLINE float extreme(const float* row, int64_t length, const bool is_maximum) {
  int32_t least[LANES], most[LANES];
  UNROLLED(i, LANES) least[i] = INT32_MAX, most[i] = INT32_MIN;
  ROLLED for (int64_t at = 0; at < length; at += LANES) {
    int32_t bits[LANES];  // The last vector may overlap the one before.
    memcpy(bits, row + smaller(at, length - LANES), sizeof bits);
    UNROLLED(i, LANES) {
      int32_t key = ordered(bits[i]);
      least[i] = key < least[i] ? key : least[i];
      most[i] = key > most[i] ? key : most[i];
    }
  }
  int32_t low = INT32_MAX, high = INT32_MIN;
  UNROLLED(i, LANES) {
    low = least[i] < low ? least[i] : low;
    high = most[i] > high ? most[i] : high;
  }
  if (high > INFINITE || low < ~INFINITE) return __builtin_nanf("");
  int32_t bits = ordered(is_maximum ? high : low);
  if (!(bits & INFINITE)) bits &= INT32_MIN;  // XLA flushes a subnormal number to zero.
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float maximum(const float* row, int64_t length) { return extreme(row, length, true); }

static float minimum(const float* row, int64_t length) { return extreme(row, length, false); }

static void reduce_rows(void* context, int64_t index, int thread) {
  (void)thread;
  const reduction r = *(const reduction*)context;
  int64_t first = index * r.rows_per_task, end = smaller(first + r.rows_per_task, r.rows);
  ROLLED for (int64_t i = first; i < end; i++) r.out[i] =
      r.reduce_row(r.input + i * r.length, r.length);
}

static void reduce(prejit_pool* pool, reduction r) {
  r.rows_per_task = divide_up(TASK_ELEMENTS, r.length);
  int64_t cost = r.rows * r.length / ELEMENTS_PER_NANOSECOND;
  prejit_pool_run(pool, divide_up(r.rows, r.rows_per_task), cost, reduce_rows, &r);
}

void prejit_reduce_add(prejit_pool* pool, int64_t rows, int64_t length, const void* input,
                       void* out) {
  reduce(pool, (reduction){rows, length, 0, input, out, add});
}

void prejit_reduce_maximum(prejit_pool* pool, int64_t rows, int64_t length, const void* input,
                           void* out) {
  reduce(pool, (reduction){rows, length, 0, input, out, maximum});
}

void prejit_reduce_minimum(prejit_pool* pool, int64_t rows, int64_t length, const void* input,
                           void* out) {
  reduce(pool, (reduction){rows, length, 0, input, out, minimum});
}
