// What the files of this folder share.
#pragma once

#include <errno.h>
#include <string.h>

#include "core/error.h"
#include "platform/platform.h"

static inline bool lg_fail_with_errno(void) { return lg_fail("%s", strerror(errno)); }

bool lg_write_all(int descriptor, const void *data, size_t size);
