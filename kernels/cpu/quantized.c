// Products with quantized weights: y {m, n} = x {m, k} times the transpose of {n, k}.
//
// Each block of x is rounded to int16 with a scale of its own, which errs by at most 1 / 65,000 of
// the block's largest element. A block's sum is then exact in int32, and one instruction does two
// products in each lane. Every element of y is summed by one thread, in one order.
//
// A lane of raw weights is a *word*, of 4 or 8. Two shifts of its 16-bit halves take out one
// *part*: a weight from each half. x is stored as the matching pairs, {parts, words} for each row.
//
// A processor that multiplies *quads* of int8 gets x as two signed bytes, 256 * high + low. The
// first half of the parts are then the high bytes, and the second half the low ones, for the same
// weights. The sums are the same integers, so y has the same bits.
#include "backend/devices.h"
#include "backend/quantized_primitives.h"
#include "lanes.h"
#include "nn.h"

enum {
  BLOCK = LG_QUANTIZED_BLOCK,
  LANES = LG_F32_LANES,
  WORD = 4,                          // bytes
  PANEL = LG_PANEL_VECTORS * LANES,  // rows of weights in a task
  TILE_ROWS = 4,                     // of x, in a register tile
  BAND_ROWS = 256,                   // of x, in a task
  FEW_ROWS = 2,                      // of x, which do not repay packing the weights
  DOT_COLUMNS = 4,
  PREFETCH_BYTES = 512,
  MAX_INTEGER = 256 * INT8_MAX + INT8_MAX,  // of x: the most that two signed bytes can hold
};

typedef struct product {
  const lg_array *x, *scales;
  const char *values;
  float *y;
  int bits;
  bool in_quads;
  int64_t m, n, k, blocks;
  int64_t words, padded_words;  // in a row; the second is whole vectors
  lg_i32 *pairs;                // {m, parts, padded_words}
  float *x_scales;              // {m, padded_words}, repeated for each word of a block
  lg_shares shares;
} product;

// Builds a function for each way to multiply, so that `bits` and `quads` are constants in it.
#define FOR_BITS(p, function, ...) \
  ((p)->bits == 8 ? function(8, __VA_ARGS__) : function(4, __VA_ARGS__))
#define SPECIALISE(function, p, ...)                                                \
  (LG_MAY_HAVE_QUADS && (p)->in_quads ? FOR_BITS(p, function, true, p, __VA_ARGS__) \
                                      : FOR_BITS(p, function, false, p, __VA_ARGS__))
LG_INLINE int64_t parts_of(int bits) { return 16 / bits; }
LG_INLINE int64_t weight_parts_of(int bits, bool quads) { return parts_of(bits) / (quads ? 2 : 1); }
LG_INLINE int64_t words_in_block(int bits) { return bits; }

LG_INLINE lg_vector_i16 load_bits(const void *from, int64_t count) {
  return (lg_vector_i16)(count >= LANES ? lg_load_f32(from) : lg_load_part_f32(from, (int)count));
}

LG_INLINE lg_vector_i16 take_part(int bits, bool quads, lg_vector_i16 words, int part) {
  if (quads) {
    lg_vector_u8 raised = (lg_vector_u8)words << (lg_u8)(8 - bits * (part + 1));
    return (lg_vector_i16)((lg_vector_i8)raised >> (lg_i8)(8 - bits));
  }
  return (lg_vector_i16)((lg_vector_u16)words << (16 - bits * (part + 1))) >> (16 - bits);
}

// ---- Rounding x

// Returns the scale, which is not finite if any element is not.
LG_INLINE float round_block(lg_u16 *integers, const float *x) {
  lg_u32 largest = 0;
  for (int i = 0; i < BLOCK; i++) {
    lg_u32 size = lg_f32_bits(x[i]) & 0x7fffffff;
    largest = size > largest ? size : largest;
  }
  float divisor = largest ? lg_f32_from_bits(largest) : 1;
  // Beside 1.5 * 2^23, floats are whole numbers, and the low bits are the integer.
  for (int i = 0; i < BLOCK; i++)
    integers[i] = (lg_u16)lg_f32_bits(x[i] / divisor * MAX_INTEGER + 0x1.8p23F);
  return divisor / MAX_INTEGER;
}

