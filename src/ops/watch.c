// Logging chosen values. It is an op, so it happens wherever and whenever the value is computed.
#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "core/containers.h"
#include "inspect.h"
#include "ops/ops.h"

typedef struct entry {
  lg_watch_params params;
  lg_tensor *value;  // held
} entry;

typedef struct value_log {
  lg_object object;
  struct value_log *outer;  // held
  LG_ARRAY_OF(entry) entries;
} value_log;

static void destroy(lg_object *object) {
  value_log *log = (value_log *)object;
  LG_EACH(logged, log->entries) lg_drop(logged->value);
  free(log->entries.at);
  lg_drop(log->outer);
}

bool lg_context_begin_watching(lg_context *context) {
  value_log *log = lg_object_new(sizeof *log, destroy);
  if (!log) return false;
  log->outer = (value_log *)context->value_log;
  context->value_log = &log->object;
  return true;
}

static const entry *entry_at(const lg_context *context, int64_t position) {
  const value_log *log = (const value_log *)context->value_log;
  return position >= 1 && (size_t)position <= log->entries.count ? &log->entries.at[position - 1]
                                                                 : NULL;
}

const char *lg_context_watched_name(const lg_context *context, int64_t position) {
  const entry *logged = entry_at(context, position);
  return logged ? logged->params.name : NULL;
}

lg_tensor *lg_context_watched_value(const lg_context *context, int64_t position) {
  return entry_at(context, position)->value;
}

static bool add_copy(value_log *log, const lg_watch_params *params, const lg_array *x) {
  lg_tensor *copy = lg_blank_tensor();
  if (!copy) return false;
  copy->array = *x;
  lg_set_row_major(&copy->array);
  return lg_give_storage(copy, true) && lg_copy_array(&copy->array, x) &&
         LG_PUSH(log->entries, (entry){*params, copy}) && lg_hold(copy);
}

static bool run(const lg_launch *launch) {
  size_t mark = lg_pool_mark();
  value_log *log = (value_log *)lg_current_context()->value_log;
  while (log && add_copy(log, launch->params, launch->inputs[0])) log = log->outer;
  lg_pool_drain(mark);
  return !log;
}

static bool infer(lg_call *call) { return call; }

lg_op lg_watch_op = {.name = "watch",
                     .params_size = sizeof(lg_watch_params),
                     .flags = LG_OP_EFFECT,
                     .takes_complex = true,
                     .infer = infer,
                     .found_kernels = {[0 ... LG_BACKEND_COUNT - 1] = run}};

bool lg_watch(const char *name, lg_tensor *x) {
  lg_watch_params params = {{0}};
  size_t length = strlen(name);
  if (length >= sizeof params.name)
    return lg_fail("a name has at most %zu bytes, not %zu", sizeof params.name - 1, length);
  memcpy(params.name, name, length);
  return lg_apply(&lg_watch_op, &params, &x, 1, NULL, 0);
}
