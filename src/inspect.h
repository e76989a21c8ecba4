// What the Lua package needs to look inside graphs and runs, under the conventions of binding.h.
#pragma once

#include "binding.h"

// ---- Reading a graph. Nodes are its traced ops, from position 1. Values are indices.

typedef struct lg_graph_counts {
  int nodes, arguments, results, keys;
} lg_graph_counts;

void lg_graph_outline(const lg_graph *graph, lg_graph_counts *counts);
int lg_graph_argument_value(const lg_graph *graph, int64_t position);
int lg_graph_result_value(const lg_graph *graph, int64_t position);

typedef enum lg_option_kind {
  LG_OPTION_NUMBER,
  LG_OPTION_FLAG,
  LG_OPTION_LIST,
  LG_OPTION_TEXT
} lg_option_kind;

typedef struct lg_option {
  const char *name, *text;
  lg_option_kind kind;
  int count;
  double values[LG_MAX_DIMS];
} lg_option;

typedef struct lg_options {
  int count;
  lg_option at[8];
} lg_options;

typedef struct lg_node_view {
  const char *op, *kernel, *source;
  const lg_formula *formula;  // of an elementwise op
  const int *values;          // the inputs, and then the outputs, which for a write are its targets
  int input_count, output_count;
  bool in_backward, writes, is_check;
  lg_options options;
} lg_node_view;

bool lg_graph_read_node(const lg_graph *graph, int64_t position, lg_node_view *node);
// Whether the node holds a body, as a loop does, or else has a composite.
int lg_graph_can_open_node(const lg_graph *graph, int64_t position);
// That as a graph, whose arguments are the node's inputs other than numbers. The caller frees it.
lg_graph *lg_graph_open_node(const lg_graph *graph, int64_t position);
// Sets an int for each node that the passes leave: the number of its kernel.
bool lg_graph_read_kernels(lg_graph *graph, void *kernels);

// A number has no origin. For a random key, `number` is its position among the keys, from 0.
typedef struct lg_value_view {
  const char *origin, *device;
  const int64_t *shape;
  int ndim;
  lg_dtype dtype;
  int memory;  // the same for all the views of one tensor
  double number;
  int64_t integer;  // the same, exactly, if the dtype is int64
} lg_value_view;

bool lg_graph_read_value(const lg_graph *graph, int64_t index, lg_value_view *value);

// A step is an input, a constant, or the scalar op `op` of earlier steps. Positions are from 1.
typedef struct lg_step_view {
  const char *op;   // "input" and "constant" for those
  const int *args;  // from 0
  int arg_count;
  double constant;
} lg_step_view;

// These give 0 past the last.
int lg_formula_read_step(const lg_formula *formula, int64_t position, lg_step_view *view);
int lg_formula_result_step(const lg_formula *formula, int64_t position);

// ---- Running it a node at a time

// The tensor of a value that is neither an argument nor made by a node.
lg_tensor *lg_graph_captured_tensor(const lg_graph *graph, int64_t value);
// Draws the int64 keys of one call.
bool lg_graph_draw_keys(const lg_graph *graph, void *keys);
// `operands` are the inputs, and then any targets. Any number stands for one that was traced.
bool lg_graph_apply_node(const lg_graph *graph, int64_t position, lg_operand *const *operands,
                         int count, lg_tensor **results, int result_count);

// ---- The passes

// The names of the rewrite rules, and NULL past the last.
const char *lg_rule_name(int64_t position);
// Plans the graph without these rules, of which the first is bit 0.
void lg_graph_skip_rules(lg_graph *graph, int64_t rules);

// ---- Logging values

// An op with no result. Each time that it runs, it adds a copy of `x` to the logs in force.
bool lg_watch(const char *name, lg_tensor *x);
bool lg_context_begin_watching(lg_context *context);
// NULL past the last.
const char *lg_context_watched_name(const lg_context *context, int64_t position);
lg_tensor *lg_context_watched_value(const lg_context *context, int64_t position);
