// Static memory planning: gives each temporary an offset in an arena, by best fit among the holes
// that dead temporaries have left.
#include <stdlib.h>
#include <string.h>

#include "graph/plan.h"

// The bound keeps the pass linear. Past it, a hole is given up.
enum { MAX_HOLES = 256 };

typedef struct hole {
  size_t begin, end;
} hole;

typedef struct pass {
  lg_plan *plan;
  lg_device_part *part;
  const lg_graph_node **last_use;
  bool *placed;
  hole holes[MAX_HOLES];
  int hole_count;
} pass;

static size_t room_for(const lg_slot *slot) {
  size_t alignment = slot->device->backend->alignment;
  return (slot->bytes + alignment - 1) / alignment * alignment;
}

// From the smallest hole that fits, or else at the end.
static size_t take(pass *p, size_t bytes) {
  hole *best = NULL, *last = NULL;
  for (hole *h = p->holes; h < p->holes + p->hole_count; h++) {
    size_t size = h->end - h->begin;
    if (size >= bytes && (!best || size < best->end - best->begin)) best = h;
    if (h->end == p->part->arena_bytes) last = h;
  }
  if (!best && !last) return (p->part->arena_bytes += bytes) - bytes;
  if (!best) {
    best = last;
    p->part->arena_bytes = best->end = best->begin + bytes;
  }
  size_t offset = best->begin;
  best->begin += bytes;
  if (best->begin == best->end) *best = p->holes[--p->hole_count];
  return offset;
}

static void give_back(pass *p, hole freed) {
  for (int i = p->hole_count - 1; i >= 0; i--) {
    hole *h = &p->holes[i];
    if (h->end != freed.begin && h->begin != freed.end) continue;
    freed = h->end == freed.begin ? (hole){h->begin, freed.end} : (hole){freed.begin, h->end};
    *h = p->holes[--p->hole_count];
  }
  if (p->hole_count < MAX_HOLES && freed.end > freed.begin) p->holes[p->hole_count++] = freed;
}

static bool is_ours(const pass *p, const lg_place *place) {
  return place->buffer != LG_NONE && lg_is_temporary(&p->plan->slots[place->buffer]) &&
         p->plan->slots[place->buffer].device == p->part->device;
}

// An input whose memory `output` can reuse: it dies in this elementwise job, and has the same
// layout wherever the job uses it.
static const lg_place *find_donor(const pass *p, const lg_graph_node *job, const lg_place *output) {
  if (job->op && !lg_as_map(job)) return NULL;
  LG_EACH_INPUT(input, job) {
    bool suits = is_ours(p, input) && p->last_use[input->buffer] == job &&
                 p->plan->slots[input->buffer].bytes == p->plan->slots[output->buffer].bytes;
    LG_EACH_PLACE(place, job) {
      if (place->buffer != input->buffer) continue;
      suits &= place == input && place->layout == output->layout && place->offset == output->offset;
    }
    if (suits) return input;
  }
  return NULL;
}

static void place_job(pass *p, const lg_graph_node *job) {
  lg_slot *slots = p->plan->slots;
  LG_EACH_OUTPUT(output, job) {
    if (!is_ours(p, output) || p->placed[output->buffer]) continue;
    p->placed[output->buffer] = true;
    lg_slot *slot = &slots[output->buffer];
    const lg_place *donor = find_donor(p, job, output);
    if (donor) p->last_use[donor->buffer] = NULL;
    slot->arena_offset = donor ? slots[donor->buffer].arena_offset : take(p, room_for(slot));
  }
  LG_EACH_PLACE(place, job) {
    if (!is_ours(p, place) || p->last_use[place->buffer] != job) continue;
    p->last_use[place->buffer] = NULL;
    const lg_slot *slot = &slots[place->buffer];
    give_back(p, (hole){slot->arena_offset, slot->arena_offset + room_for(slot)});
  }
}

lg_device_part *lg_part_on(lg_plan *plan, lg_device *device) {
  LG_EACH(part, plan->parts) {
    if (part->device == device) return part;
  }
  return LG_PUSH(plan->parts, (lg_device_part){.device = device})
             ? &plan->parts.at[plan->parts.count - 1]
             : NULL;
}

// Keys and staged buffers are filled before the first job or read after the last.
static void place_lasting(pass *p) {
  for (lg_slot *slot = p->plan->slots; slot < p->plan->slots + p->plan->slot_count; slot++) {
    if (slot->device == p->part->device && slot->used &&
        (slot->staged || slot->origin == LG_KEYS)) {
      slot->arena_offset = take(p, room_for(slot));
    }
  }
}

bool lg_plan_memory(lg_plan *plan) {
  pass p = {plan,     NULL, LG_PER_SLOT(plan, const lg_graph_node *), LG_PER_SLOT(plan, bool),
            {{0, 0}}, 0};
  bool ok = p.last_use && p.placed;
  plan->parts.count = 0;
  LG_EACH(job, plan->jobs) {
    LG_EACH_PLACE(place, job) {
      if (!ok || place->buffer == LG_NONE) continue;
      p.last_use[place->buffer] = job;
      plan->slots[place->buffer].used = true;
      ok = lg_part_on(plan, plan->slots[place->buffer].device);
    }
  }
  if (ok) lg_choose_recorder(plan);
  for (size_t i = 0; ok && i < plan->parts.count; i++) {
    p.part = &plan->parts.at[i];
    p.hole_count = 0;
    place_lasting(&p);
    LG_EACH(job, plan->jobs) place_job(&p, job);
  }
  free(p.last_use);
  free(p.placed);
  return ok;
}
