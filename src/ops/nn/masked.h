#pragma once

#include "ops/ops.h"

// `g` times the Jacobian of lg_masked_softmax, which gave `weights`.
lg_tensor *lg_masked_softmax_gradient(lg_tensor *g, lg_tensor *weights);