// The lane of x that meets one part of a word's weights.
LG_INLINE lg_u32 lane_of(int bits, bool quads, const lg_u16 *of_word, int part) {
  int64_t parts = weight_parts_of(bits, quads);
  if (!quads) return of_word[part] | (lg_u32)of_word[parts + part] << 16;
  lg_u32 lane = 0;
  LG_UNROLL for (int i = 0; i < WORD; i++) {
    lg_u16 integer = of_word[i * parts + part % parts];
    lane |= (lg_u32)(lg_u8)(part < parts ? (integer + 128) >> 8 : integer) << 8 * i;
  }
  return lane;
}

LG_INLINE void round_row(int bits, bool quads, const product *p, int64_t row) {
  enum { CHUNK = 16 * BLOCK };
  int64_t parts = parts_of(bits), padded = p->padded_words;
  lg_i32 *restrict pairs = p->pairs + row * parts * padded;
  float *restrict scales = p->x_scales + row * padded;
  for (int64_t first = 0; first < padded * 2 * parts; first += CHUNK) {
    int64_t start = first / (2 * parts), words = lg_imin(CHUNK / (2 * parts), padded - start);
    int64_t present = lg_imax(0, lg_imin(CHUNK, p->k - first));
    int64_t blocks = lg_ceil_div(words, words_in_block(bits));
    _Alignas(64) float x[CHUNK];
    _Alignas(64) lg_u16 integers[CHUNK];
    lg_convert(x, LG_FLOAT32, 1, lg_element(p->x->data, p->x->dtype, row * p->k + first),
               p->x->dtype, 1, present);
    memset(x + present, 0, (blocks * BLOCK - present) * sizeof *x);
    for (int64_t block = 0; block < blocks; block++) {
      float scale = round_block(integers + block * BLOCK, x + block * BLOCK);
      for (int i = 0; i < words_in_block(bits); i++)
        scales[start + block * words_in_block(bits) + i] = scale;
    }
    LG_SIMD for (int64_t word = 0; word < words; word++) {
      const lg_u16 *of_word = integers + word * 2 * parts;
      LG_UNROLL for (int part = 0; part < parts; part++) {
        pairs[part * padded + start + word] = (lg_i32)lane_of(bits, quads, of_word, part);
      }
    }
  }
}

static void round_rows(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const product *p = state;
  for (int64_t row = begin; row < end; row++) SPECIALISE(round_row, p, row);
}

// The float32 scales of `count` rows of weights, and then a vector of zeros.
static void widen_scales(const product *p, float *to, int64_t first, int64_t count) {
  lg_dtype dtype = p->scales->dtype;
  const void *from = lg_element(p->scales->data, dtype, first * p->blocks);
  int64_t size = count * p->blocks, i = 0;
  for (; dtype == LG_BFLOAT16 && i + LANES <= size; i += LANES)
    lg_store_f32(to + i, lg_load_bf16((const lg_bf16 *)from + i));
  if (i < size) lg_convert(to + i, LG_FLOAT32, 1, lg_element(from, dtype, i), dtype, 1, size - i);
  lg_store_f32(to + size, (lg_vector_f32){0});
}

// ---- A few rows of x: dot products, which read the weights once, where they lie

// The scale for each lane of a vector of words.
LG_INLINE lg_vector_f32 scales_by_lane(int bits, const float *scales) {
  if (LANES <= words_in_block(bits)) return lg_splat_f32(scales[0]);
  lg_vector_f32 next = lg_load_f32(scales);
  return lg_shuffle_f32(next, next, lg_count_lanes_f32() / (int)words_in_block(bits));
}

