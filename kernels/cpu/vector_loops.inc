// The table of loops for one element type. vector_loops.c defines:
//   ELEMENT       its C type, as one word
//   TYPED(name)   as each_type.h does, for the type in which it is calculated

#define LOOPS(name) LG_JOIN(name, ELEMENT)
#define LG_SCALAR_OP(name, inputs, kind, ...)                                  \
  LG_IF_DEFINED_FOR_T(kind, DEFINE_LOOP(LOOPS(loop_##name), ELEMENT, inputs, kind, \
                                     TYPED(lg_scalar_##name)(ARGUMENTS_##inputs)))
#include "elementwise.def"
#undef LG_SCALAR_OP

static const lg_vector_loop LOOPS(loops)[LG_SCALAR_OP_COUNT] = {
#define LG_SCALAR_OP(name, inputs, kind, ...) \
  LG_IF_DEFINED_FOR_T(kind, [LG_SCALAR_##name] = LOOPS(loop_##name), )
#include "elementwise.def"
#undef LG_SCALAR_OP
};

#undef ELEMENT
