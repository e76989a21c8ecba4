// Loading, calculating and storing one pack of a fused kernel. The generated text before it defines
//   INPUTS(X), OUTPUTS(X)  X(number, compute type, dtype, lg_access) for each of the OPERANDS
//   BODY(j)                a call of lg_body on item j of each
//   RANK, PACK, UNROLL     dimensions, elements in a pack, and packs that a thread loads at once
//   WIDE                   whether offsets need 64 bits
//   TERM                   the type of what is reduced, if anything is
#pragma once

#include "cuda/fused.h"

#if WIDE
typedef lg_i64 lg_index;
typedef lg_i64 lg_offset;
#else
typedef lg_u32 lg_index;
typedef lg_i32 lg_offset;
#endif

struct lg_fused_operand {
  union {
    void *data;
    lg_i64 bits;  // of a number
  };
  lg_i64 dtype, strides[RANK];
};

struct lg_fused_args {
  lg_fused_head head;
  lg_extent extents[RANK];  // the innermost first
  lg_fused_operand operands[OPERANDS];
};

LG_INLINE void read_number(lg_i64 bits, float &x) { x = lg_f32_from_bits((lg_u32)bits); }
LG_INLINE void read_number(lg_i64 bits, double &x) { x = lg_f64_from_bits(bits); }
LG_INLINE void read_number(lg_i64 bits, lg_i64 &x) { x = bits; }

template <int DTYPE, int ACCESS, class T>
LG_INLINE void read(const lg_fused_operand &from, lg_offset offset, T *values) {
  if constexpr (ACCESS == LG_PACKED) {
    lg_load_pack<DTYPE, PACK>(from.data, offset, values);
  } else if constexpr (ACCESS == LG_ANY) {
    read_number(from.bits, *values);
    if (from.dtype != LG_NO_DTYPE) *values = lg_load_any<T>((int)from.dtype, from.data, offset);
  } else {
    lg_offset stride = ACCESS == LG_STRIDED ? (lg_offset)from.strides[0] : 0;
    LG_UNROLL for (int j = 0; j < PACK; j++) {
      if constexpr (ACCESS == LG_NUMBER) {
        read_number(from.bits, values[j]);
      } else {
        values[j] = lg_convert<T>(lg_load<DTYPE>(from.data, offset + j * stride));
      }
    }
  }
}

template <int DTYPE, int ACCESS, class T>
LG_INLINE void write(const lg_fused_operand &to, lg_offset offset, const T *values) {
  if constexpr (ACCESS == LG_PACKED) {
    lg_store_pack<DTYPE, PACK>(to.data, offset, values);
  } else if constexpr (ACCESS == LG_ANY) {
    lg_store_any((int)to.dtype, to.data, offset, *values);
  } else {
    LG_UNROLL for (int j = 0; j < PACK; j++) {
      lg_store<DTYPE>(to.data, offset + j * (lg_offset)to.strides[0], values[j]);
    }
  }
}

#define LOAD(i, T, DTYPE, ACCESS) read<DTYPE, ACCESS>(args.operands[i], offsets[i], v##i);
#define STORE(i, T, DTYPE, ACCESS) write<DTYPE, ACCESS>(args.operands[i], offsets[i], v##i);
#define DECLARE(i, T, DTYPE, ACCESS) T v##i[PACK];

struct lg_work {
  lg_offset offsets[OPERANDS];
  INPUTS(DECLARE)
#ifdef TERM
  TERM terms[PACK];
#endif

  LG_INLINE_METHOD void load(const lg_fused_args &args, lg_index index) {
    LG_UNROLL for (int d = 0; d < RANK; d++) {
      lg_index rest = d + 1 < RANK ? lg_divide(index, args.extents[d]) : 0;
      lg_offset position = index - rest * (lg_index)args.extents[d].size;
      LG_UNROLL for (int i = 0; i < OPERANDS; i++) {
        offsets[i] = (d ? offsets[i] : 0) + position * (lg_offset)args.operands[i].strides[d];
      }
      index = rest;
    }
    INPUTS(LOAD)
  }

  LG_INLINE_METHOD void finish(const lg_fused_args &args) {
    OUTPUTS(DECLARE)
    LG_UNROLL for (int j = 0; j < PACK; j++) BODY(j);
    OUTPUTS(STORE)
  }
};
