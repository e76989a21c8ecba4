// Fits a line from C alone.
//   cc fit.c $(pkg-config --cflags --libs luagrad) -o fit
#include <luagrad.h>
#include <stdio.h>

enum { POINTS = 4, STEPS = 500 };

// A failure passes through the calls around it, so one check covers a whole formula.
static bool descend(lg_tensor *line, lg_tensor *x, lg_tensor *y) {
  const lg_formula *error = lg_formula_parse("error", "a b x y", "square(a * x + b - y)");
  const lg_formula *step = lg_formula_parse("step", "p g", "p - 0.05 * g");
  lg_operand *terms[] = {lg_select(line, 1, 1), lg_select(line, 1, 2), x, y};
  lg_tensor *loss = lg_mean(lg_map(error, terms, 4), NULL, 0, false);
  lg_tensor *gradient = lg_gradient_by(loss, lg_number(1), line, false);
  lg_set_recording(false);
  bool ok = lg_copy(line, lg_map2(step, line, gradient));
  lg_set_recording(true);
  return ok;
}

int main(void) {
  lg_device *cpu = lg_find_device("cpu");
  float xs[POINTS] = {0, 1, 2, 3}, ys[POINTS] = {1, 3, 5, 7};
  lg_tensor *x = lg_from_pointer(xs, (int64_t[]){POINTS}, 1, LG_FLOAT32, cpu);
  lg_tensor *y = lg_from_host(ys, (int64_t[]){POINTS}, 1, LG_FLOAT32, cpu);
  lg_tensor *line = lg_full((int64_t[]){2}, 1, lg_number(0), LG_FLOAT32, cpu);

  bool ok = lg_set_requires_grad(line, true);
  for (int i = 0; ok && i < STEPS; i++) {
    size_t mark = lg_pool_mark();
    ok = descend(line, x, y);
    lg_pool_drain(mark);
  }

  float found[2];
  if (!ok || !lg_read(line, LG_FLOAT32, found)) {
    fprintf(stderr, "fit: %s\n", lg_error_message());
    return 1;
  }
  printf("y = %.2f x + %.2f\n", found[0], found[1]);
  lg_pool_drain(0);
  return 0;
}
