// Conversion between dtypes. There are direct loops to and from four "hub" dtypes: int32 and the
// three compute types. Any other pair is converted through a hub. Strided elements are packed
// first.
#include <string.h>

#include "vector.h"

typedef void (*converter)(void *to, const void *from, int64_t count);

#define lg_whole(x) \
  _Generic((x), float : lg_f32_to_i64, double : lg_f64_to_i64, default : as_i64)(x)

LG_INLINE lg_i64 as_i64(lg_i64 x) { return x; }

#define CONVERTER(name, To, From, value)                        \
  static void name(void *to, const void *from, int64_t count) { \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {   \
      From x = ((const From *)from)[i];                         \
      ((To *)to)[i] = (To)(value);                              \
    }                                                           \
  }

#define EACH_HUB(X, ...)                 \
  X(INT32, lg_i32, INTEGER, __VA_ARGS__) \
  X(INT64, lg_i64, INTEGER, __VA_ARGS__) \
  X(FLOAT32, float, FLOAT, __VA_ARGS__)  \
  X(FLOAT64, double, FLOAT, __VA_ARGS__)

#define DEFINE(hub, Hub, hub_category, id, category, Stored, widen, narrow)                        \
  CONVERTER(load_##id##_##hub, Hub, Stored, LG_WRITE_##hub_category(LG_READ_##category(widen(x)))) \
  CONVERTER(store_##id##_##hub, Stored, Hub, narrow(LG_WRITE_##category(x)))
#define LG_DTYPE(id, name, category, size, digits, compute, accumulation, promotion, type, widen, \
                 narrow, ...)                                                                     \
  _Static_assert(sizeof(type) == (size), "the size of " name " is not that of its C type");       \
  LG_IF_REAL_##category(EACH_HUB(DEFINE, id, category, type, widen, narrow))
#include "dtypes.def"
#undef LG_DTYPE

// By the hub, then by the other dtype.
static const struct {
  converter load, store;
} loops[LG_DTYPE_COUNT][LG_DTYPE_COUNT] = {
#define ENTRY(hub, Hub, hub_category, id) \
  [LG_CODE_##hub][LG_CODE_##id] = {load_##id##_##hub, store_##id##_##hub},
#define LG_DTYPE(id, name, category, ...) LG_IF_REAL_##category(EACH_HUB(ENTRY, id))
#include "dtypes.def"
#undef LG_DTYPE
};

static void widen_halves(void *to, const void *from, int64_t count) {
  const lg_f16 *halves = from;
  float *floats = to;
  int64_t i = 0;
  for (; i + LG_F32_LANES <= count; i += LG_F32_LANES)
    lg_store_f32(floats + i, lg_load_f16(halves + i));
  for (; i < count; i++) floats[i] = lg_f16_to_f32(halves[i]);
}

static void narrow_to_halves(void *to, const void *from, int64_t count) {
  const float *floats = from;
  lg_f16 *halves = to;
  int64_t i = 0;
  for (; i + LG_F32_LANES <= count; i += LG_F32_LANES)
    lg_store_f16(halves + i, lg_load_f32(floats + i));
  for (; i < count; i++) halves[i] = lg_f32_to_f16(floats[i]);
}

// The loop for a pair of dtypes, if it has its own.
static converter find_converter(lg_dtype to, lg_dtype from) {
  if (to == LG_FLOAT32 && from == LG_FLOAT16) return widen_halves;
  if (to == LG_FLOAT16 && from == LG_FLOAT32) return narrow_to_halves;
  return loops[to][from].load ? loops[to][from].load : loops[from][to].store;
}

// No vector instruction converts a float with wrap-around, but floats within int32's range do not
// wrap.
#define TRUNCATER(name, From)                                          \
  static bool name(lg_i32 *to, const From *from, int64_t count) {      \
    int beyond = 0;                                                    \
    for (int64_t i = 0; i < count; i++) {                              \
      int fits = (from[i] > (From)-0x1p31) & (from[i] < (From)0x1p31); \
      beyond |= !fits;                                                 \
      to[i] = (lg_i32)(fits ? from[i] : 0);                            \
    }                                                                  \
    return !beyond;                                                    \
  }
TRUNCATER(truncate_f32, float)
TRUNCATER(truncate_f64, double)

#define MOVER(Bits)                                                                           \
  static void move_##Bits(Bits *to, int64_t to_stride, const Bits *from, int64_t from_stride, \
                          int64_t count) {                                                    \
    if (to_stride == 1 && from_stride == 0) {                                                 \
      Bits value = *from;                                                                     \
      for (int64_t i = 0; i < count; i++) to[i] = value;                                      \
    } else if (to_stride == 1 && from_stride == -1) {                                         \
      for (int64_t i = 0; i < count; i++) to[i] = from[-i];                                   \
    } else if (to_stride == 1 && from_stride == 2) {                                          \
      for (int64_t i = 0; i < count; i++) to[i] = from[2 * i];                                \
    } else if (to_stride == 2 && from_stride == 1) {                                          \
      _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; i++) to[2 * i] = from[i];        \
    } else {                                                                                  \
      for (int64_t i = 0; i < count; i++) to[i * to_stride] = from[i * from_stride];          \
    }                                                                                         \
  }
