// The table of loops for one element type. row_loops.c defines:
//   ELEMENT       its C type, as one word
//   TYPED(name)   as each_type.h does, for the type in which it is calculated

#define LOOPS(name) LG_JOIN(name, ELEMENT)
#define LG_ROW(name, inputs, kind, ...)                                  \
  LG_IF_ROW_EXISTS(kind, DEFINE_LOOP(LOOPS(loop_##name), ELEMENT, inputs, kind, \
                                     TYPED(lg_row_##name)(ARGUMENTS_##inputs)))
#include "elementwise.def"
#undef LG_ROW

static const lg_row_loop LOOPS(loops)[LG_ROW_COUNT] = {
#define LG_ROW(name, inputs, kind, ...) \
  LG_IF_ROW_EXISTS(kind, [LG_ROW_##name] = LOOPS(loop_##name), )
#include "elementwise.def"
#undef LG_ROW
};

#undef ELEMENT
