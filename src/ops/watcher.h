// The start of a checkpoint: all that code outside autodiff/ knows of one.
#pragma once

#include "ops/op.h"

typedef struct lg_watcher {
  lg_object object;
  // Is shown each call before it runs, whether or not it will be recorded.
  void (*see)(struct lg_watcher *watcher, const lg_call *call);
} lg_watcher;
