// Products of complex128 matrices.
typedef double scalar;
#define MATMUL prejit_matmul_c128
#include "matmul_complex.h"
