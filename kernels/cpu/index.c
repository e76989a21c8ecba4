// "gather", "scatter" and "trues" (nonzero of a bool vector).
//   table {..., size, ...}    what is indexed along `dim`
//   list  {..., length, ...}  the values gathered or scattered, in the index's shape
// A lane is one position in the dimensions other than `dim`. Each thread of a scatter owns whole
// lanes, so it needs no atomics and the order of additions is fixed.
#include <stdatomic.h>

#include "backend/devices.h"
#include "lanes.h"
#include "stream.h"

enum { LIST, INDEX, TABLE, CHUNK = 16384 };
enum { ROWS_AHEAD = 8, PREFETCHED_BYTES = 512 };

typedef enum move_kind { GATHER, PUT, ADD } move_kind;

typedef struct moves {
  move_kind kind;
  const lg_array *arrays[3];
  int64_t dim, length, size;  // along `dim`: of the list, and of the table
  const lg_array *places;     // joined dimensions that are not evenly spaced, or NULL
  lg_lanes lanes;
  int64_t chunk, chunks;  // of steps
  atomic_bool failed;
  bool reports;  // on the caller's thread, where a bad position can be reported
} moves;

// Strides in bytes, but the index's in elements.
typedef struct run {
  char *list, *table;
  const int64_t *index;
  int64_t count, list_stride, index_stride, table_stride;
  bool streams;  // the list is a result in cold memory
} run;

// An addition is in the compute type. A gather or a put knows only the size.
LG_INLINE void move(move_kind kind, int64_t bytes, bool floats, char *list, char *table) {
  if (kind != ADD) {
    memcpy(kind == GATHER ? list : table, kind == GATHER ? table : list, bytes);
  } else if (floats && bytes == sizeof(float)) {
    *(float *)table += *(float *)list;
  } else if (floats) {
    *(double *)table += *(double *)list;
  } else {
    *(uint64_t *)table += *(uint64_t *)list;
  }
}

LG_INLINE int64_t offset_of(const lg_array *places, int64_t place) {
  if (!places) return place;
  int64_t offset = 0;
  for (int d = places->ndim - 1; d > 0; place /= places->shape[d--])
    offset += place % places->shape[d] * places->strides[d];
  return offset + place * places->strides[0];
}

// Returns the first bad position's address, or NULL.
LG_INLINE const int64_t *move_run_by(move_kind kind, int64_t bytes, bool floats, run r,
                                     int64_t size, int64_t stride, const lg_array *places) {
  bool one_row = r.index_stride == 0 && r.table_stride == bytes;
  bool whole_row = one_row && r.list_stride == bytes;
  for (int64_t i = 0; i < r.count; i++, r.index += r.index_stride) {
    uint64_t place = (uint64_t)*r.index + (*r.index < 0 ? size : -1);
    if (place >= (uint64_t)size) return r.index;
    char *table = r.table + offset_of(places, (int64_t)place) * stride;
    if (whole_row) {
      if (kind == GATHER && r.streams) {
        lg_stream(r.list, table, r.count * bytes);
        break;
      }
      if (kind != ADD) {
        memcpy(kind == GATHER ? r.list : table, kind == GATHER ? table : r.list, r.count * bytes);
        break;
      }
      LG_SIMD for (int64_t j = 0; j < r.count; j++)
          move(ADD, bytes, floats, r.list + j * bytes, table + j * bytes);
      break;
    }
    if (one_row && kind == ADD && r.list_stride == 0) {  // as in the gradient of a sum
      LG_SIMD for (int64_t j = 0; j < r.count; j++)
          move(ADD, bytes, floats, r.list, table + j * bytes);
      break;
    }
    move(kind, bytes, floats, r.list, table);
    r.list += r.list_stride, r.table += r.table_stride;
  }
  return NULL;
}

static const int64_t *move_run(move_kind kind, lg_dtype dtype, const run *r, int64_t size,
                               int64_t stride, const lg_array *places) {
#define BY(kind, bytes, floats, places) move_run_by(kind, bytes, floats, *r, size, stride, places)
#define COPYING(bytes)                                                        \
  (places           ? BY(kind == GATHER ? GATHER : PUT, bytes, false, places) \
   : kind == GATHER ? BY(GATHER, bytes, false, NULL)                          \
                    : BY(PUT, bytes, false, NULL))
  if (kind == ADD) {
    if (dtype == LG_FLOAT32) return BY(ADD, 4, true, NULL);
    return dtype == LG_FLOAT64 ? BY(ADD, 8, true, NULL) : BY(ADD, 8, false, NULL);
  }
  switch (lg_dtypes[dtype].size) {
    case 8: return COPYING(8);
    case 4: return COPYING(4);
    case 2: return COPYING(2);
    default: return COPYING(1);
  }
#undef BY
#undef COPYING
}

