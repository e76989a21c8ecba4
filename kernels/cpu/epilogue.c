#include "epilogue.h"

typedef struct packing {
  lg_pack_task pack;
  const void *state;
  char *data;
  size_t piece_bytes;
} packing;

static void pack_pieces(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const packing *p = state;
  for (int64_t i = begin; i < end; i++) p->pack(p->state, i, p->data + i * p->piece_bytes);
}

const void *lg_keep_packed(lg_packed_weight *kept, lg_workspace *work, lg_dtype dtype,
                           int64_t count, int64_t size, lg_pack_task pack, const void *state) {
  if (!kept || work->failed) return NULL;
  size_t piece_bytes = size * lg_dtype_size(dtype);
  if (!kept->data) kept->data = lg_allocate(work->device, kept->bytes = count * piece_bytes);
  work->failed = !kept->data;
  if (kept->data && !kept->is_fresh)
    lg_parallel_for(count, size, pack_pieces, &(packing){pack, state, kept->data, piece_bytes});
  kept->is_fresh = kept->data;
  return kept->data;
}
