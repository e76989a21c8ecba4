// The modes and the levels in force.
#pragma once

#include "binding.h"
#include "core/object.h"

struct lg_call;
struct lg_op;
typedef struct lg_level lg_level;

// What one kind of level does with an op. A level is one active transform or mode, like a layer of
// functorch's interpreter stack. ops/apply.c has the order in which an op meets them.
typedef struct lg_level_kind {
  const char *name;
  bool (*apply)(lg_level *level, struct lg_call *call);
  // If not, the op's composite is applied in its place. NULL means always.
  bool (*has_rule)(const struct lg_op *op);
  // A tensor of this level stands for one example of its inner tensor, so it has no values to read.
  bool is_batching;
  // Brings a stale view up to date with its base, which is of this kind: see core/views.h.
  bool (*refresh)(lg_tensor *view);
} lg_level_kind;

// A level may put this first in a larger struct.
struct lg_level {
  lg_object object;
  const lg_level_kind *kind;
  lg_level *below;
  uint64_t sequence;
  const lg_context *begun_on;  // NULL once the level has ended
  int64_t size;                // the examples in a batch
  bool wraps_recorded;         // whether a tensor that requires a gradient was brought in
  // Of a tracer. For the first, see core/tracer.h. The second says that any input may come to
  // require a gradient.
  bool lifts, is_general;
};

// A seed, and the number of draws made from it. A zeroed one is seeded by the system at first use.
typedef struct lg_generator {
  lg_object object;
  uint64_t seed, draws;
  uint64_t system_seed;  // any other seed is the user's, and survives a fork
  unsigned generation;   // of the process that last used it
} lg_generator;

struct lg_context {
  bool recording;
  bool in_backward;  // a backward pass is running
  // The innermost transform that wraps tensors: forward or batch.
  lg_level *transform;
  // The innermost level that sees only plain tensors, just above the back end.
  lg_level *dispatch_target;
  // The dispatch target that keeps ops from running, if any. No value can be read under it.
  lg_level *tracer;
  // The user's line, for the nodes that are recorded now.
  lg_string *site;
  // Collects the nodes that are recorded now: see autodiff/checkpoint.c.
  struct lg_checkpoint *checkpoint;
  struct lg_profile *profile;
  lg_object *value_log;  // of ops/watch.c
  // Copies share these two. In a thread's defaults they are NULL, and the thread has a generator.
  lg_generator *generator;
  lg_object *released_ids;
};

// Set by lg_enter. NULL stands for the thread's defaults.
extern _Thread_local lg_context *lg_entered_context __attribute__((visibility("hidden")));

lg_context *lg_current_context(void);

// These two return the earlier setting.
static inline lg_context *lg_swap_context(lg_context *context) {
  lg_context *earlier = lg_entered_context;
  lg_entered_context = context;
  return earlier;
}
static inline bool lg_swap_recording(bool recording) {
  lg_context *context = lg_current_context();
  bool earlier = context->recording;
  context->recording = recording;
  return earlier;
}

// Pushes a zeroed level of `bytes` on `stack`, which is one of the context's. It ends when the
// context is freed. A `destroy` of the level's own must call lg_level_destroy.
lg_level *lg_begin_level(lg_context *context, lg_level **stack, const lg_level_kind *kind,
                         size_t bytes);
void lg_level_destroy(lg_object *level);
void lg_context_enter_level(lg_context *context, lg_level *level);
// False for the level of a tensor that has outlived its transform.
bool lg_check_level(const lg_level *level);

// An empty queue for lg_next_released_id.
lg_object *lg_id_queue_new(void);

// The keys of a seed's draws count up by 1, so that a loop can find its own from the first.
int64_t lg_random_key(uint64_t seed, uint64_t draw);
// Takes draws from the current context's generator, and gives the key of the first.
int64_t lg_take_draws(uint64_t count);
