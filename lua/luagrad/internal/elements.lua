-- Moves elements between tensors and Lua.
local C = require("luagrad.internal.native")
local bit = require("bit")
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local is_tensor = require("luagrad.internal.handle").is_tensor
local shape = require("luagrad.internal.shape")

local elements = {}
local WORDS = ffi.typeof("int32_t *")

local MAX_ENTRIES, MAX_EXACT = 2 ^ 27, 2 ^ 53

-- RANGES has the least value of each integer dtype, and one past its greatest.
local RANGES, arrays = {}, {}
for _, dtype in ipairs(dtypes.list) do
  arrays[dtype.name] = ffi.typeof(dtype.ffi .. "[?]")
  if dtype.category == "integer" then
    local is_signed, limit = dtype.digits < 8 * dtype.size, 2 ^ dtype.digits
    RANGES[dtype.name] = { is_signed and -limit or 0, limit }
  end
end

---@param dtype luagrad.Dtype
---@param count integer
---@return any
local function new_array(dtype, count)
  if count * dtypes.traits[dtype].size >= 2 ^ 31 - 256 then
    fail("%.0f elements are too many to pass through Lua: the limit is 2 GiB", count)
  end
  return arrays[dtype](count)
end

--- Raises unless `value` is a number or a boolean that `dtype` can hold, fractions aside.
---@param value any
---@param dtype luagrad.Dtype
function elements.check_fits(value, dtype)
  local kind, range = type(value), RANGES[dtype]
  if kind == "boolean" then return end
  if kind == "cdata" and check.is_complex_number(value) then
    if not check.COMPLEX[dtype] then fail("%s does not fit in %s", value, dtype) end
    return
  end
  if kind ~= "number" and not ffi.istype("int64_t", value) then
    local hint = is_tensor(value) and "; lg.stack joins tensors, and item() reads one" or ""
    fail("an element must be a number or a boolean, not %s%s", check.describe(value), hint)
  end
  if not range or kind ~= "number" and dtype == "int64" then return end
  if value ~= value or value < range[1] or value >= range[2] then
    fail("%s does not fit in %s", value, dtype)
  end
end

--- Copies nested lists into `array` from `position`, and returns the next position.
---@param array any
---@param position integer
---@param list any
---@param sizes integer[]
---@param dim integer
---@param dtype luagrad.Dtype
---@return integer
local function fill(array, position, list, sizes, dim, dtype)
  if type(list) ~= "table" or #check.list(list, "values") ~= sizes[dim] then
    local found = type(list) == "table" and "a list of " .. #list or check.describe(list)
    fail("the lists are ragged: dimension %d has size %d, but there is %s", dim, sizes[dim], found)
  end
  for i = 1, sizes[dim] do
    local value = list[i]
    if dim < #sizes then
      position = fill(array, position, value, sizes, dim + 1, dtype)
    else
      if type(value) == "table" then
        fail("the lists are ragged: one goes deeper than the first")
      end
      elements.check_fits(value, dtype)
      array[position], position = value, position + 1
    end
  end
  return position
end

---@param values any
---@param depth integer
---@return boolean
local function holds_complex(values, depth)
  if depth == 0 or type(values) ~= "table" then return check.is_complex_number(values) end
  for i = 1, #values do
    if type(values[i]) ~= "number" and holds_complex(values[i], depth - 1) then return true end
  end
  return false
end

--- A tensor from a number, a boolean or nested lists of them.
---@param values any
---@param dtype? luagrad.Dtype
---@param device? string
---@return luagrad.Tensor
function elements.from_nested(values, dtype, device)
  local sizes, count, first = {}, 1, values
  while type(first) == "table" do
    if #sizes == C.LG_MAX_DIMS then
      fail("lists are nested more than %d deep, or one contains itself", C.LG_MAX_DIMS)
    end
    sizes[#sizes + 1], count, first = #first, count * #first, first[1]
  end
  dtype = dtype
    or type(first) == "boolean" and "bool"
    or count <= MAX_ENTRIES and holds_complex(values, #sizes) and "complex64"
    or "float32"
  local staged = dtypes.traits[dtype].is_encoded and "float64" or dtype
  local array = new_array(staged, count)
  if #sizes > 0 then
    fill(array, 0, values, sizes, 1, dtype)
  else
    elements.check_fits(values, dtype)
    array[0] = values
  end
  local x = engine.from_host(array, sizes, staged, device)
  return staged == dtype and x or engine.cast(x, dtype)
end

--- LuaJIT keeps its other values in the spare bits of NaNs, and trusts what the FFI loads. A NaN
--- with those bits set would be taken for nil or for a wild pointer.
---@param doubles any
---@param count integer
local function make_nans_plain(doubles, count)
  local words = ffi.cast(WORDS, doubles)
  for i = 0, count - 1 do
    local high = bit.band(words[2 * i + 1], 0x7fffffff)
    if high > 0x7ff00000 or high == 0x7ff00000 and words[2 * i] ~= 0 then doubles[i] = 0 / 0 end
  end
end

--- The elements in row-major order, in an FFI array that counts from 0.
---@param x luagrad.Tensor
---@param dtype? luagrad.Dtype Unless given, one whose elements come out as numbers or booleans
---@return any
function elements.read(x, dtype)
  dtype = dtype or engine.dtype_of(x) == "bool" and "bool" or "float64"
  local count = engine.numel(x)
  local array = new_array(dtype, count)
  engine.read(x, dtype, array)
  if dtype == "float64" then make_nans_plain(array, count) end
  if dtype == "complex128" then make_nans_plain(ffi.cast("double *", array), 2 * count) end
  return array
end

--- As `read`, for users: an int64 stays one where a Lua number would round it, and a complex number
--- stays one.
---@param x luagrad.Tensor
---@return any
function elements.read_exactly(x)
  local dtype = engine.dtype_of(x)
  if dtype ~= "int64" then return elements.read(x, check.COMPLEX[dtype] and "complex128" or nil) end
  local array, list = elements.read(x, "int64"), {}
  for i = 0, engine.numel(x) - 1 do
    local whole = array[i]
    list[i] = whole >= -MAX_EXACT and whole <= MAX_EXACT and tonumber(whole) or whole
  end
  return list
end

--- The elements as nested lists, or the bare value for shape {}.
---@param x luagrad.Tensor
---@return any
function elements.to_nested(x)
  local sizes, entries = check.tensor(x, "x").shape, 1
  for dim = 1, #sizes do
    entries = entries * sizes[dim]
    if entries > MAX_ENTRIES then
      fail("shape %s has too many entries for Lua's lists: the limit is 2^27", shape.format(sizes))
    end
  end
  local array, position = elements.read_exactly(x), -1
  local function build(dim)
    if dim > #sizes then
      position = position + 1
      return array[position]
    end
    local list = {}
    for i = 1, sizes[dim] do
      list[i] = build(dim + 1)
    end
    return list
  end
  return build(1)
end

return elements
