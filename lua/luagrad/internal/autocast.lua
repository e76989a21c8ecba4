-- Autocast policies. An op states its own on the line after its definition:
--
--   ops.matmul = autocast.lower_precision(ops.matmul)
--
-- Under lg.autocast its tensor arguments are then cast before it runs; those inside an options
-- table are not. An op with no policy runs in its inputs' dtype, or follows the ops that it calls.
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local is_tensor = require("luagrad.internal.handle").is_tensor
local modes = require("luagrad.internal.modes")

local autocast = {}

--- float64 is used on purpose, so it is left alone. So is whatever the op itself must refuse.
---@param dtype luagrad.Dtype
---@param x any
---@param ... any
---@return any ...
local function cast(dtype, x, ...)
  if is_tensor(x) and x._pointer ~= nil and dtypes.traits[x.dtype].compute == "float32" then
    x = engine.cast(x, dtype)
  end
  if select("#", ...) == 0 then return x end
  return x, cast(dtype, ...)
end

-- Compiled for each op: define.op reads its parameters, and the JIT compiler wants it apart.
local WRAPPER = [[
local f, fixed, current, cast = ...
return function(%s)
  local dtype = current().autocast
  if dtype then return f(cast(fixed or dtype, %s)) end
  return f(%s)
end]]

---@generic F: function
---@param f F
---@param fixed? luagrad.Dtype The mode's unless given
---@return F
local function with_casts(f, fixed)
  local info, names = debug.getinfo(f, "u"), {}
  for i = 1, info.nparams do
    names[i] = "a" .. i
  end
  if info.isvararg then names[#names + 1] = "..." end
  local list = table.concat(names, ", ")
  local make = assert(loadstring(WRAPPER:format(list, list, list), errors.WRAPPER_SOURCE))
  return make(f, fixed, modes.current, cast)
end

--- For products: `f`, in the mode's dtype.
---@generic F: function
---@param f F
---@return F
function autocast.lower_precision(f) return with_casts(f) end

--- For losses, softmax and norms: `f`, in float32.
---@generic F: function
---@param f F
---@return F
function autocast.float32(f) return with_casts(f, "float32") end

--- For a float32 op whose kernel reads half types as they are, and so needs no cast.
---@return boolean
function autocast.is_on() return modes.current().autocast ~= nil end

return autocast
