// The op descriptor, which is an op's one definition, and `apply`, which every op passes through.
#pragma once

#include "backend/primitives.h"
#include "core/tensor.h"

typedef struct lg_op lg_op;

typedef struct lg_call {
  lg_op *op;
  const void *params;
  lg_tensor *const *inputs;
  // Blank at first. `infer` gives them shapes, and a level fills them in or replaces them.
  lg_tensor **outputs;
  int input_count, output_count;
  // The inputs'. An op with none, or with a result elsewhere, sets it in `infer`.
  lg_device *device;
  lg_level *level;  // the innermost among the tensors
} lg_call;

// What is known of a tensor that was not kept. A number has no device.
typedef struct lg_type {
  const int64_t *shape;
  lg_device *device;
  int ndim;
  lg_dtype dtype;
} lg_type;

static inline lg_type lg_type_of(const lg_tensor *x) {
  return (lg_type){x->shape, x->device, x->ndim, x->dtype};
}

// What a derivative rule sees of a call.
typedef struct lg_rule {
  const void *params;
  lg_tensor *const *inputs, *const *outputs;  // NULL where not kept
  const lg_type *input_types, *output_types;
  // The seeds. For a vjp they are the outputs' gradients (cotangents), and for a jvp the inputs'
  // tangents. Where there are several, NULL stands for zeros.
  lg_tensor *const *seeds;
  const bool *wanted;  // which inputs need a gradient
  int input_count, output_count;
} lg_rule;

// A call under vmap. A mapped input has the batch as an extra first dimension, and so must each
// result. The rule may change `inputs`.
typedef struct lg_batch {
  const lg_call *example;  // the call on one example: only its op, params and shapes are valid
  lg_tensor **inputs, **results;
  const bool *mapped;
  bool *is_shared;  // the rule sets it for a result that has no batch dimension
  int64_t size;
} lg_batch;

// As an input's gradient: no seed reaches it, so a leaf behind it gets no .grad.
extern lg_tensor lg_no_gradient;

// A set of a call's tensors.
typedef uint64_t lg_kept;
#define LG_INPUT(index) ((lg_kept)1 << (index))
#define LG_OUTPUT(index) ((lg_kept)1 << (32 + (index)))
enum { LG_KEEPING_INPUTS = 8 };

enum {
  LG_OP_TAKES_NUMBERS = 1,
  // Linear in all its float inputs together, as concat is: it is its own tangent.
  LG_OP_LINEAR = 2,
  // Linear in each input alone, as matmul is.
  LG_OP_MULTILINEAR = 4,
  // Its input is a draw's key. If that is a number, each example of every vmap in force gets its
  // own result; if it is a tensor, those of the vmaps that map it do.
  LG_OP_RANDOM = 8,
  // It does something besides giving results, so it is never merged, folded or left out.
  LG_OP_EFFECT = 16,
  // Its outputs are existing tensors, given to lg_apply, and it overwrites them.
  LG_OP_WRITES = 32,
  // Its composite is for values only, since the composite's derivatives would be wrong where the
  // op's own rules are right.
  LG_OP_OWN_RULES = 64,
  // Its parameters begin with a pointer to an lg_object, which any copy of them must hold.
  LG_OP_HOLDS = 128
};

// Only `name` and `infer` are needed. With neither `gradient` nor `composite`, the results are
// constants to every derivative.
struct lg_op {
  const char *name;
  const char *kernel;  // if that is not `name`
  size_t params_size;
  int flags;
  // Whether its kernel takes complex dtypes. If not, a linear op runs on the real and the imaginary
  // parts, and any other refuses them.
  bool takes_complex;
  // The name that users know this call by, if that is not `name`. It never gives NULL.
  const char *(*label)(const void *params);

  // Checks the inputs, and calls lg_infer for each output. It never sees data or strides.
  bool (*infer)(lg_call *call);
  // Whether the kernel takes this input as it lies. If not, it gets a row-major copy.
  bool (*accepts)(const lg_call *call, int input);
  // In its place: the layout, as in core/layout.h, that the kernel needs this input in.
  lg_dims (*inner_dims)(const lg_call *call, int input);
  // Changes the outputs' strides from row-major to another dense order.
  void (*lay_out)(const lg_call *call);
  // For a view of input 0, in place of a kernel: sets the outputs' strides and adds to their
  // offsets.
  void (*view)(const lg_call *call);
  // In place of the back ends' kernels: one for every device, which allocates and reads values.
  lg_kernel run;

