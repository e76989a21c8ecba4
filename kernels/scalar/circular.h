// The parts of trigonometry that both float types share: a branch-free template for each_type.h.

// sin(angle + quarters * pi / 2), for an angle within pi / 4 of 0.
LG_INLINE T F(lg_turned_sine)(T angle, TYPED(lg_bits) quarters) {
  T z = angle * angle;
  T sine = F(lg_fma)(angle * z, F(lg_sin_fit)(z), angle);
  T cosine = F(lg_fma)(z, F(lg_cos_fit)(z), 1);
  T size = quarters & 1 ? cosine : sine;
  return quarters & 2 ? -size : size;
}

// quarters * pi / 2 - angle
LG_INLINE T F(lg_back_from)(T quarters, T angle) {
  return quarters * TYPED(LG_HALF_PI_HIGH) - (angle - quarters * TYPED(LG_HALF_PI_LOW));
}

// asin(size) up to 1/2, and acos(size) above, where it is twice the arcsine of a small number.
LG_INLINE T F(lg_arc)(T size) {
  int far = size > (T)0.5;
  T z = far ? (1 - size) / 2 : size * size, root = far ? F(sqrt)(z) : size;
  T angle = F(lg_fma)(root * z, F(lg_asin_fit)(z), root);
  return far ? 2 * angle : angle;
}

LG_INLINE T F(lg_asin)(T x) {
  T size = F(fabs)(x), arc = F(lg_arc)(size);
  return F(copysign)(size > (T)0.5 ? F(lg_back_from)(1, arc) : arc, x);
}

LG_INLINE T F(lg_acos)(T x) {
  T arc = F(lg_arc)(F(fabs)(x));
  T middle = F(lg_back_from)(1, F(copysign)(arc, x));
  return x > (T)0.5 ? arc : x < (T)-0.5 ? F(lg_back_from)(2, arc) : middle;
}

// The angle whose tangent is `ratio`, which is from 0 to 1, or if `steep` its cotangent.
LG_INLINE T F(lg_slope_angle)(T ratio, int steep) {
  T z = ratio * ratio, angle = F(lg_fma)(ratio * z, F(lg_atan_fit)(z), ratio);
  return steep ? F(lg_back_from)(1, angle) : angle;
}

LG_INLINE T F(lg_atan)(T x) {
  T size = F(fabs)(x);
  return F(copysign)(F(lg_slope_angle)(size > 1 ? 1 / size : size, size > 1), x);
}

LG_INLINE T F(lg_atan2)(T y, T x) {
  T rise = F(fabs)(y), run = F(fabs)(x);
  int steep = rise > run;
  T ratio = (steep ? run : rise) / (steep ? rise : run), tied = run == 0 ? 0 : 1;
  T angle = F(lg_slope_angle)(rise == run ? tied : ratio, steep);
  return F(copysign)(F(copysign)((T)1, x) < 0 ? F(lg_back_from)(2, angle) : angle, y);
}
