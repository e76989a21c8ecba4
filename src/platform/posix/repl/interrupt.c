// Ctrl-C for the REPL. A signal handler cannot be written in Lua, and is no business of the engine.
#include <signal.h>
#include <stddef.h>

typedef int (*hook_setter)(void *state, void *hook, int mask, int count);
enum { COUNT_MASK = 8 };  // LUA_MASKCOUNT

static hook_setter set_hook;
static void *lua_state, *volatile armed_hook;

static void on_interrupt(int number) {
  (void)number;
  void *hook = armed_hook;
  if (!hook) return;
  set_hook(lua_state, hook, COUNT_MASK, 1);
  // Compiled code ignores hooks, but returns to the interpreter for LuaJIT's profiler.
  (void)raise(SIGPROF);
}

// Without SA_RESTART, so that Ctrl-C also ends a wait for input.
void lg_repl_catch_interrupts(hook_setter setter, void *state) {
  set_hook = setter;
  lua_state = state;
  (void)signal(SIGPROF, SIG_IGN);
  sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

// The hook that Ctrl-C sets, or NULL for none.
void lg_repl_arm(void *hook) { armed_hook = hook; }
