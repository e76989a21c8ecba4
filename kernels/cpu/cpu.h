// What CPU kernels share. Each file in this folder is built once for each instruction set, so all
// that it does not keep static must be named through LG_ISA_NAME.
#pragma once

#include "backend/cpu/threads.h"
#include "backend/primitives.h"
#include "core/error.h"
#include "scalar.h"

#ifndef LG_ISA
#define LG_ISA baseline
#endif
#define LG_JOIN_NOW(name, isa) name##_##isa
#define LG_JOIN(name, isa) LG_JOIN_NOW(name, isa)
#define LG_ISA_NAME(name) LG_JOIN(name, LG_ISA)

// Starts a kernel's definition. The build lists each one that begins a line, for the back end.
#define LG_CPU_KERNEL(name) bool LG_ISA_NAME(lg_cpu_##name)(const lg_launch *launch)

// Converts `count` elements, as the "map" kernel does. Strides count elements.
#define lg_convert LG_ISA_NAME(lg_convert)
void lg_convert(void *to, lg_dtype to_dtype, int64_t to_stride, const void *from,
                lg_dtype from_dtype, int64_t from_stride, int64_t count);
