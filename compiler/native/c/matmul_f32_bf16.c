// Products of float32 and bfloat16 matrices. A bfloat16 is the upper half of a float32.
typedef float scalar;
typedef unsigned short stored;
#define WORDS unsigned __attribute__((vector_size(VECTOR_BYTES)))
#define WIDEN(v) (vector)(__builtin_convertvector(v, WORDS) << 16)
#define MATMUL prejit_matmul_f32_bf16
#define MATVEC prejit_matvec_f32_bf16
#include "matmul_real.h"
