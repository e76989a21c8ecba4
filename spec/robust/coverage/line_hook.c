// require("line_hook") notes each line of the Lua package that runs, in the file $LUAGRAD_LINES.
#include <fcntl.h>
#include <lua.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int file = -1;

static void on_line(lua_State *state, lua_Debug *frame) {
  // A line that falls on another's place is only noted again.
  static _Thread_local uintptr_t seen[1 << 16];
  lua_getinfo(state, "S", frame);
  uintptr_t key = (uintptr_t)frame->source << 16 | (uintptr_t)frame->currentline;
  uintptr_t *place = &seen[key * 0x9e3779b97f4a7c15U >> 48];
  if (*place == key) return;
  *place = key;
  const char *path = strstr(frame->source, "lua/luagrad/");
  if (path && frame->source[0] == '@') dprintf(file, "%s:%d\n", path, frame->currentline);
}

int luaopen_line_hook(lua_State *state) {
  const char *path = getenv("LUAGRAD_LINES");
  file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
  // Compiled code calls no hook. Lines are compiled only once they have run, so little is missed.
  lua_sethook(state, on_line, LUA_MASKLINE, 0);
  return 0;
}
