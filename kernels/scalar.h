// The prelude of every kernel: built into the library, into generated C and by NVRTC. It is both C
// and CUDA C++, and includes only each_type.h, elementwise.def and the files in scalar/.
#ifndef LG_SCALAR_H
#define LG_SCALAR_H

#include "scalar/bits.h"

#include "scalar/fitted.h"

#define LG_TEMPLATE "scalar/arithmetic.h"
#include "each_type.h"

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "scalar/exponential.h"
#include "each_type.h"

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "scalar/circular.h"
#include "each_type.h"

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "scalar/normal.h"
#include "each_type.h"

#include "scalar/wide.h"

#include "scalar/gamma.h"
#include "scalar/scramble.h"

#include "scalar/draws.h"

#define LG_TEMPLATE "scalar/ops.h"
#include "each_type.h"

#endif
