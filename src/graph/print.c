// A graph after its passes, as a listing or for Graphviz.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/numbers.h"
#include "graph/plan.h"
#include "platform/platform.h"

// A longer formula is shown by its name alone.
enum { MAX_SPELLED_STEPS = 8 };
// A longer label is cut: nobody could read its box, and Graphviz refuses a very long string.
enum { MAX_LABEL_BYTES = 120 };

typedef struct symbol {
  char letter;
  int number;
  const lg_array *layout;  // any other is a view
  int64_t offset;
  const lg_graph_node *writer, *drawn_to;
} symbol;

typedef struct printer {
  const lg_plan *plan;
  symbol *symbols;
  int counts[LG_KEYS + 1];
  lg_text text, label, gradient, edges;
} printer;

const char *lg_origin_name(lg_origin origin) {
  static const char *const NAMES[] = {
      [LG_MADE] = "temporary",    [LG_ARGUMENT] = "input",    [LG_GRADIENT] = "gradient",
      [LG_CAPTURED] = "captured", [LG_CONSTANT] = "constant", [LG_KEYS] = "random key"};
  return NAMES[origin];
}

static void print_type(lg_text *text, const lg_array *layout) {
  lg_print(text, "%s %s", lg_dtype_name(layout->dtype), LG_SHAPE_TEXT(layout));
}

static void print_real(lg_text *text, double value) {
  char digits[32];
  lg_format_double(digits, sizeof digits, 7, value);
  lg_print(text, "%s", digits);
}

static void print_number(lg_text *text, const lg_array *number) {
  lg_host_number value;
  text->failed |= !lg_convert_number(number, LG_FLOAT64, &value);
  print_real(text, value.real);
}

// Gives true the first time.
static bool name_buffer(printer *p, const lg_place *place) {
  if (place->buffer == LG_NONE || p->symbols[place->buffer].letter) return false;
  const lg_slot *slot = &p->plan->slots[place->buffer];
  p->symbols[place->buffer] = (symbol){"txgckr"[slot->origin],
                                       ++p->counts[slot->origin],
                                       slot->whole ? slot->whole : place->layout,
                                       slot->whole ? 0 : place->offset,
                                       NULL,
                                       NULL};
  return true;
}

static lg_array squeezed(const lg_array *a) {
  lg_array kept = {.ndim = 0};
  for (int d = 0; d < a->ndim; d++) {
    if (a->shape[d] == 1) continue;
    kept.shape[kept.ndim] = a->shape[d];
    kept.strides[kept.ndim++] = a->strides[d];
  }
  return kept;
}

static bool lie_alike(lg_array a, lg_array b) {
  return lg_same_shape(&a, &b) && lg_same_strides(&a, &b);
}

static bool is_transpose(const lg_array *a, const lg_array *of) {
  if (a->ndim != 2 || lie_alike(*a, *of)) return false;
  lg_array flipped = {
      .ndim = 2, .shape = {a->shape[1], a->shape[0]}, .strides = {a->strides[1], a->strides[0]}};
  return lie_alike(flipped, *of);
}

// Dimensions of size 1 are ignored in deciding whether this is a view.
static void print_place(printer *p, lg_text *text, const lg_place *place) {
  if (place->buffer == LG_NONE) return print_number(text, place->layout);
  const symbol *s = &p->symbols[place->buffer];
  lg_print(text, "%c%d", s->letter, s->number);
  if (place->offset != s->offset) lg_print(text, "[%+" PRId64 "]", place->offset - s->offset);
  if (is_transpose(place->layout, s->layout)) {
    lg_print(text, ":t()");
  } else if (!lie_alike(squeezed(place->layout), squeezed(s->layout))) {
    lg_print(text, " as %s", LG_SHAPE_TEXT(place->layout));
  }
}

static void print_step(printer *p, lg_text *text, const lg_graph_node *node, int index,
                       bool is_inner) {
  static const char *const SIGNS[LG_SCALAR_OP_COUNT] = {
      [LG_SCALAR_add] = "+", [LG_SCALAR_sub] = "-", [LG_SCALAR_mul] = "*", [LG_SCALAR_div] = "/",
      [LG_SCALAR_pow] = "^", [LG_SCALAR_lt] = "<",  [LG_SCALAR_le] = "<=", [LG_SCALAR_gt] = ">",
      [LG_SCALAR_ge] = ">=", [LG_SCALAR_eq] = "=="};
  const lg_step *step = &lg_as_map(node)->formula->steps[index];
  if (step->op == LG_STEP_INPUT) return print_place(p, text, &node->places[index]);
  if (step->op == LG_STEP_CONSTANT) return print_real(text, step->constant);
  const char *sign = SIGNS[step->op];
  lg_print(text, "%s%s", sign ? "" : lg_scalar_ops[step->op].name, !sign || is_inner ? "(" : "");
  for (int i = 0; i < lg_scalar_ops[step->op].input_count; i++) {
    if (i) lg_print(text, sign ? " %s " : "%s ", sign ? sign : ",");
    print_step(p, text, node, step->args[i], sign);
  }
  if (!sign || is_inner) lg_print(text, ")");
}

