// Convolution with 3 x 3 taps by Winograd's F(2 x 2, 3 x 3): 16 products for four results, not 36.
#pragma once

#include "cpu.h"

// Which kernel of nn_primitives.h a launch is for.
typedef enum lg_convolution_role { LG_CONVOLVE, LG_TRANSPOSE, LG_CORRELATE } lg_convolution_role;

// Takes float32 or float64. `done` stays false if the sizes do not suit, or if a result is not
// finite, since the transforms turn infinities into NaN.
#define lg_winograd LG_ISA_NAME(lg_winograd)
bool lg_winograd(const lg_launch *launch, lg_convolution_role role, bool *done);