LG_INLINE void add_dots(int bits, bool quads, const product *p, int64_t row, lg_vector_f32 *totals,
                        const char *const *weights, const float *const *scales, int64_t word,
                        int64_t count) {
  const lg_i32 *pairs = p->pairs + row * parts_of(bits) * p->padded_words + word;
  lg_vector_f32 x_scales = lg_load_f32(p->x_scales + row * p->padded_words + word);
  LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
    __builtin_prefetch(weights[j] + word * WORD + PREFETCH_BYTES);
    lg_vector_i16 words = load_bits(weights[j] + word * WORD, count);
    lg_vector_i32 sum = {0};
    LG_UNROLL for (int part = 0; part < parts_of(bits); part++) {
      int parts = (int)weight_parts_of(bits, quads);
      lg_vector_i16 taken = take_part(bits, quads, words, part % parts);
      lg_vector_i16 x = load_bits(pairs + part * p->padded_words, LANES);
      if (part == parts) sum *= 256;
      sum = quads ? lg_add_quads(sum, taken, x) : sum + lg_multiply_pairs(taken, x);
    }
    lg_vector_f32 scale =
        x_scales * scales_by_lane(bits, scales[j] + (uint64_t)word / words_in_block(bits));
    // Lanes past the end have the next row's scale, which need not be finite.
    if (count < LANES)
      scale = (lg_vector_f32)((lg_vector_i32)scale & (lg_count_lanes_f32() < (int)count));
    totals[j] = lg_multiply_add_f32(__builtin_convertvector(sum, lg_vector_f32), scale, totals[j]);
  }
}

// As in gemm_vectors.inc, the weights are read as DOT_COLUMNS long runs side by side.
LG_INLINE void dot_rows(int bits, bool quads, const product *p, int64_t begin, int64_t end,
                        float *widened) {
  int64_t words = p->words, run = lg_ceil_div(end - begin, DOT_COLUMNS);
  int64_t scale_bytes = p->blocks * (int64_t)lg_dtype_size(p->scales->dtype);
  for (int64_t column = 0; column < run; column++) {
    const char *weights[DOT_COLUMNS];
    const float *scales[DOT_COLUMNS];
    LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
      int64_t at = begin + j * run + column;
      float *own = widened + j * (PANEL * p->blocks + LANES);
      if (column % PANEL == 0 && at < end) widen_scales(p, own, at, lg_imin(PANEL, end - at));
      lg_prefetch(p->scales->data + (at + 2 * PANEL) * scale_bytes, scale_bytes);
      weights[j] = at < end ? p->values + at * words * WORD : p->values;
      scales[j] = at < end ? own + column % PANEL * p->blocks : widened;
    }
    for (int64_t row = 0; row < p->m; row++) {
      lg_vector_f32 totals[DOT_COLUMNS] = {0};
      int64_t word = 0;
      for (; word + LANES <= words; word += LANES)
        add_dots(bits, quads, p, row, totals, weights, scales, word, LANES);
      if (word < words) add_dots(bits, quads, p, row, totals, weights, scales, word, words - word);
      LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
        int64_t at = begin + j * run + column;
        if (at < end) p->y[row * p->n + at] = lg_sum_lanes_f32(totals[j]);
      }
    }
  }
}

static void dot_panels(void *state, int64_t begin, int64_t end, int thread) {
  const product own = *(const product *)state;
  SPECIALISE(dot_rows, &own, begin * PANEL, lg_imin(end * PANEL, own.n),
             lg_share(&own.shares, thread));
}

// ---- Many rows of x: the weights are packed, a lane for each of their rows

// One block of a panel. A step is one part of one word. Quads fill only the first half.
typedef struct packed_block {
  lg_vector_i16 steps[BLOCK / 2][LG_PANEL_VECTORS];
  lg_vector_f32 scales[LG_PANEL_VECTORS];
} packed_block;

LG_INLINE void pack_panel(int bits, bool quads, const product *p, int64_t first,
                          packed_block *packed, float *widened) {
  int64_t columns = lg_imin(PANEL, p->n - first), each = words_in_block(bits);
  widen_scales(p, widened, first, columns);
  for (int64_t block = 0; columns < PANEL && block < p->blocks; block++)
    packed[block] = (packed_block){0};
  lg_copy_tile((lg_tile){packed->scales, LG_FLOAT32, sizeof *packed / sizeof(float), 1},
               (lg_tile){widened, LG_FLOAT32, 1, p->blocks}, p->blocks, columns);
  for (int64_t v = 0; v * LANES < columns; v++) {
    for (int64_t word = 0; word < p->words; word += LANES) {
      lg_vector_f32 square[LANES];
      LG_UNROLL for (int i = 0; i < LANES; i++) {
        const char *row =
            p->values + (first + lg_imin(v * LANES + i, columns - 1)) * p->words * WORD;
        square[i] = (lg_vector_f32)load_bits(row + word * WORD, p->words - word);
      }
      lg_transpose_square_f32(square);
      LG_UNROLL for (int i = 0; i < LANES; i++) {
        uint64_t at = word + i;
        if (word + i >= p->words) break;
        LG_UNROLL for (int part = 0; part < weight_parts_of(bits, quads); part++) {
          lg_vector_i16 taken = take_part(bits, quads, (lg_vector_i16)square[i], part);
          packed[at / each].steps[part * each + at % each][v] =
              quads ? taken : lg_arrange_pairs(taken);
        }
      }
    }
  }
}