typedef lg_u8 __attribute__((may_alias)) bits8;
typedef lg_u16 __attribute__((may_alias)) bits16;
typedef lg_u32 __attribute__((may_alias)) bits32;
typedef lg_u64 __attribute__((may_alias)) bits64;
MOVER(bits8)
MOVER(bits16)
MOVER(bits32)
MOVER(bits64)

static void move(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t count,
                 int64_t size) {
  if (to_stride == 1 && from_stride == 1) {
    memmove(to, from, (size_t)(count * size));
    return;
  }
  switch (size) {
    case 1: move_bits8(to, to_stride, from, from_stride, count); break;
    case 2: move_bits16(to, to_stride, from, from_stride, count); break;
    case 4: move_bits32(to, to_stride, from, from_stride, count); break;
    default: move_bits64(to, to_stride, from, from_stride, count);
  }
}

enum { CHUNK = 256 };
typedef struct chunk {
  _Alignas(64) char bytes[CHUNK * sizeof(double)];
} chunk;

static void convert_chunk(void *to, lg_dtype to_dtype, const void *from, lg_dtype from_dtype,
                          int64_t count) {
  bool truncates = lg_is_float(from_dtype) && lg_is_integer(to_dtype);
  chunk widened;
  if (!find_converter(to_dtype, from_dtype) || (truncates && lg_is_narrow_float(from_dtype))) {
    lg_dtype wide = lg_is_float(from_dtype) || lg_is_float(to_dtype) ? LG_FLOAT32 : LG_INT32;
    find_converter(wide, from_dtype)(widened.bytes, from, count);
    from = widened.bytes, from_dtype = wide;
  }
  lg_i32 whole[CHUNK];
  if (truncates && (from_dtype == LG_FLOAT32 ? truncate_f32(whole, from, count)
                                             : truncate_f64(whole, from, count))) {
    from = whole, from_dtype = LG_INT32;
  }
  find_converter(to_dtype, from_dtype)(to, from, count);
}

void lg_convert(void *to, lg_dtype to_dtype, int64_t to_stride, const void *from,
                lg_dtype from_dtype, int64_t from_stride, int64_t count) {
  if (count <= 0) return;
  int64_t to_size = lg_dtypes[to_dtype].size;
  if (to_dtype == from_dtype) {
    move(to, to_stride, from, from_stride, count, to_size);
    return;
  }
  chunk packed, converted;
  if (from_stride == 0) {
    convert_chunk(converted.bytes, to_dtype, from, from_dtype, 1);
    move(to, to_stride, converted.bytes, 0, count, to_size);
    return;
  }
  int64_t from_size = lg_dtypes[from_dtype].size;
  for (int64_t done = 0; done < count; done += CHUNK) {
    int64_t length = count - done < CHUNK ? count - done : CHUNK;
    const char *source = (const char *)from + done * from_stride * from_size;
    char *target = (char *)to + done * to_stride * to_size;
    if (from_stride != 1) move(packed.bytes, 1, source, from_stride, length, from_size);
    convert_chunk(to_stride == 1 ? target : converted.bytes, to_dtype,
                  from_stride == 1 ? source : packed.bytes, from_dtype, length);
    if (to_stride != 1) move(target, to_stride, converted.bytes, 1, length, to_size);
  }
}
