// What data/libhdf5.lua and the program luagrad-hdf5 say to each other. The first message is the
// library's file, as an lg_path, which one byte answers. Then each request gets one reply.
#pragma once

#include <stdint.h>

// The file's path and the array's name follow it. With an empty path, every file is closed.
typedef struct lg_hdf5_request {
  int64_t path_bytes, name_bytes;
  int64_t first, rows;  // With no rows, the array is only described. A scalar is one row.
  double seconds;       // of processor time, after which the library counts as hung
} lg_hdf5_request;

typedef struct lg_hdf5_layout {
  int64_t is_float, is_signed, is_bool, width, chunk_rows, ndim;
  int64_t sizes[32];
} lg_hdf5_layout;

// So many bytes follow it: the rows, or after a failure the message, and then the program ends.
typedef struct lg_hdf5_reply {
  int64_t has_failed, bytes;
  lg_hdf5_layout layout;
} lg_hdf5_reply;
