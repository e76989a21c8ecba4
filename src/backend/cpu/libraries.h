// The generated libraries that are loaded, in which any graph on any thread may find its kernels.
#pragma once

#include <stdbool.h>

typedef struct lg_library lg_library;

// Takes over an open library, and passes NULL through. The one reference is the caller's.
lg_library *lg_add_generated(void *handle);
// The same, for as long as the process lasts. The library may have been added before.
bool lg_keep_generated(void *handle);
// A function of any loaded library, whose `holder` gains a reference. NULL if there is none.
void *lg_find_generated(const char *name, lg_library **holder);
// The last release unloads it. It takes NULL too.
void lg_release_generated(lg_library *library);
