// Products of int32 matrices. Unsigned arithmetic gives the same bits, and wraps as XLA's does.
typedef unsigned scalar;
#define MATMUL prejit_matmul_s32
#define MATVEC prejit_matvec_s32
#include "matmul_real.h"
