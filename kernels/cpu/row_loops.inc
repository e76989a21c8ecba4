// The loops in one compute type: a template for each_type.h.

#define ROW_LOOP(loop, Element, name, inputs, kind) \
  DEFINE_LOOP(loop, Element, inputs, kind, TYPED(lg_row_##name)(ARGUMENTS_##inputs))

#define LG_ROW(name, inputs, kind, ...) \
  LG_IF_ROW_EXISTS(kind, ROW_LOOP(TYPED(loop_##name), T, name, inputs, kind))
#include "elementwise.def"
#undef LG_ROW

static const lg_row_loop TYPED(loops)[LG_ROW_COUNT] = {
#define LG_ROW(name, inputs, kind, ...) \
  LG_IF_ROW_EXISTS(kind, [LG_ROW_##name] = TYPED(loop_##name), )
#include "elementwise.def"
#undef LG_ROW
};

#if T_IS_FLOAT
#define POWER_LOOP(name, quick, value) \
  DEFINE_LOOP(TYPED(name), T, 1, NUMBER, TYPED(lg_row_pow)(ARGUMENTS_1, (T)(quick)))
LG_EACH_QUICK_POWER(POWER_LOOP, )

static lg_row_loop TYPED(power_loop)(const void *exponent) {
#define CHOOSE_LOOP(name, quick, value) \
  if (*(const T *)exponent == (T)(quick)) return TYPED(name);
  LG_EACH_QUICK_POWER(CHOOSE_LOOP, )
  return TYPED(loop_pow);
}
#else
#define LG_ROW(name, inputs, kind, ...)                              \
  LG_IF_ROW_EXISTS(kind, ROW_LOOP(uint8_##name, lg_u8, name, inputs, kind) \
                             ROW_LOOP(int32_##name, lg_i32, name, inputs, kind))
#include "elementwise.def"
#undef LG_ROW

static const lg_row_loop uint8_loops[LG_ROW_COUNT] = {
#define LG_ROW(name, inputs, kind, ...) LG_IF_ROW_EXISTS(kind, [LG_ROW_##name] = uint8_##name, )
#include "elementwise.def"
#undef LG_ROW
};

static const lg_row_loop int32_loops[LG_ROW_COUNT] = {
#define LG_ROW(name, inputs, kind, ...) LG_IF_ROW_EXISTS(kind, [LG_ROW_##name] = int32_##name, )
#include "elementwise.def"
#undef LG_ROW
};
#endif
