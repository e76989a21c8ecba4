// The rewrite rules that remove work: dead code, duplicates, constants and copies.
#include "backend/numbers.h"
#include "graph/epilogues.h"

// A larger constant is worked out at each call, so that a graph holds little memory.
enum { MAX_FOLDED_BYTES = 1 << 20, MAX_FOLDED_IN_ALL = 64 << 20 };

static bool writes(const lg_graph_node *node) { return node->op->flags & LG_OP_WRITES; }
static bool has_effect(const lg_graph_node *node) {
  return node->op->flags & LG_OP_EFFECT || node->output_count == 0;
}
static lg_place *outputs_of(const lg_graph_node *node) { return node->places + node->input_count; }

// Whether its results depend on its inputs alone, and never change afterwards.
static bool is_pure(const lg_sweep *sweep, const lg_graph_node *node) {
  LG_EACH_OUTPUT(output, node) {
    if (sweep->plan->slots[output->buffer].written) return false;
  }
  return !has_effect(node) && !writes(node);
}

// ---- t = f(x), with t never read  ->  nothing

bool lg_rule_remove_dead(lg_sweep *sweep, lg_graph_node *node) {
  bool is_live = has_effect(node);
  LG_EACH_OUTPUT(output, node) {
    is_live |= sweep->facts[output->buffer].is_read ||
               !lg_is_temporary(&sweep->plan->slots[output->buffer]);
  }
  sweep->is_removed = !is_live;
  return true;
}

// ---- t = map(2, 3); u = map(x, t)  ->  t = map(2, 3); u = map(x, 5)

// Integer maps get integers: converting a float in their loop would keep it from being vectorised.
static bool replace_uniform_inputs(const lg_sweep *sweep, const lg_graph_node *node) {
  bool is_integer = !lg_is_float(lg_as_map(node)->dtype);
  LG_EACH_INPUT(input, node) {
    const lg_array *number =
        input->buffer == LG_NONE ? input->layout : sweep->facts[input->buffer].uniform;
    if (!number) continue;
    if (is_integer && lg_is_float(number->dtype)) {
      lg_host_number whole;
      if (!lg_convert_number(number, LG_INT64, &whole)) return false;
      if (!(number = lg_intern_layout(sweep->plan->graph, &whole.array))) return false;
    }
    *input = (lg_place){number, 0, LG_NONE};
  }
  return true;
}

static bool note_uniform_outputs(lg_sweep *sweep, const lg_graph_node *node) {
  const lg_array *arrays[LG_MAX_OPERANDS];
  LG_EACH_INPUT(input, node) {
    if (input->buffer != LG_NONE) return true;
  }
  LG_EACH_PLACE(place, node) arrays[place - node->places] = place->layout;
  lg_host_number results[LG_MAX_OPERANDS];
  if (!lg_map_numbers(node->params, arrays, arrays + node->input_count, results)) return false;
  for (int i = 0; i < node->output_count; i++) {
    const lg_array *number = lg_intern_layout(sweep->plan->graph, &results[i].array);
    if (!(sweep->facts[outputs_of(node)[i].buffer].uniform = number)) return false;
  }
  return true;
}

bool lg_rule_inline_numbers(lg_sweep *sweep, lg_graph_node *node) {
  return !lg_as_map(node) || (replace_uniform_inputs(sweep, node) &&
                              (!is_pure(sweep, node) || note_uniform_outputs(sweep, node)));
}

// ---- t = f(x); u = f(x)  ->  t = f(x), with t for u

// Common subexpression elimination. Each input is a place and a version, so reads before and after
// a write differ, and random draws differ by their keys. A checkpoint's recomputation is not merged
// with its first run, which would keep that run's values alive.
static void write_key(lg_sweep *sweep, const lg_graph_node *node) {
  lg_text *key = &sweep->key;
  key->size = 0;
  lg_append(key, &node->op, sizeof node->op);
  lg_append(key, &node->checkpoint_run, sizeof node->checkpoint_run);
  if (node->op->params_size) lg_append(key, node->params, node->op->params_size);
  LG_EACH_INPUT(input, node) {
    lg_append(key, input, sizeof *input);
    if (input->buffer != LG_NONE) lg_append(key, &sweep->facts[input->buffer].version, 8);
  }
  LG_EACH_OUTPUT(output, node) lg_append(key, &output->layout, sizeof output->layout);
}

