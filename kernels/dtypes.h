// The categories of dtypes, and what follows from dtypes.def at compile time, in C and in CUDA C++.
#ifndef LG_DTYPES_H
#define LG_DTYPES_H

// From low to high: a number or a 0-d tensor decides a result's dtype only by a higher category.
typedef enum lg_dtype_category {
  LG_CATEGORY_BOOL,
  LG_CATEGORY_INTEGER,
  LG_CATEGORY_FLOAT,
  LG_CATEGORY_COMPLEX
} lg_dtype_category;

// Kernels that are written once for every dtype know the real ones. For any other category,
// LG_IF_REAL_<category> expands to nothing.
#define LG_IF_REAL_BOOL(...) __VA_ARGS__
#define LG_IF_REAL_INTEGER(...) __VA_ARGS__
#define LG_IF_REAL_FLOAT(...) __VA_ARGS__
#define LG_IF_REAL_COMPLEX(...)

// For each real category: the value of an element, and a value made ready for a cast to one. Each
// device has its own lg_whole, which truncates and wraps any number to an int64.
#define LG_READ_BOOL(x) ((x) != 0)
#define LG_READ_INTEGER(x) (x)
#define LG_READ_FLOAT(x) (x)
#define LG_WRITE_BOOL(x) ((x) != 0)
#define LG_WRITE_INTEGER(x) lg_whole(x)
#define LG_WRITE_FLOAT(x) (x)

// Each row's number, for code that reads the table. Other code uses the names in luagrad.h.
enum {
#define LG_DTYPE(id, ...) LG_CODE_##id,
#include "dtypes.def"
#undef LG_DTYPE
  LG_DTYPE_COUNT
};

// Sets of dtypes, with a bit for each.
enum {
  LG_ALL_DTYPES = (1 << LG_DTYPE_COUNT) - 1,
#define LG_DTYPE(id, name, category, ...) LG_IF_REAL_##category(| 1 << LG_CODE_##id)
  LG_REAL_DTYPES = 0
#include "dtypes.def"
#undef LG_DTYPE
  ,
#define LG_DTYPE(id, name, category, ...) \
  | (LG_CATEGORY_##category == LG_CATEGORY_FLOAT) << LG_CODE_##id
  LG_FLOAT_DTYPES = 0
#include "dtypes.def"
#undef LG_DTYPE
};

// These pick a library's name from what follows the id in a row.
#define LG_LIBRARY_NAMES(pick, name, category, size, digits, compute, accumulation, promotion, \
                         type, widen, narrow, ...)                                             \
  pick(__VA_ARGS__)
#define LG_MPI_NAME(mpi, ...) mpi
#define LG_NCCL_NAME(mpi, nccl, ...) nccl
#define LG_CUDA_NAME(mpi, nccl, cuda, ...) cuda
#define LG_CUDNN_NAME(mpi, nccl, cuda, cudnn, ...) cudnn

#endif
