-- Checks of users' arguments. Each takes the value and its name, and returns the value or raises.
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local hints = require("luagrad.internal.hints")
local is_tensor = require("luagrad.internal.handle").is_tensor
local next = require("luagrad.internal.next")
local pairs = require("luagrad.internal.pairs")

local check = {}

local NO_OPTIONS = setmetatable({}, { __newindex = function() error("options are read-only") end })

-- INEXACT has the floats and the complex dtypes, which are those with derivatives.
check.DTYPES, check.FLOATS, check.COMPLEX, check.INEXACT = {}, {}, {}, {}
for _, dtype in ipairs(dtypes.list) do
  check.DTYPES[dtype.name], check.FLOATS[dtype.name] = dtype.code, dtype.category == "float" or nil
  check.COMPLEX[dtype.name] = dtype.category == "complex" or nil
  check.INEXACT[dtype.name] = check.FLOATS[dtype.name] or check.COMPLEX[dtype.name]
end

local Complex64, Complex128 = ffi.typeof("complex float"), ffi.typeof("complex double")

--- Whether `value` is one of the FFI's complex numbers, such as `2i`.
---@param value any
---@return boolean
function check.is_complex_number(value)
  return ffi.istype(Complex128, value) or ffi.istype(Complex64, value)
end

--- Whether `value` is a complex number or a complex tensor.
---@param value any
---@return boolean
function check.is_complex(value)
  if not is_tensor(value) then return (check.is_complex_number(value)) end
  return value._pointer ~= nil and check.COMPLEX[value.dtype] == true
end

