// CUDA 12's NVRTC, a library of its own that differs only in serving older cards too. With
// STANDIN_NVRTC_12=0 it does not, as if CUDA 13's alone were installed.
#include <nvrtc.h>
#include <string.h>

#include "standin.h"

static const int TARGETS[] = {75, 80, 90, 60, 61, 70};

static int count_targets(void) { return standin_setting("STANDIN_NVRTC_12", 1) ? 6 : 3; }

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
  *count = count_targets();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *targets) {
  memcpy(targets, TARGETS, count_targets() * sizeof *TARGETS);
  return NVRTC_SUCCESS;
}
