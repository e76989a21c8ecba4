// vector.h's functions for one float type. Addresses need no alignment.

typedef T LG_VECTOR __attribute__((vector_size(LG_VECTOR_BYTES)));
typedef TYPED(lg_lane_number) TYPED(lg_lane_numbers) __attribute__((vector_size(LG_VECTOR_BYTES)));

LG_INLINE TYPED(lg_lane_numbers) TYPED(lg_count_lanes)(void) {
  TYPED(lg_lane_numbers) numbers = {0};
  LG_UNROLL for (int i = 0; i < LG_LANES; i++) numbers[i] = i;
  return numbers;
}

LG_INLINE LG_VECTOR TYPED(lg_splat)(T value) { return value - (LG_VECTOR){0}; }

LG_INLINE LG_VECTOR TYPED(lg_load)(const T *from) {
  LG_VECTOR value;
  memcpy(&value, from, sizeof value);
  return value;
}

LG_INLINE void TYPED(lg_store)(T *to, LG_VECTOR value) { memcpy(to, &value, sizeof value); }

// These two touch only the first `count` elements, from 0 to LG_LANES; the rest load as zeros.
LG_INLINE LG_VECTOR TYPED(lg_load_part)(const T *from, int count) {
#ifdef LG_ISA_LOAD_PART
  return LG_ISA_LOAD_PART(from, count);
#else
  if (count == LG_LANES) return TYPED(lg_load)(from);
  LG_VECTOR value = {0};
  for (int i = 0; i < count; i++) value[i] = from[i];
  return value;
#endif
}

LG_INLINE void TYPED(lg_store_part)(T *to, LG_VECTOR value, int count) {
#ifdef LG_ISA_STORE_PART
  LG_ISA_STORE_PART(to, value, count);
#else
  if (count == LG_LANES) {
    TYPED(lg_store)(to, value);
    return;
  }
  LG_UNROLL for (int i = 0; i < LG_LANES - 1; i++) {
    if (i < count) to[i] = value[i];
  }
#endif
}

// a * b + c, with one rounding where the instruction set has it.
LG_INLINE LG_VECTOR TYPED(lg_multiply_add)(LG_VECTOR a, LG_VECTOR b, LG_VECTOR c) {
#ifdef LG_ISA_MULTIPLY_ADD
  return LG_ISA_MULTIPLY_ADD(a, b, c);
#else
  return a * b + c;
#endif
}

// As lg_at_least and lg_at_most, a NaN in `a` stays. Compilers make each loop one instruction.
LG_INLINE LG_VECTOR TYPED(lg_vector_at_least)(LG_VECTOR a, LG_VECTOR least) {
  LG_VECTOR result;
  LG_SIMD for (int i = 0; i < LG_LANES; i++) result[i] = a[i] < least[i] ? least[i] : a[i];
  return result;
}

LG_INLINE LG_VECTOR TYPED(lg_vector_at_most)(LG_VECTOR a, LG_VECTOR most) {
  LG_VECTOR result;
  LG_SIMD for (int i = 0; i < LG_LANES; i++) result[i] = a[i] > most[i] ? most[i] : a[i];
  return result;
}

// Lanes of `a` followed by `b`, by number.
LG_INLINE LG_VECTOR TYPED(lg_shuffle)(LG_VECTOR a, LG_VECTOR b,
                                             TYPED(lg_lane_numbers) numbers) {
#ifdef __clang__
  LG_VECTOR result = a;
  LG_UNROLL for (int i = 0; i < LG_LANES; i++) {
    result[i] = numbers[i] < LG_LANES ? a[numbers[i]] : b[numbers[i] - LG_LANES];
  }
  return result;
#else
  return __builtin_shuffle(a, b, numbers);
#endif
}

// Swaps each odd run of `run` lanes in `a` with the even run before it in `b`.
LG_INLINE void TYPED(lg_swap_runs)(LG_VECTOR *a, LG_VECTOR *b, int run) {
  TYPED(lg_lane_numbers) lanes = TYPED(lg_count_lanes)();
  TYPED(lg_lane_numbers) even = lanes + (((lanes & run) != 0) & (LG_LANES - run));
  LG_VECTOR first = TYPED(lg_shuffle)(*a, *b, even);
  *b = TYPED(lg_shuffle)(*a, *b, even + run);
  *a = first;
}

LG_INLINE void TYPED(lg_transpose_square)(LG_VECTOR rows[LG_LANES]) {
  LG_UNROLL for (int level = 0; level < __builtin_ctz(LG_LANES); level++) {
    int run = LG_LANES / 2 >> level;
    LG_UNROLL for (int i = 0; i < LG_LANES; i++) {
      if (!(i & run)) TYPED(lg_swap_runs)(&rows[i], &rows[i + run], run);
    }
  }
}

LG_INLINE T TYPED(lg_sum_lanes)(LG_VECTOR value) {
  LG_UNROLL for (int level = 0; level < __builtin_ctz(LG_LANES); level++) {
    value += TYPED(lg_shuffle)(value, value, TYPED(lg_count_lanes)() ^ (LG_LANES / 2 >> level));
  }
  return value[0];
}
