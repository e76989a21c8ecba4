// How each system's libraries of kernels are built, on that system or from another.
#pragma once

#include <stdbool.h>

typedef struct lg_system {
  const char *name;
  const char *macro;           // which its compilers define
  const char *cross_compiler;  // a format, for GNU's name of the processor
  const char *options, *gcc_options;
  const char *ending;
  // Programs are signed there, which changes the bytes of their libraries.
  bool signs_libraries;
} lg_system;

enum { LG_SYSTEM_COUNT = 3 };
extern const lg_system lg_systems[LG_SYSTEM_COUNT];

const lg_system *lg_own_system(void);
