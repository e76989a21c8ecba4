// The kernels of collectives, for every device. They pack their tensors end to end in one buffer,
// so that many small ones make one message.
#include <stdio.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "backend/primitives.h"
#include "backend/world.h"
#include "core/error.h"

// A collective moves this many elements at a time, whatever the size of its tensors.
enum { WINDOW = 1 << 21 };

const char *lg_collective_name(lg_collective kind) {
  return (const char *[]){"barrier", "all_reduce", "broadcast", "all_gather"}[kind];
}

// Halves are summed in float32. MPI and NCCL lack some narrow integers, and may saturate others.
static lg_dtype summed_as(lg_dtype dtype) {
  if (lg_dtype_size(dtype) >= sizeof(int32_t)) return dtype;
  return lg_is_float(dtype) ? LG_FLOAT32 : LG_INT32;
}

static int64_t count_all(const lg_launch *launch) {
  int64_t count = 0;
  for (int i = 0; i < launch->input_count; i++) count += lg_array_size(launch->inputs[i]);
  return count;
}

static uint64_t mix(uint64_t hash, int64_t value) {
  hash = (hash ^ (uint64_t)value) * 0x9E3779B97F4A7C15U;
  return hash ^ hash >> 32;
}

static lg_intent intent_of(const lg_launch *launch, const char *name, uint64_t signature) {
  lg_intent intent = {mix(signature, launch->device->backend->kind), 0, ""};
  for (int i = 0; i < launch->input_count; i++) {
    const lg_array *x = launch->inputs[i];
    intent.signature = mix(mix(intent.signature, x->dtype), x->ndim);
    for (int d = 0; d < x->ndim; d++) intent.signature = mix(intent.signature, x->shape[d]);
  }
  const lg_array *first = launch->input_count ? launch->inputs[0] : NULL;
  snprintf(intent.text, sizeof intent.text, first ? "%.24s of %.8s %.32s%s on %.4s" : "%.24s", name,
           first ? lg_dtype_name(first->dtype) : "", first ? LG_SHAPE_TEXT(first) : "",
           launch->input_count > 1 ? " and more" : "", launch->device->name);
  return intent;
}

static lg_array vector_at(const lg_array *like, int64_t first, int64_t length) {
  char *data = like->data + first * (int64_t)lg_dtype_size(like->dtype);
  return (lg_array){data, like->device, like->dtype, 1, {length}, {1}};
}

typedef struct copying {
  const lg_launch *launch;
  const lg_exchange *exchange;
  int64_t start;  // of the exchange, among the tensors' elements
  int row;        // the rank's, in LG_ALL_GATHER
  const lg_formula *divide;
} copying;

static bool copy_out(const copying *c, const lg_array *to, const lg_array *from) {
  if (!c->divide) return lg_copy_array(to, from);
  double ranks = lg_this_world.size;
  const lg_array *operands[] = {from, &(lg_array){.data = (char *)&ranks, .dtype = LG_FLOAT64}};
  lg_map_params params = {c->divide, to->device, from->dtype, to->dtype};
  return lg_find_kernel(to->device, "map")(&(lg_launch){to->device, &params, operands, &to, 2, 1});
}

// From the inputs into the exchange, or from there to the outputs.
static bool copy(const copying *c, bool outwards) {
  const lg_exchange *exchange = c->exchange;
  lg_array block = {.data = exchange->data, .device = exchange->device, .dtype = exchange->dtype};
  int64_t end = c->start + exchange->count, place = 0;
  for (int i = 0; i < c->launch->input_count && place < end; i++) {
    int64_t size = lg_array_size(c->launch->inputs[i]), skipped = c->start - place;
    int64_t first = skipped > 0 ? skipped : 0, last = end - place < size ? end - place : size;
    place += size;
    if (first >= last) continue;
    lg_array packed = vector_at(&block, c->row * exchange->count + first - skipped, last - first);
    lg_array own = outwards ? vector_at(c->launch->outputs[i], c->row * size + first, last - first)
                            : vector_at(c->launch->inputs[i], first, last - first);
    if (!(outwards ? copy_out(c, &own, &packed) : lg_copy_array(&packed, &own))) return false;
  }
  return true;
}

