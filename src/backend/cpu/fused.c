// Writes the C for a graph's fused kernels, and has it compiled.
#include "backend/cpu/fused.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/compiler.h"
#include "core/containers.h"
#include "core/error.h"
#include "platform/platform.h"

typedef struct kernel {
  const lg_fused_params *params;
  lg_cpu_fusion *fusion;
  char *source;
  int number;  // of the function in the module
} kernel;

struct lg_cpu_module {
  void *library;
  size_t count;
  kernel kernels[];
};

// ---- One kernel

static const struct {
  const char *name, *load, *store;
} STORED[LG_DTYPE_COUNT] = {[LG_BOOL] = {"lg_u8", "", ""},
                            [LG_UINT8] = {"lg_u8", "", ""},
                            [LG_INT8] = {"lg_i8", "", ""},
                            [LG_INT16] = {"lg_i16", "", ""},
                            [LG_INT32] = {"lg_i32", "", ""},
                            [LG_INT64] = {"lg_i64", "", ""},
                            [LG_BFLOAT16] = {"lg_bf16", "lg_bf16_to_f32", "lg_f32_to_bf16"},
                            [LG_FLOAT32] = {"float", "", ""},
                            [LG_FLOAT64] = {"double", "", ""}};

// The pieces of one kernel's text, which gain a part for each operand.
enum { PARAMETERS, LOCALS, ARGUMENTS, STORES, ROW, ELEMENTS, PIECE_COUNT };

static bool moves_along_row(const lg_fused_operand *x) {
  return x->column_stride || x->buffer >= 0;
}

static void print_operand(lg_text *pieces, const kernel *k, int i) {
  const lg_fused_operand *x = &k->fusion->operands[i];
  const lg_body *body = k->params->body;
  bool is_total = k->params->reduces && i == k->fusion->count - 1;
  const char *type = STORED[x->seen_as].name, *load = STORED[x->seen_as].load;
  const char *computed = lg_compute_type_name(body->types[i]), *comma = i ? ", " : "";
  lg_print(&pieces[ROW], "    %s *p%d = (%s *)(data[%d] + row * row_bytes[%d]);\n", type, i, type,
           i, i);
  if (i < body->input_count) {
    lg_print(&pieces[PARAMETERS], "%s%s x%d", comma, computed, i);
    lg_print(&pieces[ARGUMENTS], "%sx%d", comma, i);
    if (moves_along_row(x)) {
      lg_print(&pieces[ELEMENTS], "%s%s(p%d[i])", comma, load, i);
    } else {
      lg_print(&pieces[ROW], "    %s x%d = %s(*p%d);\n", computed, i, load, i);
      lg_print(&pieces[ELEMENTS], "%sx%d", comma, i);
    }
    return;
  }
  lg_print(&pieces[LOCALS], "  %s y%d;\n", computed, i);
  lg_print(&pieces[ARGUMENTS], "%s&y%d", comma, i);
  if (is_total && !moves_along_row(x)) {
    lg_print(&pieces[STORES], "  return y%d;\n", i);
    return;
  }
  lg_print(&pieces[PARAMETERS], "%s%s *p%d", comma, type, i);
  lg_print(&pieces[STORES], "  *p%d %s= %s(y%d);\n", i, is_total ? "+" : "",
           STORED[x->seen_as].store, i);
  lg_print(&pieces[ELEMENTS], "%sp%d + i", comma, i);
  // The totals of a row may lie apart.
  if (is_total && x->column_stride != 1) {
    lg_print(&pieces[ELEMENTS], " * %lld", (long long)x->column_stride);
  }
}

// One element has a function of its own, because locals in a simd loop would be kept in memory.
static char *print_kernel(const kernel *k) {
  const lg_cpu_fusion *f = k->fusion;
  lg_text pieces[PIECE_COUNT] = {0}, text = {0};
  for (int i = 0; i < f->count; i++) print_operand(pieces, k, i);
  for (int i = 0; i < PIECE_COUNT; i++) text.failed |= pieces[i].failed;
  bool sums_row = k->params->reduces && !moves_along_row(&f->operands[f->count - 1]);
  if (!text.failed) {
    lg_print(&text, "%sLG_INLINE %s lg_element(%s) {\n%s  lg_body(%s);\n%s}\n",
             k->params->body->text, sums_row ? "double" : "void", pieces[PARAMETERS].data,
             pieces[LOCALS].data, pieces[ARGUMENTS].data, pieces[STORES].data);
    lg_print(&text,
             "void lg_tile(lg_i64 rows, lg_i64 columns, char *const *restrict data,\n"
             "             const lg_i64 *restrict row_bytes, double divisor) {\n"
             "  for (lg_i64 row = 0; row < rows; row++) {\n%s%s"
             "    for (lg_i64 i = 0; i < columns; i++) %slg_element(%s);\n",
             pieces[ROW].data,
             sums_row ? "    double sum = 0;\n#pragma omp simd reduction(+ : sum)\n"
                      : "#pragma omp simd\n",
             sums_row ? "sum += " : "", pieces[ELEMENTS].data);
    if (sums_row)
      lg_print(&text, "    *p%d %s;\n", f->count - 1, f->totals ? "+= sum" : "= sum / divisor");
    lg_print(&text, "  }\n}\n");
  }
  for (int i = 0; i < PIECE_COUNT; i++) free(pieces[i].data);
  if (text.failed) free(text.data);
  return text.failed ? NULL : text.data;
}

