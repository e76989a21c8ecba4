-- Torch7's binary files. Each value starts with a tag. Tables, objects and functions also have a
-- number, which alone stands for them when they come again.
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local raw = require("luagrad.io.raw")

local t7 = {}

local NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN, PLAIN_FUNCTION, LAST_TAG = 0, 1, 2, 3, 4, 5, 6, 8
local MAX_DEPTH = 1000

---@class luagrad.Torch7Reader
---@field source luagrad.Source
---@field device? string
---@field seen table<integer, any>
---@field storages table<luagrad.Tensor, boolean>
local Reader = {}
Reader.__index = Reader

---@param what string
---@return string
function Reader:string(what) return self.source:string(self.source:number("int32", what), what) end

---@param dtype luagrad.Dtype
---@param depth integer
---@return luagrad.Tensor
function Reader:tensor(dtype, depth)
  local source, sizes, strides = self.source, {}, {}
  local ndim = source:number("int32", "a tensor")
  source:need(16 * ndim, "a tensor's shape")
  for _, list in ipairs({ sizes, strides }) do
    for i = 1, ndim do
      list[i] = source:number("int64", "a tensor")
    end
    raw.measure(source, sizes, dtype, "a tensor")
  end
  local offset, storage = source:number("int64", "a tensor") - 1, self:value(depth + 1)
  -- In Torch7, a tensor with no dimensions has no elements.
  if ndim == 0 then sizes = { 0 } end
  if raw.measure(source, sizes, dtype, "a tensor") == 0 then
    return engine.empty(sizes, dtype, self.device)
  end
  if not self.storages[storage] or storage.dtype ~= dtype then
    source:fail("it is damaged: a tensor of %s has no storage of that type", dtype)
  end
  local layout = { offset = offset, sizes = sizes, strides = strides }
  raw.check_layout(source, layout, dtype, storage:numel())
  return raw.view(storage, layout)
end

---@param into table
---@param depth integer
---@return table
function Reader:entries(into, depth)
  local count = self.source:number("int32", "a table")
  self.source:need(8 * count, "a table")
  for _ = 1, count do
    local key = self:value(depth + 1)
    if type(key) == "nil" or type(key) == "number" and key ~= key then
      self.source:fail("it is damaged: a table has the key %s", key)
    end
    into[key] = self:value(depth + 1)
  end
  return into
end

---@param number integer
---@param depth integer
---@return any
function Reader:object(number, depth)
  local source, class = self.source, self:string("a class name")
  if class:find("^V %d+$") then class = self:string("a class name") end
  local element, kind = class
    :gsub("^torch%.Cuda(%a%a%a%a%a%a%a?)$", "torch.Float%1")
    :gsub("^torch%.Cuda", "torch.")
    :match("^torch%.(%u%l+)(%u%l+)$")
  local dtype = dtypes.from_torch7[element]
  if dtype and kind == "Tensor" then return self:tensor(dtype, depth) end
  if dtype and kind == "Storage" then
    local sizes = { source:number("int64", "a storage") }
    local storage = raw.read(source, sizes, dtype, "a storage", { device = self.device })
    self.storages[storage] = true
    return storage
  end
  if source:number("int32", "an object") ~= TABLE then
    source:fail("the class %s has a format of its own", check.describe(class))
  end
  -- The object is the table of its fields, which may refer back to it.
  local fields_number = source:number("int32", "an object")
  local fields = self.seen[fields_number]
  self.seen[number] = type(fields) == "table" and fields or { __typename = class }
  if type(fields) == "table" then return fields end
  self.seen[fields_number] = self.seen[number]
  return self:entries(self.seen[number], depth)
end

--- A function stays as data: its bytecode is never loaded.
---@param into table
---@param depth integer
---@return table
function Reader:closure(into, depth)
  into.__typename, into.bytecode = "function", self:string("a function")
  into.upvalues = self:value(depth + 1)
  return into
end

---@param depth integer
---@param tag? integer If it has been read
---@return any
function Reader:value(depth, tag)
  local source = self.source
  tag = tag or source:number("int32", "a value")
  if tag == NIL then return nil end
  if tag == NUMBER then return source:number("float64", "a number") end
  if tag == STRING then return self:string("a string") end
  if tag == BOOLEAN then return source:number("int32", "a boolean") == 1 end
  if tag < 0 or tag > LAST_TAG then
    source:fail("it is damaged: byte %.0f starts no kind of value", source.position - 3)
  end
  if depth > MAX_DEPTH then source:fail("tables are nested more than %d deep", MAX_DEPTH) end
  if tag == PLAIN_FUNCTION then return self:closure({}, depth) end
  local number, seen = source:number("int32", "a value"), self.seen
  if type(seen[number]) ~= "nil" then return seen[number] end
  if tag == OBJECT then
    seen[number] = self:object(number, depth)
    return seen[number]
  end
  seen[number] = {}
  return (tag == TABLE and self.entries or self.closure)(self, seen[number], depth)
end

---@param source luagrad.Source
---@param device? string
---@return any
function t7.read(source, device)
  local start = source:at_most(4)
  if start:find("^%d\r?\n") then
    source:fail("it is in Torch7's ASCII format; only binary is read")
  end
  local tag = raw.unsigned(start)
  if #start < 4 or tag > LAST_TAG then
    source:refuse("a Torch7 file", start .. source:at_most(32))
  end
  local reader =
    setmetatable({ source = source, device = device, seen = {}, storages = {} }, Reader)
  local value = reader:value(1, tag)
  if source:left() > 0 then
    source:fail("%.0f bytes follow its value: it is damaged, or holds several", source:left())
  end
  return value
end

return t7
