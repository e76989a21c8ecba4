#include "backend/codegen.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/containers.h"
#include "core/error.h"
#include "platform/locks.h"

const char *lg_compute_type_name(lg_dtype dtype) { return lg_dtypes[lg_compute_dtype(dtype)].type; }

static const char *type_suffix(lg_dtype dtype) {
  return dtype == LG_FLOAT64 ? "f64" : lg_is_float(dtype) ? "f32" : "i64";
}

// Prints the variable `prefix``number`, of the compute type `from`, as the nearest `to`.
static void print_converted(lg_text *text, lg_dtype to, lg_dtype from, char prefix, int number) {
  const lg_dtype_traits *traits = &lg_dtypes[to];
  if (to == LG_BOOL) {
    lg_print(text, "%c%d != 0", prefix, number);
  } else if (to == LG_FLOAT16) {  // quicker than there and back
    lg_print(text, "lg_round_to_f16((float)%c%d)", prefix, number);
  } else if (*traits->narrow) {
    lg_print(text, "%s(%s(%c%d))", traits->widen, traits->narrow, prefix, number);
  } else if (lg_is_integer(to) && lg_is_float(from)) {
    lg_print(text, "(%s)lg_%s_to_i64(%c%d)", traits->type, type_suffix(from), prefix, number);
  } else {
    lg_print(text, "(%s)%c%d", traits->type, prefix, number);
  }
}

// By its bits, which no locale or compiler can read in another way.
static void print_constant(lg_text *text, double constant, lg_dtype type) {
  uint64_t bits;
  memcpy(&bits, &constant, sizeof bits);
  lg_print(text, "%s(lg_f64_from_bits(0x%" PRIx64 "ULL))",
           type == LG_INT64     ? "lg_f64_to_i64"
           : type == LG_FLOAT32 ? "(float)"
                                : "",
           bits);
}

static void print_literal(lg_text *text, const lg_array *number, int input) {
  lg_print(text, "  x%d = ", input);
  if (number->dtype == LG_FLOAT64) {
    print_constant(text, *(const double *)number->data, LG_FLOAT64);
  } else {
    uint64_t bits = number->dtype == LG_BOOL ? *(bool *)number->data : *(uint64_t *)number->data;
    lg_print(text, "(lg_i64)0x%" PRIx64 "ULL", bits);
  }
  lg_print(text, ";\n");
}

static bool print_call(lg_text *text, const lg_step *step, lg_dtype type, int first_step) {
  const lg_scalar_op *op = &lg_scalar_ops[step->op];
  if (op->kind == LG_KIND_FLOAT && type == LG_INT64) return lg_fail("%s needs floats", op->name);
  lg_print(text, "lg_scalar_%s_%s(", op->name, type_suffix(type));
  for (int i = 0; i < op->input_count; i++) {
    lg_print(text, "%st%d", i ? ", " : "", first_step + step->args[i]);
  }
  lg_print(text, ")");
  return true;
}

// Value n is the variable xn, and the steps of all the stages are t0, t1, ...
typedef struct generator {
  lg_text text;
  lg_dtype *types;
  int value_count, step_count, cost;
} generator;

static bool print_stage(generator *g, const lg_stage *stage) {
  const lg_formula *formula = stage->formula;
  lg_dtype type = lg_compute_dtype(stage->dtype);
  for (int i = 0; i < formula->step_count; i++) {
    const lg_step *step = &formula->steps[i];
    lg_print(&g->text, "  %s t%d = ", lg_compute_type_name(type), g->step_count + i);
    if (step->op == LG_STEP_INPUT) {
      print_converted(&g->text, type, g->types[stage->args[i]], 'x', stage->args[i]);
    } else if (step->op == LG_STEP_CONSTANT) {
      print_constant(&g->text, step->constant, type);
    } else if (!print_call(&g->text, step, type, g->step_count)) {
      return false;
    }
    lg_print(&g->text, ";\n");
    if (step->op >= 0) g->cost += lg_scalar_ops[step->op].kind == LG_KIND_FLOAT ? 6 : 1;
  }
  for (int i = 0; i < formula->result_count; i++) {
    lg_dtype dtype = stage->result_dtypes[i];
    lg_print(&g->text, "  %s x%d = ", lg_compute_type_name(dtype), g->value_count);
    print_converted(&g->text, dtype, type, 't', g->step_count + formula->results[i]);
    lg_print(&g->text, ";\n");
    g->types[g->value_count++] = lg_compute_dtype(dtype);
  }
  g->step_count += formula->step_count;
  return true;
}

