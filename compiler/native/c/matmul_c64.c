// Products of complex64 matrices.
typedef float scalar;
#define MATMUL prejit_matmul_c64
#include "matmul_complex.h"
