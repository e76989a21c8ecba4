// A recipe holds no tensor that it can make. It knows one by its stamp, which aliases share.
#include "autodiff/recipe.h"

#include <stdlib.h>
#include <string.h>

// Its parameters follow it in one block.
typedef struct lg_recipe_step {
  lg_op *op;
  const void *params;
  int input_count, output_count;
  bool recording;  // a trace notes it
  size_t first_output, inputs[];
} step;

// ---- Listing

static int by_stamp(const void *stamp, const void *ingredient) {
  uint64_t a = *(const uint64_t *)stamp, b = ((const lg_ingredient *)ingredient)->stamp;
  return (a > b) - (a < b);
}

// NULL unless `x` still holds what a step made. One that was converted in place has newer storage.
static const lg_ingredient *made(const lg_recipe *recipe, const lg_tensor *x) {
  const lg_storage *storage = x->storage;
  if (!storage || storage->version || storage->exposed || storage->stamp < recipe->began ||
      storage->stamp > x->stamp || !recipe->count)
    return NULL;
  const lg_ingredient *found =
      bsearch(&x->stamp, recipe->ingredients, recipe->count, sizeof *found, by_stamp);
  return found && !found->is_stale ? found : NULL;
}

static bool make_room(lg_recipe *recipe, size_t more) {
  return lg_reserve(&recipe->ingredients, &recipe->capacity, recipe->count + more,
                    sizeof(lg_ingredient));
}

bool lg_recipe_find(lg_recipe *recipe, lg_tensor *x, size_t *place) {
  const lg_ingredient *found = made(recipe, x);
  *place = found ? (size_t)(found - recipe->ingredients) : recipe->count;
  if (found) return true;
  lg_tensor *source = lg_is_number(x) ? x : lg_alias(x);
  if (!source || !make_room(recipe, 1)) return false;
  recipe->ingredients[recipe->count++] = (lg_ingredient){.stamp = lg_next_sequence(),
                                                         .is_source = true,
                                                         .tensor = lg_hold(source),
                                                         .version = lg_version_of(x)};
  return true;
}

// State that the listed code updates, and memory that it has a pointer to, will not stay as it is.
static bool is_volatile(const lg_recipe *recipe, const lg_storage *storage) {
  return storage && (storage->exposed > recipe->began ||
                     (storage->version > recipe->began && storage->stamp < recipe->began));
}

// The outputs of any other call become sources where they are used.
static bool is_worth_listing(const lg_recipe *recipe, const lg_call *call) {
  if (call->op->flags & (LG_OP_WRITES | LG_OP_EFFECT)) return false;
  if (call->op->view) return made(recipe, call->inputs[0]);
  for (int i = 0; i < call->input_count; i++)
    if (is_volatile(recipe, call->inputs[i]->storage)) return false;
  return true;
}

static step *new_step(lg_recipe *recipe, const lg_call *call) {
  size_t params_size = call->op->params_size;
  step *s = lg_malloc(sizeof *s + call->input_count * sizeof(size_t) + params_size);
  if (!s) return NULL;
  *s = (step){call->op, NULL, call->input_count, call->output_count, lg_is_recording(), 0};
  if (params_size) s->params = memcpy(s->inputs + s->input_count, call->params, params_size);
  for (int i = 0; i < s->input_count; i++) {
    if (lg_recipe_find(recipe, call->inputs[i], &s->inputs[i])) continue;
    free(s);
    return NULL;
  }
  return s;
}

bool lg_recipe_dispatch(lg_recipe *recipe, lg_level *target, lg_call *call) {
  if (!is_worth_listing(recipe, call)) return lg_dispatch(target, call);
  step *s = new_step(recipe, call);
  if (!s || !make_room(recipe, s->output_count) ||
      !lg_reserve(&recipe->steps, &recipe->step_capacity, recipe->step_count + 1, sizeof(step *)) ||
      !lg_dispatch(target, call)) {
    free(s);
    return false;
  }
  s->first_output = recipe->count;
  recipe->steps[recipe->step_count++] = s;
  lg_hold(lg_held_by(s->op, s->params));
  for (int i = 0; i < s->output_count; i++) {
    lg_tensor *y = call->outputs[i];
    // A recipe around this one may have stamped it.
    if (!y->stamp) y->stamp = lg_next_sequence();
    if (!call->op->view) y->storage->stamp = y->stamp;
    recipe->ingredients[recipe->count++] = (lg_ingredient){.stamp = y->stamp};
  }
  return true;
}

