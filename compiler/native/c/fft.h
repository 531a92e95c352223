// Fourier transforms of any length along one axis, in n log n time.
#ifndef PREJIT_FFT_H_
#define PREJIT_FFT_H_

#include <stdint.h>

#include "pool.h"

// In XLA's order. The complex side of a real transform holds length / 2 + 1 numbers.
typedef enum { PREJIT_FFT, PREJIT_IFFT, PREJIT_RFFT, PREJIT_IRFFT } prejit_fft_kind;

// The array is [outer][length][inner]. For a real transform, `inner` is 1.
typedef struct {
  prejit_fft_kind kind;
  int64_t outer, length, inner;
  int64_t points;  // Half of `length` for a real transform of even length, and else all of it.
  // The length that is transformed, which is quick only if its prime factors are small. It is
  // `points`, or for Bluestein's algorithm at least 2 * points - 1.
  int64_t padded;
  int64_t lanes;  // Lines that are transformed side by side.
} prejit_fft_plan;

// `tables` starts as zeros and is kept between calls. It holds 2 * padded reals, `length` more if
// that is not `points`, and 2 * (padded + points) more for Bluestein's algorithm. `work` has
// 4 * padded * lanes reals for each thread. A complex transform may be done in place.
void prejit_fft_f32(prejit_pool* pool, const prejit_fft_plan* plan, const void* input, void* output,
                    void* tables, void* work);
void prejit_fft_f64(prejit_pool* pool, const prejit_fft_plan* plan, const void* input, void* output,
                    void* tables, void* work);

#endif  // PREJIT_FFT_H_
