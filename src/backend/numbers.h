// Arithmetic on numbers, which belong to no device. It gives what the kernels would.
#pragma once

#include "backend/primitives.h"

// A number and its value. `array` points into the struct, so do not move it.
typedef struct lg_host_number {
  lg_array array;
  union {
    double real;
    int64_t integer;
  };
} lg_host_number;

bool lg_convert_number(const lg_array *number, lg_dtype dtype, lg_host_number *result);
// "map" of numbers. Each result is rounded to the dtype of its array in `like`, and then widened to
// float64 or int64, since kernels take no narrower numbers.
bool lg_map_numbers(const lg_map_params *params, const lg_array *const *inputs,
                    const lg_array *const *like, lg_host_number *results);
