#include "backend/cuda/fused.h"

#include <string.h>

#include "backend/cuda/gpu.h"

// Below this size a launch costs more than its work, so one general build, which reads dtypes and
// layouts from its arguments, serves all. That spares most of a program's compiles.
enum { SMALL = 1 << 14, GENERAL_RANK = 4, MAX_ARGUMENT_BYTES = 4096 };

// All that decides a kernel's source.
typedef struct variant {
  const lg_body *body;
  const lg_formula *formula;
  uint8_t type, rank, pack, unroll, wide, general, reduces, reduction;
  uint8_t layouts[LG_MAX_OPERANDS];  // an lg_access, and above it a dtype
} variant;

enum { ACCESS_BITS = 3 };

static const lg_body *body_of_formula(const lg_formula *formula, lg_dtype type) {
  int args[LG_MAX_OPERANDS];
  lg_stage stage = {formula, type, args, NULL};
  lg_fusion fusion = {formula->input_count, 1, formula->result_count, .stages = &stage};
  stage.result_dtypes = fusion.input_dtypes;
  for (int i = 0; i < LG_MAX_OPERANDS; i++) {
    args[i] = i;
    fusion.input_dtypes[i] = type;
    fusion.outputs[i] = formula->input_count + i;
  }
  return lg_generate_body(&fusion);
}

static void print_operands(lg_text *source, const char *list, const variant *v, const lg_body *body,
                           int first, int end) {
  lg_print(source, "#define %s(X)", list);
  for (int i = first; i < end; i++) {
    lg_print(source, " X(%d, %s, %d, %d)", i, lg_compute_type_name(body->types[i]),
             v->layouts[i] >> ACCESS_BITS, v->layouts[i] & ((1 << ACCESS_BITS) - 1));
  }
  lg_print(source, "\n");
}

static bool write_source(const void *key, lg_text *source) {
  const variant *v = key;
  const lg_body *body = v->body ? v->body : body_of_formula(v->formula, v->type);
  if (!body) return false;
  int count = body->input_count + body->output_count, stored = count - v->reduces;
  lg_print(source, "#define RANK %d\n#define PACK %d\n#define UNROLL %d\n#define WIDE %d\n",
           v->rank, v->pack, v->unroll, v->wide);
  lg_print(source, "#define OPERANDS %d\n", stored);
  print_operands(source, "INPUTS", v, body, 0, body->input_count);
  print_operands(source, "OUTPUTS", v, body, body->input_count, stored);
  if (v->reduces) {
    lg_print(source, "#define TERM %s\n", lg_compute_type_name(body->types[stored]));
    if (!v->general) lg_print(source, "#define REDUCTION %d\n", v->reduction);
  }
  lg_print(source, "#define BODY(j) lg_body(");
  for (int i = 0; i < count; i++) {
    lg_print(source, i < stored ? "%s%sv%d[j]" : "%s%sterms[j]", i ? ", " : "",
             i < body->input_count ? "" : "&", i);
  }
  lg_print(source, ")\n%s#include \"cuda/%s.cu\"\n", body->text, v->reduces ? "reduce" : "map");
  return true;
}

void lg_fused_loop(lg_fused_job *job, const lg_array *const *operands, int first,
                   lg_loop_order order) {
  const lg_array *arrays[LG_MAX_OPERANDS];
  for (int i = 0; i < job->count; i++) {
    int row = i == first ? 0 : i == 0 ? first : i;
    arrays[row] = operands[i];
    job->strides[i] = job->loop.strides[row];
  }
  lg_loop_init(&job->loop, arrays, job->count, 0, order);
}

static lg_access access_of(const lg_fused_job *job, int i, int pack) {
  const lg_array *a = job->operands[i];
  int inner = job->loop.ndim - 1;
  if (!a->device) return LG_NUMBER;
  if (job->strides[i][inner] == 0) return LG_REPEATED;
  int64_t strides = 0;
  for (int d = 0; d < inner; d++) strides |= job->strides[i][d];
  bool adjacent = job->strides[i][inner] == 1;
  return adjacent && lg_cuda_pack_size(a->data, a->dtype, strides) >= pack ? LG_PACKED : LG_STRIDED;
}

int lg_fused_pack(const lg_fused_job *job, int64_t run) {
  if (job->loop.size < SMALL) return 1;
  int pack = 8;
  for (int i = 0; i < job->count; i++) {
    if (access_of(job, i, 1) != LG_PACKED) continue;
    int most = 16 / (int)lg_dtype_size(job->operands[i]->dtype);
    if (most < pack) pack = most;
  }
  if ((run | job->loop.shape[job->loop.ndim - 1]) % pack) return 1;
  // Otherwise, single elements keep neighbouring threads' accesses together.
  for (int i = 0; i < job->count; i++) {
    if (access_of(job, i, 1) == LG_PACKED && access_of(job, i, pack) != LG_PACKED) return 1;
  }
  return pack;
}

lg_i64 lg_cuda_number_bits(const lg_array *number, lg_dtype type) {
  bool is_float = lg_is_float(number->dtype);
  double real = is_float ? *(double *)number->data : 0;
  lg_i64 whole = is_float                   ? lg_f64_to_i64(real)
                 : number->dtype == LG_BOOL ? *(bool *)number->data
                                            : *(lg_i64 *)number->data;
  if (type == LG_FLOAT32) return lg_f32_bits(is_float ? (float)real : (float)whole);
  return type == LG_FLOAT64 ? (lg_i64)lg_f64_bits(is_float ? real : (double)whole) : whole;
}

