// Runs a routine on each item of a batch, which is how jax's custom calls work on a CPU.
#ifndef PREJIT_BATCH_H_
#define PREJIT_BATCH_H_

#include <stdint.h>

#include "pool.h"

enum { PREJIT_MOST_BUFFERS = 6 };

typedef struct prejit_batch prejit_batch;

// One item's share of a batch.
typedef struct {
  const prejit_batch* batch;
  // The arguments that are only read, and then the results. A result that takes an argument's place
  // starts with that argument's values. Matrices are stored by columns.
  void* buffers[PREJIT_MOST_BUFFERS];
  void* work;
  prejit_pool* pool;  // For the routine's own use. NULL if the batch is using it.
} prejit_item;

typedef void prejit_routine(const prejit_item* item);

struct prejit_batch {
  prejit_routine* routine;
  int64_t count;
  int64_t cost;       // Of one item.
  int64_t m, n, k;    // Sizes, named as LAPACK names them.
  char options[5];    // LAPACK's letters, in its order.
  int64_t work_size;  // Bytes for each thread.
  int buffer_count;
  int64_t steps[PREJIT_MOST_BUFFERS];  // Bytes from one item to the next.
};

// `work` has work_size bytes for each thread, or for each item if there are fewer items. With no
// pool, the items run in turn.
void prejit_run_batch(prejit_pool* pool, const prejit_batch* batch, char* const* buffers,
                      char* work);

// The routines. Each is described where it is defined, and exists for the types that were compiled.
#define PREJIT_ROUTINE(name) prejit_routine name##_f32, name##_f64, name##_c64, name##_c128

// factor.c
PREJIT_ROUTINE(prejit_potrf);
PREJIT_ROUTINE(prejit_getrf);
PREJIT_ROUTINE(prejit_trsm);
// householder.c
PREJIT_ROUTINE(prejit_geqrf);
PREJIT_ROUTINE(prejit_geqp3);
PREJIT_ROUTINE(prejit_orgqr);
PREJIT_ROUTINE(prejit_ormqr);
PREJIT_ROUTINE(prejit_gehrd);
PREJIT_ROUTINE(prejit_sytrd);
// tridiagonal.c
PREJIT_ROUTINE(prejit_gtsv);
PREJIT_ROUTINE(prejit_perturbed_gtsv);
// spectral.c
PREJIT_ROUTINE(prejit_syevd);
PREJIT_ROUTINE(prejit_gesdd);
PREJIT_ROUTINE(prejit_gesvd);
PREJIT_ROUTINE(prejit_geev);
PREJIT_ROUTINE(prejit_gees);
// sparse.c
PREJIT_ROUTINE(prejit_csr_product), prejit_csr_product_s32, prejit_csr_product_s64;
// gamma.c
prejit_routine prejit_lgamma_bf16, prejit_lgamma_f16, prejit_lgamma_f32, prejit_lgamma_f64;
prejit_routine prejit_digamma_bf16, prejit_digamma_f16, prejit_digamma_f32, prejit_digamma_f64;

#endif  // PREJIT_BATCH_H_
