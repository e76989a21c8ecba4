// QR and the SVD of DTYPE for a batch of small matrices {m, n}, m >= n, which lie by columns and
// end to end. A block takes a matrix, and each of its warps a column, or a pair of them, at a time.
#include "cuda/linalg.h"

typedef lg_computed<DTYPE> T;

#define EACH_ROW(i, first, end) for (int i = (first) + threadIdx.x % 32; i < (end); i += 32)
#define EACH_COLUMN(j, first, end) \
  for (int j = (first) + threadIdx.x / 32; j < (end); j += blockDim.x / 32)
#define EACH_OF_BLOCK(i, first, end) for (int i = (first) + threadIdx.x; i < (end); i += blockDim.x)

LG_INLINE T warp_sum(T x) {
  LG_UNROLL for (int bit = 1; bit < 32; bit *= 2) x += __shfl_xor_sync(LG_ALL_LANES, x, bit);
  return x;
}

// What to divide by, so that squares stay in range. Each warp finds it for itself.
LG_INLINE T scale_of(const T *x, int count) {
  T peak = 0;
  EACH_ROW(i, 0, count) peak = fmax(peak, fabs(x[i]));
  LG_UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    peak = fmax(peak, __shfl_xor_sync(LG_ALL_LANES, peak, bit));
  }
  return peak > 0 ? peak : 1;
}

// Applies I - tau v v' to the columns after k. Column k holds tau in place of v's first element, 1.
LG_INLINE void reflect(T *a, int m, int n, int k) {
  const T *v = a + k * m;
  EACH_COLUMN(j, k + 1, n) {
    T *x = a + j * m, dot = 0;
    EACH_ROW(i, k, m) dot = lg_fma(i == k ? (T)1 : v[i], x[i], dot);
    dot = -v[k] * warp_sum(dot);
    EACH_ROW(i, k, m) x[i] = lg_fma(i == k ? (T)1 : v[i], dot, x[i]);
  }
  __syncthreads();
}

// Householder QR, as LAPACK's geqr2 and org2r. `a` becomes q, and `r` is {n, n}.
LG_INLINE void factor_qr(T *a, T *r, int m, int n) {
  for (int k = 0; k < n; k++) {
    T *x = a + k * m, tail = 0;
    const T scale = scale_of(x + k, m - k), head = x[k] / scale;
    EACH_ROW(i, k + 1, m) tail = lg_fma(x[i] / scale, x[i] / scale, tail);
    tail = warp_sum(tail);
    const T norm = sqrt(lg_fma(head, head, tail)), beta = head < 0 ? norm : -norm;
    __syncthreads();
    EACH_OF_BLOCK(i, 0, m) {
      if (i < n) r[k * n + i] = i > k ? 0 : i < k || tail == 0 ? x[i] : beta * scale;
      x[i] = i < k || tail == 0 ? 0 : i == k ? (beta - head) / beta : x[i] / scale / (head - beta);
    }
    __syncthreads();
    reflect(a, m, n, k);
  }
  for (int k = n - 1; k >= 0; k--) {
    T *x = a + k * m;
    const T tau = x[k];
    reflect(a, m, n, k);
    EACH_OF_BLOCK(i, k, m) x[i] = i == k ? 1 - tau : -tau * x[i];
    __syncthreads();
  }
}

LG_ENTRY(householder_qr, factors_args, LG_BLOCK, 2) {
  const lg_i64 matrix = blockIdx.x, m = args.m, n = args.n;
  factor_qr((T *)args.a + matrix * m * n, (T *)args.square + matrix * n * n, args.m, args.n);
}