// ---- The module

// GCC's threading of jumps copies code that a vector then runs on both sides of each choice. Some
// releases forget the command's options at such a pragma, so it repeats them.
static const char PREAMBLE[] =
    "#pragma GCC optimize(\"no-thread-jumps,fp-contract=off,no-math-errno,no-trapping-math\")\n"
    "#include \"scalar.h\"\n#define JOIN(a, b) a##b\n#define NAME(a, b) JOIN(a, b)\n";

// The first kernel of `module` that was `seen` with this key, which may be `k` itself.
static kernel *first_like(lg_cpu_module *module, kernel *k, lg_table *seen, const void *key,
                          size_t bytes) {
  int *first = lg_table_at(seen, key, bytes);
  if (first && *first == LG_NONE) *first = (int)(k - module->kernels);
  return first ? &module->kernels[*first] : NULL;
}

static bool plan_kernels(lg_cpu_module *module, lg_launch *const *launches, size_t count) {
  lg_table seen = {0};
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    kernel *k = &module->kernels[module->count];
    k->params = launches[i]->params;
    kernel *first = first_like(module, k, &seen, &k->params, sizeof k->params);
    if (first == k) {
      module->count++;
      if ((k->fusion = lg_cpu_plan_fusion(launches[i]))) k->source = print_kernel(k);
    }
    if ((ok = first && first->source)) launches[i]->params = first->fusion;
  }
  lg_table_free(&seen);
  return ok;
}

// Numbers the kernels, and prints each different one.
static bool print_module(lg_cpu_module *module, lg_text *text) {
  lg_table seen = {0};
  int count = 0;
  lg_print(text, "%s", PREAMBLE);
  static const char *const names[] = {"lg_body", "lg_element", "lg_tile"};
  for (int i = 0; i < LG_COUNT(names); i++) {
    lg_print(text, "#define %s NAME(%s_, NUMBER)\n", names[i], names[i]);
  }
  for (size_t i = 0; i < module->count && !text->failed; i++) {
    kernel *k = &module->kernels[i];
    kernel *first = first_like(module, k, &seen, k->source, strlen(k->source));
    if (first == k) {
      k->number = count++;
      lg_print(text, "#undef NUMBER\n#define NUMBER %d\n%s", k->number, k->source);
    } else if (first) {
      k->number = first->number;
    } else {
      text->failed = true;
    }
  }
  lg_table_free(&seen);
  return !text->failed;
}

lg_cpu_module *lg_cpu_prepare_fused(lg_launch *const *launches, size_t count) {
  lg_cpu_module *module = lg_calloc(1, sizeof *module + count * sizeof(kernel));
  lg_text text = {0};
  bool ok = module && plan_kernels(module, launches, count) && print_module(module, &text) &&
            (module->library = lg_compile_c(text.data));
  free(text.data);
  for (size_t i = 0; ok && i < module->count; i++) {
    kernel *k = &module->kernels[i];
    char name[32];
    snprintf(name, sizeof name, "lg_tile_%d", k->number);
    k->fusion->run = (lg_tile_function)lg_find_symbol(module->library, name);
    ok = k->fusion->run || lg_fail("the C compiler left out a kernel");
    free(k->source);
    k->source = NULL;
  }
  if (!ok) lg_cpu_module_free(module);
  return ok ? module : NULL;
}

void lg_cpu_module_free(lg_cpu_module *module) {
  if (!module) return;
  for (size_t i = 0; i < module->count; i++) {
    free(module->kernels[i].source);
    free(module->kernels[i].fusion);
  }
  if (module->library) lg_close_library(module->library);
  free(module);
}