  // The vjp. It sets the gradient of each wanted input, and fails by leaving one NULL. A gradient
  // may have any shape that the input broadcasts to, and any float dtype.
  void (*gradient)(const lg_rule *rule, lg_tensor **gradients);
  // The tensors to save for the gradient of each input, as a table or a function.
  lg_kept keeps[LG_KEEPING_INPUTS];
  lg_kept (*keeps_for)(const void *params, int input);
  // Or, for any number of tensors: whether it reads one, counting the inputs and then the outputs.
  bool (*saves)(const void *params, int slot);
  // If this says no, the tape gets the composite.
  bool (*can_record)(const lg_call *call);
  // The jvp, which is rarely needed. A linear op is its own jvp, and any other gets one from its
  // composite or by transposing its vjp.
  void (*tangent)(const lg_rule *rule, lg_tensor **tangents);
  // The batching rule. Without it, vmap uses the composite, or else lg_batch_in_front.
  bool (*batch)(const lg_batch *batch);
  // A decomposition: the same results from other ops, put in call->outputs. It serves wherever a
  // level has no rule or a device has no kernel.
  bool (*composite)(const lg_call *call);

  _Atomic(lg_kernel) found_kernels[LG_BACKEND_COUNT];
};

// The results belong to the pool; everything else that was made on the way is released.
bool lg_apply(lg_op *op, const void *params, lg_tensor *const *inputs, int input_count,
              lg_tensor **outputs, int output_count);
lg_tensor *lg_apply_one(lg_op *op, const void *params, lg_tensor *const *inputs, int input_count);

// Expands to an array of the tensors and their count.
#define LG_LIST(...) (lg_tensor *[]){__VA_ARGS__}, LG_COUNT(((lg_tensor *[]){__VA_ARGS__}))
#define LG_APPLY(op, params, ...) lg_apply_one(op, params, LG_LIST(__VA_ARGS__))

// ---- For descriptors

bool lg_infer(const lg_call *call, int output, lg_dtype dtype, const int64_t *shape, int ndim);
// One output, like input 0.
bool lg_infer_like_input(lg_call *call);
// Like `x`, but for one size.
bool lg_infer_resized(const lg_call *call, int output, const lg_tensor *x, int64_t dim,
                      int64_t size);
bool lg_accepts_row_major(const lg_call *call, int input);
// Gives every tensor input a batch dimension in front, and applies the op as it is.
bool lg_batch_in_front(const lg_batch *batch);
// rule->seeds[output], or zeros.
lg_tensor *lg_seed(const lg_rule *rule, int output);

// ---- For levels

const char *lg_op_label(const lg_op *op, const void *params);
lg_kept lg_op_keeps(const lg_op *op, const void *params, int input);
// Whether tensor `slot` of a call, counting the inputs and then the outputs, is in `kept`.
bool lg_is_kept(lg_kept kept, int slot, int input_count);
// Whether the gradient of `input` reads that tensor.
bool lg_gradient_reads(const lg_op *op, const void *params, int input, int slot, int input_count);
static inline void *lg_held_by(const lg_op *op, const void *params) {
  return op && op->flags & LG_OP_HOLDS ? *(void *const *)params : NULL;
}
// The only other effects are checks and logs, which have an input and no output.
static inline bool lg_is_collective_op(const lg_op *op, int input_count, int output_count) {
  return op && op->flags & LG_OP_EFFECT && (output_count || !input_count);
}
static inline const char *lg_op_kernel_name(const lg_op *op) {
  return op->kernel ? op->kernel : op->name;
}
// NULL if the device has none.
lg_kernel lg_op_kernel(lg_op *op, const lg_device *device);
// Goes on with a call that the tape has seen.
bool lg_apply_under_tape(lg_call *call);
// Goes on with a call of plain tensors: lays out its outputs, and hands it to the dispatch target.
bool lg_execute(lg_call *call);
// Hands a call to `target`, or with NULL to the back end. Views are already complete. Other outputs
// have their strides, and get their storage from the back end or from the dispatch target.
bool lg_dispatch(lg_level *target, lg_call *call);
