#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "graph/plan.h"

// A larger constant is worked out at each call, so that a graph holds little memory.
enum { MAX_FOLDED_BYTES = 1 << 20, MAX_FOLDED_IN_ALL = 64 << 20 };

// What the passes know of a buffer.
typedef struct fact {
  bool renamed, live;
  int64_t name, shift;      // where its elements are instead
  const lg_array *uniform;  // the number in every element
  int64_t version, last_use, last_write;
} fact;

typedef struct pass {
  lg_plan *plan;
  fact *facts;
  lg_table seen;
  lg_text key;
  size_t folded_bytes;
} pass;

static bool writes(const lg_graph_node *node) { return node->op->flags & LG_OP_WRITES; }
static bool has_effect(const lg_graph_node *node) {
  return node->op->flags & LG_OP_EFFECT || node->output_count == 0;
}
static lg_place *outputs_of(const lg_graph_node *node) { return node->places + node->input_count; }

static void follow_name(const pass *p, lg_place *place) {
  if (place->buffer == LG_NONE || !p->facts[place->buffer].renamed) return;
  place->offset += p->facts[place->buffer].shift;
  place->buffer = p->facts[place->buffer].name;
}

static void rename_buffer(pass *p, int64_t from, int64_t to, int64_t shift) {
  p->facts[from].renamed = true;
  p->facts[from].name = to;
  p->facts[from].shift = shift;
  p->plan->slots[to].escapes |= p->plan->slots[from].escapes;
  p->plan->slots[to].written |= p->plan->slots[from].written;
  p->plan->slots[from].escapes = false;
}

// Ends a pass: closes the gaps that removed nodes left, and forgets the facts.
static void tidy(pass *p) {
  lg_plan *plan = p->plan;
  size_t count = 0;
  LG_EACH(node, plan->nodes) {
    if (node->op) plan->nodes.at[count++] = *node;
  }
  plan->nodes.count = count;
  for (size_t i = 0; i < plan->graph->outputs.count; i++) follow_name(p, &plan->outputs[i]);
  memset(p->facts, 0, plan->slot_count * sizeof *p->facts);
}

static void remove_dead_nodes(pass *p) {
  lg_plan *plan = p->plan;
  for (size_t i = plan->nodes.count; i-- > 0;) {
    lg_graph_node *node = &plan->nodes.at[i];
    bool live = has_effect(node);
    LG_EACH_OUTPUT(output, node) {
      live |= p->facts[output->buffer].live || !lg_is_temporary(&plan->slots[output->buffer]);
    }
    LG_EACH_INPUT(input, node) {
      if (live && input->buffer != LG_NONE) p->facts[input->buffer].live = true;
    }
    if (!live) node->op = NULL;
  }
  tidy(p);
}

// ---- Merging

// Each input is a place and a version, so reads on the two sides of a write differ. So do random
// draws, by their keys. A checkpoint's repeat stays apart, or its first run's values would be kept.
static bool merge(pass *p, lg_graph_node *node) {
  lg_plan *plan = p->plan;
  p->key.size = 0;
  lg_append(&p->key, &node->op, sizeof node->op);
  lg_append(&p->key, &node->checkpoint_run, sizeof node->checkpoint_run);
  if (node->op->params_size) lg_append(&p->key, node->params, node->op->params_size);
  LG_EACH_INPUT(input, node) {
    lg_append(&p->key, input, sizeof *input);
    if (input->buffer != LG_NONE) lg_append(&p->key, &p->facts[input->buffer].version, 8);
  }
  LG_EACH_OUTPUT(output, node) lg_append(&p->key, &output->layout, sizeof output->layout);
  int *first = p->key.failed ? NULL : lg_table_at(&p->seen, p->key.data, p->key.size);
  if (!first) return false;
  if (*first == LG_NONE) {
    *first = (int)(node - plan->nodes.at);
    return true;
  }
  const lg_place *earlier = outputs_of(&plan->nodes.at[*first]), *own = outputs_of(node);
  for (int i = 0; i < node->output_count; i++) {
    // A result needs memory of its own, which the caller may write to.
    bool is_taken = !lg_is_temporary(&plan->slots[earlier[i].buffer]);
    if (is_taken && plan->slots[own[i].buffer].escapes) return true;
  }
  for (int i = 0; i < node->output_count; i++)
    rename_buffer(p, own[i].buffer, earlier[i].buffer, 0);
  node->op = NULL;
  return true;
}

