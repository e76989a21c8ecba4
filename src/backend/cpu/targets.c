#include "backend/cpu/targets.h"

#include <stdio.h>
#include <string.h>

#include "binding.h"
#include "core/error.h"
#include "platform/platform.h"
#include "shipping.h"

// The floating-point options are the library's own, so that results agree bit for bit.
static const char OPTIONS[] =
    "-O2 -std=gnu11 -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math -w -pipe";

// A processor's first entry serves any of the engine's instruction sets that has none.
static const lg_instruction_set ISAS[] = {
    {"x86_64", "x86_64", "baseline", "", false},
    {"x86_64", "x86_64", "avx2", LG_AVX2_FLAGS, false},
    {"x86_64", "x86_64", "avx512", LG_AVX512_FLAGS, true},
    {"arm64", "aarch64", "neon", "", false},
};
static const lg_instruction_set UNKNOWN = {"", "", "", "", false};

#if defined(__x86_64__)
static const char OWN_PROCESSOR[] = "x86_64";
#elif defined(__aarch64__)
static const char OWN_PROCESSOR[] = "arm64";
#else
static const char OWN_PROCESSOR[] = "";
#endif

static lg_target target_of(const lg_system *system, const lg_instruction_set *isa) {
  lg_target target = {system, isa, ""};
  if (isa != &UNKNOWN)
    snprintf(target.name, sizeof target.name, "%s-%s-%s", isa->processor, system->name, isa->name);
  return target;
}

static bool target_at(int index, lg_target *target) {
  if (index < 0 || index >= LG_SYSTEM_COUNT * LG_COUNT(ISAS)) return false;
  *target = target_of(&lg_systems[index / LG_COUNT(ISAS)], &ISAS[index % LG_COUNT(ISAS)]);
  return true;
}

bool lg_find_target(const char *name, lg_target *target) {
  for (int i = 0; target_at(i, target); i++) {
    if (strcmp(target->name, name) == 0) return true;
  }
  return lg_fail("there is no target %s", name);
}

lg_target lg_own_target(void) {
  const lg_instruction_set *own = &UNKNOWN;
  for (const lg_instruction_set *isa = ISAS; isa < ISAS + LG_COUNT(ISAS); isa++) {
    if (strcmp(isa->processor, OWN_PROCESSOR) != 0) continue;
    if (own == &UNKNOWN || strcmp(isa->name, lg_cpu_isa()) == 0) own = isa;
  }
  return target_of(lg_own_system(), own);
}

bool lg_is_native(const lg_target *target) {
  return target->system == lg_own_system() && strcmp(target->isa->processor, OWN_PROCESSOR) == 0;
}

bool lg_lower_target(lg_target *target) {
  if (!target->isa->can_use_previous) return false;
  *target = target_of(target->system, target->isa - 1);
  return true;
}

static _Thread_local lg_target named;

const char *lg_target_name(int index) { return target_at(index, &named) ? named.name : NULL; }

const char *lg_own_target_name(void) {
  named = lg_own_target();
  return *named.name ? named.name : NULL;
}

lg_text lg_compiler_command(const lg_target *target, const char *compiler) {
  const lg_system *system = target->system;
  char cross[64];
  if (!*compiler && lg_is_native(target)) {
    compiler = lg_setting("CC") ? lg_setting("CC") : lg_usual_compiler();
  } else if (!*compiler) {
    snprintf(cross, sizeof cross, system->cross_compiler, target->isa->gnu_processor);
    compiler = cross;
  }
  bool is_clang = strstr(compiler, "clang") || strstr(compiler, "zig");
  lg_text command = {0};
  lg_print(&command, "%s %s %s %s %s", compiler, OPTIONS, system->options,
           is_clang ? "" : system->gcc_options, target->isa->options);
  return command;
}
