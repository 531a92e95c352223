// Products of float32 matrices.
typedef float scalar;
#define MATMUL prejit_matmul_f32
#define MATVEC prejit_matvec_f32
#include "matmul_real.h"
