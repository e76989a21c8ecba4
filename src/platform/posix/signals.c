#include <signal.h>

#include "platform/posix/posix.h"

// mpirun passes Ctrl-C on as SIGTERM, and schedulers send that too.
static const int SIGNALS[] = {SIGINT, SIGTERM};
static struct sigaction displaced[LG_COUNT(SIGNALS)];

void lg_catch_interrupts(void (*handler)(int number)) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
  for (int i = 0; i < LG_COUNT(SIGNALS); i++) sigaction(SIGNALS[i], NULL, &displaced[i]);
  for (int i = 0; i < LG_COUNT(SIGNALS); i++)
    if (displaced[i].sa_handler != SIG_IGN) sigaction(SIGNALS[i], &action, NULL);
}

void lg_uncatch_interrupts(void) {
  for (int i = 0; i < LG_COUNT(SIGNALS); i++) sigaction(SIGNALS[i], &displaced[i], NULL);
}
