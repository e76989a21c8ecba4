#include "cpu/vector_loops.h"

#include <string.h>

// Runs `loop` on fewer elements than fill the lanes, by way of padded copies.
__attribute__((noinline)) static void run_padded(lg_vector_loop loop, char *results,
                                                 const lg_lane_input *sources, int inputs,
                                                 int64_t count, int64_t size) {
  static const int in_order[] = {0, 1, 2};
  _Alignas(LG_LANE_BYTES) char padded[LG_MAX_ARITY][LG_LANE_BYTES];
  lg_lane_input copies[LG_MAX_ARITY];
  for (int i = 0; i < inputs; i++) {
    memset(padded[i], 0, LG_LANE_BYTES);
    memcpy(padded[i], sources[i].data, (size_t)(count * size));
    copies[i] = (lg_lane_input){padded[i], 0};
  }
  loop(padded[0], copies, in_order, LG_LANE_BYTES / size);
  memcpy(results, padded[0], (size_t)(count * size));
}

// The inner loop's fixed length lets it become straight vector code, with nothing around it.
#define DEFINE_LOOP(name, Element, inputs, kind, value)                                          \
  static void name(char *results, const lg_lane_input *values, const int *args, int64_t count) { \
    enum { LANES = LG_LANE_BYTES / sizeof(Element), LONG = LG_KIND_##kind == LG_KIND_FLOAT };    \
    typedef Element element;                                                                     \
    lg_lane_input a = values[args[0]], b = values[args[(inputs) > 1]],                           \
                  c = values[args[(inputs)-1]];                                                  \
    for (; count >= LANES; count -= LANES) {                                                     \
      _Pragma("omp simd") for (int i = 0; i < LANES; i++) LANE(results) = (Element)(value);      \
      results += LG_LANE_BYTES;                                                                  \
      a.data += a.advance, b.data += b.advance, c.data += c.advance;                             \
    }                                                                                            \
    if (LONG && count > 0) {                                                                     \
      run_padded(name, results, (lg_lane_input[]){a, b, c}, inputs, count, sizeof(Element));     \
    }                                                                                            \
    _Pragma("GCC unroll 1") for (int i = 0; !LONG && i < count; i++) {                           \
      LANE(results) = (Element)(value);                                                          \
      __asm__(""); /* vectorising the last few would only slow the build */                      \
    }                                                                                            \
  }
#define LANE(pointer) ((element *)(pointer))[i]
#define ARGUMENTS_1 LANE(a.data)
#define ARGUMENTS_2 ARGUMENTS_1, LANE(b.data)
#define ARGUMENTS_3 ARGUMENTS_2, LANE(c.data)

// NOLINTBEGIN(readability-duplicate-include)
#define TYPED(name) name##_f32
#define ELEMENT float
#include "cpu/vector_loops.inc"
#undef TYPED

#define TYPED(name) name##_f64
#define ELEMENT double
#include "cpu/vector_loops.inc"
#undef TYPED

#define TYPED(name) name##_i64
#define ELEMENT lg_u8
#include "cpu/vector_loops.inc"
#define ELEMENT lg_i8
#include "cpu/vector_loops.inc"
#define ELEMENT lg_i16
#include "cpu/vector_loops.inc"
#define ELEMENT lg_i32
#include "cpu/vector_loops.inc"
#define ELEMENT lg_i64
#include "cpu/vector_loops.inc"
#undef TYPED
// NOLINTEND(readability-duplicate-include)

static const lg_vector_loop *const tables[LG_DTYPE_COUNT] = {
    [LG_UINT8] = loops_lg_u8,   [LG_INT8] = loops_lg_i8,   [LG_INT16] = loops_lg_i16,
    [LG_INT32] = loops_lg_i32,  [LG_INT64] = loops_lg_i64, [LG_FLOAT32] = loops_float,
    [LG_FLOAT64] = loops_double};

bool lg_has_loops(lg_dtype dtype) { return tables[dtype]; }

// ---- Loops specialised to one branch of a scalar op

#define DEFINE_POWER(name, quick, value)                                                    \
  DEFINE_LOOP(name##_f32, float, 1, NUMBER, lg_scalar_pow_f32(ARGUMENTS_1, (float)(quick))) \
  DEFINE_LOOP(name##_f64, double, 1, NUMBER, lg_scalar_pow_f64(ARGUMENTS_1, quick))
LG_EACH_QUICK_POWER(DEFINE_POWER, )

static lg_vector_loop power_loop(lg_dtype dtype, const void *single) {
  double exponent = dtype == LG_FLOAT32 ? *(const float *)single : *(const double *)single;
#define CHOOSE_POWER(name, quick, value) \
  if (exponent == (quick)) return dtype == LG_FLOAT32 ? name##_f32 : name##_f64;
  LG_EACH_QUICK_POWER(CHOOSE_POWER, )
  return tables[dtype][LG_SCALAR_pow];
}

DEFINE_LOOP(small_sin, double, 1, FLOAT, lg_small_sin(ARGUMENTS_1))
DEFINE_LOOP(small_cos, double, 1, FLOAT, lg_small_cos(ARGUMENTS_1))
DEFINE_LOOP(small_tan, double, 1, FLOAT, lg_small_tan(ARGUMENTS_1))

static bool are_small(lg_lane_input angles, int64_t count) {
  int64_t large = 0;
  for (int64_t i = 0; i < (angles.advance ? count : 1); i++) {
    large += !(fabs(((const double *)angles.data)[i]) < LG_SMALL_ANGLE);
  }
  return large == 0;
}

lg_vector_loop lg_choose_loop(lg_dtype dtype, const lg_step *step, const lg_lane_input *values,
                              int64_t count) {
  int op = step->op;
  if (op == LG_SCALAR_pow && lg_is_float(dtype) && values[step->args[1]].advance == 0) {
    return power_loop(dtype, values[step->args[1]].data);
  }
  bool circular = op == LG_SCALAR_sin || op == LG_SCALAR_cos || op == LG_SCALAR_tan;
  if (circular && dtype == LG_FLOAT64 && are_small(values[step->args[0]], count)) {
    return op == LG_SCALAR_sin ? small_sin : op == LG_SCALAR_cos ? small_cos : small_tan;
  }
  return tables[dtype][op];
}
