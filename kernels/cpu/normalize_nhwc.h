// The norms' kernels for a channels-last x. They take float32 or float64.
#pragma once

#include "nn.h"

#define lg_normalize_nhwc LG_ISA_NAME(lg_normalize_nhwc)
bool lg_normalize_nhwc(const lg_launch *launch);
#define lg_normalize_gradient_nhwc LG_ISA_NAME(lg_normalize_gradient_nhwc)
bool lg_normalize_gradient_nhwc(const lg_launch *launch);
