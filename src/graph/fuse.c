// Loop fusion: gathers maps (elementwise ops), and at most one final reduction, into groups that
// each run as one loop.
//
// A group runs where its last member stood. It is open, and may gain members, until a node outside
// it reads what it writes or writes what it touches. Nothing depends on an open group, so moving it
// later, or joining two of them, is always safe.
#include <stdlib.h>
#include <string.h>

#include "graph/fused_job.h"

// Waiting for a member that comes after other kernels keeps a group's inputs alive.
enum { MAX_WAITING_INPUTS = 4 };
enum { TINY = 1024 };  // elements
// Roughly what each node of a group adds when the group runs unfused.
enum { LAUNCH_NANOSECONDS = 100, ELEMENTS_PER_NANOSECOND = 2 };

// A union-find entry for each node. A group's root is its last member.
typedef struct member {
  lg_graph_node loop;  // the node with its places in canonical form
  int root, first, next, steps;
  int waiting_inputs;
  bool is_open, reduces;
} member;

typedef struct reader {
  int node, next;
} reader;

typedef struct usage {
  int writer, readers;  // from 1: the latest node, and a list of those since
  int reads;
  // While a group that writes the buffer is being described.
  int stamp, value, inner_reads;
  const lg_place *place;
} usage;

typedef struct pass {
  lg_plan *plan;
  member *members;
  usage *usages;
  LG_ARRAY_OF(reader) readers;
  int stamp, last_other;
  lg_job_maker maker;
  lg_group d;
} pass;

static int root_of(pass *p, int node) {
  while (p->members[node].root != node) {
    node = p->members[node].root = p->members[p->members[node].root].root;
  }
  return node;
}

static bool same_place(const lg_place *a, const lg_place *b) { return !memcmp(a, b, sizeof *a); }

// ---- Canonical places

// Broadcasts a place to `space` and drops dimensions of size 1. A place that is then row-major
// becomes a vector, and a single element becomes 0-d. Both suit a loop of any shape, which allows
// fusion across reshapes.
static bool make_canonical(lg_graph *graph, lg_place *place, const lg_array *space) {
  if (place->buffer == LG_NONE) return true;
  const lg_array *given = place->layout;
  lg_array layout = {.device = given->device, .dtype = given->dtype};
  bool moves = false;
  for (int d = -space->ndim; d < 0; d++) {
    if (LG_SIZE(space, d) == 1) continue;
    int64_t stride = -d <= given->ndim && LG_SIZE(given, d) > 1 ? LG_STRIDE(given, d) : 0;
    layout.shape[layout.ndim] = LG_SIZE(space, d);
    layout.strides[layout.ndim++] = stride;
    moves |= stride != 0;
  }
  if (!moves) {
    layout.ndim = 0;
  } else if (lg_is_row_major(&layout)) {
    layout.shape[0] = lg_array_size(space);
    layout.strides[0] = layout.ndim = 1;
  }
  return (place->layout = lg_intern_layout(graph, &layout));
}

static const lg_array *space_of(const lg_graph_node *node) {
  return node->places[lg_as_map(node) ? node->input_count : 0].layout;
}

static bool closes_fusions(const lg_graph_node *node) {
  if (!lg_runs_kernel(node, "reduce")) return false;
  const lg_array *input = node->places[0].layout;
  if (lg_array_size(input) <= lg_array_size(node->places[1].layout)) return false;
  const lg_backend *backend = node->device->backend;
  return !backend->fuses_reduction || backend->fuses_reduction(node->params, input);
}

static bool can_fuse(const lg_graph_node *node) {
  const lg_map_params *map = lg_as_map(node);
  if (!map) return closes_fusions(node);
  const lg_backend *backend = node->device->backend;
  return lg_array_size(space_of(node)) &&
         (!backend->fuses_map || backend->fuses_map(map, space_of(node)));
}