// Rows of a large table, as in an embedding, are too short and scattered for the processor to
// foresee.
LG_INLINE void prefetch_row(const moves *m, const run *r, int64_t position, int64_t stride) {
  if (position < 1 || position > m->size) return;
  lg_prefetch(r->table + (position - 1) * stride,
              lg_imin(r->count * r->table_stride, PREFETCHED_BYTES));
}

// Moves `steps` rows of `width` lanes, in runs along whichever is nearer together in the list.
static const int64_t *move_tile(const moves *m, lg_tile *tiles, int64_t steps, int64_t width,
                                bool streams) {
  lg_dtype dtype = tiles[LIST].dtype;
  int64_t bytes = (int64_t)lg_dtype_size(dtype), stride = tiles[TABLE].row_stride * bytes;
  tiles[TABLE].row_stride = 0;
  bool along_steps = width == 1 || (steps >= 8 && (m->dim == -1 || m->lanes.strides[INDEX] > 1));
  for (int i = 0; along_steps && i < 3; i++) tiles[i] = lg_tile_transposed(tiles[i]);
  run r = {tiles[LIST].data,
           tiles[TABLE].data,
           tiles[INDEX].data,
           along_steps ? steps : width,
           tiles[LIST].column_stride * bytes,
           tiles[INDEX].column_stride,
           tiles[TABLE].column_stride * bytes,
           streams};
  bool whole_rows = !along_steps && !m->places && r.index_stride == 0 && r.table_stride == bytes;
  for (int64_t left = along_steps ? width : steps; left > 0; left--) {
    if (whole_rows && left > ROWS_AHEAD)
      prefetch_row(m, &r, r.index[ROWS_AHEAD * tiles[INDEX].row_stride], stride);
    const int64_t *bad = move_run(m->kind, dtype, &r, m->size, stride, m->places);
    if (bad) return bad;
    r.list += tiles[LIST].row_stride * bytes, r.table += tiles[TABLE].row_stride * bytes;
    r.index += tiles[INDEX].row_stride;
  }
  return NULL;
}

// For whole rows that are gathered into a row-major result, of which each item is an equal share.
static bool should_stream(const moves *m, int64_t begin, int64_t end) {
  const lg_array *list = m->arrays[LIST];
  int64_t size = lg_dtypes[list->dtype].size;
  if (m->kind != GATHER || m->lanes.strides[INDEX] != 0 ||
      m->lanes.width * size < LG_MIN_STREAM_RUN)
    return false;
  int64_t share = lg_array_size(list) * size / (m->lanes.groups * m->chunks);
  return (end - begin) * share >= LG_MIN_STREAM_BYTES && lg_is_row_major(list) &&
         lg_is_cold(list->data + begin * share, list->data + end * share - 1);
}

static void move_items(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  moves *m = state;
  bool streams = should_stream(m, begin, end);
  for (int64_t item = begin; item < end; item++) {
    int64_t group = m->chunks == 1 ? item : item / m->chunks, offsets[LG_MAX_LANE_ARRAYS];
    int64_t first = (item - group * m->chunks) * m->chunk;
    int64_t width = lg_lanes_find(&m->lanes, group, offsets);
    lg_tile tiles[3];
    for (int i = 0; i < 3; i++) {
      tiles[i] = lg_lanes_tile(&m->lanes, i, m->arrays[i], m->dim, offsets);
      if (i != TABLE) tiles[i] = lg_tile_at(tiles[i], first, 0);
    }
    const int64_t *bad = move_tile(m, tiles, lg_imin(m->chunk, m->length - first), width, streams);
    if (!bad) continue;
    if (m->reports) lg_fail_position("index", *bad, m->size);
    atomic_store(&m->failed, true);
    break;
  }
  if (streams) lg_end_streams();
}

