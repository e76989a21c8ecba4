// The instruction sets that CPU kernels are built for.
#pragma once

// "baseline", "avx2" or "avx512": the best that this processor has, unless the environment variable
// LUAGRAD_ISA names a lesser one.
const char *lg_cpu_isa(void);