static bool exchange_window(const lg_launch *launch, lg_exchange exchange, int64_t start) {
  int rank = lg_this_world.rank, rows = exchange.kind == LG_ALL_GATHER ? lg_this_world.size : 1;
  copying c = {launch, &exchange, start, rows > 1 ? rank : 0, NULL};
  bool sends = exchange.kind != LG_BROADCAST || exchange.root == rank;
  bool done =
      (!sends || copy(&c, false)) && lg_begin_exchange(&exchange) && lg_finish_exchange(&exchange);
  for (c.row = 0; done && c.row < rows; c.row++) done = copy(&c, true);
  return done;
}

bool lg_run_collective(const lg_launch *launch) {
  const lg_collective_params *params = launch->params;
  lg_exchange exchange = {.kind = params->kind, .root = params->root, .device = launch->device};
  exchange.intent = intent_of(launch, lg_collective_name(exchange.kind),
                              mix(mix(mix(0, params->signature), params->kind), params->root));
  exchange.intent.origin = params->origin;
  if (exchange.kind == LG_BARRIER) return exchange_window(launch, exchange, 0);

  exchange.dtype = launch->inputs[0]->dtype;
  if (exchange.kind == LG_ALL_REDUCE) exchange.dtype = summed_as(exchange.dtype);
  int rows = exchange.kind == LG_ALL_GATHER ? lg_this_world.size : 1;
  int64_t count = count_all(launch), window = (WINDOW + rows - 1) / rows;
  size_t bytes = (count < window ? count : window) * rows * lg_dtype_size(exchange.dtype);
  bool done = (exchange.data = lg_allocate(launch->device, bytes));
  for (int64_t start = 0; done && start < count; start += window) {
    exchange.count = count - start < window ? count - start : window;
    done = exchange_window(launch, exchange, start);
  }
  if (exchange.data) lg_deallocate(launch->device, exchange.data, bytes);
  lg_this_world.collectives_done += done;
  return done;
}

// ---- Averages that travel while other work runs

typedef struct bucket {
  struct bucket *next;
  int64_t id;
  lg_exchange exchange;
} bucket;

static bucket *travelling;

static bucket *take_bucket(int64_t id) {
  bucket **link = &travelling;
  while (*link && (*link)->id != id) link = &(*link)->next;
  bucket *found = *link;
  if (found) *link = found->next;
  return found;
}

static size_t bytes_of(const lg_exchange *exchange) {
  return exchange->count * lg_dtype_size(exchange->dtype);
}

static void free_bucket(bucket *b) {
  if (b->exchange.data) lg_deallocate(b->exchange.device, b->exchange.data, bytes_of(&b->exchange));
  free(b);
}

bool lg_run_begin_average(const lg_launch *launch) {
  const lg_average_params *params = launch->params;
  bucket *b = take_bucket(params->bucket);
  // An error interrupted the previous average before it was finished.
  if (b) {
    lg_finish_exchange(&b->exchange);
    free_bucket(b);
  }
  if (!(b = lg_malloc(sizeof *b))) return false;
  *b = (bucket){travelling,
                params->bucket,
                {.intent = intent_of(launch, "the gradients' average", mix(1, params->signature)),
                 .kind = LG_ALL_REDUCE,
                 .device = launch->device,
                 .dtype = summed_as(launch->inputs[0]->dtype),
                 .count = count_all(launch)}};
  b->exchange.data = lg_allocate(launch->device, bytes_of(&b->exchange));
  if (b->exchange.data && copy(&(copying){launch, &b->exchange, 0, 0, NULL}, false) &&
      lg_begin_exchange(&b->exchange)) {
    travelling = b;
    return true;
  }
  free_bucket(b);
  return false;
}

bool lg_run_finish_average(const lg_launch *launch) {
  const lg_average_params *params = launch->params;
  bucket *b = take_bucket(params->bucket);
  if (!b) return lg_fail("this bucket has not been sent");
  bool done = lg_finish_exchange(&b->exchange) &&
              ((b->exchange.count == count_all(launch) && b->exchange.device == launch->device) ||
               lg_fail("this bucket was sent with other tensors")) &&
              copy(&(copying){launch, &b->exchange, 0, 0, params->divide}, true);
  free_bucket(b);
  return done;
}
