-- A game as LÖVE runs it: the host finds Lua modules itself, and names the game's folder in UTF-8.
local ffi = require("ffi")
ffi.cdef([[
  int _wchdir(const wchar_t *);
  int MultiByteToWideChar(int, int, const char *, int, wchar_t *, int);
]])
local folder, wide = arg[1] .. "/José 游戏", ffi.new("wchar_t[1024]")
ffi.C.MultiByteToWideChar(65001, 0, folder, -1, wide, 1024)
assert(ffi.C._wchdir(wide) == 0)
package.path = "?.lua;?/init.lua"
package.cpath = folder .. "/?.dll"

local lg = require("luagrad")
local model, copy, x = lg.nn.Linear(3, 2), lg.nn.Linear(3, 2), lg.randn(4, 3)
lg.save(folder .. "/存档.safetensors", { model = model:state_dict(), level = 7 })
local saved = lg.load(folder .. "/存档.safetensors")
copy:load_state_dict(saved.model)
print(saved.level == 7 and copy(x):eq(model(x)):all():item() and "the same model" or "another")
