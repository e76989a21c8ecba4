// A range of one dimension that starts where a tensor says.
//
// Where the start can be read, the range is a view. Where it cannot, the range is gathered, and
// either the tracer makes the copy act as a view, or writes to it are refused.
#include <inttypes.h>

#include "core/tracer.h"
#include "ops/ops.h"

static bool is_mapped(const lg_tensor *x) {
  for (; x->inner; x = x->inner)
    if (x->level->kind->is_batching) return true;
  return false;
}

// The copy has the wrappers of its base, and a mapped dimension only adds to the front.
static bool note_dynamic_slices(lg_tensor *copy, lg_tensor *base, int64_t dim,
                                lg_tensor *positions) {
  if (!copy->inner) return LG_TELL_TRACER(note_dynamic_slice, true, copy, base, dim, positions);
  return note_dynamic_slices(copy->inner, base->inner, dim, positions) &&
         (!copy->tangent || note_dynamic_slices(copy->tangent, base->tangent, dim, positions));
}

static lg_tensor *gather_range(lg_tensor *x, int64_t dim, lg_tensor *start, int64_t length) {
  start = lg_transfer(lg_reshape_to(lg_cast(start, LG_INT64), NULL, 0), x->device);
  // A range that runs past either end meets position 0, or one beyond the size.
  lg_tensor *positions =
      LG_MAP("start step", "start + step - 1", start, lg_iota(length, x->device));
  lg_tensor *copy = lg_take_positions("narrow", x, dim, positions);
  if (!copy) return NULL;
  if (!is_mapped(start)) return note_dynamic_slices(copy, x, dim, positions) ? copy : NULL;
  lg_innermost(copy)->storage->is_mapped_range = true;
  return copy;
}

lg_tensor *lg_narrow_from(lg_tensor *x, int64_t dim, lg_tensor *first, int64_t length) {
  if (!lg_resolve_real_dim(x, &dim) || !lg_check_tensor(first)) return NULL;
  if (!lg_is_integer(first->dtype) || lg_numel(first) != 1)
    return LG_FAIL_NULL("first must be one integer, not a tensor of %s with shape %s",
                        lg_dtype_name(first->dtype), LG_SHAPE_TEXT(first));
  if (length < 0 || length > LG_SIZE(x, dim))
    return LG_FAIL_NULL("cannot take %" PRId64 " of %" PRId64 " in shape %s", length,
                        LG_SIZE(x, dim), LG_SHAPE_TEXT(x));
  if (!lg_has_values(first)) return gather_range(x, dim, first, length);
  // The copy is an op, so a checkpoint notices if `first` changes before it is repeated.
  int64_t position;
  return lg_read(lg_row_major_copy(first), LG_INT64, &position)
             ? lg_narrow(x, dim, position, length)
             : NULL;
}
