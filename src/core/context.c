#include "core/context.h"

#include <stdlib.h>

static _Thread_local lg_context defaults = {.recording = true};
_Thread_local lg_context *lg_entered_context;

lg_context *lg_current_context(void) { return lg_entered_context ? lg_entered_context : &defaults; }
void lg_set_recording(bool recording) { lg_current_context()->recording = recording; }
bool lg_is_recording(void) { return lg_current_context()->recording; }
void lg_context_set_recording(lg_context *context, bool recording) {
  context->recording = recording;
}

static lg_context *new_root(void) {
  lg_context *context = lg_calloc(1, sizeof *context);
  if (!context) return NULL;
  context->recording = true;
  context->generator = lg_object_new(sizeof(lg_generator), NULL);
  context->released_ids = lg_id_queue_new();
  if (context->generator && context->released_ids) return context;
  lg_context_free(context);
  return NULL;
}

lg_context *lg_context_new(const lg_context *parent) {
  if (!parent) return new_root();
  lg_context *context = lg_malloc(sizeof *context);
  if (!context) return NULL;
  *context = *parent;
  lg_hold(context->transform);
  lg_hold(context->dispatch_target);
  lg_hold(context->site);
  lg_hold(context->checkpoint);
  lg_hold(context->profile);
  lg_hold(context->value_log);
  lg_hold(context->generator);
  lg_hold(context->released_ids);
  return context;
}

static void end_levels(const lg_context *context, lg_level *stack) {
  for (lg_level *level = stack; level && level->begun_on == context; level = level->below)
    level->begun_on = NULL;
  lg_drop(stack);
}

void lg_context_free(lg_context *context) {
  if (!context) return;
  if (lg_entered_context == context) lg_entered_context = NULL;
  end_levels(context, context->transform);
  end_levels(context, context->dispatch_target);
  lg_drop(context->site);
  lg_drop(context->checkpoint);
  lg_drop(context->profile);
  lg_drop(context->value_log);
  lg_drop(context->generator);
  lg_drop(context->released_ids);
  free(context);
}

bool lg_context_set_site(lg_context *context, const char *site) {
  lg_string *string = lg_string_new(site);
  if (!string) return false;
  lg_drop(context->site);
  context->site = string;
  return true;
}

void lg_level_destroy(lg_object *level) { lg_drop(((lg_level *)level)->below); }

lg_level *lg_begin_level(lg_context *context, lg_level **stack, const lg_level_kind *kind,
                         size_t bytes) {
  lg_level *level = lg_object_new(bytes, lg_level_destroy);
  if (!level) return NULL;
  level->kind = kind;
  level->below = *stack;
  level->sequence = lg_next_sequence();
  level->begun_on = context;
  return *stack = level;
}

bool lg_check_level(const lg_level *level) {
  if (level->begun_on) return true;
  return lg_fail("a tensor made inside %s was used after it ended; return it from the function",
                 level->kind->name);
}

static void make_innermost(lg_context *context, lg_level *level) {
  lg_hold(level);
  end_levels(context, context->transform);
  context->transform = level;
}

void lg_context_leave_level(lg_context *context) {
  if (context->transform) make_innermost(context, context->transform->below);
}

void lg_context_enter_level(lg_context *context, lg_level *level) {
  if (context->transform != level) make_innermost(context, level);
}
