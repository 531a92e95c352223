// Solves tridiagonal systems by Gaussian elimination with exchanges of rows.
#include <stdbool.h>
#include <string.h>

#include "batch.h"
#include "element.h"

// Row i is (below[i], diagonal[i], above[i]), and b is m by n. Once a row has been eliminated,
// below[i] holds what an exchange brought to the right of above[i].
typedef struct {
  int64_t m, n;
  element *below, *diagonal, *above, *b;
} equations;

// Makes below[i + 1] zero, with row i as the pivot's row or with the two exchanged.
static void eliminate(equations s, int64_t i, bool exchanged) {
  element next_above = i + 2 < s.m ? s.above[i + 1] : 0, lead = s.below[i + 1];
  s.below[i] = 0;
  if (exchanged) {
    exchange(s.diagonal + i, &lead);
    exchange(s.above + i, s.diagonal + i + 1);
    exchange(s.below + i, &next_above);
    for (int64_t j = 0; j < s.n; j++) exchange(s.b + j * s.m + i, s.b + j * s.m + i + 1);
  }
  element factor = lead == 0 ? 0 : over(lead, s.diagonal[i]);
  s.diagonal[i + 1] -= times(factor, s.above[i]);
  s.above[i + 1] = next_above - times(factor, s.below[i]);
  for (int64_t j = 0; j < s.n; j++) s.b[j * s.m + i + 1] -= times(factor, s.b[j * s.m + i]);
}

// Takes the unknowns that have been found out of row i.
static void substitute(equations s, int64_t i) {
  for (int64_t j = 0; j < s.n; j++) {
    element* x = s.b + j * s.m + i;
    if (i + 1 < s.m) x[0] -= times(s.above[i], x[1]);
    if (i + 2 < s.m) x[0] -= times(s.below[i], x[2]);
  }
}

static void divide_row(equations s, int64_t i, element pivot) {
  for (int64_t j = 0; j < s.n; j++) s.b[j * s.m + i] = over(s.b[j * s.m + i], pivot);
}

// Buffers: below, diagonal, above, b, info.
void TYPED(prejit_gtsv)(const prejit_item* item) {
  void* const* buffers = item->buffers;
  equations s = {item->batch->m, item->batch->n, buffers[0], buffers[1], buffers[2], buffers[3]};
  int32_t* first_zero = buffers[4];
  for (int64_t i = 0; i + 1 < s.m; i++) {
    eliminate(s, i, !(pivot_size(s.diagonal[i]) >= pivot_size(s.below[i + 1])));
  }
  *first_zero = 0;
  for (int64_t i = s.m - 1; i >= 0; i--) {
    if (s.diagonal[i] == 0) *first_zero = (int32_t)(i + 1);
    substitute(s, i);
    divide_row(s, i, s.diagonal[i]);
  }
}

// Row i's pivot, moved away from zero in doubling steps until dividing by it cannot overflow.
static element safe_pivot(equations s, int64_t i, real step) {
  element pivot = s.diagonal[i];
  real largest = 0;
  for (int64_t j = 0; j < s.n; j++) largest = REAL(fmax)(largest, magnitude(s.b[j * s.m + i]));
  step = REAL(copysign)(REAL(fmax)(step, REAL_MIN), real_part(pivot));
  while (pivot == 0 || (magnitude(pivot) < 1 && largest > magnitude(pivot) / REAL_MIN)) {
    pivot += step;
    step *= 2;
  }
  return pivot;
}

// The same for a matrix that may be singular, as in inverse iteration. Pivots are compared in
// proportion to their rows. Buffers: below, diagonal, above, b. Work: 3m elements.
void TYPED(prejit_perturbed_gtsv)(const prejit_item* item) {
  int64_t m = item->batch->m;
  if (!m) return;
  element* work = item->work;
  for (int band = 0; band < 3; band++)
    memcpy(work + band * m, item->buffers[band], m * sizeof *work);
  equations s = {m, item->batch->n, work, work + m, work + 2 * m, item->buffers[3]};
  s.above[m - 1] = 0;
  real row = magnitude(s.diagonal[0]) + magnitude(s.above[0]);
  real largest = REAL(fmax)(magnitude(s.diagonal[0]), magnitude(s.above[0]));
  for (int64_t i = 0; i + 1 < m; i++) {
    real lead = magnitude(s.below[i + 1]);
    real next = lead + magnitude(s.diagonal[i + 1]) + magnitude(s.above[i + 1]);
    real kept = s.diagonal[i] == 0 ? 0 : magnitude(s.diagonal[i]) / row;
    bool exchanged = lead != 0 && !(lead / next <= kept);
    eliminate(s, i, exchanged);
    row = exchanged ? magnitude(s.diagonal[i + 1]) + magnitude(s.above[i + 1]) : next;
    for (int band = 0; band < 3 && i + 2 < m; band++) {
      largest = REAL(fmax)(largest, magnitude(work[band * m + i]));
    }
  }
  largest = REAL(fmax)(largest, magnitude(s.diagonal[m - 1]));
  for (int64_t i = m - 1; i >= 0; i--) {
    substitute(s, i);
    divide_row(s, i, safe_pivot(s, i, REAL_EPSILON * largest));
  }
}