// ---- Folding

// Kernels take no narrower numbers than float64 and int64. NULL if it fails.
static const lg_array *number_from(lg_graph *graph, const lg_array *element, bool as_integer) {
  int64_t bits = 0;
  lg_dtype dtype = lg_is_float(element->dtype) && !as_integer ? LG_FLOAT64 : LG_INT64;
  lg_array number = {.data = (char *)&bits, .device = lg_cpu_device(), .dtype = dtype};
  if (!lg_copy_array(&number, element)) return NULL;
  number.device = NULL;
  return lg_intern_layout(graph, &number);
}

// A map of numbers fills each output with one number, which later maps take in its place.
static bool fold_numbers(pass *p, const lg_graph_node *node) {
  const lg_array *inputs[LG_MAX_OPERANDS], *outputs[LG_MAX_OPERANDS];
  for (int i = 0; i < node->input_count; i++) {
    if (node->places[i].buffer != LG_NONE) return true;
    inputs[i] = node->places[i].layout;
  }
  lg_device *cpu = lg_cpu_device();
  lg_array numbers[LG_MAX_OPERANDS];
  int64_t bits[LG_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->output_count; i++) {
    numbers[i] = (lg_array){(char *)&bits[i], cpu, outputs_of(node)[i].layout->dtype, 0, {0}, {0}};
    outputs[i] = &numbers[i];
  }
  lg_launch launch = {cpu, node->params, inputs, outputs, node->input_count, node->output_count};
  if (!lg_op_kernel(node->op, cpu)(&launch)) return false;
  for (int i = 0; i < node->output_count; i++) {
    const lg_array *number = number_from(p->plan->graph, &numbers[i], false);
    if (!(p->facts[outputs_of(node)[i].buffer].uniform = number)) return false;
  }
  return true;
}

static bool can_fold(const pass *p, const lg_graph_node *node) {
  if (!lg_holds_data(node->device) || p->folded_bytes > MAX_FOLDED_IN_ALL) return false;
  LG_EACH_INPUT(input, node) {
    if (input->buffer != LG_NONE && p->plan->slots[input->buffer].origin != LG_CONSTANT)
      return false;
  }
  LG_EACH_OUTPUT(output, node) {
    const lg_slot *slot = &p->plan->slots[output->buffer];
    if (slot->escapes || slot->bytes == 0 || slot->bytes > MAX_FOLDED_BYTES) return false;
  }
  return true;
}

// A node that fails stays, to fail when it is called.
static void fold(pass *p, lg_graph_node *node) {
  bool ok = true;
  LG_EACH_OUTPUT(output, node) {
    lg_slot *slot = &p->plan->slots[output->buffer];
    ok = ok && (slot->data = slot->folded = lg_allocate(slot->device, slot->bytes));
    p->folded_bytes += slot->bytes;
  }
  lg_launch launch;
  if (!ok || !lg_prepare_launch(p->plan, node, &launch)) return;
  if (!lg_op_kernel(node->op, node->device)(&launch) || !lg_synchronize(node->device)) return;
  LG_EACH_OUTPUT(output, node) p->plan->slots[output->buffer].origin = LG_CONSTANT;
  node->op = NULL;
}

// Gives a map a number for each input that is known to be one. Integer maps get integers, since
// converting a float in their loop would keep it from being vectorised.
static bool use_numbers(const pass *p, const lg_graph_node *node) {
  bool is_integer = !lg_is_float(lg_as_map(node)->dtype);
  LG_EACH_INPUT(input, node) {
    const lg_array *number =
        input->buffer == LG_NONE ? input->layout : p->facts[input->buffer].uniform;
    if (!number) continue;
    if (is_integer && lg_is_float(number->dtype))
      number = number_from(p->plan->graph, number, true);
    if (!number) return false;
    *input = (lg_place){number, 0, LG_NONE};
  }
  return true;
}

