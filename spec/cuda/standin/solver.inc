// The routines of solver.c for one type T. Each call ends by filling its working memory, so that
// AddressSanitizer sees one that is too small.
#define HANDLE cusolverDnHandle_t handle
#define SPOIL(work, count) !memset(work, 0xff, (count) * sizeof(T))
#define NEEDS_SHORT_BATCH(count) \
  if ((count) > LONGEST_BATCH) standin_abort("a batch of %d matrices is too long", count)
#define NEEDS_FINITE(A, count)                                          \
  for (int at = 0; at < (count); at++) {                                \
    if (!isfinite((A)[at])) return CUSOLVER_STATUS_EXECUTION_FAILED; \
  }

SOLVER(getrf_bufferSize)(HANDLE, int m, int n, T *A, int lda, int *Lwork) { return ask(Lwork, m); }

SOLVER(getrf)(HANDLE, int m, int n, T *A, int lda, T *Workspace, int *devIpiv, int *devInfo) {
  RUNNING;
  LAPACK(getrf)(&m, &n, A, &lda, devIpiv, devInfo);
  return SPOIL(Workspace, m);
}

SOLVER(getrs)(HANDLE, cublasOperation_t trans, int n, int nrhs, const T *A, int lda,
              const int *devIpiv, T *B, int ldb, int *devInfo) {
  RUNNING;
  LAPACK(getrs)(turn_of(trans), &n, &nrhs, A, &lda, devIpiv, B, &ldb, devInfo);
  return 0;
}

SOLVER(potrf_bufferSize)(HANDLE, cublasFillMode_t uplo, int n, T *A, int lda, int *Lwork) {
  return ask(Lwork, n);
}

SOLVER(potrf)(HANDLE, cublasFillMode_t uplo, int n, T *A, int lda, T *Workspace, int Lwork,
              int *devInfo) {
  RUNNING;
  LAPACK(potrf)(side_of(uplo), &n, A, &lda, devInfo);
  return SPOIL(Workspace, Lwork);
}

SOLVER(potrfBatched)(HANDLE, cublasFillMode_t uplo, int n, T *Aarray[], int lda, int *infoArray,
                     int batchSize) {
  NEEDS_SHORT_BATCH(batchSize);
  RUNNING;
  for (int i = 0; i < batchSize; i++) {
    LAPACK(potrf)(side_of(uplo), &n, Aarray[i], &lda, infoArray + i);
  }
  return 0;
}

SOLVER(geqrf_bufferSize)(HANDLE, int m, int n, T *A, int lda, int *lwork) { return ask(lwork, m); }

SOLVER(geqrf)(HANDLE, int m, int n, T *A, int lda, T *TAU, T *Workspace, int Lwork, int *devInfo) {
  RUNNING;
  LAPACK(geqrf)(&m, &n, A, &lda, TAU, Workspace, &Lwork, devInfo);
  return SPOIL(Workspace, Lwork);
}

SOLVER(orgqr_bufferSize)(HANDLE, int m, int n, int k, const T *A, int lda, const T *tau,
                         int *lwork) {
  return ask(lwork, m);
}

SOLVER(orgqr)(HANDLE, int m, int n, int k, T *A, int lda, const T *tau, T *work, int lwork,
              int *info) {
  RUNNING;
  LAPACK(orgqr)(&m, &n, &k, A, &lda, tau, work, &lwork, info);
  return SPOIL(work, lwork);
}

SOLVER(gesvd_bufferSize)(HANDLE, int m, int n, int *lwork) { return ask(lwork, m); }

SOLVER(gesvd)(HANDLE, signed char jobu, signed char jobvt, int m, int n, T *A, int lda, T *S, T *U,
              int ldu, T *VT, int ldvt, T *work, int lwork, T *rwork, int *info) {
  if (m < n) return CUSOLVER_STATUS_INVALID_VALUE;
  RUNNING;
  NEEDS_FINITE(A, lda * n)
  LAPACK(gesvd)(&jobu, &jobvt, &m, &n, A, &lda, S, U, &ldu, VT, &ldvt, work, &lwork, info);
  return SPOIL(work, lwork);
}

SOLVER(gesvdjBatched_bufferSize)(HANDLE, cusolverEigMode_t jobz, int m, int n, const T *A, int lda,
                                 const T *S, const T *U, int ldu, const T *V, int ldv, int *lwork,
                                 gesvdjInfo_t params, int batchSize) {
  return ask(lwork, m);
}

