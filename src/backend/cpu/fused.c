// Writes the C for a graph's fused kernels, and has it compiled. The code holds no sizes, and each
// function is named by a hash of its code, so a graph of another size finds it among those loaded.
#include "backend/cpu/fused.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cache.h"
#include "backend/cpu/compiler.h"
#include "backend/cpu/libraries.h"
#include "core/containers.h"
#include "core/error.h"
#include "platform/locks.h"
#include "shipping.h"

typedef struct kernel {
  const lg_fused_params *params;
  lg_cpu_fusion *fusion;
  const lg_launch *launch;  // the first that runs it
  lg_library *library;      // held
} kernel;

typedef struct module {
  size_t count;
  kernel kernels[];
} module;

// ---- One kernel

// The pieces of one kernel's text, which gain a part for each operand.
enum { PARAMETERS, LOCALS, ARGUMENTS, STORES, ROW, ELEMENTS, PIECE_COUNT };

static bool moves_along_row(const lg_fused_operand *x) {
  return x->column_stride || x->buffer >= 0;
}

static void print_operand(lg_text *pieces, const kernel *k, int i) {
  const lg_fused_operand *x = &k->fusion->operands[i];
  const lg_body *body = k->params->body;
  bool is_total = k->params->reduces && i == k->fusion->count - 1;
  const char *type = lg_dtypes[x->seen_as].type, *load = lg_dtypes[x->seen_as].widen;
  const char *computed = lg_compute_type_name(body->types[i]), *comma = i ? ", " : "";
  if (is_total && !moves_along_row(x)) type = computed;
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
           lg_dtypes[x->seen_as].narrow, i);
  lg_print(&pieces[ELEMENTS], "%sp%d + i", comma, i);
  // The totals of a row may lie apart.
  if (is_total && x->column_stride != 1) lg_print(&pieces[ELEMENTS], " * row_bytes[%d]", i + 1);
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
    if (sums_row) {
      lg_print(&text, "    if (divisor) *p%d = sum / divisor; else *(double *)p%d += sum;\n",
               f->count - 1, f->count - 1);
    }
    lg_print(&text, "  }\n}\n");
  }
  for (int i = 0; i < PIECE_COUNT; i++) free(pieces[i].data);
  if (text.failed) free(text.data);
  return text.failed ? NULL : text.data;
}

// ---- The module

// GCC's jump threading duplicates code, which a vectorised loop then runs for both sides of each
// condition, and its redundancy elimination can leave branches that stop vectorising.
// Some releases forget the command-line options at such a pragma, so it repeats them.
const char lg_fused_preamble[] =
    "#pragma GCC optimize(\"no-thread-jumps,no-tree-pre,fp-contract=off,no-math-errno,"
    "no-trapping-math\")\n"
    "#include \"scalar.h\"\n#define JOIN(a, b) a##b\n#define NAME(a, b) JOIN(a, b)\n"
    "#define lg_body NAME(lg_body, HASH)\n#define lg_element NAME(lg_element, HASH)\n"
    "#define lg_tile NAME(lg_tile, HASH)\n";

typedef struct function_name {
  char text[sizeof "lg_tile_" + LG_KEY_DIGITS];
} function_name;

static function_name name_of(const char *source) {
  lg_cache_key key = {0};
  lg_key_add(&key, source);
  function_name name;
  snprintf(name.text, sizeof name.text, "lg_tile_%s", lg_digits_of(key).text);
  return name;
}

static void print_once(lg_text *text, lg_table *printed, const kernel *k) {
  char *source = k->fusion ? print_kernel(k) : NULL;
  int *index = source ? lg_table_at(printed, source, strlen(source)) : NULL;
  text->failed |= !index;
  if (index && *index == LG_NONE) {
    *index = 0;
    lg_print(text, "#undef HASH\n#define HASH %s\n%s", name_of(source).text + strlen("lg_tile"),
             source);
  }
  free(source);
}

// The kernel, and the variant that rows of another length would need.
static void print_variants(lg_text *text, lg_table *printed, const kernel *k) {
  kernel other = {.params = k->params, .fusion = lg_cpu_plan_fusion(k->launch, true)};
  bool flat_first = other.fusion && other.fusion->is_flat;
  print_once(text, printed, flat_first ? &other : k);
  print_once(text, printed, flat_first ? k : &other);
  free(other.fusion);
}

