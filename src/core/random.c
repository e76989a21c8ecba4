// Generators. Each draw gets a key, from which kernels count.
#include "core/context.h"
#include "platform/platform.h"
#include "scalar/scramble.h"

// One more in the child of each fork.
static unsigned generation = 1;
static void after_fork(void) { generation++; }
__attribute__((constructor)) static void start(void) { lg_on_fork(after_fork); }

// Unless it has been given a seed, it takes one from the system in each process that uses it.
static lg_generator *current_generator(void) {
  static _Thread_local lg_generator threads_own;
  lg_generator *generator = lg_current_context()->generator;
  if (!generator) generator = &threads_own;
  if (generator->generation != generation && generator->seed == generator->system_seed) {
    // 53 bits, so that a Lua number can hold it.
    generator->seed = generator->system_seed = lg_scramble(lg_entropy()) >> 11;
    generator->draws = 0;
  }
  generator->generation = generation;
  return generator;
}

bool lg_context_set_generator(lg_context *context, uint64_t seed, uint64_t draws) {
  lg_generator *generator = lg_object_new(sizeof *generator, NULL);
  if (!generator) return false;
  *generator = (lg_generator){generator->object, seed, draws, .system_seed = ~seed};
  lg_drop(context->generator);
  context->generator = generator;
  return true;
}

void lg_set_random_state(uint64_t seed, uint64_t draws) {
  lg_generator *generator = current_generator();
  generator->seed = seed;
  generator->draws = draws;
}

void lg_random_state(uint64_t *seed, uint64_t *draws) {
  const lg_generator *generator = current_generator();
  *seed = generator->seed;
  *draws = generator->draws;
}

int64_t lg_random_key(uint64_t seed, uint64_t draw) {
  return (int64_t)(lg_scramble(seed + 0x9e3779b97f4a7c15U) + draw);
}

int64_t lg_take_draws(uint64_t count) {
  lg_generator *generator = current_generator();
  generator->draws += count;
  return lg_random_key(generator->seed, generator->draws - count);
}