// TILE_ROWS x PANEL of y. Rows past the last repeat it.
LG_INLINE void multiply_tile(int bits, bool quads, bool adds_pairs, const product *p, int64_t row,
                             int64_t first, const packed_block *packed) {
  int64_t each = words_in_block(bits), padded = p->padded_words;
  int64_t steps = weight_parts_of(bits, quads) * each;
  lg_vector_f32 totals[TILE_ROWS][LG_PANEL_VECTORS] = {0};
  const lg_i32 *pairs[TILE_ROWS];
  const float *scales[TILE_ROWS];
  LG_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
    int64_t at = lg_imin(row + i, p->m - 1);
    pairs[i] = p->pairs + at * parts_of(bits) * padded, scales[i] = p->x_scales + at * padded;
  }
  for (int64_t word = 0; word < p->words; word += each, packed++) {
    lg_vector_i32 sums[TILE_ROWS][LG_PANEL_VECTORS];
    LG_UNROLL for (int step = 0; step < BLOCK / 2; step++) {
      int64_t at = step / each * padded + word + step % each;
      // Keeps each step's loads in that step, since there are too few registers to start early.
      __asm__ volatile("" : "+r"(packed));
      lg_vector_i16 weights[LG_PANEL_VECTORS];
      LG_UNROLL for (int v = 0; v < LG_PANEL_VECTORS; v++) weights[v] =
          packed->steps[step % steps][v];
      LG_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        lg_vector_u32 x = lg_splat_word(pairs[i] + at);
        LG_UNROLL for (int v = 0; v < LG_PANEL_VECTORS; v++) {
          lg_vector_i32 sum = !step           ? (lg_vector_i32){0}
                              : step == steps ? sums[i][v] * 256
                                              : sums[i][v];
          sums[i][v] = quads                ? lg_add_splat_quads(sum, weights[v], x)
                       : adds_pairs && step ? lg_add_pairs(sum, weights[v], x)
                                            : lg_add_arranged_pairs(sum, weights[v], x);
          LG_KEEP_IN_REGISTER(sums[i][v]);
        }
      }
    }
    LG_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
      LG_UNROLL for (int v = 0; v < LG_PANEL_VECTORS; v++) {
        totals[i][v] = lg_multiply_add_f32(__builtin_convertvector(sums[i][v], lg_vector_f32),
                                           packed->scales[v] * scales[i][word], totals[i][v]);
      }
    }
  }
  lg_copy_tile((lg_tile){p->y + row * p->n + first, LG_FLOAT32, p->n, 1},
               (lg_tile){totals, LG_FLOAT32, PANEL, 1}, lg_imin(TILE_ROWS, p->m - row),
               lg_imin(PANEL, p->n - first));
}

LG_INLINE void multiply_panel(int bits, bool quads, const product *p, int64_t band, int64_t first,
                              packed_block *packed) {
  pack_panel(bits, quads, p, first, packed, (float *)(packed + p->blocks));
  int64_t rows = lg_imin(BAND_ROWS, p->m - band);
  // Each tile fetches its share of the next panel.
  const char *ahead = p->values + (first + PANEL) * p->words * WORD;
  int64_t share = lg_ceil_div(PANEL * p->words * WORD, lg_ceil_div(rows, TILE_ROWS));
  for (int64_t row = band; row < band + rows; row += TILE_ROWS, ahead += share) {
    lg_prefetch(ahead, share);
    if (lg_has_added_pairs()) {
      multiply_tile(bits, quads, true, p, row, first, packed);
    } else {
      multiply_tile(bits, quads, false, p, row, first, packed);
    }
  }
}

