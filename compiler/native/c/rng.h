// What XLA's stateful generator, lax.rng_uniform, asks of its runtime. JAX's keys need none of it.
#ifndef PREJIT_RNG_H_
#define PREJIT_RNG_H_

#include <stddef.h>
#include <stdint.h>

// Writes the generator's 128-bit counter, and then advances it. `drawn` is 16 bytes that start as
// zeros and are kept between calls.
void prejit_rng_advance(void* drawn, int64_t delta, void* counter);

// Writes a seed of up to 8 bytes that is not zero, and differs between calls and processes.
void prejit_rng_seed(void* seed, size_t size);

#endif  // PREJIT_RNG_H_
