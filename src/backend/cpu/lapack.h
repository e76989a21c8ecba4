// OpenBLAS's LAPACK. It is loaded at its first use.
#pragma once

#include "luagrad.h"

// Fortran's convention: every argument by address, and then the length of each text.
typedef struct lg_lapack {
  void (*getrf)(const int *m, const int *n, void *a, const int *lda, int *pivots, int *info);
  void (*getrs)(const char *transpose, const int *n, const int *k, const void *a, const int *lda,
                const int *pivots, void *b, const int *ldb, int *info, size_t);
  void (*trsm)(const char *side, const char *triangle, const char *transpose, const char *diagonal,
               const int *m, const int *n, const void *alpha, const void *a, const int *lda,
               void *b, const int *ldb, size_t, size_t, size_t, size_t);
  void (*potrf)(const char *triangle, const int *n, void *a, const int *lda, int *info, size_t);
  void (*geqrf)(const int *m, const int *n, void *a, const int *lda, void *tau, void *work,
                const int *work_size, int *info);
  void (*orgqr)(const int *m, const int *n, const int *k, void *a, const int *lda, const void *tau,
                void *work, const int *work_size, int *info);
  void (*gesdd)(const char *job, const int *m, const int *n, void *a, const int *lda, void *s,
                void *u, const int *ldu, void *vt, const int *ldvt, void *work,
                const int *work_size, int *integers, int *info, size_t);
  void (*syevd)(const char *job, const char *triangle, const int *n, void *a, const int *lda,
                void *w, void *work, const int *work_size, int *integers, const int *integer_count,
                int *info, size_t, size_t);
} lg_lapack;

// The routines for float32 or float64, or NULL with a message. So many `callers` may call them at
// once until lg_end_lapack; the number is lowered if memory is short. Unless `shares_call`, each
// call stays on the thread that makes it.
const lg_lapack *lg_begin_lapack(lg_dtype dtype, int *callers, bool shares_call);
void lg_end_lapack(int callers);
