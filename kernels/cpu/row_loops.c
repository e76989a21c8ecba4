#include "cpu/row_loops.h"

#include <string.h>

// Runs `loop` on fewer elements than fill the lanes, by way of padded copies.
__attribute__((noinline)) static void run_padded(lg_row_loop loop, char *results,
                                                 const lg_source *sources, int inputs,
                                                 int64_t count, int64_t size) {
  static const int in_order[] = {0, 1, 2};
  _Alignas(LG_LANE_BYTES) char padded[LG_MAX_ROW_INPUTS][LG_LANE_BYTES];
  lg_source copies[LG_MAX_ROW_INPUTS];
  for (int i = 0; i < inputs; i++) {
    memset(padded[i], 0, LG_LANE_BYTES);
    memcpy(padded[i], sources[i].data, (size_t)(count * size));
    copies[i] = (lg_source){padded[i], 0};
  }
  loop(padded[0], copies, in_order, LG_LANE_BYTES / size);
  memcpy(results, padded[0], (size_t)(count * size));
}

// The inner loop's fixed length lets it become straight vector code, with nothing around it.
#define DEFINE_LOOP(name, Element, inputs, kind, value)                                          \
  static void name(char *results, const lg_source *values, const int *args, int64_t count) {     \
    enum { LANES = LG_LANE_BYTES / sizeof(Element), LONG = LG_KIND_##kind == LG_KIND_FLOAT };    \
    typedef Element element;                                                                     \
    lg_source a = values[args[0]], b = values[args[(inputs) > 1]], c = values[args[(inputs)-1]]; \
    for (; count >= LANES; count -= LANES) {                                                     \
      _Pragma("omp simd") for (int i = 0; i < LANES; i++) LANE(results) = (Element)(value);      \
      results += LG_LANE_BYTES;                                                                  \
      a.data += a.advance, b.data += b.advance, c.data += c.advance;                             \
    }                                                                                            \
    if (LONG && count > 0) {                                                                     \
      run_padded(name, results, (lg_source[]){a, b, c}, inputs, count, sizeof(Element));         \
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

#define LG_TEMPLATE "cpu/row_loops.inc"
#include "each_type.h"

const lg_row_loop *const lg_row_loops[LG_DTYPE_COUNT] = {[LG_UINT8] = uint8_loops,
                                                         [LG_INT32] = int32_loops,
                                                         [LG_INT64] = loops_i64,
                                                         [LG_FLOAT32] = loops_f32,
                                                         [LG_FLOAT64] = loops_f64};

lg_row_loop lg_power_loop(lg_dtype dtype, lg_source exponent) {
  if (exponent.advance != 0 || !lg_is_float(dtype)) return lg_row_loops[dtype][LG_ROW_pow];
  return dtype == LG_FLOAT32 ? power_loop_f32(exponent.data) : power_loop_f64(exponent.data);
}
