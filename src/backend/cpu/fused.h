// The CPU's "fused" kernel. Its code is generated for the strides of each launch, so launches are
// prepared beforehand, and together: the C compiler then runs once.
#pragma once

#include "backend/codegen.h"

typedef struct lg_cpu_module lg_cpu_module;

// Sums and means of float32 and float64 are the only reductions that may close a fusion.
bool lg_cpu_fuses_reduction(lg_reduction reduction, lg_dtype dtype);

// Replaces each launch's lg_fused_params with what lg_cpu_fused needs, which the module owns. Of
// the arrays, only `data` may change afterwards. Every input but a number has the full shape.
lg_cpu_module *lg_cpu_prepare_fused(lg_launch *const *launches, size_t count);
bool lg_cpu_fused(const lg_launch *launch);
void lg_cpu_module_free(lg_cpu_module *module);
