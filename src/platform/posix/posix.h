// What Linux and macOS share, and the little that this folder needs of each.
#pragma once

#include <sys/stat.h>

#include "platform/shared/shared.h"

bool lg_write_all(int descriptor, const void *data, size_t size);

// As pipe, with ends that no other program inherits.
int lg_open_pipe(int ends[2]);
// The same for a pair of sockets.
int lg_open_socket_pair(int ends[2]);
// As fsync, and as far as the medium itself.
int lg_flush_to_disk(int descriptor);
struct timespec lg_time_of_change(const struct stat *status);
char **lg_environment(void);
