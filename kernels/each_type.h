// Includes the file named by LG_TEMPLATE once for each compute type, or for the two float types if
// LG_FLOATS_ONLY is defined. The template sees:
//   T             float, double or lg_i64
//   T_IS_FLOAT    1 or 0
//   T_DTYPE       LG_FLOAT32, LG_FLOAT64 or LG_INT64, in code that knows dtypes
//   TYPED(name)   name_f32, name_f64 or name_i64
//   F(name)       namef, name or namei, as in C's maths library

#define T float
#define T_IS_FLOAT 1
#define T_DTYPE LG_FLOAT32
#define TYPED(name) name##_f32
#define F(name) name##f
#include LG_TEMPLATE
#undef T
#undef T_DTYPE
#undef TYPED
#undef F

#define T double
#define T_DTYPE LG_FLOAT64
#define TYPED(name) name##_f64
#define F(name) name
#include LG_TEMPLATE
#undef T
#undef T_IS_FLOAT
#undef T_DTYPE
#undef TYPED
#undef F

#ifndef LG_FLOATS_ONLY
#define T lg_i64
#define T_IS_FLOAT 0
#define T_DTYPE LG_INT64
#define TYPED(name) name##_i64
#define F(name) name##i
#include LG_TEMPLATE
#undef T
#undef T_IS_FLOAT
#undef T_DTYPE
#undef TYPED
#undef F
#endif

#undef LG_TEMPLATE
#undef LG_FLOATS_ONLY