// Makes columns p and q of `a` orthogonal, and turns those of `v` alike. False if they already are.
LG_INLINE bool rotate(T *a, T *v, int m, int n, int p, int q) {
  const T EPSILON = sizeof(T) == 8 ? 0x1p-52 : 0x1p-23, NEGLIGIBLE = EPSILON * EPSILON;
  T pp = 0, qq = 0, pq = 0;
  EACH_ROW(i, 0, m) {
    const T x = a[p * m + i], y = a[q * m + i];
    pp = lg_fma(x, x, pp), qq = lg_fma(y, y, qq), pq = lg_fma(x, y, pq);
  }
  pp = warp_sum(pp), qq = warp_sum(qq), pq = warp_sum(pq);
  if (fmin(pp, qq) < NEGLIGIBLE * NEGLIGIBLE) return false;
  if (fabs(pq) <= EPSILON * sqrt(m * pp) * sqrt(qq)) return false;
  const T gap = (qq - pp) / 2, larger = fmax(fabs(gap), fabs(pq)), g = gap / larger,
          h = pq / larger;
  const T tangent = (g < 0 ? -h : h) / (fabs(g) + sqrt(lg_fma(g, g, h * h)));
  const T cosine = 1 / sqrt(lg_fma(tangent, tangent, (T)1)), sine = cosine * tangent;
  // Rutishauser's form. A cosine that has rounded to 1 would stretch the columns at each rotation.
  const T half = sine / (1 + cosine);
  const auto turn = [&](T *x, T *y, int count) {
    EACH_ROW(i, 0, count) {
      const T left = x[i], right = y[i];
      x[i] = lg_fma(-sine, lg_fma(half, left, right), left);
      y[i] = lg_fma(sine, lg_fma(-half, right, left), right);
    }
  };
  turn(a + p * m, a + q * m, m), turn(v + p * n, v + q * n, n);
  return true;
}

// One-sided Jacobi (Hestenes, 1958), with the pairs in round-robin order. It leaves a v = u s,
// whose QR gives a whole u even where s has zeros.
LG_ENTRY(jacobi_svd, factors_args, LG_BLOCK, 2) {
  enum { MAX_SWEEPS = 60 };
  __shared__ T norms[LG_MAX_FACTORED_COLUMNS];
  const lg_i64 matrix = blockIdx.x;
  const int m = args.m, n = args.n, rounds = n - 1 + n % 2;
  T *a = (T *)args.a + matrix * m * n, *v = (T *)args.square + matrix * n * n;
  T *u = (T *)args.u + matrix * m * n, *vt = (T *)args.vt + matrix * n * n;
  const T scale = scale_of(a, m * n);
  __syncthreads();
  EACH_OF_BLOCK(i, 0, m * n) a[i] /= scale;
  EACH_OF_BLOCK(i, 0, n * n) v[i] = i / n == i % n;
  bool turned = true;
  for (int sweep = 0; turned && sweep < MAX_SWEEPS; sweep++) {
    turned = false;
    for (int round = 0; round < rounds; round++) {
      __syncthreads();
      EACH_COLUMN(pair, n % 2, (n + 1) / 2) {
        const int p = (round + pair) % rounds, q = pair ? (round + rounds - pair) % rounds : rounds;
        turned |= rotate(a, v, m, n, p, q);
      }
    }
    turned = __syncthreads_or(turned);
  }
  if (threadIdx.x == 0) args.statuses[matrix] = turned;

  EACH_COLUMN(j, 0, n) {
    T sum = 0;
    EACH_ROW(i, 0, m) sum = lg_fma(a[j * m + i], a[j * m + i], sum);
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) norms[j] = sqrt(sum);
  }
  __syncthreads();
  EACH_COLUMN(j, 0, n) {
    int rank = 0;
    for (int k = 0; k < n; k++) rank += norms[k] > norms[j] || (norms[k] == norms[j] && k < j);
    EACH_ROW(i, 0, m) u[rank * m + i] = a[j * m + i];
    EACH_ROW(i, 0, n) vt[i * n + rank] = v[j * n + i];
    if (threadIdx.x % 32 == 0) ((T *)args.s)[matrix * n + rank] = norms[j] * scale;
  }
  __syncthreads();
  factor_qr(u, v, m, n);
  EACH_OF_BLOCK(i, 0, m * n) {
    if (v[i / m * (n + 1)] < 0) u[i] = -u[i];
  }
}
