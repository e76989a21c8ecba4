// "argsort" and "select_rank" along one dimension. "argsort" gives the first `length` positions in
// order, so it serves top-k. Elements become unsigned 64-bit keys, and get a stable MSD radix sort.
#include "backend/devices.h"
#include "lanes.h"

enum { FEW = 64, BATCH = 256, MAX_DIGIT_BITS = 11, SHORT_ROW = 256 };

typedef struct entry {
  uint64_t key;
  int64_t position;
} entry;

typedef struct sorting {
  const lg_array *x, *out;
  int64_t dim, size, wanted;
  int64_t room;  // entries held at once
  bool descending, only_last;
  lg_lanes rows;  // out, x
  lg_shares scratch;
} sorting;

// Adding zero turns -0 into 0. Flipping a negative number's bits reverses their order.
LG_INLINE uint64_t key_of_f32(float x) {
  uint32_t bits = lg_f32_bits(x + 0);
  return x != x ? UINT32_MAX : bits ^ (0x80000000U | (0 - (bits >> 31)));
}

LG_INLINE uint64_t key_of_f64(double x) {
  uint64_t bits = lg_f64_bits(x + 0);
  return x != x ? UINT64_MAX : bits ^ ((uint64_t)1 << 63 | (0 - (bits >> 63)));
}

static void read_keys(const sorting *s, uint64_t *keys, lg_tile row, int64_t count) {
  union {
    float f32[BATCH];
    double f64[BATCH];
    int64_t i64[BATCH];
  } x;
  lg_dtype dtype = lg_compute_dtype(row.dtype);
  lg_convert(&x, dtype, 1, row.data, row.dtype, row.row_stride, count);
  uint64_t flip = s->descending ? UINT64_MAX : 0;
  if (dtype == LG_FLOAT32) {
    for (int64_t i = 0; i < count; i++) keys[i] = key_of_f32(x.f32[i]) ^ flip;
  } else if (dtype == LG_FLOAT64) {
    for (int64_t i = 0; i < count; i++) keys[i] = key_of_f64(x.f64[i]) ^ flip;
  } else {
    for (int64_t i = 0; i < count; i++) keys[i] = (uint64_t)x.i64[i] ^ (uint64_t)1 << 63 ^ flip;
  }
}

// Rank sort: an entry's place is the count of entries that precede it. Nothing branches on the
// keys.
static void sort_few(entry *to, const entry *from, int64_t count) {
  int64_t keys[FEW], places[FEW], padded = (count + 7) / 8 * 8;
  for (int64_t i = 0; i < padded; i++) {
    keys[i] = i < count ? (int64_t)(from[i].key ^ (uint64_t)1 << 63) : 0;
  }
  for (int64_t first = 0; first < padded; first += 8) {
    int64_t before[8] = {0};
    for (int64_t i = 0; i < count; i++) {
      LG_SIMD for (int64_t j = 0; j < 8; j++) {
        before[j] += (keys[i] < keys[first + j]) | ((keys[i] == keys[first + j]) & (i < first + j));
      }
    }
    memcpy(places + first, before, sizeof before);
  }
  for (int64_t i = 0; i < count; i++) to[places[i]] = from[i];
}

// Sorts by the leading digit in which keys differ, and then each bucket in turn, so that all but
// the first pass stay in the cache. Both arrays are overwritten; the result is in `entries`.
static void sort_entries(entry *entries, entry *spare, int64_t count) {
  if (count <= FEW) {
    sort_few(spare, entries, count);
    memcpy(entries, spare, count * sizeof *entries);
    return;
  }
  uint64_t least = UINT64_MAX, most = 0;
  for (int64_t i = 0; i < count; i++) {
    least = entries[i].key < least ? entries[i].key : least;
    most = entries[i].key > most ? entries[i].key : most;
  }
  if (least == most) return;
  int bits = (int)lg_imin(MAX_DIGIT_BITS, 64 - __builtin_clzll(count));
  int shift = (int)lg_imax(0, 64 - __builtin_clzll(most - least) - bits);
  int64_t ends[1 << MAX_DIGIT_BITS], buckets = (int64_t)((most - least) >> shift) + 1;
  memset(ends, 0, buckets * sizeof *ends);
  for (int64_t i = 0; i < count; i++) ends[(entries[i].key - least) >> shift]++;
  for (int64_t i = 0, start = 0; i < buckets; i++) start += ends[i], ends[i] = start - ends[i];
  for (int64_t i = 0; i < count; i++) spare[ends[(entries[i].key - least) >> shift]++] = entries[i];
  // Small neighbours are sorted together.
  for (int64_t i = 0, start = 0; i < buckets; i++) {
    if (i + 1 < buckets && ends[i + 1] - start <= 16) continue;
    int64_t size = ends[i] - start;
    if (size <= FEW) {
      sort_few(entries + start, spare + start, size);
    } else {
      sort_entries(spare + start, entries + start, size);
      memcpy(entries + start, spare + start, size * sizeof *entries);
    }
    start = ends[i];
  }
}

