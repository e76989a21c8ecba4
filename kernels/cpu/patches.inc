// The tasks of patches.c, for one type.

// One tap of every window: `column` has an element for each.
LG_INLINE void TYPED(move_tap)(const lg_window *w, const int64_t *tap, T *restrict image,
                               T *restrict column, bool folds) {
  int64_t shifts[LG_AXES], step = w->stride[2], length = w->grid[2];
  for (int axis = 0; axis < LG_AXES; axis++)
    shifts[axis] = tap[axis] * w->dilation[axis] - w->padding[axis];
  int64_t first = lg_imin(lg_ceil_div(lg_imax(-shifts[2], 0), step), length);
  int64_t end = lg_imin(lg_ceil_div(lg_imax(w->image[2] - shifts[2], 0), step), length);
  for (int64_t k = 0; k < w->grid[0]; k++) {
    for (int64_t j = 0; j < w->grid[1]; j++, column += length) {
      int64_t z = k * w->stride[0] + shifts[0], y = j * w->stride[1] + shifts[1];
      bool is_inside = z >= 0 && z < w->image[0] && y >= 0 && y < w->image[1];
      if (!folds && (!is_inside || end - first < length)) memset(column, 0, length * sizeof(T));
      if (!is_inside) continue;
      int64_t row = (z * w->image[1] + y) * w->image[2] + shifts[2];
      for (int64_t i = first; i < end; i++) {
        if (folds) image[row + i * step] += column[i];
        if (!folds) column[i] = image[row + i * step];
      }
    }
  }
}

LG_INLINE void TYPED(move_planes)(const lg_launch *launch, int64_t begin, int64_t end, bool folds) {
  const lg_window *w = launch->params;
  char *from = launch->inputs[0]->data, *to = launch->outputs[0]->data;
  int64_t pixels = lg_volume(w->image), windows = lg_volume(w->grid);
  T *column = (T *)(folds ? from : to) + begin * lg_volume(w->taps) * windows;
  for (int64_t plane = begin; plane < end; plane++) {
    T *image = (T *)(folds ? to : from) + plane * pixels;
    if (folds) memset(image, 0, pixels * sizeof(T));
    LG_EACH_POSITION(tap, w->taps) {
      TYPED(move_tap)(w, tap, image, column, folds);
      column += windows;
    }
  }
}

static void TYPED(unfold_planes)(void *launch, int64_t begin, int64_t end, int thread) {
  (void)thread;
  TYPED(move_planes)(launch, begin, end, false);
}

static void TYPED(fold_planes)(void *launch, int64_t begin, int64_t end, int thread) {
  (void)thread;
  TYPED(move_planes)(launch, begin, end, true);
}

static bool TYPED(run)(const lg_launch *launch, const lg_array *columns, lg_range_task task) {
  int64_t cost = LG_SIZE(columns, -2) * LG_SIZE(columns, -1);
  lg_parallel_for(lg_array_size(columns) / cost, cost, task, (void *)launch);
  return true;
}

static bool TYPED(unfold)(const lg_launch *launch) {
  return TYPED(run)(launch, launch->outputs[0], TYPED(unfold_planes));
}

static bool TYPED(fold)(const lg_launch *launch) {
  return TYPED(run)(launch, launch->inputs[0], TYPED(fold_planes));
}
