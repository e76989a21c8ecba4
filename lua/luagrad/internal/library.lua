-- System libraries that only some features need.
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")

local library = {}
local loaded = {}

---@class luagrad.SystemLibrary
---@field files string[] The names to try, in order
---@field ["package"] string Debian's
---@field cdef string
---@field global? boolean

--- Returns a function that gives the library's FFI namespace, loading it at the first call.
---@param wanted luagrad.SystemLibrary
---@return fun(): table<string, any>
function library.lazy(wanted)
  return function()
    if loaded[wanted.cdef] then return loaded[wanted.cdef] end
    for _, file in ipairs(wanted.files) do
      local found, namespace = pcall(ffi.load, file, wanted.global)
      if found then
        ffi.cdef(wanted.cdef)
        loaded[wanted.cdef] = namespace
        return namespace
      end
    end
    return fail(
      "cannot load %s; on Debian or Ubuntu, install the package %s",
      wanted.files[1],
      wanted.package
    ) --[[@as table]]
  end
end

return library
