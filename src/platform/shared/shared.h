// What the shared files and each system's own ask of one another.
#pragma once

#include <errno.h>
#include <string.h>

#include "core/error.h"
#include "platform/platform.h"

static inline bool lg_fail_with_errno(void) { return lg_fail("%s", strerror(errno)); }

// As snprintf. The text is empty if it does not fit.
lg_path lg_format_path(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Where the engine's library is.
const char *lg_own_folder(void);

// What lg_list_folder gives, as it grows.
typedef struct lg_listing {
  char *entries;
  size_t size, capacity;
} lg_listing;
bool lg_add_entry(lg_listing *listing, char kind, const char *name);
bool lg_add_entries(lg_listing *listing, const char *folder);

// How many saves of one file may be under way, and the name of the draft of each, from 1.
enum { LG_MAX_DRAFTS = 1000 };
lg_path lg_draft_name(const char *name, int number);

// Gives Ctrl-C and requests to end to `handler`, unless they are ignored, and gives them back.
void lg_catch_interrupts(void (*handler)(int number));
void lg_uncatch_interrupts(void);