bool lg_rule_merge_duplicates(lg_sweep *sweep, lg_graph_node *node) {
  if (!is_pure(sweep, node)) return true;
  write_key(sweep, node);
  int *first =
      sweep->key.failed ? NULL : lg_table_at(&sweep->seen, sweep->key.data, sweep->key.size);
  if (!first) return false;
  if (*first == LG_NONE) {
    *first = (int)sweep->now;
    return true;
  }
  const lg_slot *slots = sweep->plan->slots;
  const lg_place *earlier = outputs_of(node - (sweep->now - *first)), *own = outputs_of(node);
  for (int i = 0; i < node->output_count; i++) {
    // A result needs memory of its own, which the caller may write to.
    if (!lg_is_temporary(&slots[earlier[i].buffer]) && slots[own[i].buffer].escapes) return true;
  }
  for (int i = 0; i < node->output_count; i++) {
    lg_rename_buffer(sweep, own[i].buffer, earlier[i].buffer, 0);
  }
  return sweep->is_removed = true;
}

// ---- t = f(constant)  ->  a constant t

static bool can_fold(const lg_sweep *sweep, const lg_graph_node *node) {
  if (!lg_holds_data(node->device) || sweep->folded_bytes > MAX_FOLDED_IN_ALL) return false;
  const lg_slot *slots = sweep->plan->slots;
  LG_EACH_INPUT(input, node) {
    if (input->buffer != LG_NONE && slots[input->buffer].origin != LG_CONSTANT) return false;
  }
  LG_EACH_OUTPUT(output, node) {
    const lg_slot *slot = &slots[output->buffer];
    if (slot->escapes || slot->bytes == 0 || slot->bytes > MAX_FOLDED_BYTES) return false;
  }
  return is_pure(sweep, node);
}

// A node that fails stays, to fail when it is called.
bool lg_rule_fold_constants(lg_sweep *sweep, lg_graph_node *node) {
  if (!can_fold(sweep, node)) return true;
  lg_plan *plan = sweep->plan;
  bool ok = true;
  LG_EACH_OUTPUT(output, node) {
    lg_slot *slot = &plan->slots[output->buffer];
    ok = ok && (slot->data = slot->folded = lg_allocate(slot->device, slot->bytes));
    sweep->folded_bytes += slot->bytes;
  }
  lg_launch launch;
  if (ok && lg_prepare_launch(plan, node, &launch) &&
      lg_op_kernel(node->op, node->device)(&launch) && lg_synchronize(node->device)) {
    LG_EACH_OUTPUT(output, node) plan->slots[output->buffer].origin = LG_CONSTANT;
    sweep->is_removed = true;
  }
  return true;
}

// ---- u = copy(t)  ->  t for u

static bool is_copy(const lg_graph_node *node) {
  const lg_map_params *map = lg_as_map(node);
  return map && !writes(node) && map->formula->step_count == 1 && node->input_count == 1 &&
         node->output_count == 1 && lg_lie_alike(node->places[0].layout, node->places[1].layout) &&
         lg_compute_dtype(map->dtype) == lg_compute_dtype(node->places[0].layout->dtype);
}

// Either the original dies here, or neither of the two changes afterwards.
static bool can_elide(const lg_sweep *sweep, const lg_place *from, const lg_place *to) {
  const lg_slot *source = &sweep->plan->slots[from->buffer],
                *copy = &sweep->plan->slots[to->buffer];
  bool can_take_over = lg_is_temporary(source) && source->bytes == copy->bytes && !from->offset;
  if (can_take_over && sweep->facts[from->buffer].last_use == sweep->now) return true;
  bool stay_equal = sweep->facts[from->buffer].last_write < sweep->now && !copy->written;
  return stay_equal && (can_take_over || !copy->escapes);
}

bool lg_rule_elide_copies(lg_sweep *sweep, lg_graph_node *node) {
  const lg_place *from = node->places, *to = node->places + 1;
  if (!is_copy(node) || !can_elide(sweep, from, to)) return true;
  lg_fact *source = &sweep->facts[from->buffer], *copy = &sweep->facts[to->buffer];
  if (copy->last_use > source->last_use) source->last_use = copy->last_use;
  if (sweep->plan->slots[to->buffer].written) source->last_write = copy->last_write;
  lg_rename_buffer(sweep, to->buffer, from->buffer, from->offset);
  return sweep->is_removed = true;
}
