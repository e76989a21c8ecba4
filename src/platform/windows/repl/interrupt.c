// Ctrl-C for the REPL. The handler runs on a thread of its own, as that of luajit.exe does.
#include <signal.h>
#include <windows.h>

typedef int (*hook_setter)(void *state, void *hook, int mask, int count);
enum { COUNT_MASK = 8 };  // LUA_MASKCOUNT

static hook_setter set_hook;
static void *lua_state, *volatile armed_hook;

static void on_interrupt(int number) {
  signal(number, on_interrupt);
  void *hook = armed_hook;
  if (hook) set_hook(lua_state, hook, COUNT_MASK, 1);
}

void lg_repl_catch_interrupts(hook_setter setter, void *state) {
  HMODULE self;
  DWORD how = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  GetModuleHandleExW(how, (const void *)&set_hook, &self);
  set_hook = setter;
  lua_state = state;
  signal(SIGINT, on_interrupt);
}

// The hook that Ctrl-C sets, or NULL for none.
void lg_repl_arm(void *hook) { armed_hook = hook; }
