// An epilogue for one type. Each step rounds as the op that it stands for.

// Finishes one vector of channels, of `count` lanes, in each of a few pixels. `offsets` are those of
// the pixels in the target, and -1 stands for none.
LG_INLINE void TYPED(lg_finish)(const lg_epilogue *e, LG_VECTOR *values, const int64_t *offsets, int pixels,
                                int64_t channel, int count) {
  if (e->scale) {
    LG_VECTOR half_mean = LG_LOAD((const T *)e->mean + channel) * (T)0.5;
    LG_VECTOR scale = LG_LOAD((const T *)e->scale + channel), shift = LG_LOAD((const T *)e->shift + channel);
    LG_UNROLL for (int p = 0; p < pixels; p++) values[p] = (values[p] * (T)0.5 - half_mean) * scale * 2 + shift;
  } else if (e->shift) {
    LG_UNROLL for (int p = 0; p < pixels; p++) values[p] += LG_LOAD((const T *)e->shift + channel);
  }
  if (e->residual) {
    LG_UNROLL for (int p = 0; p < pixels; p++) {
      if (offsets[p] >= 0) values[p] += LG_LOAD((const T *)e->residual + offsets[p] + channel);
    }
  }
  if (e->clamps) {
    LG_VECTOR low = TYPED(lg_splat)(e->TYPED(bounds)[0]), high = TYPED(lg_splat)(e->TYPED(bounds)[1]);
    LG_UNROLL for (int p = 0; p < pixels; p++) {
      values[p] = TYPED(lg_vector_at_most)(TYPED(lg_vector_at_least)(values[p], low), high);
    }
  }
}
