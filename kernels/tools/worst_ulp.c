// Prints the worst error of each float32 op of one input, against its float64 form, over every
// STEPth float. A step of 1 tries them all, in some ten seconds a op.
//
//   cc -O3 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd
//      -Ikernels kernels/tools/worst_ulp.c -lm -o worst_ulp && ./worst_ulp STEP [OP ...]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scalar.h"

enum { BATCH = 1024 };

LG_INLINE double error_in_ulp(float found, double exact) {
  double binade = lg_f64_from_bits(lg_f64_bits(exact) & (lg_u64)0x7ff << 52);
  double error = fabs(found - exact) / (lg_at_least(binade, 0x1p-126) * 0x1p-23);
  int agree = (found == (float)exact) & lg_isinff(found);
  return agree | ((found != found) & (exact != exact)) ? 0 : error == error ? error : LG_INFINITY;
}

#define FOR_1_FLOAT(...) __VA_ARGS__
#define FOR_2_FLOAT(...)
#define FOR_UNARY_FLOAT(inputs, kind, ...) ONLY_##kind(FOR_##inputs##_FLOAT(__VA_ARGS__))
#define ONLY_FLOAT(...) __VA_ARGS__
#define ONLY_NUMBER(...)
#define ONLY_TEST(...)
#define ONLY_SELECT(...)

#define DEFINE_MEASURE(name)                                                                \
  static void measure_##name(const float *x, double *errors) {                              \
    for (int i = 0; i < BATCH; i++) {                                                       \
      errors[i] =                                                                           \
          error_in_ulp(lg_scalar_##name##_f32(x[i]), lg_scalar_##name##_f64((double)x[i])); \
    }                                                                                       \
  }
#define LG_SCALAR_OP(name, inputs, kind, ...) FOR_UNARY_FLOAT(inputs, kind, DEFINE_MEASURE(name))
#include "elementwise.def"
#undef LG_SCALAR_OP

static const struct op {
  const char *name;
  void (*measure)(const float *x, double *errors);
} ops[] = {
#define LG_SCALAR_OP(name, inputs, kind, ...) \
  FOR_UNARY_FLOAT(inputs, kind, {#name, measure_##name}, )
#include "elementwise.def"
};

static void report(const struct op *op, lg_u64 step) {
  float x[BATCH], worst_at = 0;
  double errors[BATCH], worst = 0;
  for (lg_u64 bits = 0; bits >> 32 == 0; bits += BATCH * step) {
    for (lg_u32 i = 0; i < BATCH; i++) x[i] = lg_f32_from_bits((lg_u32)bits + i * (lg_u32)step);
    op->measure(x, errors);
    int worse = 0;
    for (int i = 0; i < BATCH; i++) worse |= errors[i] > worst;
    for (int i = 0; worse && i < BATCH; i++) {
      if (errors[i] > worst) worst = errors[i], worst_at = x[i];
    }
  }
  printf("%-12s %.3g ULP at %.9g\n", op->name, worst, worst_at);
}

int main(int count, char **arguments) {
  long step = count > 1 ? strtol(arguments[1], NULL, 10) : 1;
  for (size_t i = 0; step > 0 && i < sizeof ops / sizeof ops[0]; i++) {
    int wanted = count < 3;
    for (int j = 2; j < count; j++) wanted |= strcmp(arguments[j], ops[i].name) == 0;
    if (wanted) report(&ops[i], (lg_u64)step);
  }
  return step <= 0;
}
