// Tensors and their storage.
#pragma once

#include "core/context.h"
#include "core/device.h"

typedef struct lg_storage {
  lg_object object;
  lg_device *device;
  char *data;  // NULL on "meta", and for a traced value
  size_t bytes;
  uint64_t version;  // the sequence number of the last write
  uint64_t exposed;  // the sequence number when its address was last handed out
  uint64_t stamp;    // the stamp of the tensor that it was made for
  uint64_t made;     // the sequence number when it was made
  // Writes by a library that it is lent to: see autodiff/saved.c
  uint64_t checksum, foreign_writes;
  int loans;
  bool was_saved;
  bool borrowed;
  bool is_mapped_range;  // a copy that stands for a view, so a write to it would be lost
  bool has_aliases;      // some tensor in it, such as a detached one, is not tied to its base
  lg_lua_ref *owner;
} lg_storage;

// With no data yet. The one reference is the caller's.
lg_storage *lg_storage_new(lg_device *device, size_t bytes);

// The start of a node on the tape: all that code outside autodiff/ knows of one.
typedef struct lg_history {
  lg_object object;
  const lg_level_kind *kind;
  lg_tensor *leaf;  // weak: the tensor whose gradient this node collects
} lg_history;

typedef struct lg_edge {
  lg_history *node;
  int output;
} lg_edge;

// One of three things. A plain tensor has storage. A wrapper has a level and an inner tensor of a
// lower level. A number has no device, and holds its value.
struct lg_tensor {
  lg_object object;
  union {
    lg_array array;
    struct {
      LG_ARRAY_FIELDS
    };
  };
  lg_storage *storage;
  int64_t offset;  // in real numbers, of which a complex element has two
  lg_level *level;
  lg_tensor *inner, *tangent;
  lg_edge edge;
  lg_tensor *grad;
  lg_lua_ref *hooks;  // held: those of a leaf, which outlast its node
  // See core/views.h. A base counts the writes that changed it, and a view those that it has seen.
  lg_tensor *base;  // held
  uint64_t generation;
  bool is_cut;        // a view that no_grad has parted from the history of its base
  bool owns_tangent;  // no other base has it, so a write may change it in place
  uint64_t traced;    // which value of which graph this is, if it was made under a tracer
  uint64_t stamp;     // a sequence number, if it was made under a checkpoint: see autodiff/op_log.c
  union {
    double real, parts[2];
    int64_t integer;
    bool boolean;
  } number;
  lg_dtype promotes_as;
};

static inline bool lg_is_number(const lg_operand *x) { return !x->device; }
double lg_number_value(const lg_operand *number);
// False for NULL, and with a message for a number.
bool lg_check_tensor(const lg_operand *x);

// These belong to the pool.
lg_tensor *lg_blank_tensor(void);
// The same elements at the same level, with no edge, gradient or base. It is not an op.
lg_tensor *lg_alias(const lg_tensor *x);
// The same, of `x` as it stands, and unknown to the tracer.
lg_tensor *lg_bare_alias(const lg_tensor *x);
// lg_alias, for a caller that may keep it and expect it to show later writes.
lg_tensor *lg_lasting_alias(const lg_tensor *x);

// Gives a blank tensor, whose shape and dense strides are set, storage of its own.
bool lg_give_storage(lg_tensor *x, bool with_data);
// Points `x` at `storage`, from its offset.
void lg_share_storage(lg_tensor *x, lg_storage *storage);
// Makes a blank tensor a wrapper. Its shape is the inner one's, without the first size under vmap.
void lg_wrap(lg_tensor *x, lg_level *level, lg_tensor *inner, lg_tensor *tangent);
void lg_drop_edge(lg_tensor *x);
// The plain tensor under all wrappers.
const lg_tensor *lg_innermost(const lg_tensor *x);
// The sum of the versions of the storage under `x`, tangents included.
uint64_t lg_version_of(const lg_tensor *x);
