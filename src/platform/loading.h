// What loading data needs of the operating system, under the conventions of platform.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The entries of a folder, in any order, in a block that free() releases. Each is "d" for a folder
// or "f" for a file, its name, and a zero byte. Links count as what they lead to, and as files if
// that is missing. Pipes and devices are left out.
char *lg_list_folder(const char *path, size_t *size);
// As lg_start_thread.
bool lg_start_thread_with(void (*run)(void *argument), void *argument);
// As pthread_atfork, where the system can fork.
void lg_around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
