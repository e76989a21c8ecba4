#include <signal.h>
#include <stdatomic.h>

#include "platform/shared/shared.h"

static volatile sig_atomic_t pending;
static atomic_bool is_holding;

static void hold(int number) {
  if (pending == SIGINT && number == SIGINT) {
    pending = 0;
    lg_uncatch_interrupts();
    (void)raise(number);
  } else {
    pending = number;
  }
}

bool lg_hold_interrupts(void) {
  if (atomic_exchange(&is_holding, true)) return false;
  lg_catch_interrupts(hold);
  return true;
}

bool lg_has_interrupt(void) { return pending != 0; }

void lg_release_interrupts(void) {
  lg_uncatch_interrupts();
  int number = pending;
  pending = 0;
  is_holding = false;
  if (number) (void)raise(number);
}
