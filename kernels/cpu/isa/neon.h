// NEON, which every Arm64 processor has: 32 registers of 16 bytes. baseline.h explains these names.
#pragma once

#include <arm_neon.h>

#include "platform/processor.h"

#define LG_VECTOR_BYTES 16
#define LG_PANEL_VECTORS 4
#define LG_NARROW_TILE_ROWS 10
#define LG_DOT_ROWS 4

#define LG_ISA_MULTIPLY_ADD(a, b, c) TYPED(vfmaq)(c, a, b)
// The portable loop would become a call of memcpy, and a call clobbers every vector register.
#define LG_ISA_LOAD_PART(from, count)                                                         \
  ({                                                                                          \
    LG_VECTOR loaded = {0};                                                                   \
    LG_UNROLL for (int i = 0; i < LG_LANES - 1; i++) loaded[i] = i < (count) ? (from)[i] : 0; \
    (count) == LG_LANES ? TYPED(lg_load)(from) : loaded;                                      \
  })

#define LG_ISA_LOAD_F32_AS_F64(from) vcvt_f64_f32(vld1_f32(from))
#define LG_ISA_LOAD_F16(from) vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)))
#define LG_ISA_LOAD_BF16(from) vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16))
#define LG_ISA_STORE_F16(to, value) vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)))

#define LG_ISA_VECTOR_REGISTER "w"
#define LG_ISA_MULTIPLY_PAIRS(a, b) \
  vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
// With the pairs' first elements in one half and their second in the other, no lanes are added up.
#define LG_ISA_ARRANGE_PAIRS(a) \
  vqtbl1q_s8((int8x16_t)(a), (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15})
#define LG_ISA_ADD_ARRANGED_PAIRS(sums, a, splat)                                                 \
  (sums) = vmlal_high_laneq_s16(vmlal_laneq_s16(sums, vget_low_s16(a), (int16x8_t)(splat), 0), a, \
                                (int16x8_t)(splat), 1)

// The dot-product and BF16 extensions, as encoded words: then the rest of this build runs without
// them. Assemblers agree on no way to allow one instruction by name.
#define LG_NEON_ENCODED(opcode, sums, a, b)                                                       \
  __asm__(                                                                                        \
      ".ifndef .Llg_v0\n"                                                                         \
      ".irp "                                                                                     \
      "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
      ".set .Llg_v\\n, \\n\n.endr\n.endif\n"                                                      \
      ".inst " #opcode " + .Llg_%0 + .Llg_%1 * 32 + .Llg_%2 * 65536"                              \
      : "+w"(sums)                                                                                \
      : "w"(a), "w"(b))

#define LG_ISA_HAS_QUADS lg_has_arm_dot_product
// sdot sums.4s, a.16b, b.16b; and the same with splat.4b[0].
#define LG_ISA_ADD_QUADS(sums, a, b) LG_NEON_ENCODED(0x4e809400, sums, a, b)
#define LG_ISA_ADD_SPLAT_QUADS(sums, a, splat) LG_NEON_ENCODED(0x4f80e000, sums, a, (splat)[0])
#define LG_ISA_HAS_BF16_PAIRS lg_has_arm_bf16
// bfdot sums.4s, b.8h, splat.2h[0]
#define LG_ISA_ADD_BF16_PAIRS(sums, splat, b) LG_NEON_ENCODED(0x4f40f000, sums, b, (splat)[0])
