// The generated libraries that are loaded, in which any graph on any thread may find its kernels.
#pragma once

typedef struct lg_library lg_library;

// Builds C, or takes it from the disk cache, and loads it. The one reference is the caller's.
lg_library *lg_load_generated(const char *source);
// A function of any loaded library, whose `holder` gains a reference. NULL if there is none.
void *lg_find_generated(const char *name, lg_library **holder);
// The last release unloads it. It takes NULL too.
void lg_release_generated(lg_library *library);
