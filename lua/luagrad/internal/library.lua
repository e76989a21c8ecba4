-- System libraries that only some features need.
local C = require("luagrad.internal.native")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local system = require("luagrad.internal.system")

-- `loaded` is a field so that a function which is copied to a worker finds that worker's own.
local library = { loaded = {} }
local loaded = library.loaded

---@class luagrad.SystemLibrary
---@field name? string As the linker knows it, such as "z"
---@field other_name? string What other distributions call it
---@field versions? string[] Those to try, in order
---@field module? string The name of a Lua module, to load instead
---@field ["package"]? string Debian's run-time package. For a module, also the rock
---@field cdef? string

--- The names to load it by, in order.
---@param wanted luagrad.SystemLibrary
---@return string[]
function library.names(wanted)
  local names = { wanted.module }
  for _, name in ipairs({ wanted.name, wanted.other_name }) do
    for _, version in ipairs(wanted.versions or {}) do
      for choice = 0, math.huge do
        local file = C.lg_library_choice(name, version, choice)
        if file.text[0] == 0 then break end
        names[#names + 1] = ffi.string(file.text)
      end
    end
  end
  return names
end

--- The library's FFI namespace or module, and the name that it was found by.
---@param wanted luagrad.SystemLibrary
---@return table<string, any>?
---@return string?
function library.find(wanted)
  for _, name in ipairs(library.names(wanted)) do
    local found, namespace = pcall(wanted.module and system.require or system.load_library, name)
    if found then return namespace, name end
  end
end

---@param wanted luagrad.SystemLibrary
---@return string
function library.remedy(wanted)
  local rock = wanted.module and " or the rock of that name, and keep it on package.cpath" or ""
  return system.remedy(wanted.package, library.names(wanted)[1]) .. rock
end

--- Returns a function that gives what `find` does, loading the library at the first call.
---@param wanted luagrad.SystemLibrary
---@return fun(): table<string, any>, string
function library.lazy(wanted)
  local key = wanted.cdef or wanted
  return function()
    if not loaded[key] then
      local namespace, name = library.find(wanted)
      if not namespace then
        name = library.names(wanted)[1]
        fail("cannot load %s; %s", name, library.remedy(wanted))
      end
      ffi.cdef(wanted.cdef or "")
      loaded[key] = { namespace, name }
    end
    return loaded[key][1], loaded[key][2]
  end
end

return library