static bool merge_and_fold(pass *p) {
  LG_EACH(node, p->plan->nodes) {
    bool is_map = lg_as_map(node), is_pure = !has_effect(node) && !writes(node);
    LG_EACH_INPUT(input, node) follow_name(p, input);
    if (is_map && !use_numbers(p, node)) return false;
    LG_EACH_OUTPUT(output, node) {
      is_pure &= !p->plan->slots[output->buffer].written;
      p->facts[output->buffer].version++;
    }
    if (!is_pure) continue;
    if (!merge(p, node)) return false;
    if (!node->op) continue;
    if (is_map && !fold_numbers(p, node)) return false;
    if (can_fold(p, node)) fold(p, node);
  }
  tidy(p);
  return true;
}

// ---- Copies

static bool lie_alike(const lg_array *a, const lg_array *b) {
  if (a->device != b->device || a->dtype != b->dtype || !lg_same_shape(a, b)) return false;
  for (int d = 0; d < a->ndim; d++) {
    if (a->shape[d] > 1 && a->strides[d] != b->strides[d]) return false;
  }
  return true;
}

static bool is_copy(const lg_graph_node *node) {
  const lg_map_params *map = lg_as_map(node);
  return map && !writes(node) && map->formula->step_count == 1 && node->input_count == 1 &&
         node->output_count == 1 && lie_alike(node->places[0].layout, node->places[1].layout) &&
         lg_compute_dtype(map->dtype) == lg_compute_dtype(node->places[0].layout->dtype);
}

// Whether the copy made at `now` may be the original itself.
static bool can_elide(const pass *p, const lg_place *from, const lg_place *to, int64_t now) {
  const lg_slot *source = &p->plan->slots[from->buffer], *copy = &p->plan->slots[to->buffer];
  bool can_take_over = lg_is_temporary(source) && source->bytes == copy->bytes && !from->offset;
  if (can_take_over && p->facts[from->buffer].last_use == now) return true;
  bool stay_equal = p->facts[from->buffer].last_write < now && !copy->written;
  return stay_equal && (can_take_over || !copy->escapes);
}

static void elide_copies(pass *p) {
  LG_EACH(node, p->plan->nodes) {
    int64_t now = node - p->plan->nodes.at + 1;
    LG_EACH_PLACE(place, node) {
      if (place->buffer != LG_NONE) p->facts[place->buffer].last_use = now;
    }
    LG_EACH_OUTPUT(output, node) p->facts[output->buffer].last_write = now;
  }
  LG_EACH(node, p->plan->nodes) {
    LG_EACH_PLACE(place, node) follow_name(p, place);
    const lg_place *from = node->places, *to = node->places + 1;
    if (!is_copy(node) || !can_elide(p, from, to, node - p->plan->nodes.at + 1)) continue;
    fact *source = &p->facts[from->buffer], *copy = &p->facts[to->buffer];
    if (copy->last_use > source->last_use) source->last_use = copy->last_use;
    if (p->plan->slots[to->buffer].written) source->last_write = copy->last_write;
    rename_buffer(p, to->buffer, from->buffer, from->offset);
    node->op = NULL;
  }
  tidy(p);
}

bool lg_simplify(lg_plan *plan) {
  pass p = {.plan = plan, .facts = LG_PER_SLOT(plan, fact)};
  if (!p.facts) return false;
  remove_dead_nodes(&p);
  bool ok = merge_and_fold(&p);
  if (ok) {
    remove_dead_nodes(&p);
    ok = lg_lower_slices(plan);
  }
  if (ok) {
    remove_dead_nodes(&p);
    elide_copies(&p);
  }
  lg_table_free(&p.seen);
  free(p.key.data);
  free(p.facts);
  return ok;
}
