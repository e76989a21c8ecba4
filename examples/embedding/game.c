// A game loop that owns its data, and lets a Lua script learn to aim from it, a step each frame.
//   cc game.c $(pkg-config --cflags --libs luajit) -lm -o game && ./game aim.lua
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <math.h>
#include <stdio.h>

enum { CANNONS = 64, FRAMES = 600 };

static float angles[CANNONS], ranges[CANNONS];

// An error in the script, luagrad's included, ends the call and not the game.
static int call(lua_State *lua, int arguments) {
  if (lua_pcall(lua, arguments, 1, 0) == 0) return 1;
  fprintf(stderr, "game: %s\n", lua_tostring(lua, -1));
  return 0;
}

static void fire(int frame) {
  for (int i = 0; i < CANNONS; i++) {
    angles[i] = 0.6F * fmodf(0.618F * (float)(frame * CANNONS + i), 1);
    ranges[i] = sinf(2 * angles[i]);
  }
}

int main(int count, char **words) {
  lua_State *lua = luaL_newstate();
  luaL_openlibs(lua);
  if (luaL_loadfile(lua, count > 1 ? words[1] : "aim.lua") != 0) {
    fprintf(stderr, "game: %s\n", lua_tostring(lua, -1));
    return 1;
  }
  lua_pushlightuserdata(lua, angles);
  lua_pushlightuserdata(lua, ranges);
  lua_pushinteger(lua, CANNONS);
  int ok = call(lua, 3);  // leaves the function to call at each frame

  for (int frame = 1; ok && frame <= FRAMES; frame++) {
    fire(frame);
    lua_pushvalue(lua, -1);
    ok = call(lua, 0);
    if (ok && frame % 200 == 0) printf("frame %d: off by %.4f\n", frame, lua_tonumber(lua, -1));
    lua_pop(lua, 1);
  }
  lua_close(lua);
  return !ok;
}
