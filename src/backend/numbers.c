#include "backend/numbers.h"

#include "backend/devices.h"
#include "core/loop.h"

// As a 0-d array of the CPU's, for a kernel to write to.
static const lg_array *blank(lg_host_number *number, lg_dtype dtype) {
  number->integer = 0;
  number->array =
      (lg_array){.data = (char *)&number->integer, .device = lg_cpu_device(), .dtype = dtype};
  return &number->array;
}

bool lg_convert_number(const lg_array *number, lg_dtype dtype, lg_host_number *result) {
  bool done = lg_copy_array(blank(result, dtype), number);
  result->array.device = NULL;
  return done;
}

bool lg_map_numbers(const lg_map_params *params, const lg_array *const *inputs,
                    const lg_array *const *like, lg_host_number *results) {
  int count = params->formula->result_count;
  lg_host_number rounded[LG_MAX_OPERANDS];
  const lg_array *outputs[LG_MAX_OPERANDS];
  for (int i = 0; i < count; i++) outputs[i] = blank(&rounded[i], like[i]->dtype);
  lg_launch launch = {
      lg_cpu_device(), params, inputs, outputs, params->formula->input_count, count};
  bool done = lg_find_kernel(launch.device, "map")(&launch);
  for (int i = 0; done && i < count; i++) {
    done = lg_convert_number(outputs[i], lg_accumulation_dtype(like[i]->dtype), &results[i]);
  }
  return done;
}
