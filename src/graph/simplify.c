// Sweeps the rewrite rules over a plan's nodes, in a fixed order.
#include <stdlib.h>
#include <string.h>

#include "graph/rewrite.h"
#include "inspect.h"

#define RULE(name) (1U << LG_RULE_##name)

// These read the facts of the whole graph.
static const lg_rules NEED_SURVEY =
    RULE(accumulate_slice) | RULE(concat_to_writes) | RULE(unslice_to_writes) | RULE(elide_copies) |
    RULE(fuse_epilogues) | RULE(fuse_norm_gradient) | RULE(fuse_norm_activation) | RULE(unpair);

// Each sweep offers every node to its rules in turn, until one removes it.
static const struct {
  lg_rules rules;
  bool backwards;
} SWEEPS[] = {
    {RULE(unpair), false},
    {RULE(remove_dead), true},
    {RULE(inline_numbers) | RULE(merge_duplicates) | RULE(fold_constants), false},
    {RULE(remove_dead), true},
    {RULE(accumulate_slice) | RULE(concat_to_writes) | RULE(unslice_to_writes), false},
    {RULE(remove_dead), true},
    {RULE(elide_copies), false},
    {RULE(keep_packed_weights) | RULE(fuse_epilogues) | RULE(fuse_norm_gradient), false},
    {RULE(remove_dead), true},
    {RULE(fuse_norm_activation), true},
};

#define FUNCTION(name) lg_rule_##name,
static lg_rewrite_rule *const RULES[] = {LG_EACH_REWRITE_RULE(FUNCTION)};

const char *lg_rule_name(int64_t position) {
#define NAME(name) #name,
  static const char *const NAMES[] = {LG_EACH_REWRITE_RULE(NAME) "fuse"};
  return position >= 1 && position <= LG_COUNT(NAMES) ? NAMES[position - 1] : NULL;
}

void lg_rename_buffer(lg_sweep *sweep, int64_t from, int64_t to, int64_t shift) {
  lg_slot *slots = sweep->plan->slots;
  sweep->facts[from].is_renamed = true;
  sweep->facts[from].name = to;
  sweep->facts[from].shift = shift;
  slots[to].escapes |= slots[from].escapes;
  slots[to].written |= slots[from].written;
  slots[from].escapes = false;
}

static void follow_name(const lg_sweep *sweep, lg_place *place) {
  if (place->buffer == LG_NONE || !sweep->facts[place->buffer].is_renamed) return;
  place->offset += sweep->facts[place->buffer].shift;
  place->buffer = sweep->facts[place->buffer].name;
}

static void survey(lg_sweep *sweep) {
  const lg_plan *plan = sweep->plan;
  LG_EACH(node, plan->nodes) {
    int64_t now = node - plan->nodes.at + 1;
    LG_EACH_INPUT(input, node) {
      if (input->buffer == LG_NONE) continue;
      sweep->facts[input->buffer].reads++;
      sweep->facts[input->buffer].last_use = now;
    }
    LG_EACH_OUTPUT(output, node) {
      lg_fact *fact = &sweep->facts[output->buffer];
      fact->last_use = fact->last_write = now;
      if (!plan->slots[output->buffer].written) fact->maker = node;
    }
  }
}

static bool rewrite_node(lg_sweep *sweep, lg_graph_node *node, lg_rules rules) {
  LG_EACH_PLACE(place, node) follow_name(sweep, place);
  sweep->is_removed = false;
  for (; rules; rules &= rules - 1) {
    if (!RULES[__builtin_ctz(rules)](sweep, node)) return false;
    if (sweep->is_removed) return true;
  }
  LG_EACH_INPUT(input, node) {
    if (input->buffer != LG_NONE) sweep->facts[input->buffer].is_read = true;
  }
  LG_EACH_OUTPUT(output, node) sweep->facts[output->buffer].version++;
  return lg_insert_node(sweep, *node);
}

static void reverse(lg_graph_node *nodes, size_t count) {
  for (size_t i = 0; i < count / 2; i++) {
    lg_graph_node node = nodes[i];
    nodes[i] = nodes[count - 1 - i];
    nodes[count - 1 - i] = node;
  }
}

static bool run_sweep(lg_sweep *sweep, lg_rules rules, bool backwards) {
  lg_plan *plan = sweep->plan;
  memset(sweep->facts, 0, plan->slot_count * sizeof *sweep->facts);
  if (rules & NEED_SURVEY) survey(sweep);
  __auto_type nodes = plan->nodes;
  memset(&plan->nodes, 0, sizeof plan->nodes);
  bool ok = lg_reserve(&plan->nodes.at, &plan->nodes.capacity, nodes.count, sizeof *nodes.at);
  for (size_t i = 0; ok && i < nodes.count; i++) {
    sweep->now = (int64_t)(backwards ? nodes.count - i : i + 1);
    ok = rewrite_node(sweep, &nodes.at[sweep->now - 1], rules);
  }
  free(nodes.at);
  if (backwards) reverse(plan->nodes.at, plan->nodes.count);
  for (size_t i = 0; i < plan->graph->outputs.count; i++) follow_name(sweep, &plan->outputs[i]);
  return ok;
}

bool lg_simplify(lg_plan *plan) {
  lg_sweep sweep = {.plan = plan, .facts = LG_PER_SLOT(plan, lg_fact)};
  bool ok = sweep.facts;
  for (int i = 0; ok && i < LG_COUNT(SWEEPS); i++) {
    lg_rules rules = SWEEPS[i].rules & ~plan->graph->skipped_rules;
    ok = !rules || run_sweep(&sweep, rules, SWEEPS[i].backwards);
  }
  lg_table_free(&sweep.seen);
  free(sweep.key.data);
  free(sweep.facts);
  return ok;
}
