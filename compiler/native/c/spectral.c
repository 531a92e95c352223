// Eigenvalues, singular values and Schur forms, from LAPACK.
//
// A LAPACK may hang, or end the process, on a matrix that is not finite. Such a matrix fails here
// instead, and the code that jax put after the call turns its results into NaN.
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "batch.h"
#include "element.h"
#include "lapack.h"

enum { TYPE = 2 * IS_COMPLEX + (sizeof(real) == 8), NOT_FINITE = -4 };

// Fortran takes pointers, and then the length of each string.
#define LAPACK(routine, parameters) ((void(*) parameters)prejit_lapack[routine][TYPE])
#define ONE ((size_t)1)
#if IS_COMPLEX
#define IF_COMPLEX(...) __VA_ARGS__,
#define IF_REAL(...)
#else
#define IF_COMPLEX(...)
#define IF_REAL(...) __VA_ARGS__,
#endif

typedef const char* letter;
typedef int32_t* integer;

// An item's work space, which is handed out from the front. What is left is LAPACK's `work`.
typedef struct {
  char *next, *end;
} space;

static space space_of(const prejit_item* item) {
  return (space){item->work, (char*)item->work + item->batch->work_size};
}

static void* take(space* s, int64_t count, size_t size) {
  void* start = s->next;
  s->next += (count * size + 63) / 64 * 64;
  return start;
}

static int32_t elements_left(space s) { return (int32_t)((s.end - s.next) / sizeof(element)); }

static bool all_finite(int64_t count, const element* x) {
  bool finite = true;
  for (int64_t i = 0; i < count; i++) {
    finite &= isfinite(real_part(x[i])) && isfinite(imaginary_part(x[i]));
  }
  return finite;
}

// Buffers: a, values, info. Options: jobz, uplo.
void TYPED(prejit_syevd)(const prejit_item* item) {
  letter options = item->batch->options;
  int32_t n = (int32_t)item->batch->n, *info = item->buffers[2];
  element* a = item->buffers[0];
  *info = 0;
  for (int64_t j = 0; j < n && n > 1; j++) {
    bool lower = options[1] == 'L';
    if (!all_finite(lower ? n - j : j + 1, a + j * n + (lower ? j : 0))) *info = NOT_FINITE;
  }
  if (!n || *info) return;
  space s = space_of(item);
  int32_t integer_count = 3 + 5 * n, *integers = take(&s, integer_count, sizeof(int32_t));
#if IS_COMPLEX
  int32_t real_count = 1 + 5 * n + 2 * n * n;
  real* reals = take(&s, real_count, sizeof(real));
#endif
  int32_t left = elements_left(s);
  LAPACK(PREJIT_SYEVD, (letter, letter, integer, element*, integer, real*, void*, integer,
                        IF_COMPLEX(real*, integer) integer, integer, integer, size_t, size_t))
  (options, options + 1, &n, a, &n, item->buffers[1], s.next, &left,
   IF_COMPLEX(reals, &real_count) integers, &integer_count, info, ONE, ONE);
}

static void decompose(const prejit_item* item, bool divide_and_conquer) {
  letter job = item->batch->options;
  int32_t m = (int32_t)item->batch->m, n = (int32_t)item->batch->n, *info = item->buffers[4];
  int64_t k = m < n ? m : n;
  int32_t vt_rows = *job == 'A' ? n : (int32_t)k;
  void* const* b = item->buffers;
  *info = all_finite((int64_t)m * n, b[0]) ? 0 : NOT_FINITE;
  if (!k || *info) return;
  space s = space_of(item);
  int32_t* integers = take(&s, 8 * k, sizeof(int32_t));
#if IS_COMPLEX
  real* reals = take(&s, *job == 'N' ? 7 * k : k * (3 * k + 2 * (m + n - k) + 7), sizeof(real));
#endif
  int32_t left = elements_left(s);
  if (divide_and_conquer) {
    LAPACK(PREJIT_GESDD, (letter, integer, integer, void*, integer, real*, void*, integer, void*,
                          integer, void*, integer, IF_COMPLEX(real*) integer, integer, size_t))
    (job, &m, &n, b[0], &m, b[1], b[2], &m, b[3], &vt_rows, s.next, &left,
     IF_COMPLEX(reals) integers, info, ONE);
  } else {
    LAPACK(PREJIT_GESVD,
           (letter, letter, integer, integer, void*, integer, real*, void*, integer, void*, integer,
            void*, integer, IF_COMPLEX(real*) integer, size_t, size_t))
    (job, job, &m, &n, b[0], &m, b[1], b[2], &m, b[3], &vt_rows, s.next, &left,
     IF_COMPLEX(reals) info, ONE, ONE);
  }
}

