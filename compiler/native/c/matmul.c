// Defines one function of matmul.h for one pair of types. It is compiled with these macros:
//   SUFFIX   What their names end in.
//   SCALAR   The C type that is summed.
//   VECTOR   For the matrix-vector product.
//   COMPLEX  If the elements are pairs of those.
//   BF16, F16 or S8, if the right operand has that type.
typedef SCALAR scalar;

#if defined(BF16)
typedef unsigned short stored;  // The upper half of a float.
#define WORDS unsigned __attribute__((vector_size(VECTOR_BYTES)))
#define WIDEN(v) (vector)(__builtin_convertvector(v, WORDS) << 16)
#elif defined(F16)
typedef _Float16 stored;
#define WIDEN(v) __builtin_convertvector(v, vector)
#elif defined(S8)
typedef signed char stored;
#define WIDEN(v) __builtin_convertvector(v, vector)
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define MATMUL JOIN(prejit_matmul_, SUFFIX)
#define MATVEC JOIN(prejit_matvec_, SUFFIX)

#if defined(COMPLEX)
#include "matmul_complex.h"
#elif defined(VECTOR)
#include "matmul_vector.h"
#else
#include "matmul_real.h"
#endif
