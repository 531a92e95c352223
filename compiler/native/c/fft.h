// Fourier transforms of any length along one axis, in n log n time.
#ifndef PREJIT_FFT_H_
#define PREJIT_FFT_H_

#include <stdint.h>

#include "pool.h"

// In XLA's order. The complex side of a real transform holds length / 2 + 1 numbers.
typedef enum { PREJIT_FFT, PREJIT_IFFT, PREJIT_RFFT, PREJIT_IRFFT } prejit_fft_kind;

enum { PREJIT_LARGEST_RADIX = 31 };

// The array is [outer][length][inner].
typedef struct {
  prejit_fft_kind kind;
  int64_t outer, length, inner;
  // The length that is transformed, with no prime factor above PREJIT_LARGEST_RADIX. It is
  // `length`, or for Bluestein's algorithm at least 2 * length - 1.
  int64_t padded;
  int64_t lanes;  // Lines that are transformed side by side.
} prejit_fft_plan;

// `tables` starts as zeros and is kept between calls. It holds 2 * padded reals, or
// 4 * padded + 2 * length if the two differ. `work` has 4 * padded * lanes reals for each thread.
// A complex transform may be done in place.
void prejit_fft_f32(prejit_pool* pool, const prejit_fft_plan* plan, const void* input, void* output,
                    void* tables, void* work);
void prejit_fft_f64(prejit_pool* pool, const prejit_fft_plan* plan, const void* input, void* output,
                    void* tables, void* work);

#endif  // PREJIT_FFT_H_