// Buffers: a, values, u, vt, info. Options: job.
void TYPED(prejit_gesdd)(const prejit_item* item) { decompose(item, true); }
void TYPED(prejit_gesvd)(const prejit_item* item) { decompose(item, false); }

#if !IS_COMPLEX
// LAPACK stores a conjugate pair of vectors as a column of real parts and one of imaginary parts.
static void unpack(int64_t n, const real* imaginary, const real* packed, complex_number* vectors) {
  for (int64_t j = 0; j < n; j++) {
    bool paired = j + 1 < n && (imaginary[j] > 0 || imaginary[j] < 0);
    for (int64_t i = j * n; i < (j + 1) * n; i++) {
      vectors[i] = from_parts(packed[i], paired ? packed[i + n] : 0);
      if (paired) vectors[i + n] = from_parts(packed[i], -packed[i + n]);
    }
    j += paired;
  }
}
#endif

// Buffers: a, values (real and imaginary parts apart, if `a` is real), left vectors, right vectors,
// info. Options: jobvl, jobvr.
void TYPED(prejit_geev)(const prejit_item* item) {
  letter jobs = item->batch->options;
  void *const *b = item->buffers, *const *vectors = b + 3 - IS_COMPLEX;
  int32_t n = (int32_t)item->batch->n, *info = vectors[2];
  int64_t size = (int64_t)n * n;
  *info = all_finite(size, b[0]) ? 0 : NOT_FINITE;
  if (!n || *info) return;
  space s = space_of(item);
  element* a = memcpy(take(&s, size, sizeof(element)), b[0], size * sizeof(element));
#if IS_COMPLEX
  real* reals = take(&s, 2 * n, sizeof(real));
  void* const* found = vectors;
#else
  void* found[2];
  for (int side = 0; side < 2; side++) found[side] = take(&s, size, sizeof(real));
#endif
  int32_t left = elements_left(s);
  LAPACK(PREJIT_GEEV,
         (letter, letter, integer, element*, integer, void*, IF_REAL(void*) void*, integer, void*,
          integer, void*, integer, IF_COMPLEX(real*) integer, size_t, size_t))
  (jobs, jobs + 1, &n, a, &n, b[1], IF_REAL(b[2]) found[0], &n, found[1], &n, s.next, &left,
   IF_COMPLEX(reals) info, ONE, ONE);
#if !IS_COMPLEX
  for (int side = 0; side < 2; side++) {
    if (!*info && jobs[side] == 'V') unpack(n, b[2], found[side], vectors[side]);
  }
#endif
}

// Buffers: a, vectors, values (as in geev), the number that were sorted, info. Options: jobvs.
void TYPED(prejit_gees)(const prejit_item* item) {
  void* const* b = item->buffers;
  int32_t n = (int32_t)item->batch->n, *sorted = b[4 - IS_COMPLEX], *info = b[5 - IS_COMPLEX];
  *sorted = 0;
  *info = n == 1 || all_finite((int64_t)n * n, b[0]) ? 0 : NOT_FINITE;
  if (!n || *info) return;
  space s = space_of(item);
#if IS_COMPLEX
  real* reals = take(&s, n, sizeof(real));
#endif
  int32_t left = elements_left(s);
  LAPACK(PREJIT_GEES,
         (letter, letter, void*, integer, void*, integer, integer, void*, IF_REAL(void*) void*,
          integer, void*, integer, IF_COMPLEX(real*) void*, integer, size_t, size_t))
  (item->batch->options, "N", NULL, &n, b[0], &n, sorted, b[2], IF_REAL(b[3]) b[1], &n, s.next,
   &left, IF_COMPLEX(reals) NULL, info, ONE, ONE);
}
