#include "platform/processor.h"

#include <sys/auxv.h>

#ifdef __aarch64__
// Linux's HWCAP_ASIMDDP and HWCAP2_BF16, which older C libraries do not name.
enum { DOT_PRODUCT = 1 << 20, BF16 = 1 << 14 };

bool lg_has_arm_dot_product(void) { return getauxval(AT_HWCAP) & DOT_PRODUCT; }
bool lg_has_arm_bf16(void) { return getauxval(AT_HWCAP2) & BF16; }
#endif
