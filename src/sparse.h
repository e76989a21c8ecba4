// Sparse matrices and sparse gradients, for the Lua package. The conventions are binding.h's.
#pragma once

#include "luagrad.h"

// The product of a dense matrix and, on its left, one of `height` rows that has `values` at the
// int64 positions `rows` and `columns`. These are in any order, and repeats add up.
lg_tensor *lg_sparse_matmul(lg_tensor *rows, lg_tensor *columns, lg_tensor *values,
                            lg_tensor *dense, int64_t height);

// lg_index_select of a matrix's rows by a vector. If the matrix is a leaf, a plain backward pass
// gives it a sparse gradient.
lg_tensor *lg_sparse_lookup(lg_tensor *table, lg_tensor *ids);

// A sparse gradient is packed in one float64 tensor of shape {1, n, 1 + width}, so that all which
// stores, clears or traces a `.grad` serves for it too. Each of the n rows is an id and its values.
// The distinct ids come first, ascending. Any rows after them repeat the first id, with zeros.
bool lg_has_sparse_grad(lg_tensor *x);
// Packs rows whose ids may repeat, as the gradient of `x`.
bool lg_set_sparse_grad(lg_tensor *x, lg_tensor *ids, lg_tensor *rows);