--- A few words for any value, to end a message.
---@param value any
---@return string
function check.describe(value)
  local kind = type(value)
  if kind == "string" then
    return ("%q"):format(#value > 40 and value:sub(1, 40) .. "..." or value)
  end
  if kind == "nil" or kind == "number" or kind == "boolean" then return tostring(value) end
  if check.is_complex_number(value) then return "the complex number " .. tostring(value) end
  return is_tensor(value) and "a tensor" or "a " .. kind
end

--- Raises "`name` must be `wanted`, not `value`".
---@param value any
---@param name string
---@param wanted string
function check.refuse(value, name, wanted)
  fail("%s must be %s, not %s", name, wanted, check.describe(value))
end
local refuse = check.refuse

---@param value any
---@param name string
---@param wanted string
local function refuse_tensor(value, name, wanted)
  if is_tensor(value) then
    fail("%s was dropped when its lg.scope ended; return it, or pass it to lg.keep", name)
  end
  local hint = type(value) == "nil" and " (is an argument missing, or a dot written for a colon?)"
    or ""
  fail("%s must be %s, not %s%s", name, wanted, check.describe(value), hint)
end

---@param value any
---@param name string
---@return luagrad.Tensor
function check.tensor(value, name)
  if not is_tensor(value) or value._pointer == nil then refuse_tensor(value, name, "a tensor") end
  return value
end

--- A tensor, or for nil the number that the engine takes in its place.
---@param value any
---@param name string
---@param default number
---@return luagrad.Operand
function check.optional_tensor(value, name, default)
  return type(value) == "nil" and default or check.tensor(value, name)
end

--- A tensor, a number, a boolean or one of the FFI's 64-bit integers or complex numbers.
---@param value any
---@param name string
---@return luagrad.Operand
function check.operand(value, name)
  if is_tensor(value) and value._pointer ~= nil then return value end
  local kind = type(value)
  if kind ~= "number" and kind ~= "boolean" and not ffi.istype("int64_t", value) then
    if not check.is_complex_number(value) then
      refuse_tensor(value, name, "a tensor or a number")
    end
  end
  return value
end

--- With a bound, NaN is refused too.
---@param value any
---@param name string
---@param least? number
---@param most? number
---@return number
function check.number(value, name, least, most)
  if type(value) ~= "number" then refuse(value, name, "a number") end
  if least and (value < least or value ~= value) then refuse(value, name, "at least " .. least) end
  if most and (value > most or value ~= value) then refuse(value, name, "at most " .. most) end
  return value
end

---@param value any
---@param name string
---@return number
function check.not_negative(value, name) return check.number(value, name, 0) end

--- Neither negative nor infinite.
---@param value any
---@param name string
---@return number
function check.amount(value, name) return check.number(value, name, 0, 1e300) end

---@param value any
---@param name string
---@return number
function check.fraction(value, name) return check.number(value, name, 0, 1) end

---@param value any
---@param name string
---@param least? number
---@param most? number
---@return integer
function check.whole(value, name, least, most)
  if type(value) ~= "number" or value ~= math.floor(value) then
    refuse(value, name, "a whole number")
  end
  if value < -2 ^ 63 or value >= 2 ^ 63 then
    refuse(value, name, "a whole number that fits in 64 bits")
  end
  return check.number(value, name, least, most) --[[@as integer]]
end

--- A dimension of a tensor that has `ndim` of them, made positive. One with none counts as having
--- one.
---@param value any
---@param ndim integer
---@param name? string
---@return integer
function check.dim(value, ndim, name)
  if check.whole(value, name or "dim") == 0 then
    fail("there is no dimension 0: counting starts at 1")
  end
  local count = math.max(ndim, 1)
  if math.abs(value) > count then
    fail("dimension %d is out of range for a tensor with %d dimensions", value, ndim)
  end
  return value < 0 and value + count + 1 or value
end

---@param value any
---@param name string
---@return boolean
function check.boolean(value, name)
  if type(value) ~= "boolean" then refuse(value, name, "true or false") end
  return value
end

--- A boolean, where nil is false.
---@param value any
---@param name string
---@return boolean
function check.flag(value, name) return type(value) ~= "nil" and check.boolean(value, name) end

--- A string that C can read whole.
---@param value any
---@param name string
---@return string
function check.string(value, name)
  if type(value) ~= "string" then refuse(value, name, "a string") end
  if value:find("\0", 1, true) then refuse(value, name, "a string with no zero byte") end
  return value
end

---@param value any
---@param name string
---@return table
function check.table(value, name)
  if type(value) ~= "table" then refuse(value, name, "a table") end
  return value
end

--- A function, or a table that is called like one.
---@param value any
---@param name string
---@return function
function check.callable(value, name)
  local metatable = type(value) == "table" and getmetatable(value)
  local is_called = type(metatable) == "table" and rawget(metatable, "__call")
  if type(value) ~= "function" and not is_called then refuse(value, name, "a function") end
  return value
end

---@param set table<string, any>
---@return string
local function sorted_names(set)
  local names = {}
  for name in pairs(set) do
    names[#names + 1] = name
  end
  table.sort(names)
  return table.concat(names, ", ")
end

---@param value any
---@param name string
---@return luagrad.Dtype
function check.dtype(value, name)
  if not check.DTYPES[value] then refuse(value, name, "one of " .. sorted_names(check.DTYPES)) end
  return value
end

--- One of a list of strings.
---@param value any
---@param name string
---@param choices string[]
---@return string
function check.choice(value, name, choices)
  for i = 1, #choices do
    if rawequal(value, choices[i]) then return value end
  end
  return refuse(value, name, '"' .. table.concat(choices, '" or "') .. '"') --[[@as string]]
end

--- A table with the keys 1 to n and no others.
---@param value any
---@param name string
---@param check_item? fun(value: any, name: string): any
---@return any[]
function check.list(value, name, check_item)
  if type(value) ~= "table" then refuse(value, name, "a list") end
  local length, count = #value, 0
  for key, item in pairs(value) do
    if type(key) ~= "number" or key < 1 or key > length or key % 1 ~= 0 then
      fail("%s must be a list, but it has the key %s", name, check.describe(key))
    end
    if check_item then check_item(item, "each entry of " .. name) end
    count = count + 1
  end
  if count < length then fail("%s must be a list with no nil in it", name) end
  return value
end

--- Reads `({ 2, 3 }, last)` or `(2, 3, last)`, where `last` is an optional table.
---@param name string
---@param ... any
---@return integer[] sizes
---@return table? last
function check.sizes(name, ...)
  local sizes, last, extra = ...
  if type(sizes) == "number" then
    sizes, last, extra = { ... }, nil, nil
    local count = select("#", ...)
    if type(sizes[count]) == "table" then
      last, sizes[count] = sizes[count], nil
    end
  end
  if type(extra) ~= "nil" then fail("too many arguments after the %s", name) end
  return check.list(sizes, name, check.whole), last
end

--- Checks a table of options, which may be nil. `kinds` gives for each option a check, a list of
--- the strings that it may be, or true for anything. The result is for reading only.
---@param options any
---@param kinds table<string, (fun(value: any, name: string): any)|string[]|true>
---@return table
function check.options(options, kinds)
  if type(options) == "nil" then return NO_OPTIONS end
  if type(options) ~= "table" then refuse(options, "options", "a table") end
  for name, value in pairs(options) do
    local kind = kinds[name]
    if type(kind) == "function" then
      kind(value, name)
    elseif type(kind) == "table" then
      check.choice(value, name, kind)
    elseif not kind then
      local known = next(kinds) and "the options are " .. sorted_names(kinds) or "there are none"
      local message = ("unknown option %s; %s"):format(check.describe(name), known)
      fail("%s", hints.with_option(message, name, kinds))
    end
  end
  return options
end

--- Checks the options that follow an optional argument, and may have taken its place.
---@param argument any
---@param options any
---@param kinds table
---@return any argument
---@return table options
function check.before_options(argument, options, kinds)
  if type(argument) == "table" and type(options) == "nil" and #argument == 0 then
    return nil, check.options(argument, kinds)
  end
  return argument, check.options(options, kinds)
end

return check
