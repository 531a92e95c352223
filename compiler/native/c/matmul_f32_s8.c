// Products of float32 and int8 matrices.
typedef float scalar;
typedef signed char stored;
#define WIDEN(v) __builtin_convertvector(v, vector)
#define MATMUL prejit_matmul_f32_s8
#define MATVEC prejit_matvec_f32_s8
#include "matmul_real.h"
