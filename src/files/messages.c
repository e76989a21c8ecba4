#include "files/messages.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "autodiff/tape.h"
#include "core/containers.h"
#include "core/tensor.h"
#include "platform/locks.h"
#include "platform/platform.h"

bool lg_message_write(lg_message *message, const char *bytes, size_t length) {
  free(message->bytes);
  message->bytes = lg_malloc(length);
  if (!message->bytes) return false;
  memcpy(message->bytes, bytes, length);
  message->length = length;
  return true;
}

bool lg_message_hold(lg_message *message, lg_tensor *x) {
  if (!lg_reserve(&message->tensors, &message->capacity, message->tensor_count + 1, sizeof(void *)))
    return false;
  message->tensors[message->tensor_count++] = lg_retain(x);
  return true;
}

void lg_message_clear(lg_message *message) {
  for (size_t i = 0; i < message->tensor_count; i++) lg_release(message->tensors[i]);
  free((void *)message->tensors);
  free(message->bytes);
  *message = (lg_message){0};
}

// ---- Shared memory

typedef struct shared_block {
  atomic_size_t shares;
  lg_device *device;
  void *data;
  size_t bytes;
} shared_block;

// The owner of a storage that borrows a block.
typedef struct share {
  lg_lua_ref ref;
  shared_block *block;
} share;

static void end_share(lg_object *object) {
  shared_block *block = ((share *)object)->block;
  if (--block->shares > 0) return;
  lg_deallocate(block->device, block->data, block->bytes);
  free(block);
}

static bool borrow_block(lg_storage *storage, shared_block *block) {
  share *made = lg_object_new(sizeof *made, end_share);
  if (!made) return false;
  made->block = block;
  block->shares++;
  storage->owner = &made->ref;
  storage->data = block->data;
  return storage->borrowed = true;
}

// The first call hands the storage's memory over to a block, which the storage then borrows.
static shared_block *block_of(const lg_tensor *x) {
  lg_storage *storage = x->storage;
  if (storage->owner && storage->owner->object.destroy == end_share)
    return ((share *)storage->owner)->block;
  if (storage->borrowed)
    return LG_FAIL_NULL("memory from from_pointer or from_dlpack may not last; share a clone");
  shared_block *block = lg_malloc(sizeof *block);
  if (block) *block = (shared_block){0, storage->device, storage->data, storage->bytes};
  // The loan never ends, so the tape goes on looking for writes by others.
  if (block && lg_note_lent(x) && borrow_block(storage, block)) return block;
  free(block);
  return NULL;
}

bool lg_message_share(lg_message *message, lg_tensor *x) {
  const lg_tensor *plain = lg_innermost(x);
  shared_block *block = block_of(plain);
  size_t mark = lg_pool_mark();
  lg_tensor *twin = block ? lg_blank_tensor() : NULL;
  if (twin) {
    twin->array = plain->array;
    twin->offset = plain->offset;
    twin->storage = lg_storage_new(block->device, block->bytes);
  }
  bool ok =
      twin && twin->storage && borrow_block(twin->storage, block) && lg_message_hold(message, twin);
  lg_pool_drain(mark);
  return ok;
}

// ---- Tickets

// A ticket is a slot's index and a random number, so one that is stale, or from another process,
// never finds some other message.
typedef struct slot {
  lg_ticket ticket;  // empty while the slot is free
  lg_message message;
  size_t next_free;
} slot;

static lg_mutex lock = LG_MUTEX_INIT;
static LG_ARRAY_OF(slot) slots;
static size_t first_free;

bool lg_deposit_message(lg_message *message, lg_ticket *ticket) {
  uint64_t nonce = lg_entropy();
  lg_lock(&lock);
  slot last = {.next_free = slots.count + 1};
  bool has_room = first_free < slots.count || LG_PUSH(slots, last);
  if (has_room) {
    slot *taken = &slots.at[first_free];
    snprintf(ticket->text, sizeof ticket->text, "luagrad-%" PRIu64 "-%016" PRIx64,
             (uint64_t)first_free, nonce);
    taken->ticket = *ticket;
    taken->message = *message;
    *message = (lg_message){0};
    first_free = taken->next_free;
  }
  lg_unlock(&lock);
  return has_room;
}

bool lg_collect_message(const char *ticket, lg_message *message) {
  const char *dash = strchr(ticket, '-');
  uint64_t index = dash ? strtoull(dash + 1, NULL, 10) : UINT64_MAX;
  lg_lock(&lock);
  bool is_found = index < slots.count && strcmp(slots.at[index].ticket.text, ticket) == 0;
  if (is_found) {
    *message = slots.at[index].message;
    slots.at[index] = (slot){.next_free = first_free};
    first_free = index;
  }
  lg_unlock(&lock);
  return is_found || lg_fail("this ticket has been used, or is not from lg.share in this process");
}
