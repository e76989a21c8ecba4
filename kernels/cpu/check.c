#include "cpu/cpu.h"

LG_CPU_KERNEL(check) {
  const lg_check_params *params = launch->params;
  const lg_u8 *flags = (const lg_u8 *)launch->inputs[0]->data;
  int64_t size = lg_array_size(launch->inputs[0]);
  lg_u8 any = 0;
  for (int64_t i = 0; i < size; i++) any |= flags[i];
  return !any || lg_fail("%s", params->message);
}
