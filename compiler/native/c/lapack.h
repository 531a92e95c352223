// The LAPACK that computes eigenvalues and singular values. It has 32-bit integers.
#ifndef PREJIT_LAPACK_H_
#define PREJIT_LAPACK_H_

enum { PREJIT_SYEVD, PREJIT_GESDD, PREJIT_GESVD, PREJIT_GEEV, PREJIT_GEES, PREJIT_LAPACK_ROUTINES };

// By routine, and by element type in the order s, d, c, z.
extern void (*prejit_lapack[PREJIT_LAPACK_ROUTINES][4])(void);

// Fills that table, once in a process. Returns NULL, or why it could not.
const char* prejit_lapack_open(void);

#endif  // PREJIT_LAPACK_H_
