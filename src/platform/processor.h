// The optional instructions of Arm64, which only the system can tell of. Kernels may ask often.
#pragma once

#include <stdbool.h>

bool lg_has_arm_dot_product(void);
bool lg_has_arm_bf16(void);