// It gives all of u, and v untransposed.
SOLVER(gesvdjBatched)(HANDLE, cusolverEigMode_t jobz, int m, int n, T *A, int lda, T *S, T *U,
                      int ldu, T *V, int ldv, T *work, int lwork, int *info, gesvdjInfo_t params,
                      int batchSize) {
  NEEDS_SHORT_BATCH(batchSize);
  if (m > JACOBI_SIZE || n > JACOBI_SIZE) return CUSOLVER_STATUS_INVALID_VALUE;
  RUNNING;
  NEEDS_FINITE(A, batchSize * lda * n)
  T vt[JACOBI_SIZE * JACOBI_SIZE];
  for (int i = 0; i < batchSize; i++, A += lda * n, S += m < n ? m : n, U += ldu * m, V += ldv * n) {
    LAPACK(gesvd)("A", "A", &m, &n, A, &lda, S, U, &ldu, vt, &n, work, &lwork, info + i);
    for (int j = 0; j < n * n; j++) V[j / n + j % n * ldv] = vt[j];
  }
  return SPOIL(work, lwork);
}

SOLVER(syevd_bufferSize)(HANDLE, cusolverEigMode_t jobz, cublasFillMode_t uplo, int n, const T *A,
                         int lda, const T *W, int *lwork) {
  return ask(lwork, n);
}

SOLVER(syevd)(HANDLE, cusolverEigMode_t jobz, cublasFillMode_t uplo, int n, T *A, int lda, T *W,
              T *work, int lwork, int *info) {
  RUNNING;
  NEEDS_FINITE(A, lda * n)
  LAPACK(syev)(job_of(jobz), side_of(uplo), &n, A, &lda, W, work, &lwork, info);
  return SPOIL(work, lwork);
}

SOLVER(syevjBatched_bufferSize)(HANDLE, cusolverEigMode_t jobz, cublasFillMode_t uplo, int n,
                                const T *A, int lda, const T *W, int *lwork, syevjInfo_t params,
                                int batchSize) {
  return ask(lwork, n);
}

SOLVER(syevjBatched)(HANDLE, cusolverEigMode_t jobz, cublasFillMode_t uplo, int n, T *A, int lda,
                     T *W, T *work, int lwork, int *info, syevjInfo_t params, int batchSize) {
  NEEDS_SHORT_BATCH(batchSize);
  if (n > JACOBI_SIZE) return CUSOLVER_STATUS_INVALID_VALUE;
  RUNNING;
  NEEDS_FINITE(A, batchSize * lda * n)
  for (int i = 0; i < batchSize; i++, A += lda * n, W += n) {
    LAPACK(syev)(job_of(jobz), side_of(uplo), &n, A, &lda, W, work, &lwork, info + i);
  }
  return SPOIL(work, lwork);
}

#undef HANDLE
#define HANDLE cublasHandle_t handle

BLAS(getrfBatched)(HANDLE, int n, T *const A[], int lda, int *P, int *info, int batchSize) {
  NEEDS_SHORT_BATCH(batchSize);
  RUNNING;
  for (int i = 0; i < batchSize; i++, P += n) LAPACK(getrf)(&n, &n, A[i], &lda, P, info + i);
  return 0;
}

// This one's `info` is on the host.
BLAS(getrsBatched)(HANDLE, cublasOperation_t trans, int n, int nrhs, const T *const Aarray[],
                   int lda, const int *devIpiv, T *const Barray[], int ldb, int *info,
                   int batchSize) {
  NEEDS_SHORT_BATCH(batchSize);
  *info = 0;
  RUNNING;
  for (int i = 0; i < batchSize; i++, devIpiv += n) {
    LAPACK(getrs)(turn_of(trans), &n, &nrhs, Aarray[i], &lda, devIpiv, Barray[i], &ldb, info);
  }
  return 0;
}

BLAS(trsmBatched)(HANDLE, cublasSideMode_t side, cublasFillMode_t uplo, cublasOperation_t trans,
                  cublasDiagType_t diag, int m, int n, const T *alpha, const T *const A[], int lda,
                  T *const B[], int ldb, int batchCount) {
  NEEDS_SHORT_BATCH(batchCount);
  const T factor = *alpha;
  RUNNING;
  for (int i = 0; i < batchCount; i++) {
    LAPACK(trsm)(side == CUBLAS_SIDE_LEFT ? "L" : "R", side_of(uplo), turn_of(trans),
                 diag == CUBLAS_DIAG_UNIT ? "U" : "N", &m, &n, &factor, A[i], &lda, B[i], &ldb);
  }
  return 0;
}

BLAS(trsm_v2)(HANDLE, cublasSideMode_t side, cublasFillMode_t uplo, cublasOperation_t trans,
              cublasDiagType_t diag, int m, int n, const T *alpha, const T *A, int lda, T *B,
              int ldb) {
  return _Generic(*A, float: cublasStrsmBatched, double: cublasDtrsmBatched)(
      handle, side, uplo, trans, diag, m, n, alpha, &A, lda, &B, ldb, 1);
}

#undef HANDLE
#undef SPOIL
#undef NEEDS_SHORT_BATCH
#undef NEEDS_FINITE
#undef T
#undef SOLVER
#undef BLAS
#undef LAPACK
