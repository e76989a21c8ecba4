// "iota", and "random" by Philox: kernels whose values depend on the position alone.
#include "random.h"

#include "cpu/cpu.h"

enum { BLOCKS = 128, WORDS = 4 * BLOCKS };

typedef struct draw {
  const lg_random_params *params;
  const lg_array *output;
  lg_u64 key;
  int64_t size, per_block;
} draw;

typedef union batch {
  float f32[WORDS];
  double f64[WORDS / 2];
  lg_i64 i64[WORDS / 4];
} batch;

static void make_values(const lg_random_params *params, const lg_u32 *words, int64_t blocks,
                        batch *values) {
  bool wide = params->dtype == LG_FLOAT64;
  if (params->distribution == LG_INTEGERS) {
    lg_i64 low = params->low, high = params->high;
    for (int64_t i = 0; i < blocks; i++) {
      values->i64[i] = lg_integer_of_words(words + 4 * i, low, high);
    }
  } else if (params->distribution == LG_NORMAL && wide) {
    for (int64_t i = 0; i < blocks; i++) lg_normal_pair_f64(words + 4 * i, values->f64 + 2 * i);
  } else if (params->distribution == LG_NORMAL) {
    for (int64_t i = 0; i < 2 * blocks; i++) lg_normal_pair_f32(words + 2 * i, values->f32 + 2 * i);
  } else if (wide) {
    for (int64_t i = 0; i < 2 * blocks; i++) values->f64[i] = lg_uniform_of_words(words + 2 * i);
  } else {
    int precision = lg_dtypes[params->dtype].digits;
    for (int64_t i = 0; i < 4 * blocks; i++) {
      values->f32[i] = lg_uniform_of_word(words[i], precision);
    }
  }
}

static void draw_blocks(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const draw *job = state;
  lg_dtype dtype = job->output->dtype;
  lg_u64 key = job->key;
  _Alignas(64) lg_u32 words[WORDS];
  _Alignas(64) batch values;
  for (int64_t first = begin; first < end; first += BLOCKS) {
    int64_t blocks = end - first < BLOCKS ? end - first : BLOCKS;
    for (int64_t i = 0; i < blocks; i++) {
      lg_random_block block = lg_philox(key, (lg_u64)(first + i));
      for (int j = 0; j < 4; j++) words[4 * i + j] = block.words[j];
    }
    make_values(job->params, words, blocks, &values);
    int64_t position = first * job->per_block, count = blocks * job->per_block;
    if (count > job->size - position) count = job->size - position;
    lg_convert(job->output->data + position * (int64_t)lg_dtype_size(dtype), dtype, 1, &values,
               lg_compute_dtype(dtype), 1, count);
  }
}

LG_CPU_KERNEL(random) {
  draw job = {.params = launch->params, .output = launch->outputs[0]};
  job.key = lg_scramble(*(const lg_u64 *)launch->inputs[0]->data);
  job.size = lg_array_size(job.output);
  job.per_block = job.params->distribution == LG_INTEGERS ? 1
                  : job.output->dtype == LG_FLOAT64       ? 2
                                                          : 4;
  lg_parallel_for((job.size + job.per_block - 1) / job.per_block, 40, draw_blocks, &job);
  return true;
}

static void count_up(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  lg_i64 *values = state;
  for (int64_t i = begin; i < end; i++) values[i] = i + 1;
}

LG_CPU_KERNEL(iota) {
  lg_parallel_for(lg_array_size(launch->outputs[0]), 2, count_up, launch->outputs[0]->data);
  return true;
}
