-- Known values: those that follow from the model's constants and the inputs' shapes alone. They are
-- ordinary CPU tensors, made outside any trace or transform, so they can be read while compiling.
local is_tensor = require("luagrad.internal.handle").is_tensor
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local scope = require("luagrad.internal.scope")
local state = require("luagrad.internal.state")
local types = require("luagrad.onnx.import.types")

local known = {}

-- For each known tensor, its other forms: a Lua list, and copies on devices.
local forms = setmetatable({}, { __mode = "k" })

local function as_it_is() end

--- Calls `f(...)` under no mode at all.
---@param f function
---@param ... any
---@return any ...
function known.outside(f, ...) return modes.run_under(state.defaults, as_it_is, f, ...) end

--- Marks a tensor, or a list of them, as known. Nothing may write to it afterwards.
---@generic T
---@param value T
---@return T
function known.mark(value)
  for _, x in ipairs(is_tensor(value) and { value } or value or {}) do
    forms[x] = forms[x] or {}
    scope.keep(x)
  end
  return value
end

---@param value number|boolean
---@param dtype luagrad.Dtype
---@return luagrad.Tensor
function known.scalar(value, dtype)
  return known.mark(known.outside(lg.tensor, value, { dtype = dtype }))
end

--- Whether a tensor, or all of a list, is known. So is a number, or nothing.
---@param value any
---@return boolean
function known.is(value)
  if type(value) ~= "table" then return not is_tensor(value) or forms[value] ~= nil end
  for _, x in ipairs(value) do
    if not forms[x] then return false end
  end
  return true
end

---@param x luagrad.Tensor
---@return number[]
local function read(x)
  local list = x:detach():flatten():totable()
  for i, value in ipairs(list) do
    list[i] = value == true and 1 or tonumber(value) or 0
  end
  return list
end

--- The elements of any tensor as a list of Lua numbers, which must not be changed.
---@param x luagrad.Tensor
---@return number[]
function known.list(x)
  local form = forms[x]
  if not form then return read(x) end
  form.list = form.list or known.outside(read, x)
  return form.list
end

--- A mask's -3.4e38 must stay finite in a half type, or 0 times it would be NaN.
---@param x luagrad.Tensor
---@param dtype luagrad.Dtype
---@param device string
---@return luagrad.Tensor
local function convert(x, dtype, device)
  if dtype ~= x.dtype and dtype ~= "float64" then
    x = lg.where(x:isinf(), x, x:clamp(types.range(dtype)))
  end
  return scope.keep(x:to(dtype):to(device))
end

--- A known tensor in this dtype and on this device. The copy is made once.
---@param x luagrad.Tensor
---@param dtype luagrad.Dtype
---@param device string
---@return luagrad.Tensor
function known.copy(x, dtype, device)
  if dtype == x.dtype and device == "cpu" then return x end
  local form, key = forms[x], dtype .. device
  form[key] = form[key] or known.outside(convert, x, dtype, device)
  return form[key]
end

return known
