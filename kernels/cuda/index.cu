// Gather and scatter along one dimension, between a table {..., size, ...} and values in the
// index's shape, with a thread for each index. Sums use atomics. Kernels that only move elements
// treat them as BYTES bytes each.
#include "cuda/atomics.cuh"
#include "cuda/index.h"

// Calls visit(step, offset in the values, offset in the table) for each position that is in range.
template <class Visit>
LG_INLINE void each_position(const lg_index_args &args, Visit visit) {
  for (lg_i64 step = lg_thread(); step < args.walk.size; step += lg_threads()) {
    lg_i64 offsets[LG_INDEX_ARRAYS];
    lg_locate(args.walk, step, offsets);
    lg_i64 position = args.positions[offsets[LG_INDEX_POSITIONS]];
    lg_i64 index = position < 0 ? position + args.size : position - 1;
    if (index < 0 || index >= args.size) {
      lg_raise(args.reporter, position, args.size);
      if (args.has_failed) atomicMax(args.has_failed, (lg_u64)1);
      continue;
    }
    lg_i64 place[1] = {index * args.stride};
    if (args.places.ndim) lg_locate(args.places, index, place);
    visit(step, offsets[LG_INDEX_VALUES], offsets[LG_INDEX_TABLE] + place[0]);
  }
}

#ifdef BYTES
typedef lg_pack<lg_stored<BYTES == 1   ? LG_UINT8
                          : BYTES == 2 ? LG_INT16
                                       : LG_INT32>,
                (BYTES + 3) / 4>
    element;

LG_ENTRY(gather, lg_index_args, LG_BLOCK) {
  each_position(args, [&](lg_i64, lg_i64 value, lg_i64 place) {
    ((element *)args.values)[value] = ((const element *)args.table)[place];
  });
}

// An open-addressing hash table with linear probing. A slot is a key, which is never 0, and a step.
LG_INLINE lg_u64 *last_step_at(const lg_index_args &args, lg_i64 place) {
  if (!args.slots) return args.last_steps + place;
  lg_u64 key = 2 * (lg_u64)place + 1, hash = key * 0x9e3779b97f4a7c15U;
  for (lg_u64 i = hash ^ hash >> 32;; i++) {
    lg_u64 *slot = args.last_steps + 2 * (i & (args.slots - 1));
    lg_u64 found = atomicCAS(slot, (lg_u64)0, key);
    if (found == 0 || found == key) return slot + 1;
  }
}

LG_ENTRY(find_last, lg_index_args, LG_BLOCK) {
  each_position(args, [&](lg_i64 step, lg_i64, lg_i64 place) {
    atomicMax(last_step_at(args, place), (lg_u64)step);
  });
}

LG_ENTRY(put, lg_index_args, LG_BLOCK) {
  if (*args.has_failed) return;
  each_position(args, [&](lg_i64 step, lg_i64 value, lg_i64 place) {
    if (*last_step_at(args, place) != (lg_u64)step) return;
    ((element *)args.table)[place] = ((const element *)args.values)[value];
  });
}

#else
// The table is of the compute type TYPE.
LG_ENTRY(add, lg_index_args, LG_BLOCK) {
  typedef lg_computed<TYPE> T;
  each_position(args, [&](lg_i64, lg_i64 value, lg_i64 place) {
    lg_atomic_add((T *)args.table + place, lg_load_any<T>(args.dtype, args.values, value));
  });
}
#endif
