// The machines that generated code can be built for: an instruction set on a system.
#pragma once

#include "backend/codegen.h"
#include "platform/systems.h"

typedef struct lg_instruction_set {
  const char *processor, *gnu_processor;
  const char *name, *options;
  // Whether the one before it in the table rounds every elementwise result in the same way.
  bool can_use_previous;
} lg_instruction_set;

typedef struct lg_target {
  const lg_system *system;
  const lg_instruction_set *isa;
  char name[40];
} lg_target;

bool lg_find_target(const char *name, lg_target *target);
// On a processor that has no target, `isa` has empty fields and `name` is empty.
lg_target lg_own_target(void);
// Whether it has this machine's system and processor.
bool lg_is_native(const lg_target *target);
// Changes `target` to another whose kernels give its results, if there is one.
bool lg_lower_target(lg_target *target);

// The compiler and its options. An empty `compiler` is $CC for a native target,
// and otherwise the usual cross compiler.
lg_text lg_compiler_command(const lg_target *target, const char *compiler);
