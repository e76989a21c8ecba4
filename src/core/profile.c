#include "core/profile.h"

#include <stdlib.h>
#include <string.h>

#include "platform/platform.h"

struct lg_profile {
  lg_object object;
  lg_profile *outer;
  lg_profile_entry *entries;
  size_t count, capacity, peak;
  const char *rule;
  bool rule_was_counted;
};

static void destroy(lg_object *object) {
  lg_profile *profile = (lg_profile *)object;
  for (size_t i = 0; i < profile->count; i++) free((void *)profile->entries[i].name);
  free(profile->entries);
  lg_drop(profile->outer);
}

bool lg_context_begin_profile(lg_context *context) {
  lg_profile *profile = lg_object_new(sizeof *profile, destroy);
  if (!profile) return false;
  profile->outer = context->profile;
  context->profile = profile;
  return true;
}

const lg_profile_entry *lg_context_profile_entry(const lg_context *context, int64_t position) {
  const lg_profile *profile = context->profile;
  return position >= 1 && (size_t)position <= profile->count ? &profile->entries[position - 1]
                                                             : NULL;
}

size_t lg_context_profile_peak(const lg_context *context) { return context->profile->peak; }

void lg_profile_rule(lg_profile *profile, const char *label) {
  profile->rule = label;
  profile->rule_was_counted = false;
}

// The kernel has already run, so if there is no memory for a new entry it goes uncounted.
static void charge(lg_profile *profile, lg_profile_entry cost) {
  size_t live = lg_live_bytes();
  if (live > profile->peak) profile->peak = live;
  for (size_t i = 0; i < profile->count; i++) {
    lg_profile_entry *entry = &profile->entries[i];
    if (entry->in_backward != cost.in_backward || strcmp(entry->name, cost.name) != 0) continue;
    entry->calls += cost.calls;
    entry->seconds += cost.seconds;
    entry->bytes += cost.bytes;
    return;
  }
  if (lg_reserve(&profile->entries, &profile->capacity, profile->count + 1, sizeof cost) &&
      (cost.name = strdup(cost.name)))
    profile->entries[profile->count++] = cost;
}

bool lg_profile_kernel(lg_profile *profile, const char *label, lg_kernel kernel,
                       const lg_launch *launch) {
  if (!lg_synchronize(launch->device)) return false;
  double start = lg_now();
  if (!kernel(launch) || !lg_synchronize(launch->device)) return false;
  lg_profile_entry cost = {profile->rule ? profile->rule : label, profile->rule != NULL,
                           !profile->rule_was_counted, lg_now() - start, 0};
  profile->rule_was_counted = cost.in_backward;
  for (int i = 0; i < launch->output_count; i++) {
    const lg_array *output = launch->outputs[i];
    cost.bytes += (double)lg_array_size(output) * (double)lg_dtype_size(output->dtype);
  }
  for (; profile; profile = profile->outer) charge(profile, cost);
  return true;
}