static bool move_all(move_kind kind, const lg_index_params *params, const lg_array *list,
                     const lg_array *index, const lg_array *x) {
  int64_t dim = params->dim;
  lg_array table, places;
  moves m;
  m.places = lg_join_dims(x, params, &table, &places) ? NULL : &places;
  m.kind = kind, m.dim = dim, m.length = LG_SIZE(list, dim), m.size = LG_SIZE(&table, dim);
  m.arrays[LIST] = list, m.arrays[INDEX] = index, m.arrays[TABLE] = &table;
  m.reports = false;
  atomic_init(&m.failed, false);
  lg_lanes_init(&m.lanes, m.arrays, 3, lg_dim_bit(dim), LG_LOGICAL_ORDER);
  bool whole_rows = m.lanes.strides[INDEX] == 0 && dim != -1;
  // Lanes with different positions are taken a few at a time, so that their part of the table stays
  // in cache.
  int64_t width = whole_rows || m.length < 8 ? CHUNK : 32;
  if (kind != GATHER) {
    int64_t share = lg_ceil_div(m.lanes.size, lg_ceil_div(lg_threads(), m.lanes.rest.size));
    width = lg_imin(width, lg_ceil_div(share, 32) * 32);
  }
  lg_lanes_cut(&m.lanes, width);
  m.chunk = m.length;
  if (kind == GATHER && m.length * m.lanes.width > CHUNK)
    m.chunk = lg_imax(256 * !whole_rows, CHUNK / m.lanes.width);
  m.chunks = lg_ceil_div(m.length, m.chunk);
  int64_t items = m.lanes.groups * m.chunks;
  lg_parallel_for(items, m.chunk * m.lanes.width * (whole_rows ? 1 : 8), move_items, &m);
  if (!atomic_load(&m.failed)) return true;
  m.reports = true;
  move_items(&m, 0, items, 0);
  return false;
}

LG_CPU_KERNEL(gather) {
  return move_all(GATHER, launch->params, launch->outputs[0], launch->inputs[1], launch->inputs[0]);
}

// Narrow dtypes are summed in their compute type, and rounded once.
static bool add_widened(const lg_launch *launch) {
  lg_array table = *launch->outputs[0], list = *launch->inputs[2];
  table.dtype = list.dtype = lg_compute_dtype(table.dtype);
  list.device = launch->device;
  lg_set_row_major(&list);
  size_t bytes = (lg_array_size(&table) + lg_array_size(&list)) * lg_dtype_size(table.dtype);
  table.data = lg_allocate(launch->device, bytes);
  if (!table.data) return false;
  list.data = lg_element(table.data, table.dtype, lg_array_size(&table));
  bool done = lg_copy_array(&table, launch->inputs[0]) && lg_copy_array(&list, launch->inputs[2]) &&
              move_all(ADD, launch->params, &list, launch->inputs[1], &table) &&
              lg_copy_array(launch->outputs[0], &table);
  lg_deallocate(launch->device, table.data, bytes);
  return done;
}

// Looks once at each position, however often the index repeats it by broadcasting.
static bool check_positions(const lg_array *index, int64_t size) {
  lg_dims repeated = 0;
  for (int d = -index->ndim; d < 0; d++) repeated |= LG_STRIDE(index, d) ? 0 : lg_dim_bit(d);
  lg_loop loop;
  lg_loop_init(&loop, &index, 1, repeated, LG_LOGICAL_ORDER);
  int64_t length = loop.shape[loop.ndim - 1], stride = loop.strides[0][loop.ndim - 1], offset;
  for (int64_t first = 0; first < loop.size; first += length) {
    lg_loop_offsets(&loop, first, &offset);
    for (int64_t i = 0; i < length; i++) {
      int64_t position = ((const int64_t *)index->data)[offset + i * stride];
      if (position == 0 || position > size || position < -size)
        return lg_fail_position("index", position, size);
    }
  }
  return true;
}

LG_CPU_KERNEL(scatter) {
  const lg_index_params *params = launch->params;
  const lg_array *out = launch->outputs[0], *x = launch->inputs[0], *index = launch->inputs[1];
  if (lg_array_size(index) == 0) return out == x || lg_copy_array(out, x);
  if (params->adds && out->dtype != lg_compute_dtype(out->dtype)) {
    return add_widened(launch);
  }
  int64_t size = lg_count_elements(&LG_SIZE(x, params->dim - params->joined), params->joined + 1);
  return (out == x ? check_positions(index, size) : lg_copy_array(out, x)) &&
         move_all(params->adds ? ADD : PUT, params, launch->inputs[2], index, out);
}

// Branch-free stream compaction: a false writes its position too, and the next element overwrites
// it.
LG_CPU_KERNEL(trues) {
  const uint8_t *mask = (const uint8_t *)launch->inputs[0]->data;
  int64_t *positions = (int64_t *)launch->outputs[0]->data;
  int64_t size = launch->inputs[0]->shape[0], total = launch->outputs[0]->shape[0];
  for (int64_t i = 0, found = 0; i < size && found < total; i++) {
    positions[found] = i + 1;
    found += mask[i] != 0;
  }
  return true;
}
