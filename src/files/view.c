#include "core/tensor.h"
#include "files/files.h"

void lg_become_view(lg_tensor *vector, int64_t offset, int ndim, const int64_t *shape,
                    const int64_t *strides) {
  vector->ndim = ndim;
  for (int i = 0; i < ndim; i++) vector->shape[i] = shape[i], vector->strides[i] = strides[i];
  vector->offset += offset;
  if (vector->data) vector->data += offset * (int64_t)lg_dtype_size(vector->dtype);
}
