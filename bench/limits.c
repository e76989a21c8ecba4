// Prints this CPU's float32 FLOP/s and memory bytes a second: the best of a few tries on all cores.
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __AVX512F__
enum { LANES = 16 };
#elif defined __AVX__
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, TURNS = 4000000, ELEMENTS = 1 << 25, TRIES = 5 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float factor = 0.5f, sink;

static double flops(void) {
  double started = omp_get_wtime();
#pragma omp parallel
  {
    vector sums[CHAINS], a = (vector){0} + factor;
    for (int i = 0; i < CHAINS; i++) sums[i] = a * (float)i;
    for (int turn = 0; turn < TURNS; turn++) {
#pragma GCC unroll 12
      for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * a + a;
    }
    for (int i = 0; i < CHAINS; i++) sink = sums[i][0];
  }
  return 2.0 * LANES * CHAINS * TURNS * omp_get_max_threads() / (omp_get_wtime() - started);
}

// In place, so that no hidden read of the target goes uncounted.
static double bandwidth(float *restrict a, float *restrict b) {
  double started = omp_get_wtime();
#pragma omp parallel for
  for (int i = 0; i < ELEMENTS; i++) a[i] += b[i];
  return 3.0 * sizeof(float) * ELEMENTS / (omp_get_wtime() - started);
}

int main(void) {
  float *memory = malloc(2 * sizeof(float) * ELEMENTS);
  if (!memory) return 1;
  for (int i = 0; i < 2 * ELEMENTS; i++) memory[i] = 1;
  double best_flops = 0, best_bandwidth = 0;
  for (int i = 0; i < TRIES; i++) {
    best_flops = fmax(best_flops, flops());
    best_bandwidth = fmax(best_bandwidth, bandwidth(memory, memory + ELEMENTS));
  }
  printf("%.0f %.0f\n", best_flops, best_bandwidth);
  free(memory);
  return 0;
}