// For top-k: whenever the buffer fills, it is sorted and cut to the best k, and from then on only
// better keys are added.
static void sort_row(const sorting *s, lg_tile row, entry *entries) {
  int64_t count = 0;
  uint64_t keys[BATCH], limit = UINT64_MAX;
  for (int64_t first = 0; first < s->size; first += BATCH) {
    int64_t batch = lg_imin(BATCH, s->size - first);
    read_keys(s, keys, lg_tile_at(row, first, 0), batch);
    for (int64_t i = 0; i < batch; i++) {
      if (keys[i] > limit) continue;
      if (count == s->room) {
        sort_entries(entries, entries + s->room, count);
        count = s->wanted;
        limit = entries[count - 1].key - (entries[count - 1].key > 0);
      }
      entries[count++] = (entry){keys[i], first + i + 1};
    }
  }
  sort_entries(entries, entries + s->room, count);
}

// Radix selection: each pass counts the next digit of the keys that are still in the running.
static int64_t select_in_row(const sorting *s, lg_tile row) {
  uint64_t keys[BATCH], found = 0, known = 0;
  int64_t rank = s->wanted, counts[1 << MAX_DIGIT_BITS];
  for (int shift = lg_compute_dtype(row.dtype) == LG_FLOAT32 ? 32 : 64;;) {
    bool is_known = shift == 0;
    shift = (int)lg_imax(0, shift - MAX_DIGIT_BITS);
    memset(counts, 0, sizeof counts);
    for (int64_t first = 0; first < s->size; first += BATCH) {
      int64_t batch = lg_imin(BATCH, s->size - first);
      read_keys(s, keys, lg_tile_at(row, first, 0), batch);
      for (int64_t i = 0; i < batch; i++) {
        if ((keys[i] & known) != found) continue;
        if (is_known && --rank == 0) return first + i + 1;
        counts[(keys[i] >> shift) % LG_COUNT(counts)]++;
      }
    }
    if (is_known) return s->size;  // Only if another thread has written to the row.
    uint64_t digit = 0;
    while (digit + 1 < LG_COUNT(counts) && rank > counts[digit]) rank -= counts[digit++];
    found |= digit << shift, known = UINT64_MAX << shift;
  }
}

static void sort_rows(void *state, int64_t begin, int64_t end, int thread) {
  const sorting *s = state;
  entry *entries = lg_share(&s->scratch, thread);
  for (int64_t row = begin; row < end; row++) {
    int64_t offsets[LG_MAX_LANE_ARRAYS];
    lg_lanes_find(&s->rows, row, offsets);
    lg_tile values = lg_lanes_tile(&s->rows, 1, s->x, s->dim, offsets);
    int64_t *out = (int64_t *)s->out->data + offsets[0], stride = LG_STRIDE(s->out, s->dim);
    if (s->only_last && s->size > SHORT_ROW) {
      *out = select_in_row(s, values);
      continue;
    }
    sort_row(s, values, entries);
    int64_t first = s->only_last ? s->wanted - 1 : 0;
    for (int64_t i = first; i < s->wanted; i++) out[(i - first) * stride] = entries[i].position;
  }
}

static bool sort(const lg_launch *launch, bool only_last) {
  const lg_argsort_params *params = launch->params;
  sorting s;
  lg_array x = *launch->inputs[0], out = *launch->outputs[0];
  // Rows of one value each all come out in the same order.
  if (LG_STRIDE(&x, params->dim) == 0) memset(x.strides, 0, sizeof x.strides);
  bool spreads = lg_cut_repeats(&x, &out, ~lg_dim_bit(params->dim)) > 1;
  s.x = &x, s.out = &out;
  s.dim = params->dim, s.descending = params->descending, s.only_last = only_last;
  s.size = LG_SIZE(s.x, s.dim), s.wanted = params->length;
  s.room = lg_imin(s.size, lg_ceil_div(2 * s.wanted + 4, 8) * 8);
  if (only_last) s.room = lg_imin(s.room, SHORT_ROW);
  lg_lanes_init(&s.rows, (const lg_array *[]){s.out, s.x}, 2, lg_dim_bit(s.dim), LG_LOGICAL_ORDER);
  lg_lanes_cut(&s.rows, 1);
  return lg_parallel_with_scratch(launch->device, &s.scratch, 2 * sizeof(entry) * s.room,
                                  s.rows.groups, 8 * s.size + 200 * s.room, sort_rows, &s) &&
         (!spreads || lg_copy_array(launch->outputs[0], &out));
}

LG_CPU_KERNEL(argsort) { return sort(launch, false); }
LG_CPU_KERNEL(select_rank) { return sort(launch, true); }
