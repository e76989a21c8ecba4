#include "binding.h"

static _Atomic bool tf32;

void lg_set_tf32(bool allowed) { tf32 = allowed; }
bool lg_has_tf32(void) { return tf32; }
