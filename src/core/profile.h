// Time and bytes by op, for lg.profile.
#pragma once

#include "core/context.h"
#include "core/device.h"

typedef struct lg_profile lg_profile;

// Runs the kernel and charges it to `label`, in this profile and those around it.
bool lg_profile_kernel(lg_profile *profile, const char *label, lg_kernel kernel,
                       const lg_launch *launch);
// Until it is called with NULL, kernels count as one call of the gradient of the op `label`.
void lg_profile_rule(lg_profile *profile, const char *label);
