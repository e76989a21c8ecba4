// Fused CPU kernels that are built beforehand, and go with a program in a folder.
#pragma once

#include "luagrad.h"

// From this call on, the process notes every kernel that a graph asks for.
void lg_collect_kernels(void);
bool lg_is_collecting_kernels(void);

// The name of each target, such as "x86_64-linux-avx2", for each `index` from 0 until NULL.
const char *lg_target_name(int index);
// Of the processor that this runs on, or NULL if there is no such target.
const char *lg_own_target_name(void);

// Builds the collected kernels into `folder`, in place of any for the same target. An empty
// `compiler` is the target's usual one.
bool lg_ship_kernels(const char *folder, const char *target, const char *compiler);
// Loads for good the kernels in `folder` that this version built for this machine.
bool lg_use_kernels(const char *folder);
