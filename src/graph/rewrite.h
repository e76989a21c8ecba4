// Rewrite rules: each looks at one node, and may change it, remove it or put others in its place.
//
// simplify.c sweeps the rules over a plan. rules.c and slices.c define them.
#pragma once

#include "graph/plan.h"

// What a sweep knows of a buffer.
typedef struct lg_fact {
  // Of the whole graph, as the sweep found it, for rules in NEED_SURVEY. Times count nodes from 1.
  const lg_graph_node *maker;  // NULL if any other node writes to the buffer
  int reads;
  int64_t last_use, last_write;
  // Of the nodes that the sweep has passed.
  bool is_read, is_renamed;
  int64_t name, shift;      // where its elements are instead
  int64_t version;          // the number of writes
  const lg_array *uniform;  // the number in every element
} lg_fact;

typedef struct lg_sweep {
  lg_plan *plan;
  lg_fact *facts;
  int64_t now;      // the time of the node at hand
  bool is_removed;  // a rule sets this to remove that node
  // The rules' own.
  lg_table seen;
  lg_text key;
  size_t folded_bytes;
} lg_sweep;

// False if memory has run out.
typedef bool lg_rewrite_rule(lg_sweep *sweep, lg_graph_node *node);

#define LG_DECLARE_RULE(name) lg_rewrite_rule lg_rule_##name;
LG_EACH_REWRITE_RULE(LG_DECLARE_RULE)

// Puts a new node before the one at hand.
static inline bool lg_insert_node(lg_sweep *sweep, lg_graph_node node) {
  return LG_PUSH(sweep->plan->nodes, node);
}
// From here on, the elements of `from` are those of `to`, `shift` further on.
void lg_rename_buffer(lg_sweep *sweep, int64_t from, int64_t to, int64_t shift);
