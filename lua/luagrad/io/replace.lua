-- Writes a file so that it is always either the old one or the new one, whole.
local C = require("luagrad.io.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")

--- Takes the next bytes of a file: a string, or a pointer and a length.
---@alias luagrad.Sink fun(data: any, length?: integer)

---@param path string
---@param write fun(sink: luagrad.Sink, file: any) Also gets the lg_replacement itself
return function(path, write)
  local function must(succeeded)
    if not succeeded then fail("cannot write %s: %s", path, ffi.string(C.lg_error_message())) end
  end
  local file = C.lg_replacement_open(path)
  must(file ~= nil)
  local ok, problem = pcall(function()
    local function sink(data, length) must(C.lg_replacement_write(file, data, length or #data)) end
    write(sink, file)
    must(C.lg_replacement_commit(file))
  end)
  C.lg_replacement_close(file)
  if not ok then error(problem, 0) end
end
