#include "platform/processor.h"

#ifdef __aarch64__
// All of Apple's silicon for the Mac has it.
bool lg_has_arm_dot_product(void) { return true; }

// The M1 lacks bfdot, and its successors are reported to run it slower than float32's fmla.
bool lg_has_arm_bf16(void) { return false; }
#endif
