// A warp's product of 16 x 16 by 16 x 8 halves, in the fragments of PTX's mma.m16n8k16. With
// g = lane / 4 and t = lane % 4, and two halves in a word, the lower first:
//   a[i] is row g + 8 * (i % 2), columns 2t and 2t + 1, plus 8 * (i / 2)
//   b[i] is column g, rows 2t and 2t + 1, plus 8 * i
//   c[i] is row g + 8 * (i / 2), column 2t + i % 2
// The instructions need compute capability 8.0. Off the GPU, the same is done by shuffles.
#pragma once

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define LG_HAS_TENSOR_CORES 1

template <int HALF>
LG_INLINE lg_u32 lg_pack_halves(float low, float high) {
#ifdef __CUDA_ARCH__
  lg_u32 word;
  if constexpr (HALF == LG_FLOAT16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return lg_element<HALF>::narrow(low) | (lg_u32)lg_element<HALF>::narrow(high) << 16;
#endif
}

// Reads a 16 x 16 square of shared memory, whose rows are aligned to 16 bytes, as the quarters of
// a. TRANSPOSED transposes each quarter.
template <bool TRANSPOSED>
LG_INLINE void lg_load_square(lg_u32 (&words)[4], const lg_u16 *square, int stride) {
  const int lane = threadIdx.x % 32, offset = lane % 16 * stride + lane / 16 * 8;
#ifdef __CUDA_ARCH__
  const lg_u32 address = (lg_u32)__cvta_generic_to_shared(square + offset);
#define LG_LDMATRIX(how)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])          \
               : "r"(address)                                                            \
               : "memory")
  if constexpr (TRANSPOSED) {
    LG_LDMATRIX(".trans");
  } else {
    LG_LDMATRIX("");
  }
#else
  // Lanes 8i to 8i + 7 name the rows of quarter i.
  for (int i = 0; i < 4; i++) {
    words[i] = 0;
    for (int half = 0; half < 2; half++) {
      const int across = lane % 4 * 2 + half, down = lane / 4;
      const int row = __shfl_sync(LG_ALL_LANES, offset, 8 * i + (TRANSPOSED ? across : down));
      words[i] |= (lg_u32)square[row + (TRANSPOSED ? down : across)] << 16 * half;
    }
  }
#endif
}

// c += a * b.
template <int HALF>
LG_INLINE void lg_multiply_fragments(float (&c)[4], const lg_u32 (&a)[4], lg_u32 b0, lg_u32 b1) {
#ifdef __CUDA_ARCH__
#define LG_MMA(type)                                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (HALF == LG_FLOAT16) {
    LG_MMA("f16");
  } else {
    LG_MMA("bf16");
  }
#else
  const int lane = threadIdx.x % 32;
  for (int k = 0; k < 8; k++) {
    lg_u32 rows[2], columns[2];
    for (int i = 0; i < 2; i++) {
      rows[i] = __shfl_sync(LG_ALL_LANES, a[k / 4 * 2 + i], lane / 4 * 4 + k % 4);
      columns[i] = __shfl_sync(LG_ALL_LANES, k < 4 ? b0 : b1, (lane % 4 * 2 + i) * 4 + k % 4);
    }
    for (int i = 0; i < 8; i++) {
      const int shift = i / 4 * 16;
      c[i % 4] += lg_element<HALF>::widen((lg_u16)(rows[i % 4 / 2] >> shift)) *
                  lg_element<HALF>::widen((lg_u16)(columns[i % 2] >> shift));
    }
  }
#endif
}

#endif
