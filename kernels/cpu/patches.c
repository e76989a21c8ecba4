// im2col and col2im. A task takes whole planes, and moves one row of windows at a time.
#include <string.h>

#include "nn.h"

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/patches.inc"
#include "each_type.h"

LG_CPU_KERNEL(unfold) { return LG_RUN_IN_FLOATS(unfold); }
LG_CPU_KERNEL(fold) { return LG_RUN_IN_FLOATS(fold); }
