// libzip is found at run time, so the few numbers that this needs from zip.h are spelled out.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "files/files.h"
#include "platform/platform.h"

// From enum zip_source_cmd. libzip writes only to a source that has every command up to REMOVE.
enum { ERROR = 4, WRITE = 11, SEEK_WRITE = 12, TELL_WRITE = 13, SUPPORTS, REMOVE };
enum { ZIP_ER_WRITE = 6 };

typedef struct seek_arguments {
  int64_t offset;
  int whence;
} seek_arguments;

int64_t lg_serve_zip(void *file, void *data, uint64_t length, int command) {
  const seek_arguments *seek = data;
  switch (command) {
    case SUPPORTS: return (1 << (REMOVE + 1)) - 1;
    case WRITE: return lg_replacement_write(file, data, length) ? (int64_t)length : -1;
    case SEEK_WRITE: return lg_replacement_seek(file, seek->offset, seek->whence) < 0 ? -1 : 0;
    case TELL_WRITE: return lg_replacement_seek(file, 0, SEEK_CUR);
    case ERROR: {
      int error[] = {ZIP_ER_WRITE, errno};
      memcpy(data, error, sizeof error);
      return sizeof error;
    }
    default:
      // There is nothing to read, and the caller commits.
      return 0;
  }
}