static bool make_member(pass *p, int index) {
  const lg_graph_node *node = &p->plan->nodes.at[index];
  member *m = &p->members[index];
  *m = (member){*node, index, index, LG_NONE, 0, 0, false, false};
  if (p->plan->graph->skipped_rules >> LG_RULE_fuse & 1 || !can_fuse(node)) return true;
  const lg_map_params *map = lg_as_map(node);
  m->reduces = !map;
  m->steps = map ? map->formula->step_count - map->formula->input_count : 0;
  m->steps += m->steps == 0;
  m->is_open = true;
  size_t bytes = sizeof(lg_place) * (node->input_count + node->output_count);
  if (!(m->loop.places = lg_region_copy(&p->plan->region, node->places, bytes))) return false;
  LG_EACH_PLACE(place, &m->loop) {
    if (!make_canonical(p->plan->graph, place, space_of(node))) return false;
  }
  return true;
}

// ---- Describing a group. These give false, or LG_NONE, if it cannot be one kernel.

static bool fits_space(lg_group *d, const lg_array *layout) {
  if (lg_suits_any_shape(layout)) return true;
  if (!d->space) d->space = layout;
  return lg_same_shape(d->space, layout);
}

// Within a group, every access to a buffer that the group writes must be to the same elements.
static int read_place(pass *p, const lg_place *place) {
  lg_group *d = &p->d;
  usage *use = place->buffer == LG_NONE ? NULL : &p->usages[place->buffer];
  if (use && use->stamp == p->stamp) {
    use->inner_reads++;
    return same_place(use->place, place) ? use->value : LG_NONE;
  }
  for (int i = 0; i < d->fusion.input_count; i++) {
    if (same_place(&d->places[i], place)) return i;
  }
  if (d->fusion.input_count == LG_MAX_OPERANDS) return LG_NONE;
  d->places[d->fusion.input_count] = *place;
  d->fusion.input_dtypes[d->fusion.input_count] = place->layout->dtype;
  return d->fusion.input_count++;
}

static bool write_place(pass *p, const lg_place *place, int value) {
  lg_group *d = &p->d;
  usage *use = &p->usages[place->buffer];
  if (use->stamp != p->stamp) {
    for (int i = 0; i < d->fusion.input_count; i++) {
      if (d->places[i].buffer == place->buffer && !same_place(&d->places[i], place)) return false;
    }
    use->stamp = p->stamp;
    use->inner_reads = 0;
    use->place = place;
    d->targets[d->target_count++] = place->buffer;
  }
  use->value = value;
  return same_place(use->place, place);
}

static bool add_member(pass *p, const member *m) {
  lg_group *d = &p->d;
  const lg_graph_node *node = &m->loop;
  int *args = &d->args[d->arg_count];
  LG_EACH_PLACE(place, node) {
    if (!fits_space(d, place->layout)) return false;
  }
  LG_EACH_INPUT(input, node) {
    if ((d->args[d->arg_count++] = read_place(p, input)) == LG_NONE) return false;
  }
  if (m->reduces) {
    bool is_first = !d->reduction;
    d->reduction = node;
    d->reduced_value = args[0];
    return is_first;
  }
  const lg_map_params *map = node->params;
  d->stages[d->fusion.stage_count++] =
      (lg_stage){map->formula, map->dtype, args, &d->dtypes[d->result_count]};
  LG_EACH_OUTPUT(output, node) {
    d->dtypes[d->result_count] = output->layout->dtype;
    if (!write_place(p, output, LG_MAX_OPERANDS + d->result_count++)) return false;
  }
  return true;
}

static bool add_output(lg_group *d, const lg_place *place, int value) {
  int count = d->fusion.input_count + d->fusion.output_count;
  if (count == LG_MAX_OPERANDS) return false;
  d->places[count] = *place;
  d->fusion.outputs[d->fusion.output_count++] = value;
  return true;
}