static bool print_body(generator *g, const lg_fusion *fusion, lg_body *body, lg_text *text) {
  for (int i = 0; i < fusion->input_count; i++) {
    body->types[i] = g->types[g->value_count++] = lg_compute_dtype(fusion->input_dtypes[i]);
    if (fusion->literals[i]) print_literal(&g->text, fusion->literals[i], i);
  }
  for (int i = 0; i < fusion->stage_count; i++) {
    if (!print_stage(g, &fusion->stages[i])) return false;
  }
  for (int i = 0; i < fusion->output_count; i++) {
    lg_print(&g->text, "  *y%d = x%d;\n", i, fusion->outputs[i]);
    body->types[fusion->input_count + i] = g->types[fusion->outputs[i]];
  }
  if (g->text.failed) return false;

  lg_print(text, "LG_INLINE void lg_body(");
  for (int i = 0; i < fusion->input_count + fusion->output_count; i++) {
    bool is_input = i < fusion->input_count;
    lg_print(text, "%s%s %s%d", i ? ", " : "", lg_compute_type_name(body->types[i]),
             is_input ? "x" : "*y", is_input ? i : i - fusion->input_count);
  }
  lg_print(text, ") {\n%s}\n", g->text.data);
  return !text->failed;
}

// The first body that had this text.
static const lg_body *intern(lg_body *body) {
  static lg_mutex lock = LG_MUTEX_INIT;
  static lg_table places;
  static LG_ARRAY_OF(const lg_body *) bodies;
  lg_lock(&lock);
  int *place = lg_table_at(&places, body->text, strlen(body->text));
  if (place && *place == LG_NONE && LG_PUSH(bodies, body)) *place = (int)bodies.count - 1;
  const lg_body *first = place && *place != LG_NONE ? bodies.at[*place] : NULL;
  lg_unlock(&lock);
  return first;
}

static size_t count_values(const lg_fusion *fusion) {
  size_t count = fusion->input_count;
  for (int i = 0; i < fusion->stage_count; i++) count += fusion->stages[i].formula->result_count;
  return count;
}

const lg_body *lg_generate_body(const lg_fusion *fusion) {
  generator g = {.types = lg_calloc(count_values(fusion), sizeof(lg_dtype))};
  lg_body *body = lg_calloc(1, sizeof *body);
  lg_text text = {0};
  const lg_body *result = NULL;
  if (g.types && body && print_body(&g, fusion, body, &text)) {
    body->input_count = fusion->input_count;
    body->output_count = fusion->output_count;
    body->text = text.data;
    body->cost = g.cost;
    result = intern(body);
  }
  if (!result || result != body) {
    free(text.data);
    free(body);
  }
  free(g.text.data);
  free(g.types);
  return result;
}

// ---- Choices

static bool may_decide(int op, int argument) {
  switch (op) {
    case LG_SCALAR_add:
    case LG_SCALAR_sub:
    case LG_SCALAR_mul:
    case LG_SCALAR_div:
    case LG_SCALAR_neg: return false;
    case LG_SCALAR_where:
    case LG_SCALAR_maximum:
    case LG_SCALAR_minimum:
    case LG_SCALAR_leaky_relu: return argument == 0;
    default: return op < LG_SCALAR_eq || op > LG_SCALAR_ge;
  }
}

lg_inputs lg_find_deciding_inputs(const lg_fusion *fusion, lg_inputs broadcast) {
  int value_count = fusion->input_count;
  lg_inputs deciding = 0, sources[count_values(fusion)], step_sources[LG_MAX_STEPS];
  for (int i = 0; i < value_count; i++) sources[i] = (lg_inputs)1 << i;
  for (const lg_stage *stage = fusion->stages; stage < fusion->stages + fusion->stage_count;
       stage++) {
    const lg_formula *formula = stage->formula;
    for (int i = 0; i < formula->step_count; i++) {
      const lg_step *step = &formula->steps[i];
      step_sources[i] = step->op == LG_STEP_INPUT ? sources[stage->args[i]] : 0;
      for (int k = 0; step->op >= 0 && k < lg_scalar_ops[step->op].input_count; k++) {
        lg_inputs of_argument = step_sources[step->args[k]];
        step_sources[i] |= of_argument;
        if (may_decide(step->op, k) && !(of_argument & ~broadcast)) deciding |= of_argument;
      }
    }
    for (int i = 0; i < formula->result_count; i++) {
      sources[value_count++] = step_sources[formula->results[i]];
    }
  }
  return deciding;
}
