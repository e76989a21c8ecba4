#include "ops/layout.h"

#include "backend/devices.h"

lg_tensor *lg_in_layout(lg_tensor *x, lg_dims inner) {
  return !x || lg_has_layout(&x->array, inner) ? x : lg_copy_in_layout(x, inner);
}

void lg_keep_channels_last(const lg_call *call) {
  lg_dims inner = 0;
  for (int i = 0; !inner && i < call->input_count; i++)
    inner = lg_inner_channels(&call->inputs[i]->array);
  if (inner) lg_set_layout(&call->outputs[0]->array, inner);
}

bool lg_is_channels_last(const lg_tensor *x) { return x && lg_inner_channels(&x->array); }

bool lg_make_row_major(lg_tensor *x) {
  if (!lg_check_tensor(x)) return false;
  const lg_storage *storage = x->storage;
  bool is_private = storage && lg_is_sole_user(x, 0) && !storage->borrowed && !storage->exposed &&
                    lg_has_values(x);
  if (!is_private || !lg_has_layout(&x->array, lg_inner_channels(&x->array)) || lg_is_contiguous(x))
    return true;
  const lg_tensor *copy = lg_row_major_copy(lg_alias(x));
  if (!copy) return false;
  lg_untie_view(x);
  lg_set_row_major(&x->array);
  return lg_copy_array(&x->array, &copy->array);
}
