#include "cpu/row_loops.h"

// The inner loop's fixed length lets it become straight vector code. The last few elements are not
// worth vectorising, and a second copy would double the time to build.
#define DEFINE_LOOP(name, Element, inputs, value)                                               \
  static void name(char *results, const lg_source *values, const int *args, int64_t count) {    \
    enum { LANES = LG_LANE_BYTES / sizeof(Element) };                                           \
    typedef Element element;                                                                    \
    lg_source a = values[args[0]], b = values[args[(inputs) > 1]];                              \
    lg_source c = values[args[(inputs)-1]];                                                     \
    for (; count >= LANES; count -= LANES) {                                                    \
      _Pragma("omp simd") for (int i = 0; i < LANES; i++) LANE(results) = (Element)(value);     \
      results += LG_LANE_BYTES;                                                                 \
      a.data += a.advance, b.data += b.advance, c.data += c.advance;                            \
    }                                                                                           \
    _Pragma("omp simd if(0)") for (int i = 0; i < count; i++) LANE(results) = (Element)(value); \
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
