// Products of float32 and float16 matrices.
typedef float scalar;
typedef _Float16 stored;
#define WIDEN(v) __builtin_convertvector(v, vector)
#define MATMUL prejit_matmul_f32_f16
#define MATVEC prejit_matvec_f32_f16
#include "matmul_real.h"
