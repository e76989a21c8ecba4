#include <signal.h>
#include <stdatomic.h>

#include "platform/posix/posix.h"

// mpirun passes Ctrl-C on as SIGTERM, and schedulers send that too.
static const int SIGNALS[] = {SIGINT, SIGTERM};
enum { COUNT = sizeof SIGNALS / sizeof *SIGNALS };

static struct sigaction displaced[COUNT];
static volatile sig_atomic_t pending;
static atomic_bool is_holding;

static void restore_handlers(void) {
  for (int i = 0; i < COUNT; i++) sigaction(SIGNALS[i], &displaced[i], NULL);
}

static void hold(int number) {
  if (pending == SIGINT && number == SIGINT) {
    pending = 0;
    restore_handlers();
    (void)raise(number);
  } else {
    pending = number;
  }
}

bool lg_hold_interrupts(void) {
  if (atomic_exchange(&is_holding, true)) return false;
  for (int i = 0; i < COUNT; i++) sigaction(SIGNALS[i], NULL, &displaced[i]);
  for (int i = 0; i < COUNT; i++) {
    if (displaced[i].sa_handler == SIG_IGN) continue;
    sigaction(SIGNALS[i], &(struct sigaction){.sa_handler = hold, .sa_flags = SA_RESTART}, NULL);
  }
  return true;
}

bool lg_has_interrupt(void) { return pending != 0; }

void lg_release_interrupts(void) {
  restore_handlers();
  int number = pending;
  pending = 0;
  is_holding = false;
  if (number) (void)raise(number);
}
