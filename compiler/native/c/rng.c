#define _POSIX_C_SOURCE 200809L
#include "rng.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_COUNTER = 0x7012395 };  // As in XLA's runtime.

void prejit_rng_advance(void* drawn, int64_t delta, void* counter) {
  __uint128_t *total = drawn, value = *total + FIRST_COUNTER;
  memcpy(counter, &value, sizeof value);
  *total += (__uint128_t)delta;
}

void prejit_rng_seed(void* seed, size_t size) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t sources[] = {(uint64_t)now.tv_sec, (uint64_t)now.tv_nsec, (uint64_t)getpid(),
                        (uintptr_t)seed};
  uint64_t mixed = 0;
  for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
    mixed = (mixed ^ sources[i]) * 0x9E3779B97F4A7C15u;
    mixed ^= mixed >> 32;
  }
  mixed |= 1;
  memcpy(seed, &mixed, size);
}
