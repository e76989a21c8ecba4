// Copies from global to shared memory that run while the thread works on: PTX's cp.async. Before
// compute capability 8.0 they are plain copies.
#pragma once

// Starts to copy an aligned V of 4, 8 or 16 bytes. Unless it `exists`, `to` gets zeros.
template <class V>
LG_INLINE void lg_start_copy(V *to, const V *from, bool exists) {
#if !defined(__CUDA_ARCH__)
  standin_copy_later(to, exists ? from : nullptr, sizeof(V));
#elif __CUDA_ARCH__ >= 800
#define LG_COPY(cached)                                                                          \
  asm volatile("cp.async." cached ".shared.global [%0], [%1], %2, %3;"                           \
               :                                                                                 \
               : "r"((lg_u32)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from)), \
                 "n"(sizeof(V)), "r"(exists ? (int)sizeof(V) : 0)                                \
               : "memory")
  if constexpr (sizeof(V) == 16) {
    LG_COPY("cg");
  } else {
    LG_COPY("ca");
  }
#else
  *to = exists ? *from : V{};
#endif
}

// A barrier, after which the block sees every copy that its threads started.
LG_INLINE void lg_await_copies() {
#if !defined(__CUDA_ARCH__)
  standin_await_copies();
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