void lg_recipe_review(lg_recipe *recipe) {
  lg_ingredient *all = recipe->ingredients;
  for (size_t i = 0; i < recipe->count; i++)
    all[i].is_stale = all[i].is_source && lg_version_of(all[i].tensor) != all[i].version;
  for (size_t k = 0; k < recipe->step_count; k++) {
    const step *s = recipe->steps[k];
    bool is_stale = false;
    for (int i = 0; i < s->input_count; i++) is_stale |= all[s->inputs[i]].is_stale;
    for (int i = 0; i < s->output_count; i++) all[s->first_output + i].is_stale = is_stale;
  }
}

// ---- Repeating. A last use is the number of a step, from 1.

static bool is_used(const lg_recipe *recipe, const step *s) {
  for (int i = 0; i < s->output_count; i++)
    if (recipe->ingredients[s->first_output + i].last_use != LG_UNUSED) return true;
  return false;
}

void lg_recipe_plan(lg_recipe *recipe) {
  for (size_t number = recipe->step_count; number > 0; number--) {
    const step *s = recipe->steps[number - 1];
    if (!is_used(recipe, s)) continue;
    for (int i = 0; i < s->input_count; i++) {
      lg_ingredient *input = &recipe->ingredients[s->inputs[i]];
      if (input->last_use == LG_UNUSED) input->last_use = number;
    }
  }
}

static void put_away(lg_ingredient *ingredient) {
  lg_drop(ingredient->tensor);
  ingredient->tensor = NULL;
}

static bool run_step(lg_ingredient *all, const step *s, size_t number) {
  lg_tensor **inputs = lg_scratch(s->input_count + s->output_count, sizeof(lg_tensor *));
  if (!inputs) return false;
  lg_tensor **outputs = inputs + s->input_count;
  for (int i = 0; i < s->input_count; i++) inputs[i] = all[s->inputs[i]].tensor;
  bool was_recording = lg_swap_recording(s->recording);
  bool done = lg_apply(s->op, s->params, inputs, s->input_count, outputs, s->output_count);
  lg_swap_recording(was_recording);
  if (!done) return false;
  for (int i = 0; i < s->output_count; i++) {
    lg_ingredient *output = &all[s->first_output + i];
    if (output->last_use != LG_UNUSED) output->tensor = lg_hold(outputs[i]);
  }
  for (int i = 0; i < s->input_count; i++)
    if (all[s->inputs[i]].last_use == number) put_away(&all[s->inputs[i]]);
  return true;
}

bool lg_recipe_run(lg_recipe *recipe) {
  size_t mark = lg_pool_mark();
  bool done = true;
  for (size_t k = 0; done && k < recipe->step_count; k++) {
    const step *s = recipe->steps[k];
    done = !is_used(recipe, s) || run_step(recipe->ingredients, s, k + 1);
    lg_pool_drain(mark);
  }
  return done;
}

void lg_recipe_clear(lg_recipe *recipe) {
  for (size_t i = 0; i < recipe->count; i++) {
    put_away(&recipe->ingredients[i]);
    recipe->ingredients[i].last_use = LG_UNUSED;
  }
}

void lg_recipe_free(lg_recipe *recipe) {
  lg_recipe_clear(recipe);
  for (size_t k = 0; k < recipe->step_count; k++) {
    lg_drop(lg_held_by(recipe->steps[k]->op, recipe->steps[k]->params));
    free(recipe->steps[k]);
  }
  free(recipe->steps);
  free(recipe->ingredients);
}