// Describes the members of several groups, one group after another.
static bool describe(pass *p, const int *groups, int count) {
  lg_group *d = &p->d;
  d->fusion = (lg_fusion){.stages = d->stages};
  d->space = NULL;
  d->reduction = NULL;
  d->arg_count = d->result_count = d->target_count = 0;
  p->stamp++;
  int steps = 0;
  for (int g = 0; g < count; g++) steps += p->members[groups[g]].steps;
  if (count > 1 && steps > LG_MAX_FUSED_STEPS) return false;
  for (int g = 0; g < count; g++) {
    for (int i = p->members[groups[g]].first; i != LG_NONE; i = p->members[i].next) {
      if (!add_member(p, &p->members[i])) return false;
    }
  }
  for (int i = 0; i < d->target_count; i++) {
    const usage *use = &p->usages[d->targets[i]];
    bool is_needed =
        use->reads > use->inner_reads || !lg_is_temporary(&p->plan->slots[d->targets[i]]);
    if (is_needed && !add_output(d, use->place, use->value)) return false;
  }
  if (!d->reduction) return true;
  // A kernel learns the shape of its loop from its operands, which numbers alone would not tell it.
  bool has_shape = false;
  for (int i = 0; i < d->fusion.input_count + d->fusion.output_count; i++) {
    has_shape |= d->places[i].buffer != LG_NONE;
  }
  return has_shape && add_output(d, &d->reduction->places[1], d->reduced_value);
}

// ---- Grouping

typedef struct joining {
  int node, count;
  int groups[LG_MAX_OPERANDS + 1];
} joining;

static bool has_joined(const joining *j, int group) {
  for (int i = 0; i < j->count; i++) {
    if (j->groups[i] == group) return true;
  }
  return false;
}

// Whether the node may run in one loop with the group, and with those that it has joined so far.
static bool try_joining(pass *p, joining *j, int group) {
  const member *m = &p->members[group];
  const lg_graph_node *nodes = p->plan->nodes.at;
  if (!m->is_open || !p->members[j->node].is_open || j->count == LG_MAX_OPERANDS) return false;
  if (nodes[group].device != nodes[j->node].device) return false;
  if (lg_array_size(space_of(&nodes[group])) != lg_array_size(space_of(&nodes[j->node])))
    return false;
  if (group < p->last_other && m->waiting_inputs > MAX_WAITING_INPUTS) return false;
  j->groups[j->count] = group;
  j->groups[j->count + 1] = j->node;
  if (!describe(p, j->groups, j->count + 2)) return false;
  j->count++;
  return true;
}

// The node depends on `other`. It joins the group of `other` if it can, and otherwise closes that
// group.
static void follow(pass *p, joining *j, int other) {
  int group = root_of(p, other);
  if (!has_joined(j, group) && !try_joining(p, j, group)) p->members[group].is_open = false;
}

static void follow_all(pass *p, joining *j, const lg_graph_node *node) {
  // A reduction's result is complete only when its loop is over.
  LG_EACH_PLACE(place, node) {
    int writer = place->buffer == LG_NONE ? 0 : p->usages[place->buffer].writer;
    if (writer && p->members[writer - 1].reduces)
      p->members[root_of(p, writer - 1)].is_open = false;
  }
  LG_EACH_PLACE(place, node) {
    int writer = place->buffer == LG_NONE ? 0 : p->usages[place->buffer].writer;
    if (writer) follow(p, j, writer - 1);
  }
  LG_EACH_OUTPUT(output, node) {
    for (int r = p->usages[output->buffer].readers; r; r = p->readers.at[r - 1].next) {
      follow(p, j, p->readers.at[r - 1].node);
    }
  }
}

// Horizontal fusion: two maps that read the same elements are better done in one pass.
static void join_siblings(pass *p, joining *j, const lg_graph_node *loop) {
  LG_EACH_INPUT(input, loop) {
    int latest = input->buffer == LG_NONE ? 0 : p->usages[input->buffer].readers;
    if (!latest || input->layout->ndim == 0 || lg_overlaps_itself(input->layout)) continue;
    int sibling = p->readers.at[latest - 1].node, group = root_of(p, sibling);
    LG_EACH_INPUT(other, &p->members[sibling].loop) {
      if (same_place(input, other) && !has_joined(j, group)) try_joining(p, j, group);
    }
  }
}

