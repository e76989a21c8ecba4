#include "backend/cpu/fused.h"

#include <dlfcn.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/compiler.h"
#include "backend/cpu/threads.h"
#include "core/error.h"

// `steps` has each operand's stride in bytes from row to row, and then from column to column.
typedef void (*tile_function)(int64_t rows, int64_t columns, char *const *data,
                              const int64_t *steps);

typedef struct prepared {
  tile_function run;
  char *source;
  int number;  // of the function in the module
  int ndim, count;
  int64_t size, cost, shape[LG_MAX_DIMS];
  // A reduction adds into doubles. Each of `parts` ranges has its own; with none, every slice of
  // the outermost dimension owns its totals.
  int64_t totals, parts, slices, divisor;
  int64_t steps[];  // in bytes: for each dimension, one an operand
} prepared;

struct lg_cpu_module {
  void *library;
  size_t count;
  prepared *kernels[];
};

enum { BLOCK = 256, PART = 1 << 14, MOST_PARTS = 16, STACK_TOTALS = 1024 };

bool lg_cpu_fuses_reduction(lg_reduction reduction, lg_dtype dtype) {
  return (reduction == LG_SUM || reduction == LG_MEAN) && dtype >= LG_FLOAT32;
}

static const lg_array *operand(const lg_launch *launch, int i) {
  return i < launch->input_count ? launch->inputs[i] : launch->outputs[i - launch->input_count];
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// ---- Loops

// The array whose order in memory the loops follow: a stored output, or else a dense input.
static int choose_leader(const lg_launch *launch, bool reduces) {
  if (launch->output_count > reduces) return launch->input_count;
  int leader = 0;
  for (int i = launch->input_count - 1; i >= 0; i--) {
    const lg_array *input = launch->inputs[i];
    bool is_dense = input->device && !lg_overlaps_itself(input);
    if (is_dense || (input->device && !launch->inputs[leader]->device)) leader = i;
  }
  return leader;
}

static prepared *plan_loops(const lg_launch *launch, const lg_fused_params *params) {
  int count = launch->input_count + launch->output_count;
  int leader = choose_leader(launch, params->reduces);
  const lg_array *arrays[LG_MAX_OPERANDS];
  for (int i = 0; i < count; i++) arrays[i] = operand(launch, (i + leader) % count);
  lg_loop loop;
  lg_loop_init(&loop, arrays, count, 0, LG_MEMORY_ORDER);

  int added = loop.ndim == 1, ndim = loop.ndim + added;
  prepared *p = lg_calloc(1, sizeof *p + sizeof(int64_t) * ndim * count);
  if (!p) return NULL;
  *p = (prepared){.ndim = ndim, .count = count, .size = loop.size, .shape = {1}};
  for (int k = 0; k < count; k++) {
    int i = (k + leader) % count;
    bool is_total = params->reduces && i == count - 1;
    int64_t width = is_total ? sizeof(double) : lg_dtype_size(arrays[k]->dtype);
    for (int d = 0; d < loop.ndim; d++) {
      p->shape[d + added] = loop.shape[d];
      p->steps[(d + added) * count + i] = loop.strides[k][d] * width;
    }
  }
  // The length of the code is a fair guess at the work in it.
  p->cost = count + (int64_t)strlen(params->body->text) / 64;
  if (params->reduces) {
    p->totals = lg_array_size(operand(launch, count - 1));
    p->divisor = params->reduce.reduction == LG_MEAN ? p->size / p->totals : 1;
    p->slices = p->shape[added];
    bool slices_own_totals = p->steps[added * count + count - 1] != 0 && p->slices >= MOST_PARTS;
    int64_t parts = least(MOST_PARTS, p->size / (PART + 4 * p->totals));
    p->parts = slices_own_totals ? 0 : parts + (parts == 0);
  }
  return p;
}

// ---- Code

static const struct {
  const char *name, *load, *store;
} STORED[LG_DTYPE_COUNT] = {[LG_BOOL] = {"lg_u8", "", ""},
                            [LG_UINT8] = {"lg_u8", "", ""},
                            [LG_INT8] = {"lg_i8", "", ""},
                            [LG_INT16] = {"lg_i16", "", ""},
                            [LG_INT32] = {"lg_i32", "", ""},
                            [LG_INT64] = {"lg_i64", "", ""},
                            [LG_FLOAT16] = {"lg_f16", "lg_f16_to_f32", "lg_f32_to_f16"},
                            [LG_BFLOAT16] = {"lg_bf16", "lg_bf16_to_f32", "lg_f32_to_bf16"},
                            [LG_FLOAT32] = {"float", "", ""},
                            [LG_FLOAT64] = {"double", "", ""}};

// The pieces of one kernel's text, which gain a part for each operand.
enum { PARAMETERS, LOCALS, ARGUMENTS, STORES, ROW, ELEMENTS, PIECE_COUNT };

static void print_operand(lg_text *pieces, const lg_launch *launch, const prepared *p, int i) {
  const lg_body *body = ((const lg_fused_params *)launch->params)->body;
  bool is_total = p->totals && i == p->count - 1;
  lg_dtype dtype = is_total ? LG_FLOAT64 : operand(launch, i)->dtype;
  const char *type = STORED[dtype].name, *comma = i ? ", " : "";
  const char *computed = lg_compute_type_name(body->types[i]);
  int64_t step = p->steps[(p->ndim - 1) * p->count + i];
  bool is_adjacent = step == (int64_t)lg_dtype_size(dtype);

  lg_print(&pieces[ROW], "    %s *p%d = (%s *)(data[%d] + row * steps[%d]);\n", type, i, type, i,
           i);
  char index[32] = "i";
  if (step && !is_adjacent) {
    lg_print(&pieces[ROW], "    lg_i64 s%d = steps[%d] / (lg_i64)sizeof *p%d;\n", i, p->count + i,
             i);
    snprintf(index, sizeof index, "i * s%d", i);
  }
  if (i < launch->input_count) {
    lg_print(&pieces[PARAMETERS], "%s%s x%d", comma, computed, i);
    lg_print(&pieces[ARGUMENTS], "%sx%d", comma, i);
    if (step) {
      lg_print(&pieces[ELEMENTS], "%s%s(p%d[%s])", comma, STORED[dtype].load, i, index);
    } else {
      lg_print(&pieces[ROW], "    %s x%d = %s(*p%d);\n", computed, i, STORED[dtype].load, i);
      lg_print(&pieces[ELEMENTS], "%sx%d", comma, i);
    }
    return;
  }
  lg_print(&pieces[LOCALS], "  %s y%d;\n", computed, i);
  lg_print(&pieces[ARGUMENTS], "%s&y%d", comma, i);
  if (is_total && !step) {
    lg_print(&pieces[STORES], "  return y%d;\n", i);
    return;
  }
  lg_print(&pieces[PARAMETERS], "%s%s *p%d", comma, type, i);
  lg_print(&pieces[STORES], "  *p%d %s= %s(y%d);\n", i, is_total ? "+" : "", STORED[dtype].store,
           i);
  lg_print(&pieces[ELEMENTS], "%sp%d + %s", comma, i, index);
}

// One element has a function of its own, because locals in a simd loop would be kept in memory.
static char *print_kernel(const lg_launch *launch, const prepared *p) {
  lg_text pieces[PIECE_COUNT] = {0}, text = {0};
  for (int i = 0; i < p->count; i++) print_operand(pieces, launch, p, i);
  for (int i = 0; i < PIECE_COUNT; i++) text.failed |= pieces[i].failed;
  bool sums_row = p->totals && p->steps[p->ndim * p->count - 1] == 0;
  if (!text.failed) {
    lg_print(&text, "%sLG_INLINE %s lg_element(%s) {\n%s  lg_body(%s);\n%s}\n",
             ((const lg_fused_params *)launch->params)->body->text, sums_row ? "double" : "void",
             pieces[PARAMETERS].data, pieces[LOCALS].data, pieces[ARGUMENTS].data,
             pieces[STORES].data);
    lg_print(&text,
             "void lg_tile(lg_i64 rows, lg_i64 columns, char *const *restrict data,\n"
             "             const lg_i64 *restrict steps) {\n"
             "  for (lg_i64 row = 0; row < rows; row++) {\n%s%s"
             "    for (lg_i64 i = 0; i < columns; i++) %slg_element(%s);\n",
             pieces[ROW].data,
             sums_row ? "    double sum = 0;\n#pragma omp simd reduction(+ : sum)\n"
                      : "#pragma omp simd\n",
             sums_row ? "sum += " : "", pieces[ELEMENTS].data);
    if (sums_row) lg_print(&text, "    *p%d += sum;\n", p->count - 1);
    lg_print(&text, "  }\n}\n");
  }
  for (int i = 0; i < PIECE_COUNT; i++) free(pieces[i].data);
  if (text.failed) free(text.data);
  return text.failed ? NULL : text.data;
}

static int compare_sources(const void *a, const void *b) {
  return strcmp(((const prepared *)a)->source, ((const prepared *)b)->source);
}

static void keep(void *node) { (void)node; }

// Numbers the kernels, and prints each different one.
static bool print_module(lg_cpu_module *module, lg_text *text) {
  void *seen = NULL;
  int count = 0;
  lg_print(text, "#include \"scalar.h\"\n#define JOIN(a, b) a##b\n#define NAME(a, b) JOIN(a, b)\n");
  static const char *const names[] = {"lg_body", "lg_element", "lg_tile"};
  for (int i = 0; i < LG_COUNT(names); i++) {
    lg_print(text, "#define %s NAME(%s_, NUMBER)\n", names[i], names[i]);
  }
  for (size_t i = 0; i < module->count && !text->failed; i++) {
    prepared *p = module->kernels[i], **first = tsearch(p, &seen, compare_sources);
    if (!first) {
      text->failed = !lg_fail_memory(sizeof *p, "the host");
    } else if (*first != p) {
      p->number = (*first)->number;
    } else {
      p->number = count++;
      lg_print(text, "#undef NUMBER\n#define NUMBER %d\n%s", p->number, p->source);
    }
  }
  tdestroy(seen, keep);
  return !text->failed;
}

lg_cpu_module *lg_cpu_prepare_fused(lg_launch *const *launches, size_t count) {
  lg_cpu_module *module = lg_calloc(1, sizeof *module + count * sizeof(prepared *));
  bool ok = module;
  for (size_t i = 0; ok && i < count; i++) {
    prepared *p = plan_loops(launches[i], launches[i]->params);
    if (p) module->kernels[module->count++] = p;
    ok = p && (p->source = print_kernel(launches[i], p));
  }
  lg_text text = {0};
  ok = ok && print_module(module, &text) && (module->library = lg_compile_c(text.data));
  free(text.data);
  for (size_t i = 0; ok && i < count; i++) {
    prepared *p = module->kernels[i];
    char name[32];
    snprintf(name, sizeof name, "lg_tile_%d", p->number);
    p->run = (tile_function)dlsym(module->library, name);
    ok = p->run || lg_fail("the C compiler left out a kernel");
    free(p->source);
    p->source = NULL;
    launches[i]->params = p;
  }
  if (!ok) lg_cpu_module_free(module);
  return ok ? module : NULL;
}

void lg_cpu_module_free(lg_cpu_module *module) {
  if (!module) return;
  for (size_t i = 0; i < module->count; i++) {
    free(module->kernels[i]->source);
    free(module->kernels[i]);
  }
  if (module->library) dlclose(module->library);
  free(module);
}

// ---- Running

// Runs the elements from `begin` to `end` of the walk, in as few tiles as it can.
static void run_range(const prepared *p, char *const *first, int64_t begin, int64_t end) {
  const int64_t *tile_steps = &p->steps[(p->ndim - 2) * p->count];
  int64_t height = p->shape[p->ndim - 2], width = p->shape[p->ndim - 1];
  if (p->ndim == 2 && end - begin == p->size) return p->run(height, width, first, tile_steps);
  while (begin < end) {
    char *data[LG_MAX_OPERANDS];
    memcpy(data, first, p->count * sizeof *data);
    int64_t rest = begin;
    for (int d = p->ndim - 1; rest > 0; rest /= p->shape[d--]) {
      int64_t position = rest % p->shape[d];
      for (int i = 0; i < p->count; i++) data[i] += position * p->steps[d * p->count + i];
    }
    int64_t columns = least(width - begin % width, end - begin);
    int64_t rows =
        columns < width ? 1 : least(height - begin / width % height, (end - begin) / width);
    p->run(rows, columns, data, tile_steps);
    begin += rows * columns;
  }
}

typedef struct task {
  const prepared *p;
  char *data[LG_MAX_OPERANDS];
  int64_t item_size;
} task;

static void run_items(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const task *t = state;
  run_range(t->p, t->data, begin * t->item_size, least(end * t->item_size, t->p->size));
}

// The parts depend on the shape alone, so a sum is the same for any number of threads.
static void run_parts(void *state, int64_t begin, int64_t end, int thread) {
  const task *whole = state;
  for (int64_t part = begin; part < end; part++) {
    task own = *whole;
    own.data[own.p->count - 1] += part * own.p->totals * sizeof(double);
    run_items(&own, part, part + 1, thread);
  }
}

static bool run_reduction(const lg_launch *launch, task *t) {
  const prepared *p = t->p;
  const lg_array *result = operand(launch, p->count - 1);
  double on_stack[STACK_TOTALS];
  size_t bytes = (p->parts ? p->parts : 1) * p->totals * sizeof(double);
  double *totals = bytes <= sizeof on_stack ? on_stack : lg_allocate(launch->device, bytes);
  if (!totals) return false;
  t->data[p->count - 1] = memset(totals, 0, bytes);
  int64_t items = p->parts ? p->parts : p->slices;
  t->item_size = (p->size + items - 1) / items;
  lg_parallel_for(items, t->item_size * p->cost, p->parts > 1 ? run_parts : run_items, t);

  for (int64_t i = 0; i < p->totals; i++) {
    double total = totals[i];
    for (int64_t part = 1; part < p->parts; part++) total += totals[part * p->totals + i];
    if (p->divisor != 1) total /= (double)p->divisor;
    if (result->dtype == LG_FLOAT32) {
      ((float *)result->data)[i] = (float)total;
    } else {
      ((double *)result->data)[i] = total;
    }
  }
  if (totals != on_stack) lg_deallocate(launch->device, totals, bytes);
  return true;
}

bool lg_cpu_fused(const lg_launch *launch) {
  task t;
  const prepared *p = t.p = launch->params;
  for (int i = 0; i < p->count; i++) t.data[i] = operand(launch, i)->data;
  if (p->totals) return run_reduction(launch, &t);
  t.item_size = BLOCK;
  lg_parallel_for((p->size + BLOCK - 1) / BLOCK, BLOCK * p->cost, run_items, &t);
  return true;
}
