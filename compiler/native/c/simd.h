// The widest vector of `scalar`s that the CPU level has. The including file defines `scalar`.
// The compiler's own vector types become AVX-512, AVX2, SSE or NEON, so each kernel is written
// once.
#ifndef PREJIT_SIMD_H_
#define PREJIT_SIMD_H_

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __clang__
#pragma clang fp contract(on)
#endif

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, REGISTERS = 32 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, REGISTERS = 16 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, REGISTERS = 32 };
#else
enum { VECTOR_BYTES = 16, REGISTERS = 16 };
#endif

enum { LANES = VECTOR_BYTES / sizeof(scalar), LINE = 64 };

typedef scalar vector __attribute__((vector_size(VECTOR_BYTES)));

#define INLINE static inline __attribute__((always_inline, unused))

// A loop of constant length that is always unrolled, so that the arrays it indexes are registers.
#ifdef __clang__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define UNROLLED(i, count) for (int i = 0; i < (count); i++)
#define ROLLED
#endif

INLINE vector load(const scalar* from) {
  vector v;
  memcpy(&v, from, sizeof v);
  return v;
}

INLINE void store(scalar* to, vector v) { memcpy(to, &v, sizeof v); }

// Alternates the elements of `a` and `b`, starting from `first`. The compiler makes it a shuffle.
INLINE vector interleave(vector a, vector b, const int first) {
  vector mixed = a;
  UNROLLED(i, LANES) mixed[i] = (i % 2 ? b : a)[first + i / 2];
  return mixed;
}

INLINE scalar sum_lanes(vector v) {
  UNROLLED(round, __builtin_ctz(LANES)) v = interleave(v, v, 0) + interleave(v, v, LANES / 2);
  return v[0];
}

// Asks for a line in the second-level cache. The address need not be valid.
INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch((const void*)((uintptr_t)base + bytes), 0, 2);
}

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

typedef struct {
  int64_t first, count;
} range;

INLINE range part(int64_t first, int64_t size, int64_t end) {
  return (range){first, smaller(size, end - first)};
}

// The size, a multiple of `unit`, that cuts `total` into at most `parts` nearly equal parts.
INLINE int64_t part_size(int64_t total, int64_t parts, int64_t unit) {
  return divide_up(total, parts * unit) * unit;
}

// If the right operand is narrower, the including file also defines its type, `stored`, and WIDEN,
// which turns a vector of those into a vector of scalars.
#ifdef WIDEN

typedef stored stored_vector __attribute__((vector_size(LANES * sizeof(stored))));

INLINE vector load_stored(const stored* from) {
  stored_vector v;
  memcpy(&v, from, sizeof v);
  return WIDEN(v);
}

INLINE scalar widen(stored value) {
  stored_vector v = {value};
  return (WIDEN(v))[0];
}

#else

typedef scalar stored;

INLINE vector load_stored(const stored* from) { return load(from); }

INLINE scalar widen(stored value) { return value; }

#endif

#endif  // PREJIT_SIMD_H_