static void unite(pass *p, joining *j) {
  member *last = &p->members[j->node];
  j->groups[j->count] = j->node;
  describe(p, j->groups, j->count + 1);
  for (int i = 0; i < p->d.fusion.input_count; i++) {
    const lg_place *input = &p->d.places[i];
    last->waiting_inputs += input->layout->ndim && lg_is_temporary(&p->plan->slots[input->buffer]);
  }
  for (int i = j->count - 1; i >= 0; i--) {
    member *group = &p->members[j->groups[i]];
    group->root = j->node;
    group->next = last->first;
    last->first = group->first;
    last->steps += group->steps;
  }
}

static bool place_node(pass *p, int index) {
  member *m = &p->members[index];
  const lg_graph_node *node = &m->loop;
  joining j = {.node = index};
  follow_all(p, &j, node);
  if (m->is_open && !m->reduces) join_siblings(p, &j, node);
  if (j.count > 0) unite(p, &j);
  // A reduction on its own has a better kernel than a generated one.
  if (m->reduces && j.count == 0) m->is_open = false;
  if (!m->is_open) p->last_other = index;

  LG_EACH_INPUT(input, node) {
    if (input->buffer == LG_NONE) continue;
    if (!LG_PUSH(p->readers, (reader){index, p->usages[input->buffer].readers})) return false;
    p->usages[input->buffer].readers = (int)p->readers.count;
  }
  LG_EACH_OUTPUT(output, node) {
    p->usages[output->buffer].writer = index + 1;
    p->usages[output->buffer].readers = 0;
  }
  return true;
}

// ---- Jobs

static bool add_unfused_jobs(pass *p, const member *group) {
  lg_plan *plan = p->plan;
  for (int i = group->first; i != LG_NONE; i = p->members[i].next) {
    lg_graph_node *node = &plan->nodes.at[i];
    node->job = (int)plan->jobs.count;
    if (!LG_PUSH(plan->jobs, *node)) return false;
    if (i == group->first) continue;
    plan->lost_nanoseconds +=
        LAUNCH_NANOSECONDS + (double)lg_array_size(space_of(node)) / ELEMENTS_PER_NANOSECOND;
  }
  return true;
}

static bool add_job(pass *p, int group) {
  lg_plan *plan = p->plan;
  const member *m = &p->members[group];
  for (int i = m->first; i != LG_NONE; i = p->members[i].next) {
    plan->nodes.at[i].job = (int)plan->jobs.count;
  }
  // A single scalar op is as fast in the eager kernel, which needs no compiling. A tiny one in a
  // subgraph is not: it would spend its time finding out how its operands lie.
  const lg_graph_node *last = &plan->nodes.at[group];
  bool is_tiny = plan->graph->level.is_general && m->steps && !m->reduces &&
                 lg_array_size(space_of(last)) <= TINY;
  if ((m->steps <= 1 && !is_tiny) || !describe(p, &group, 1)) return LG_PUSH(plan->jobs, *last);
  bool is_unbuilt = false;
  return lg_add_fused_job(&p->maker, &p->d, space_of(last), &is_unbuilt) &&
         (!is_unbuilt || add_unfused_jobs(p, m));
}

bool lg_fuse(lg_plan *plan) {
  pass *p = lg_calloc(1, sizeof *p);
  if (!p) return false;
  int count = (int)plan->nodes.count;
  p->plan = p->maker.plan = plan;
  p->members = lg_calloc(count + 1, sizeof(member));
  p->usages = LG_PER_SLOT(plan, usage);
  bool ok = p->members && p->usages;
  for (int i = 0; ok && i < count; i++) {
    LG_EACH_INPUT(input, &plan->nodes.at[i]) {
      if (input->buffer != LG_NONE) p->usages[input->buffer].reads++;
    }
  }
  for (int i = 0; ok && i < count; i++) ok = make_member(p, i) && place_node(p, i);
  plan->jobs.count = 0;
  for (int i = 0; ok && i < count; i++) ok = p->members[i].root != i || add_job(p, i);
  free(p->members);
  free(p->usages);
  free(p->readers.at);
  free(p->maker.key.data);
  free(p->maker.params.at);
  lg_table_free(&p->maker.kernels);
  free(p);
  return ok;
}
