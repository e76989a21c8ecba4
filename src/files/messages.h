// What passes between Lua states: some bytes, and the tensors that they refer to.
#pragma once

#include "luagrad.h"

// Starts as {0}.
typedef struct lg_message {
  int64_t task;
  char *bytes;
  lg_tensor **tensors;
  size_t length, tensor_count, capacity;
  bool is_posted;
} lg_message;

bool lg_message_write(lg_message *message, const char *bytes, size_t length);
// Counts of references are not atomic, so a message must be the only holder of its tensors and of
// their storage by the time that another thread takes them.
bool lg_message_hold(lg_message *message, lg_tensor *x);
// Holds a new tensor over the memory of `x`, which stays in use here. Only the memory's own count
// is common to the two, and it is atomic.
bool lg_message_share(lg_message *message, lg_tensor *x);
void lg_message_clear(lg_message *message);

// Names a message that any thread of this process may collect, once.
typedef struct lg_ticket {
  char text[48];
} lg_ticket;

// These move the contents out of `message`, and into it.
bool lg_deposit_message(lg_message *message, lg_ticket *ticket);
bool lg_collect_message(const char *ticket, lg_message *message);
