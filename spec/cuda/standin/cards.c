// The cards that the stand-in can describe, and its ledger of calls.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

// The first is so small that small tensors take the paths that large ones take on a real card.
// clang-format off
static const standin_card CARDS[] = {
    // name  capability  processors  L2     shared: a block's, a processor's  memory
    {"small",        90,   2,        192,   227, 228,  4 << 10},
    {"small-desktop", 89,  2,        192,    99, 100,  4 << 10},
    {"h100",         90, 132,   50 << 10,   227, 228, 79 << 10},
    {"rtx4090",      89, 128,   72 << 10,    99, 100, 23 << 10},
    {"rtx5090",     120, 170,   96 << 10,    99, 100, 31 << 10}};
// clang-format on

const standin_card *standin_this_card(void) {
  const char *name = getenv("STANDIN_CARD");
  for (size_t i = 0; i < sizeof CARDS / sizeof *CARDS; i++) {
    if (!name || strcmp(name, CARDS[i].name) == 0) return &CARDS[i];
  }
  standin_abort("there is no card \"%s\"", name);
}

static bool is_bookkeeping;
__attribute__((constructor)) static void read_mode(void) {
  is_bookkeeping = standin_setting("STANDIN_BOOKKEEPING", 0);
}

bool standin_is_bookkeeping(void) { return is_bookkeeping; }

static FILE *ledger;
static char *text;
static size_t length;

void standin_note(const char *call, const char *format, ...) {
  STANDIN_LOCKED;
  if (!ledger) return;
  va_list values;
  va_start(values, format);
  fprintf(ledger, "{ call = '%s', ", call);
  vfprintf(ledger, format, values);
  fputs(" }\n", ledger);
  va_end(values);
}

// For specs: the calls since the last reading, a line each. The first reading opens the ledger.
const char *standin_read_ledger(void) {
  STANDIN_LOCKED;
  static char *last;
  if (ledger) fclose(ledger);
  free(last);
  last = text;
  ledger = open_memstream(&text, &length);
  return last ? last : "";
}
