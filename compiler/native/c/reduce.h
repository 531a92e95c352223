// Reduces each row of a dense float32 matrix to one number.
#ifndef PREJIT_REDUCE_H_
#define PREJIT_REDUCE_H_

#include <stdint.h>

#include "pool.h"

// `length` is at least 16. A row with a NaN gives NaN, and -0 is less than 0.
typedef void prejit_reducer(prejit_pool* pool, int64_t rows, int64_t length, const void* input,
                            void* out);

prejit_reducer prejit_reduce_add, prejit_reduce_maximum, prejit_reduce_minimum;

#endif  // PREJIT_REDUCE_H_