// Every kernel that any thread has looked for, whether or not it was then built.
static atomic_bool is_collecting;
static lg_mutex collected_lock = LG_MUTEX_INIT;
static lg_text collected;
static lg_table collected_sources;

void lg_collect_kernels(void) { is_collecting = true; }
bool lg_is_collecting_kernels(void) { return is_collecting; }

bool lg_print_collected_kernels(lg_text *text) {
  lg_lock(&collected_lock);
  bool has_any = collected.size > 0, is_whole = !collected.failed;
  if (has_any) lg_print(text, "%s%s", lg_fused_preamble, collected.data);
  lg_unlock(&collected_lock);
  if (!is_whole) return lg_fail("memory ran out while the kernels were collected");
  return has_any || lg_fail("no compiled function ran a fused kernel on the CPU");
}

// Leaves `run` NULL if no loaded library has the code.
static bool find_function(kernel *k) {
  if (is_collecting) {
    lg_lock(&collected_lock);
    print_variants(&collected, &collected_sources, k);
    lg_unlock(&collected_lock);
  }
  char *source = print_kernel(k);
  if (!source) return false;
  k->fusion->run = (lg_tile_function)lg_find_generated(name_of(source).text, &k->library);
  free(source);
  return true;
}

// Gives launches that share their parameters one kernel.
static bool plan_kernels(module *m, lg_launch *const *launches, size_t count, int *numbers) {
  lg_table seen = {0};
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    int *number = lg_table_at(&seen, &launches[i]->params, sizeof launches[i]->params);
    if (!(ok = number)) break;
    if (*number == LG_NONE) {
      kernel *k = &m->kernels[ *number = (int)m->count++];
      *k = (kernel){launches[i]->params, lg_cpu_plan_fusion(launches[i], false), launches[i], NULL};
      ok = k->fusion && find_function(k);
    }
    numbers[i] = *number;
  }
  lg_table_free(&seen);
  return ok;
}

// The library has all of the graph's kernels, even those already loaded, so that a later process
// finds it in the disk cache.
static lg_library *build(const module *m) {
  lg_table printed = {0};
  lg_text text = {0};
  lg_print(&text, "%s", lg_fused_preamble);
  for (const kernel *k = m->kernels; k < m->kernels + m->count; k++)
    print_variants(&text, &printed, k);
  lg_library *library = text.failed ? NULL : lg_add_generated(lg_compile_c(text.data));
  lg_table_free(&printed);
  free(text.data);
  return library;
}

static bool build_missing(module *m) {
  lg_library *library = NULL;
  bool ok = true;
  for (kernel *k = m->kernels; ok && k < m->kernels + m->count; k++) {
    if (k->fusion->run) continue;
    ok = (library || (library = build(m))) && find_function(k) &&
         (k->fusion->run || lg_fail("the C compiler left out a kernel"));
  }
  lg_release_generated(library);
  return ok;
}

void *lg_cpu_prepare_fused(lg_launch *const *launches, size_t count) {
  module *m = lg_calloc(1, sizeof *m + count * sizeof(kernel));
  int *numbers = lg_calloc(count, sizeof *numbers);
  bool ok = m && numbers && plan_kernels(m, launches, count, numbers) && build_missing(m);
  for (size_t i = 0; ok && i < count; i++) launches[i]->params = m->kernels[numbers[i]].fusion;
  free(numbers);
  if (!ok && m) lg_cpu_release_fused(m);
  return ok ? m : NULL;
}

void lg_cpu_release_fused(void *prepared) {
  module *m = prepared;
  for (size_t i = 0; i < m->count; i++) {
    free(m->kernels[i].fusion);
    lg_release_generated(m->kernels[i].library);
  }
  free(m);
}

bool lg_cpu_is_built(const lg_launch *launch) {
  kernel k = {launch->params, lg_cpu_plan_fusion(launch, false), launch, NULL};
  bool is_built = k.fusion && find_function(&k) && k.fusion->run;
  lg_release_generated(k.library);
  free(k.fusion);
  return is_built;
}
