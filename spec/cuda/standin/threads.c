// Runs a block's threads as fibers. Each warp goes as far as it can before the next one starts, and
// each lane likewise, so that a missing barrier shows in one order or the other.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "standin.h"

standin_dim threadIdx, blockIdx, blockDim, gridDim;
char *lg_dynamic_shared;

enum { WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 512 << 10, SAVED_REGISTERS = 6 };

enum { MAX_COPIES = 64 };

typedef struct fiber {
  enum { READY, AT_WARP, AT_BLOCK, DONE } state;
  void *stack;
  standin_dim index;
  unsigned mask;
  uint64_t value;
  int copy_count;
  struct copy {
    void *to;
    const void *from;
    size_t bytes;
  } * copies;
} fiber;

static struct {
  const standin_entry *entry;
  const void *args;
  bool backwards;
  fiber fibers[MAX_THREADS], *running;
  void *scheduler;
  uint64_t brought[MAX_THREADS];
  int flags;
} block;

// swapcontext makes a system call, which is 27 times as slow.
void standin_switch(void **from, void *to);
__asm__(
    ".text\n.globl standin_switch\n.hidden standin_switch\nstandin_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax\n");

static void pause_as(int state) {
  block.running->state = state;
  standin_switch(&block.running->stack, block.scheduler);
}

// A fiber outlives its thread, and runs the same one of the next block.
static void fiber_main(void) {
  for (;;) {
    block.entry->run(block.args);
    if (block.running->copy_count) standin_abort("a thread ended with copies under way");
    pause_as(DONE);
  }
}

const uint64_t *standin_meet_warp(unsigned mask, uint64_t value) {
  ptrdiff_t thread = block.running - block.fibers;
  if (!(mask >> thread % WARP & 1)) standin_abort("a lane is not in its own mask");
  block.running->mask = mask;
  block.running->value = value;
  pause_as(AT_WARP);
  return block.brought + thread / WARP * WARP;
}

int standin_meet_block(int flag) {
  block.running->value = flag != 0;
  pause_as(AT_BLOCK);
  return block.flags;
}

void standin_copy_later(void *to, const void *from, size_t bytes) {
  fiber *f = block.running;
  if (((uintptr_t)to | (uintptr_t)from) % bytes) standin_abort("a copy is misaligned");
  if (!f->copies) f->copies = malloc(MAX_COPIES * sizeof *f->copies);
  if (f->copy_count == MAX_COPIES) standin_abort("a thread has too many copies under way");
  f->copies[f->copy_count++] = (struct copy){memset(to, 0xff, bytes), from, bytes};
}

void standin_await_copies(void) {
  while (block.running->copy_count > 0) {
    struct copy *c = &block.running->copies[--block.running->copy_count];
    c->from ? memcpy(c->to, c->from, c->bytes) : memset(c->to, 0, c->bytes);
  }
}

// Lets the lanes go on whose whole mask has arrived or left. False if none was waiting.
static bool release_lanes(int first, int count) {
  fiber *lanes = block.fibers + first;
  unsigned waiting = 0, elsewhere = 0;
  for (int i = 0; i < count; i++) {
    waiting |= (unsigned)(lanes[i].state == AT_WARP) << i;
    elsewhere |= (unsigned)(lanes[i].state == AT_BLOCK) << i;
  }
  if (!waiting) return false;
  for (int i = 0; i < WARP; i++) {
    bool waits = waiting >> i & 1;
    if (waits && lanes[i].mask & elsewhere) standin_abort("a warp waits for a lane at a barrier");
    block.brought[first + i] = waits ? lanes[i].value : ~(uint64_t)0;
    if (waits) lanes[i].state = READY;
  }
  return true;
}

static uint64_t in_order(uint64_t i, uint64_t count) { return block.backwards ? count - 1 - i : i; }

static void run_warp(int first, int count) {
  do {
    for (int i = 0; i < count; i++) {
      block.running = &block.fibers[first + in_order(i, count)];
      if (block.running->state != READY) continue;
      threadIdx = block.running->index;
      standin_switch(&block.scheduler, block.running->stack);
    }
  } while (release_lanes(first, count));
}

static void run_block(int threads) {
  int warps = (threads + WARP - 1) / WARP;
  for (int i = 0; i < threads; i++) block.fibers[i].state = READY;
  for (bool waiting = true; waiting;) {
    for (int i = 0; i < warps; i++) {
      int first = (int)in_order(i, warps) * WARP;
      run_warp(first, threads - first < WARP ? threads - first : WARP);
    }
    waiting = false;
    block.flags = 0;
    for (int i = 0; i < threads; i++) {
      if (block.fibers[i].state == DONE) continue;
      waiting = true;
      block.flags += (int)block.fibers[i].value;
      block.fibers[i].state = READY;
    }
  }
}

static standin_dim unflatten(uint64_t i, standin_dim size) {
  return (standin_dim){i % size.x, i / size.x % size.y, i / size.x / size.y};
}

static void make_stack(fiber *f) {
  char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED) standin_abort("no room for a thread's stack");
  // Staggered, to keep the tops of the stacks out of each other's cache sets.
  void **top = (void **)(stack + STACK_BYTES - (f - block.fibers) * 192) - 2;
  *top = (void *)fiber_main;
  f->stack = top - SAVED_REGISTERS;
}

void standin_run_grid(const standin_entry *entry, const void *args, standin_dim grid,
                      standin_dim size, size_t shared) {
  int threads = (int)(size.x * size.y * size.z);
  block.entry = entry;
  block.args = args;
  block.backwards = standin_setting("STANDIN_BACKWARDS", 0);
  gridDim = grid;
  blockDim = size;
  for (int i = 0; i < threads; i++) {
    if (!block.fibers[i].stack) make_stack(&block.fibers[i]);
    block.fibers[i].index = unflatten(i, size);
  }
  lg_dynamic_shared = shared ? malloc(shared) : NULL;
  uint64_t blocks = (uint64_t)grid.x * grid.y * grid.z;
  for (uint64_t i = 0; i < blocks; i++) {
    blockIdx = unflatten(in_order(i, blocks), grid);
    if (shared) memset(lg_dynamic_shared, 0xff, shared);
    run_block(threads);
  }
  free(lg_dynamic_shared);
}
