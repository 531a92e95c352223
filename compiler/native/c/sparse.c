// The product of a matrix in compressed sparse rows and a dense one. Besides the types of
// element.h, it can be compiled for PREJIT_S32 and PREJIT_S64.
#include <string.h>

#include "batch.h"

#if defined(PREJIT_S32)
#define TYPED(name) name##_s32
#define times(x, y) ((x) * (y))
typedef uint32_t element;
#elif defined(PREJIT_S64)
#define TYPED(name) name##_s64
#define times(x, y) ((x) * (y))
typedef uint64_t element;
#else
#include "element.h"
#endif

static int64_t index_at(const prejit_item* item, int buffer, int64_t i) {
  const void* indices = item->buffers[buffer];
  return item->batch->options[0] == '8' ? ((const int64_t*)indices)[i]
                                        : ((const int32_t*)indices)[i];
}

// Buffers: values, the start of each row, columns, the dense k by n matrix, the m by n result. Here
// matrices are stored by rows. Options: the bytes in an index. Indices out of range add nothing.
void TYPED(prejit_csr_product)(const prejit_item* item) {
  int64_t m = item->batch->m, n = item->batch->n, k = item->batch->k;
  int64_t stored = item->batch->steps[0] / (int64_t)sizeof(element);
  const element *values = item->buffers[0], *dense = item->buffers[3];
  for (int64_t i = 0; i < m; i++) {
    element* restrict row = (element*)item->buffers[4] + i * n;
    memset(row, 0, n * sizeof *row);
    int64_t start = index_at(item, 1, i), end = index_at(item, 1, i + 1);
    for (int64_t at = start < 0 ? 0 : start; at < end && at < stored; at++) {
      int64_t column = index_at(item, 2, at);
      if (column < 0 || column >= k) continue;
      for (int64_t j = 0; j < n; j++) row[j] += times(values[at], dense[column * n + j]);
    }
  }
}
