-- Turns Lua values into the engine's arguments, and its results into handles.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local pairs = require("luagrad.internal.pairs")
local state = require("luagrad.internal.state")

local convert = { dtype_names = {} }
for name, code in pairs(check.DTYPES) do
  convert.dtype_names[code] = name
end

local Wholes, Numbers, Tensors =
  ffi.typeof("int64_t[?]"), ffi.typeof("double[?]"), ffi.typeof("lg_tensor *[?]")
-- Those that have been asked for, by name.
local devices = {}
convert.devices = devices

---@param name any
---@param what string
---@return integer
function convert.dtype(name, what)
  if check.COMPLEX[name] then state.has_complex = true end
  return check.DTYPES[check.dtype(name, what)]
end

--- Nil is the CPU.
---@param name any
---@param what string
---@return any
function convert.device(name, what)
  if type(name) == "nil" then name = "cpu" end
  if not devices[name] then
    local device = C.lg_find_device(check.string(name, what))
    if device == nil then errors.fail("%s", ffi.string(C.lg_error_message())) end
    devices[name] = device
  end
  return devices[name]
end

--- Takes a checked operand. A number goes into the pool, so call this after lg_enter.
---@param value any
---@return any
function convert.operand(value)
  if handle.is_tensor(value) then return value._pointer end
  if type(value) == "number" then return C.lg_number(value) end
  if type(value) == "boolean" then return C.lg_boolean(value) end
  if not check.is_complex_number(value) then return C.lg_integer(value) end
  state.has_complex = true
  return C.lg_complex_number(value.re, value.im)
end

---@param list luagrad.Operand[]
---@return any
function convert.operands(list)
  local array = Tensors(#list)
  for i = 1, #list do
    array[i - 1] = convert.operand(list[i])
  end
  return array
end

---@param Array ffi.ctype*
---@param list number[]
---@return any array
---@return integer count
local function to_array(Array, list)
  local array = Array(#list)
  for i = 1, #list do
    array[i - 1] = list[i]
  end
  return array, #list
end

--- Nil is an empty list, and a number is a list of one.
---@param list any
---@param what string
---@return any array
---@return integer count
function convert.wholes(list, what)
  if type(list) == "nil" then return nil, 0 end
  if type(list) == "number" then return ffi.new("int64_t[1]", check.whole(list, what)), 1 end
  return to_array(Wholes, check.list(list, what, check.whole))
end

---@param list any
---@param what string
---@return any array
---@return integer count
function convert.numbers(list, what)
  check.list(list, what, check.number)
  return to_array(Numbers, list)
end

---@param count integer
---@param wanted integer
---@param what string
function convert.length(count, wanted, what)
  if count ~= wanted then errors.fail("%s must have %d entries, not %d", what, wanted, count) end
end

---@param count integer
---@return any
function convert.tensor_array(count) return Tensors(count) end

--- A handle for a tensor that is still in the pool.
---@param pointer any
---@return luagrad.Tensor?
function convert.handle(pointer)
  if pointer == nil then return nil end
  return handle.of(pointer)
end

---@param array any
---@param count integer
---@return luagrad.Tensor[]
function convert.handles(array, count)
  local list = {}
  for i = 1, count do
    list[i] = convert.handle(array[i - 1])
  end
  return list
end

return convert
