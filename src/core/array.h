// A strided block of elements: all that a kernel sees of a tensor.
#pragma once

#include "core/dtype.h"

// `data` is the first element. Strides count elements, and may be 0 or negative. A number (a Scalar
// in PyTorch) has no device: it is 0-d, and its data is on the host.
#define LG_ARRAY_FIELDS       \
  char *data;                 \
  lg_device *device;          \
  lg_dtype dtype;             \
  int ndim;                   \
  int64_t shape[LG_MAX_DIMS]; \
  int64_t strides[LG_MAX_DIMS];

typedef struct lg_array {
  LG_ARRAY_FIELDS
} lg_array;

// Inside the engine a dimension is negative: -1 is the last. It then stays right when batching
// adds dimensions in front. These read an array or a tensor.
#define LG_SIZE(x, dim) ((x)->shape[(x)->ndim + (dim)])
#define LG_STRIDE(x, dim) ((x)->strides[(x)->ndim + (dim)])

// A set of dimensions, in which bit 0 is the last.
typedef uint64_t lg_dims;
static inline lg_dims lg_dim_bit(int64_t dim) { return (lg_dims)1 << (-dim - 1); }

int64_t lg_count_elements(const int64_t *shape, int ndim);
static inline int64_t lg_array_size(const lg_array *a) {
  return lg_count_elements(a->shape, a->ndim);
}
// Fails on too many dimensions, a negative size, or more elements than can be addressed.
bool lg_check_shape(const int64_t *shape, int ndim);
bool lg_same_shape(const lg_array *a, const lg_array *b);
void lg_set_shape(lg_array *a, const int64_t *shape, int ndim);
// Widens the shape of `a` so that `shape` broadcasts to it. False, with no message, if it cannot.
bool lg_broadcast_into(lg_array *a, const int64_t *shape, int ndim);

void lg_set_row_major(lg_array *a);
bool lg_is_row_major(const lg_array *a);
// The lowest and highest element that `a` reaches, counted from its first.
void lg_array_reach(const lg_array *a, int64_t *lowest, int64_t *highest);
// The dimensions, counted from 0, from the longest stride to the shortest.
void lg_order_dims(const lg_array *a, int *order);
// For arrays of one shape. The stride of a dimension of size 1 says nothing.
bool lg_same_strides(const lg_array *a, const lg_array *b);
// Whether two positions may name one element.
bool lg_overlaps_itself(const lg_array *a);

// "{2, 3}", for messages.
typedef struct lg_shape_text {
  char text[LG_MAX_DIMS * 22 + 8];
} lg_shape_text;
lg_shape_text lg_format_shape(const int64_t *shape, int ndim);
#define LG_SHAPE_TEXT(x) (lg_format_shape((x)->shape, (x)->ndim).text)
