// Arithmetic on one element type, for a source that is compiled once for each type that is used.
// Define one of PREJIT_F32, PREJIT_F64, PREJIT_C64 and PREJIT_C128.
#ifndef PREJIT_ELEMENT_H_
#define PREJIT_ELEMENT_H_

#include <float.h>
#include <math.h>

#if defined(PREJIT_F32)
#define TYPED(name) name##_f32
#elif defined(PREJIT_F64)
#define TYPED(name) name##_f64
#elif defined(PREJIT_C64)
#define TYPED(name) name##_c64
#elif defined(PREJIT_C128)
#define TYPED(name) name##_c128
#else
#error "No element type is defined."
#endif

#if defined(PREJIT_F32) || defined(PREJIT_C64)
typedef float real;
typedef float _Complex complex_number;
#define REAL(function) function##f
#define REAL_EPSILON FLT_EPSILON
#define REAL_MIN FLT_MIN
#else
typedef double real;
typedef double _Complex complex_number;
#define REAL(function) function
#define REAL_EPSILON DBL_EPSILON
#define REAL_MIN DBL_MIN
#endif

static inline complex_number from_parts(real re, real im) { return __builtin_complex(re, im); }

#if defined(PREJIT_C64) || defined(PREJIT_C128)

#define IS_COMPLEX 1
typedef complex_number element;

static inline real real_part(element x) { return __real__ x; }
static inline real imaginary_part(element x) { return __imag__ x; }
static inline element conjugate(element x) { return from_parts(__real__ x, -__imag__ x); }
static inline real magnitude(element x) { return REAL(hypot)(__real__ x, __imag__ x); }

// C's own complex product and quotient are library calls, which also treat infinities otherwise
// than BLAS does.
static inline element times(element x, element y) {
  return from_parts(__real__ x * __real__ y - __imag__ x * __imag__ y,
                    __real__ x * __imag__ y + __imag__ x * __real__ y);
}

static inline element over(element x, element y) {
  real scale = REAL(fmax)(REAL(fabs)(__real__ y), REAL(fabs)(__imag__ y));
  element unit = y / scale;
  return times(x / scale, conjugate(unit)) / real_part(times(unit, conjugate(unit)));
}

#else

#define IS_COMPLEX 0
typedef real element;

static inline real real_part(element x) { return x; }
static inline real imaginary_part(element x) { return (void)x, 0; }
static inline element conjugate(element x) { return x; }
static inline real magnitude(element x) { return REAL(fabs)(x); }
static inline element times(element x, element y) { return x * y; }
static inline element over(element x, element y) { return x / y; }

#endif

// What LAPACK compares when it chooses a pivot.
static inline real pivot_size(element x) {
  return REAL(fabs)(real_part(x)) + REAL(fabs)(imaginary_part(x));
}

static inline void exchange(element* x, element* y) {
  element kept = *x;
  *x = *y;
  *y = kept;
}

#endif  // PREJIT_ELEMENT_H_
