#include "platform/processor.h"

#include "platform/windows/system.h"

#ifdef __aarch64__
// PF_ARM_V82_DP_ and PF_ARM_V86_BF16_INSTRUCTIONS_AVAILABLE, which older headers do not name.
enum { DOT_PRODUCT = 43, BF16 = 68 };

bool lg_has_arm_dot_product(void) { return IsProcessorFeaturePresent(DOT_PRODUCT); }
bool lg_has_arm_bf16(void) { return IsProcessorFeaturePresent(BF16); }
#endif
