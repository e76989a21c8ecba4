// Arithmetic in each compute type: a template for each_type.h. Integers wrap, and never trap.

// These keep a NaN in `a`.
LG_INLINE T F(lg_at_least)(T a, T least) { return a < least ? least : a; }
LG_INLINE T F(lg_at_most)(T a, T most) { return a > most ? most : a; }

#if T_IS_FLOAT

LG_INLINE T F(lg_add)(T a, T b) { return a + b; }
LG_INLINE T F(lg_sub)(T a, T b) { return a - b; }
LG_INLINE T F(lg_mul)(T a, T b) { return a * b; }
LG_INLINE T F(lg_neg)(T a) { return -a; }
LG_INLINE T F(lg_abs)(T a) { return F(fabs)(a); }
LG_INLINE T F(lg_round)(T a) { return F(rint)(a); }
LG_INLINE T F(lg_floor)(T a) { return F(floor)(a); }
LG_INLINE T F(lg_ceil)(T a) { return F(ceil)(a); }
LG_INLINE T F(lg_trunc)(T a) { return F(trunc)(a); }
LG_INLINE int F(lg_isinf)(T a) { return F(fabs)(a) == LG_INFINITY; }

// Zero times infinity is zero. A NaN stays one.
LG_INLINE T F(lg_times)(T a, T b) {
  T product = a * b;
  return (product != product) & (a == a) & (b == b) ? 0 : product;
}

// A sum of squares that is past the range of T is kept negated, and times LG_SHRINK squared.
#define LG_SHRINK ((T)LG_PICK(0x1p-64, 0x1p-512))

// sum + weight * x * x
LG_INLINE T F(lg_add_square)(T sum, T weight, T x) {
  // The offsets vanish beside a large sum, and keep ordinary values from shrinking into subnormals,
  // which are slow.
  T plain = sum + weight * x * x, small = (F(fabs)(x) + 0x1p20f) * LG_SHRINK;
  T shrunk = (F(fabs)(sum) + 4) * LG_SHRINK * LG_SHRINK;
  shrunk = (sum < 0 ? -sum : shrunk) + weight * small * small;
  T whole = shrunk * (1 / LG_SHRINK) * (1 / LG_SHRINK);
  whole = whole < LG_INFINITY ? whole : -shrunk;
  return (sum >= 0) & (plain < LG_INFINITY) ? plain : whole;
}

LG_INLINE T F(lg_root_of_sum)(T sum) {
  return F(sqrt)(F(fabs)(sum)) * (sum < 0 ? 1 / LG_SHRINK : 1);
}

LG_INLINE T F(lg_remainder)(T a, T b) {
  // Much quicker than fmod, and exact in float64 for float32 operands and a small quotient.
  double whole = floor((double)a / b), near = a - whole * b;
  if (LG_PICK(1, 0) && fabs(whole) < 0x1p28 && near == near) {
    return near == 0 ? F(copysign)((T)0, a) : (T)near;
  }
  T rest = F(fmod)(a, b);
  return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

LG_INLINE T F(lg_fmod)(T a, T b) { return F(copysign)(F(lg_remainder)(F(fabs)(a), F(fabs)(b)), a); }

LG_INLINE T F(lg_trunc_divide)(T a, T b) { return F(trunc)(a / b); }

// It agrees with the remainder, where floor(a / b) may not: 1 // 0.1 is 9.
LG_INLINE T F(lg_floor_divide)(T a, T b) {
  // For float32 operands, a float64 quotient is close enough, and that vectorises.
  if (LG_PICK(1, 0)) {
    double quotient = (double)a / b;
    T down = (T)floor(quotient) - (T)((quotient == 0) & (a * b < 0));
    return F(lg_isinf)(a) & (b != 0) ? LG_NAN : down;
  }
  T rest = F(lg_fmod)(a, b);
  T near = (a - rest) / b - (T)((rest != 0) & ((rest < 0) != (b < 0)));
  T whole = F(floor)(near) + (T)(near - F(floor)(near) > (T)0.5);
  return b == 0 ? a / b : whole == 0 ? F(copysign)((T)0, a / b) : whole;
}

#else

LG_INLINE T F(lg_add)(T a, T b) { return (T)((lg_u64)a + (lg_u64)b); }
LG_INLINE T F(lg_sub)(T a, T b) { return (T)((lg_u64)a - (lg_u64)b); }
LG_INLINE T F(lg_mul)(T a, T b) { return (T)((lg_u64)a * (lg_u64)b); }
LG_INLINE T F(lg_neg)(T a) { return F(lg_sub)(0, a); }
LG_INLINE T F(lg_abs)(T a) { return a < 0 ? F(lg_neg)(a) : a; }
LG_INLINE T F(lg_round)(T a) { return a; }
LG_INLINE T F(lg_floor)(T a) { return a; }
LG_INLINE T F(lg_ceil)(T a) { return a; }
LG_INLINE T F(lg_trunc)(T a) { return a; }
LG_INLINE int F(lg_isinf)(T a) { return (void)a, 0; }

// The ops refuse a divisor of 0; here it gives 0.
LG_INLINE T F(lg_fmod)(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }
LG_INLINE T F(lg_trunc_divide)(T a, T b) { return b == 0 ? 0 : b == -1 ? F(lg_neg)(a) : a / b; }

LG_INLINE T F(lg_remainder)(T a, T b) {
  T rest = F(lg_fmod)(a, b);
  return (rest != 0) & ((rest ^ b) < 0) ? rest + b : rest;
}

LG_INLINE T F(lg_floor_divide)(T a, T b) {
  return F(lg_trunc_divide)(a, b) - ((F(lg_fmod)(a, b) != 0) & ((a ^ b) < 0));
}

// A negative power is truncated, so it is 0 unless the base is 1 or -1.
LG_INLINE T F(lg_pow)(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  T power = 1;
  for (lg_u64 bits = (lg_u64)exponent; bits != 0; bits >>= 1) {
    if (bits & 1) power = F(lg_mul)(power, base);
    base = F(lg_mul)(base, base);
  }
  return power;
}

#endif
