// Noticing that a saved value has been overwritten. Our own writes change its version. Another
// library's do not, so memory that is shared with one is compared by checksum.
#include <stdlib.h>
#include <string.h>

#include "autodiff/tape.h"

enum { CHUNK_WORDS = 4096 };

// Each step is one-to-one, so a change to a single word always shows.
static bool add_bytes(lg_device *device, const char *data, size_t bytes, uint64_t *sum) {
  uint64_t words[CHUNK_WORDS], mixed = *sum;
  for (size_t count; bytes; bytes -= count, data += count) {
    count = bytes < sizeof words ? bytes : sizeof words;
    words[(count - 1) / 8] = 0;
    if (!device->backend->download(device, words, data, count)) return false;
    for (size_t i = 0; i < (count + 7) / 8; i++)
      mixed = ((mixed << 29 | mixed >> 35) ^ words[i]) * 0x9e3779b97f4a7c15;
  }
  *sum = mixed;
  return true;
}

// Reads the gaps between elements too, unless they are long.
static bool add_array(lg_array x, uint64_t *sum) {
  int64_t lowest, highest, size = (int64_t)lg_dtype_size(x.dtype), count = lg_array_size(&x);
  if (!count) return true;
  lg_array_reach(&x, &lowest, &highest);
  int outer = -1;
  for (int d = 0; d < x.ndim; d++)
    if (x.shape[d] > 1 && (outer < 0 || llabs(x.strides[d]) > llabs(x.strides[outer]))) outer = d;
  if (outer < 0 || highest - lowest < 2 * count || llabs(x.strides[outer]) < 256)
    return add_bytes(x.device, (char *)x.data + lowest * size, (highest - lowest + 1) * size, sum);
  int64_t length = x.shape[outer];
  x.shape[outer] = 1;
  for (; length--; x.data = (char *)x.data + x.strides[outer] * size)
    if (!add_array(x, sum)) return false;
  return true;
}

// For the values that were saved before a loan began, which have no checksum of their own.
static bool look_for_writes(lg_storage *storage) {
  uint64_t sum = 0;
  if (!storage->was_saved || !storage->data) return true;
  if (!add_bytes(storage->device, storage->data, storage->bytes, &sum)) return false;
  storage->foreign_writes += storage->loans && sum != storage->checksum;
  storage->checksum = sum;
  return true;
}

bool lg_note_lent(const lg_tensor *x) {
  lg_storage *storage = lg_innermost(x)->storage;
  if (!storage->loans && !look_for_writes(storage)) return false;
  storage->loans++;
  return true;
}

void lg_note_returned(const lg_tensor *x) {
  lg_storage *storage = lg_innermost(x)->storage;
  if (storage->loans == 1 && !look_for_writes(storage)) storage->foreign_writes++;
  storage->loans--;
}

bool lg_note_saved(lg_saved *saved) {
  const lg_tensor *x = lg_innermost(saved->tensor);
  lg_storage *storage = x->storage;
  saved->version = lg_version_of(saved->tensor);
  saved->has_checksum = storage && storage->data && (storage->borrowed || storage->loans);
  saved->foreign_state = storage && !saved->has_checksum ? storage->foreign_writes : 0;
  if (storage && !saved->has_checksum) storage->was_saved = true;
  return !saved->has_checksum || add_array(x->array, &saved->foreign_state);
}

bool lg_is_overwritten(const lg_saved *saved) {
  if (!saved->tensor) return false;
  if (lg_version_of(saved->tensor) != saved->version) return true;
  const lg_tensor *x = lg_innermost(saved->tensor);
  uint64_t sum = 0;
  if (saved->has_checksum) return !add_array(x->array, &sum) || sum != saved->foreign_state;
  return x->storage && ((x->storage->loans && !look_for_writes(x->storage)) ||
                        x->storage->foreign_writes != saved->foreign_state);
}
