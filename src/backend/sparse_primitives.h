// The kernels of sparse matrices. Inputs 0 and 1 are int64 vectors: the row and the column of each
// entry, from 1. The other inputs are float32 or float64. All are row-major.
#pragma once

#include "backend/primitives.h"

// "sparse_matmul" (SpMM): input 2 has the entries' values, and input 3 is {columns, n}. The output
// is their product, {rows, n}. Its parameter is the int64_t count of rows.
//
// "sampled_matmul" (SDDMM): inputs 2 and 3 are {rows, n} and {columns, n}. For each entry, the
// output has the dot product of its row of the one and its column's row of the other.
enum { LG_SPARSE_ROWS, LG_SPARSE_COLUMNS, LG_SPARSE_LEFT, LG_SPARSE_RIGHT };
