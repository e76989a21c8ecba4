// Fails unless lg_philox gives its published answer, and the CPU's kernel gives the elements that
// other devices calculate one at a time.
#include "backend/devices.h"
#include "backend/primitives.h"
#include "random.h"

enum { SIZE = 1031, KEY = 12345, LOW = -5, HIGH = 1000 };

static void *draw(lg_distribution distribution, lg_dtype dtype) {
  static double memory[SIZE];
  lg_i64 key = KEY;
  lg_random_params params = {lg_cpu_device(), distribution, dtype, LOW, HIGH, 1, {SIZE}};
  const lg_array input = {.data = (char *)&key, .dtype = LG_INT64};
  const lg_array output = {(char *)memory, lg_cpu_device(), dtype, 1, {SIZE}, {1}};
  lg_launch launch = {
      lg_cpu_device(), &params, &(const lg_array *){&input}, &(const lg_array *){&output}, 1, 1};
  lg_find_kernel(lg_cpu_device(), "random")(&launch);
  return memory;
}

#define EXPECT(Type, distribution, dtype, element, tolerance)             \
  {                                                                       \
    const Type *values = draw(distribution, dtype);                       \
    for (lg_u64 i = 0; i < SIZE; i++) {                                   \
      if (!(fabs(values[i] - (element)) <= (tolerance))) return __LINE__; \
    }                                                                     \
  }

int main(void) {
  lg_u64 stream = lg_scramble(KEY);
  lg_random_block block = lg_philox(0, 0);
  if (block.words[0] != 0x6627e8d5 || block.words[3] != 0x9b00dbd8) return 1;
  EXPECT(float, LG_UNIFORM, LG_FLOAT32, lg_uniform_f32(stream, i, 24), 0)
  EXPECT(double, LG_UNIFORM, LG_FLOAT64, lg_uniform_f64(stream, i), 0)
  // These agree to rounding, since not every instruction set fuses a multiply and an add.
  EXPECT(float, LG_NORMAL, LG_FLOAT32, lg_normal_f32(stream, i), 1e-6)
  EXPECT(double, LG_NORMAL, LG_FLOAT64, lg_normal_f64(stream, i), 1e-14)
  EXPECT(lg_i64, LG_INTEGERS, LG_INT64, lg_random_integer(stream, i, LOW, HIGH), 0)
  return 0;
}