static void multiply_panels(void *state, int64_t begin, int64_t end, int thread) {
  const product own = *(const product *)state;
  for (int64_t band = 0; band < own.m; band += BAND_ROWS) {
    for (int64_t panel = begin; panel < end; panel++) {
      SPECIALISE(multiply_panel, &own, band, panel * PANEL, lg_share(&own.shares, thread));
    }
  }
}

LG_CPU_KERNEL(quantized_linear) {
  const lg_array *x = launch->inputs[0], *values = launch->inputs[1], *y = launch->outputs[0];
  product p = {.x = x,
               .scales = launch->inputs[2],
               .values = values->data,
               .bits = lg_quantized_bits(values->dtype),
               .in_quads = lg_has_quads(),
               .m = x->shape[0],
               .n = y->shape[1],
               .k = x->shape[1]};
  p.blocks = p.scales->shape[1], p.words = p.blocks * words_in_block(p.bits);
  p.padded_words = lg_ceil_div(p.words, LANES) * LANES;
  lg_workspace work = {.device = launch->device};
  lg_array wide = *y;
  wide.dtype = LG_FLOAT32;
  if (y->dtype != LG_FLOAT32) wide.data = lg_workspace_take(&work, p.m, p.n, LG_FLOAT32);
  p.y = (float *)wide.data;
  p.pairs = lg_workspace_take(&work, p.m * parts_of(p.bits), p.padded_words, LG_INT32);
  p.x_scales = lg_workspace_take(&work, p.m, p.padded_words, LG_FLOAT32);
  if (work.failed) return lg_workspace_release(&work);
  lg_parallel_for(p.m, 4 * p.k, round_rows, &p);
  bool few = p.m <= FEW_ROWS;
  size_t bytes = (p.blocks * PANEL + LANES) * sizeof(float);  // for widen_scales
  bytes = few ? DOT_COLUMNS * bytes : bytes + p.blocks * sizeof(packed_block);
  bool ok = lg_parallel_with_scratch(launch->device, &p.shares, bytes, lg_ceil_div(p.n, PANEL),
                                     (p.m + 8) * PANEL * p.k / 8,
                                     few ? dot_panels : multiply_panels, &p) &&
            (y->dtype == LG_FLOAT32 || lg_copy_array(y, &wide));
  return lg_workspace_release(&work) && ok;
}

// ---- The weights themselves

static void dequantize_blocks(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  enum { CHUNK = 32 };
  const lg_launch *launch = state;
  const lg_array *values = launch->inputs[0], *all_scales = launch->inputs[1],
                 *out = launch->outputs[0];
  for (int64_t first = begin; first < end; first += CHUNK) {
    int64_t count = lg_imin(CHUNK, end - first);
    float scales[CHUNK], weights[CHUNK * BLOCK];
    lg_i8 unpacked[CHUNK * BLOCK];
    const lg_i8 *integers = unpacked;
    if (lg_quantized_bits(values->dtype) == 8) {
      integers = (const lg_i8 *)values->data + first * BLOCK;
    } else {
      const lg_u8 *bytes = (const lg_u8 *)values->data + first * BLOCK / 2;
      for (int64_t i = 0; i < count * BLOCK / 2; i++) {
        unpacked[2 * i] = (lg_i8)(((bytes[i] & 15) ^ 8) - 8),
                     unpacked[2 * i + 1] = (lg_i8)((bytes[i] >> 4 ^ 8) - 8);
      }
    }
    lg_convert(scales, LG_FLOAT32, 1, lg_element(all_scales->data, all_scales->dtype, first),
               all_scales->dtype, 1, count);
    for (int64_t block = 0; block < count; block++) {
      LG_SIMD for (int i = 0; i < BLOCK; i++) weights[block * BLOCK + i] =
          (float)integers[block * BLOCK + i] * scales[block];
    }
    lg_convert(lg_element(out->data, out->dtype, first * BLOCK), out->dtype, 1, weights, LG_FLOAT32,
               1, count * BLOCK);
  }
}

LG_CPU_KERNEL(dequantize) {
  lg_parallel_for(lg_array_size(launch->inputs[1]), BLOCK, dequantize_blocks, (void *)launch);
  return true;
}