static void print_node(printer *p, lg_text *text, const lg_graph_node *node) {
  LG_EACH_OUTPUT(output, node) {
    print_place(p, text, output);
    bool is_last = output + 1 == node->places + node->input_count + node->output_count;
    lg_print(text, "%s", !is_last ? ", " : node->op->flags & LG_OP_WRITES ? " <- " : " = ");
  }
  const char *label = lg_op_label(node->op, node->params);
  const lg_formula *formula = lg_as_map(node) ? lg_as_map(node)->formula : NULL;
  int steps = formula ? formula->step_count - formula->input_count : 0;
  if (formula) label = formula == &lg_identity ? "copy" : formula->name;
  // A formula with no name of its own, such as a derivative, is named after its last op.
  int op = formula ? formula->steps[formula->results[0]].op : LG_NONE;
  bool is_spelled = op >= 0 && (node->in_backward || strcmp(label, lg_scalar_ops[op].name) == 0);
  if (is_spelled && steps <= MAX_SPELLED_STEPS && formula->result_count == 1) {
    return print_step(p, text, node, formula->results[0], false);
  }
  for (const char *c = label; *c; c++) lg_print(text, "%c", (unsigned char)*c < ' ' ? ' ' : *c);
  lg_print(text, "(");
  LG_EACH_INPUT(input, node) {
    if (input > node->places) lg_print(text, ", ");
    print_place(p, text, input);
  }
  lg_print(text, ")");
}

// What the two forms print.
typedef struct form {
  void (*source)(printer *p, const lg_place *place);
  void (*node)(printer *p, const lg_graph_node *node);
  void (*output)(printer *p, const lg_place *place);  // with what it is in `label`
} form;

static void walk(printer *p, const form *print) {
  const lg_graph *graph = p->plan->graph;
  for (int i = 0; i < graph->argument_count; i++) {
    const lg_place *place = lg_place_of(graph, graph->inputs.at[i].value);
    if (name_buffer(p, place)) print->source(p, place);
  }
  LG_EACH(node, p->plan->nodes) {
    LG_EACH_PLACE(place, node) {
      if (name_buffer(p, place) && p->plan->slots[place->buffer].origin != LG_MADE)
        print->source(p, place);
    }
    p->label.size = 0;
    print->node(p, node);
    LG_EACH_OUTPUT(output, node) p->symbols[output->buffer].writer = node;
  }
  size_t result_count = graph->results.count;
  for (size_t i = 0; i < result_count + graph->inputs.count; i++) {
    const lg_input *input = i < result_count ? NULL : &graph->inputs.at[i - result_count];
    int output = input ? input->grad_output : graph->results.at[i];
    if (output == LG_NONE) continue;
    const lg_place *place = &p->plan->outputs[output],
                   *owner = input ? lg_place_of(graph, input->value) : NULL;
    if (name_buffer(p, place)) print->source(p, place);
    if (owner && name_buffer(p, owner)) print->source(p, owner);
    p->label.size = 0;
    if (owner) print_place(p, &p->label, owner);
    lg_print(&p->label, owner ? ".grad" : "result %zu", i + 1);
    if (!p->label.failed) print->output(p, place);
  }
}

// ---- Listing

static void end_line(printer *p, size_t start, const lg_array *layout) {
  int width = (int)(p->text.size - start);
  lg_print(&p->text, "%*s", width < 46 ? 48 - width : 2, "");
  if (layout) print_type(&p->text, layout);
}

static void list_source(printer *p, const lg_place *place) {
  size_t start = p->text.size;
  print_place(p, &p->text, place);
  lg_print(&p->text, " = %s", lg_origin_name(p->plan->slots[place->buffer].origin));
  end_line(p, start, place->layout);
  lg_print(&p->text, "\n");
}

static void list_node(printer *p, const lg_graph_node *node) {
  size_t start = p->text.size;
  print_node(p, &p->text, node);
  end_line(p, start, node->output_count ? node->places[node->input_count].layout : NULL);
  lg_print(&p->text, ", kernel %d\n", node->job + 1);
}

static void list_output(printer *p, const lg_place *place) {
  lg_print(&p->text, "%s = ", p->label.data);
  print_place(p, &p->text, place);
  lg_print(&p->text, "\n");
}

// ---- Graphviz