static bool needs_64_bits(const lg_fused_job *job) {
  const int64_t limit = INT32_MAX / 2;  // leaves room for the steps that a last block oversteps
  for (int i = 0; i < job->count; i++) {
    int64_t reach = 0;
    for (int d = 0; d < job->loop.ndim; d++) {
      int64_t stride = job->strides[i][d];
      reach += (job->loop.shape[d] - 1) * (stride < 0 ? -stride : stride);
    }
    if (reach > limit) return true;
  }
  return job->loop.size > limit;
}

// How many packs a thread loads before it uses the first, to keep enough bytes in flight.
static int unroll_of(const lg_fused_job *job, int pack) {
  if (job->loop.size < SMALL || job->count > 8) return 1;
  if (job->reduces) return job->count <= 2 ? 4 : 2;
  return pack == 1 ? 4 : 1;
}

bool lg_fused_launch(const lg_fused_job *job, int pack, lg_cuda_grid grid) {
  const lg_loop *loop = &job->loop;
  bool general = loop->size < SMALL;
  variant v = {.body = job->body,
               .formula = job->formula,
               .type = job->type,
               .rank = general && loop->ndim < GENERAL_RANK ? GENERAL_RANK : loop->ndim,
               .pack = pack,
               .unroll = unroll_of(job, pack),
               .wide = needs_64_bits(job),
               .general = general,
               .reduces = job->reduces,
               .reduction = general ? 0 : job->head.reduction};

  // The layout of lg_fused_args, whose sizes depend on the variant.
  struct {
    lg_fused_head head;
    lg_i64 words[(MAX_ARGUMENT_BYTES - sizeof(lg_fused_head)) / sizeof(lg_i64)];
  } args;
  if (2 * v.rank + job->count * (2 + v.rank) > LG_COUNT(args.words)) {
    return lg_fail("%d operands in %d dimensions are too many for one CUDA kernel", job->count,
                   v.rank);
  }
  args.head = job->head;
  args.head.size = loop->size;
  lg_i64 *word = args.words;
  for (int d = loop->ndim - 1; d >= loop->ndim - v.rank; d--, word += 2) {
    lg_extent extent = lg_cuda_extent(d >= 0 ? loop->shape[d] : 1);
    memcpy(word, &extent, sizeof extent);
  }
  for (int i = 0; i < job->count; i++) {
    const lg_array *a = job->operands[i];
    *word++ = a->device ? (lg_i64)a->data
                        : lg_cuda_number_bits(a, job->body ? job->body->types[i] : job->type);
    *word++ = a->device ? (lg_i64)a->dtype : LG_NO_DTYPE;
    for (int d = loop->ndim - 1; d >= loop->ndim - v.rank; d--) {
      *word++ = d >= 0 ? job->strides[i][d] : 0;
    }
    v.layouts[i] =
        general ? LG_ANY : access_of(job, i, pack) | (a->device ? a->dtype << ACCESS_BITS : 0);
  }
  if (!job->reduces) grid.blocks = lg_ceil_div(loop->size, LG_BLOCK * pack * v.unroll);
  lg_cuda_generator generator = {&v, sizeof v, job->reduces ? "reduce" : "map", write_source};
  return lg_cuda_launch_generated(job->device, &generator, grid, &args);
}

// The job is large, so only what is used is set.
static bool run(const lg_launch *launch, const lg_body *body, const lg_formula *formula,
                lg_dtype type, const lg_reduce_params *reduce) {
  lg_fused_job job;
  job.device = launch->device;
  job.body = body;
  job.formula = formula;
  job.type = lg_compute_dtype(type);
  job.reduces = reduce;
  job.head = (lg_fused_head){0};
  job.count = 0;
  int stored = launch->output_count - job.reduces;
  for (int i = 0; i < launch->input_count; i++) job.operands[job.count++] = launch->inputs[i];
  for (int i = 0; i < stored; i++) job.operands[job.count++] = launch->outputs[i];
  if (reduce) return lg_fused_reduce(&job, reduce, launch->outputs[stored]);
  lg_fused_loop(&job, job.operands, launch->input_count, LG_MEMORY_ORDER);
  return lg_fused_launch(&job, lg_fused_pack(&job, 0), (lg_cuda_grid){0});
}

LG_CUDA_KERNEL(map) {
  const lg_map_params *params = launch->params;
  return run(launch, NULL, params->formula, params->dtype, NULL);
}

LG_CUDA_KERNEL(fused) {
  const lg_fused_params *params = launch->params;
  return run(launch, params->body, NULL, 0, params->reduces ? &params->reduce : NULL);
}

LG_CUDA_KERNEL(reduce) {
  return run(launch, NULL, &lg_identity, launch->inputs[0]->dtype, launch->params);
}

LG_CUDA_KERNEL(sum_of_powers) {
  const lg_powers_params *params = launch->params;
  return run(launch, NULL, params->term, LG_FLOAT64,
             &(lg_reduce_params){params->dims, LG_SUM, true});
}
