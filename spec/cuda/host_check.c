// What Lua cannot reach: several host threads on one GPU, and the hooks that record a graph.
#include <stdio.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "backend/primitives.h"
#include "core/tensor.h"

#define EXPECT(condition) \
  if (!(condition)) exit(printf("line %d: %s: %s\n", __LINE__, #condition, lg_error_message()) > 0)

// Long enough for a sum to need scratch memory.
enum { LENGTH = 1 << 16, THREADS = 4, ROUNDS = 10 };

static lg_device *gpu;

static lg_tensor *filled(int64_t length, double value) {
  return lg_full(&length, 1, lg_number(value), LG_FLOAT32, gpu);
}

static bool holds(lg_tensor *x, double expected) {
  double value;
  return lg_read(x, LG_FLOAT64, &value) && value == expected;
}

static void *work(void *number) {
  EXPECT(lg_find_device("cuda") == gpu);
  for (int round = 0; round < ROUNDS; round++) {
    size_t mark = lg_pool_mark();
    float value = (float)(*(int *)number * ROUNDS + round);
    lg_tensor *x = lg_from_host(&value, NULL, 0, LG_FLOAT32, gpu);
    x = lg_map2(lg_function("add"), filled(LENGTH, 1), x);
    EXPECT(holds(lg_sum(x, NULL, 0, false), (value + 1) * LENGTH));
    lg_pool_drain(mark);
  }
  return NULL;
}

static void check_threads(void) {
  pthread_t threads[THREADS];
  int numbers[THREADS];
  for (int i = 0; i < THREADS; i++) {
    numbers[i] = i;
    EXPECT(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static lg_tensor *terms, *total;

// Doubles the terms, and sums them.
static bool step(void *waits) {
  const lg_array *input = &terms->array, *output = &total->array;
  lg_launch sum = {gpu, &(lg_reduce_params){1, LG_SUM, false}, &input, &output, 1, 1};
  return lg_map_into(lg_function("add"), &terms, 1, (lg_operand *[]){terms, terms}, 2) &&
         (!waits || lg_synchronize(gpu)) && lg_find_kernel(gpu, "reduce")(&sum);
}

static size_t live_bytes(void) {
  lg_memory_use use;
  lg_memory(gpu, &use);
  return use.live;
}

static void check_recording(void) {
  const lg_backend *backend = gpu->backend;
  terms = filled(LENGTH, 1);
  total = filled(1, 0);
  EXPECT(step(NULL));
  size_t before = live_bytes();
  void *recording = backend->record(gpu, step, NULL);
  EXPECT(recording && holds(total, 2 * LENGTH));
  EXPECT(live_bytes() > before);
  EXPECT(backend->replay(gpu, recording) && backend->replay(gpu, recording));
  backend->forget(gpu, recording);
  EXPECT(holds(total, 8 * LENGTH) && live_bytes() == before);

  EXPECT(!backend->record(gpu, step, gpu));
  EXPECT(step(gpu) && holds(total, 16 * LENGTH) && live_bytes() == before);
}

int main(void) {
  EXPECT((gpu = lg_find_device("cuda")));
  check_threads();
  check_recording();
  puts("done");
  return 0;
}