// Ends a box with `label` as its text, whatever characters a user's names hold.
static void draw_label(printer *p, lg_text *text, const lg_array *layout, const char *style) {
  lg_print(text, " [label=\"");
  for (size_t i = 0; i < p->label.size; i++) {
    unsigned char c = p->label.data[i];
    bool is_inside_character = c >> 6 == 2 && i < MAX_LABEL_BYTES + 3;
    if (i >= MAX_LABEL_BYTES && !is_inside_character) {
      lg_print(text, "...");
      break;
    }
    lg_print(text, c == '&' ? "%camp;" : c == '"' || c == '\\' ? "\\%c" : "%c", c);
  }
  if (layout) lg_print(text, "\\n");
  if (layout) print_type(text, layout);
  lg_print(text, "\"%s];\n", style);
}

static void draw_tail(printer *p, const lg_place *place) {
  const lg_graph_node *writer = p->symbols[place->buffer].writer;
  lg_print(&p->edges, writer ? "  n%td -> " : "  b%td -> ",
           writer ? writer - p->plan->nodes.at : (ptrdiff_t)place->buffer);
}

static void draw_source(printer *p, const lg_place *place) {
  lg_text earlier = p->label;
  p->label = (lg_text){0};
  lg_print(&p->label, "%s ", lg_origin_name(p->plan->slots[place->buffer].origin));
  print_place(p, &p->label, place);
  lg_print(&p->text, "  b%" PRId64, place->buffer);
  draw_label(p, &p->text, place->layout, ", fillcolor=\"#dbe9f6\"");
  earlier.failed |= p->label.failed;
  free(p->label.data);
  p->label = earlier;
}

static void draw_node(printer *p, const lg_graph_node *node) {
  lg_text *text = node->in_backward ? &p->gradient : &p->text;
  lg_print(text, "  n%td", node - p->plan->nodes.at);
  print_node(p, &p->label, node);
  draw_label(p, text, node->output_count ? node->places[node->input_count].layout : NULL, "");
  // A write gets an edge from the node that last wrote its target.
  LG_EACH_PLACE(input, node) {
    if (input->buffer == LG_NONE || p->symbols[input->buffer].drawn_to == node) continue;
    p->symbols[input->buffer].drawn_to = node;
    const lg_graph_node *writer = p->symbols[input->buffer].writer;
    if (!writer && p->plan->slots[input->buffer].origin == LG_MADE) continue;
    bool is_saved = node->in_backward && !(writer && writer->in_backward);
    draw_tail(p, input);
    lg_print(&p->edges, "n%td%s;\n", node - p->plan->nodes.at,
             is_saved ? " [style=dashed, color=gray55]" : "");
  }
}

static void draw_output(printer *p, const lg_place *place) {
  int number = ++p->counts[LG_MADE];
  lg_print(&p->text, "  o%d", number);
  draw_label(p, &p->text, place->layout, ", fillcolor=\"#dff0d8\"");
  draw_tail(p, place);
  lg_print(&p->edges, "o%d;\n", number);
}

static void draw(printer *p) {
  lg_print(&p->text,
           "digraph luagrad {\n  fontname=Helvetica;\n"
           "  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=Helvetica];\n");
  walk(p, &(form){draw_source, draw_node, draw_output});
  if (p->gradient.size) {
    lg_print(&p->text,
             "  subgraph cluster_gradient {\n  label=\"gradient\"; labeljust=l; "
             "style=\"rounded,filled\";"
             " color=\"#fdf0dd\";\n%s  }\n",
             p->gradient.data);
  }
  lg_print(&p->text, "%s}\n", p->edges.size ? p->edges.data : "");
}

const char *lg_graph_text(lg_graph *graph, bool as_dot) {
  const lg_plan *plan = lg_plan_of(graph);
  printer p = {.plan = plan, .symbols = plan ? LG_PER_SLOT(plan, symbol) : NULL};
  if (!p.symbols) return NULL;
  if (as_dot) {
    draw(&p);
  } else {
    walk(&p, &(form){list_source, list_node, list_output});
  }
  bool failed = p.text.failed || p.label.failed || p.gradient.failed || p.edges.failed;
  char *text = failed ? NULL : lg_scratch(p.text.size + 1, 1);
  if (text && p.text.size) memcpy(text, p.text.data, p.text.size);
  void *blocks[] = {p.symbols, p.text.data, p.label.data, p.gradient.data, p.edges.data};
  for (int i = 0; i < LG_COUNT(blocks); i++) free(blocks[i]);
  return text;
}

bool lg_graph_measure(lg_graph *graph, lg_graph_stats *stats) {
  const lg_plan *plan = lg_plan_of(graph);
  if (!plan) return false;
  *stats = (lg_graph_stats){plan->nodes.count, plan->jobs.count, 0, 0, graph->unfused_because};
  LG_EACH(part, plan->parts) stats->peak_bytes += part->arena_bytes;
  for (const lg_slot *slot = plan->slots; slot != plan->slots + plan->slot_count; slot++) {
    if (slot->escapes || slot->folded) stats->peak_bytes += slot->bytes;
    if (slot->origin == LG_CONSTANT && slot->used) stats->own_bytes += slot->bytes;
  }
  return true;
}
