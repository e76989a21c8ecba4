#include "nn.h"

#include "backend/devices.h"

enum { MAX_OPERANDS = 12 };

static bool is_narrow(const lg_array *a) { return lg_is_narrow_float(a->dtype); }

static bool is_dense(const lg_array *a) {
  int64_t lowest, highest;
  lg_array_reach(a, &lowest, &highest);
  return lowest == 0 && highest + 1 == lg_array_size(a) && !lg_overlaps_itself(a);
}

// A float32 array of the same shape, which repeats elements where `a` does.
static void make_wide(lg_array *wide, const lg_array *a, lg_workspace *work, bool copies) {
  lg_array distinct = *a;
  for (int i = 0; i < a->ndim; i++) {
    if (copies && a->strides[i] == 0 && a->shape[i] > 1) distinct.shape[i] = 1;
  }
  *wide = distinct;
  wide->dtype = LG_FLOAT32;
  // A channels-last operand stays so.
  if (!is_dense(a)) lg_set_row_major(wide);
  wide->data = lg_workspace_take(work, 1, lg_array_size(wide), LG_FLOAT32);
  if (copies && wide->data && lg_array_size(a)) work->failed = !lg_copy_array(wide, &distinct);
  for (int i = 0; i < a->ndim; i++) {
    if (wide->shape[i] != a->shape[i]) wide->shape[i] = a->shape[i], wide->strides[i] = 0;
  }
}

bool lg_run_in_floats(const lg_launch *launch, lg_kernel in_f32, lg_kernel in_f64) {
  if (!is_narrow(launch->inputs[0])) {
    return (launch->inputs[0]->dtype == LG_FLOAT32 ? in_f32 : in_f64)(launch);
  }
  lg_workspace work = {.device = launch->device};
  lg_array wide[MAX_OPERANDS];
  const lg_array *operands[MAX_OPERANDS];
  int inputs = launch->input_count;
  for (int i = 0; i < inputs + launch->output_count; i++) {
    operands[i] = i < inputs ? launch->inputs[i] : launch->outputs[i - inputs];
    if (!is_narrow(operands[i])) continue;
    make_wide(&wide[i], operands[i], &work, i < inputs);
    operands[i] = &wide[i];
  }
  lg_launch widened = *launch;
  widened.inputs = operands, widened.outputs = operands + inputs;
  bool ok = !work.failed && in_f32(&widened);
  for (int i = 0; ok && i < launch->output_count; i++) {
    const lg_array *output = launch->outputs[i];
    if (is_narrow(output) && lg_array_size(output)) ok = lg_copy_array(output, widened.outputs[i]);
  }
  return lg_workspace_release(&work) && ok;
}
