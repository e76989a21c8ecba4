// The state of a thread's generator. Each draw gets a key, from which kernels count.
#include "core/context.h"

static _Thread_local uint64_t current_seed, draws_made;

void lg_set_random_state(uint64_t seed, uint64_t draws) {
  current_seed = seed;
  draws_made = draws;
}

void lg_random_state(uint64_t *seed, uint64_t *draws) {
  *seed = current_seed;
  *draws = draws_made;
}

// SplitMix64's finaliser: one to one, so no two draws from a seed share a key.
static uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

int64_t lg_next_random_key(void) {
  return (int64_t)scramble(scramble(current_seed + 0x9e3779b97f4a7c15U) + draws_made++);
}
