// Each scalar op of elementwise.def as lg_scalar_<name>_<type>(a, ...): a template for each_type.h.

#ifndef LG_PARAMETERS_1
#define LG_PARAMETERS_1 T a
#define LG_PARAMETERS_2 T a, T b
#define LG_PARAMETERS_3 T a, T b, T c

// LG_IF_DEFINED_FOR_T(kind, ...) keeps its text if ops of that kind take T.
#define LG_IF_DEFINED_FOR_T(kind, ...) LG_IF_##kind(__VA_ARGS__)
#define LG_KEEP(...) __VA_ARGS__
#define LG_IF_FLOAT(...) TYPED(LG_IF_FLOAT)(__VA_ARGS__)
#define LG_IF_FLOAT_f32 LG_KEEP
#define LG_IF_FLOAT_f64 LG_KEEP
#define LG_IF_FLOAT_i64(...)
#define LG_IF_INTEGER(...) TYPED(LG_IF_INTEGER)(__VA_ARGS__)
#define LG_IF_INTEGER_f32(...)
#define LG_IF_INTEGER_f64(...)
#define LG_IF_INTEGER_i64 LG_KEEP
#define LG_IF_NUMBER LG_KEEP
#define LG_IF_TEST LG_KEEP
#define LG_IF_SELECT LG_KEEP

// A choice vectorises where a conversion from bool may not.
#define LG_AS_TEST(value) ((value) ? (T)1 : (T)0)
#define LG_AS_FLOAT (T)
#define LG_AS_INTEGER (T)
#define LG_AS_NUMBER (T)
#define LG_AS_SELECT (T)
#endif

#define R(name) TYPED(lg_scalar_##name)
#define LG_SCALAR_OP(name, inputs, kind, value, partials, help) \
  LG_IF_DEFINED_FOR_T(                                          \
      kind, LG_INLINE T R(name)(LG_PARAMETERS_##inputs) { return LG_AS_##kind(value); })
#include "elementwise.def"
#undef LG_SCALAR_OP
#undef R
