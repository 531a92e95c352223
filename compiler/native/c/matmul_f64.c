// Products of float64 matrices.
typedef double scalar;
#define MATMUL prejit_matmul_f64
#define MATVEC prejit_matvec_f64
#include "matmul_real.h"
