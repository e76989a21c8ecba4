-- ONNX's messages in protobuf's wire format, and its codes for dtypes and attributes.
--
-- A message is a table of the fields in schema.lua. A repeated field is a list, and reads as an
-- empty one when it is absent. An `int` is a number, or an int64_t from 2^53 up. `bytes` are read
-- into a uint8 tensor, and written from a string or from any tensor, so weights are never strings.
local bit = require("bit")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")

local proto = {}

-- Protobuf's own limits.
proto.MAX_BYTES = 2 ^ 31 - 1
local MAX_DEPTH = 100
-- Two bytes of a file can cost a table, so the values outside tensors are counted.
local MAX_VALUES = 2 ^ 23

--- The name of each TensorProto.DataType, by its code. Those that luagrad has are its dtypes.
-- stylua: ignore
proto.TYPE_NAMES = {
  "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16",
  "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn",
  "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0",
  "uint2", "int2", "float6e2m3", "float6e3m2",
}

---@type table<luagrad.Dtype, integer> The code of each dtype that both sides have
proto.code_of = {}
---@type table<integer, luagrad.Dtype>
proto.dtype_of = {}
for code, name in ipairs(proto.TYPE_NAMES) do
  if dtypes.traits[name] then
    proto.code_of[name], proto.dtype_of[code] = code, name
  end
end

--- The AttributeProto.AttributeType that goes with each of an attribute's fields.
-- stylua: ignore
proto.ATTRIBUTE_TYPES = {
  f = 1, i = 2, s = 3, t = 4, g = 5, floats = 6, ints = 7, strings = 8, sparse_tensor = 11, tp = 13,
}

local VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
local WIRE_TYPES = { int = VARINT, float = FIXED32 }
local EMPTY = setmetatable({}, { __newindex = function() error("an absent list is read-only") end })

---@type table<string, { fields: table[], numbered: table<integer, table>, meta: table }>
local messages = {}
for message, text in pairs(require("luagrad.onnx.schema")) do
  local fields, numbered, absent = {}, {}, {}
  for number, name, kind, brackets in text:gmatch("(%d+) ([%w_]+) (%w+)([%[%]]*)") do
    local field = { name = name, kind = kind, is_list = brackets ~= "", number = tonumber(number) }
    field.wire, absent[name] = WIRE_TYPES[kind] or DELIMITED, field.is_list and EMPTY or nil
    fields[#fields + 1], numbered[field.number] = field, field
  end
  messages[message] = { fields = fields, numbered = numbered, meta = { __index = absent } }
end

---@type any
local word = ffi.new("union { float value; int32_t bits; char bytes[4]; }")

local BUFFER_BYTES = 2 ^ 16
local ZERO = ffi.new("int64_t") --[[@as any]]

--- Reads a source through a buffer. `at` counts the bytes that have been taken.
---@class luagrad.onnx.Reader
---@field source luagrad.Source
---@field buffer any
---@field start integer Where the buffer starts in the source
---@field at integer
---@field values integer
local Reader = {}
Reader.__index = Reader

---@param length number
---@param limit integer Where the message ends
function Reader:need(length, limit)
  if length >= 0 and self.at + length <= limit then return end
  local source = self.source
  if limit < source.size or length < 0 then
    source:fail("it is damaged: a field at byte %d overruns its message", self.at)
  end
  source:fail("it is cut short: %.0f bytes should follow byte %d of %d", length, self.at, limit)
end

function Reader:refill()
  self.start = self.source.position
  self.source:read(self.buffer, math.min(BUFFER_BYTES, self.source:left()), "a field")
end

--- Takes `length` bytes that `need` has allowed, and copies them unless `to` is nil.
---@param to any
---@param length integer
function Reader:read(to, length)
  while length > 0 do
    if self.at == self.source.position then self:refill() end
    local count = math.min(length, self.source.position - self.at)
    if to then
      ffi.copy(to, self.buffer + (self.at - self.start), count)
      to = ffi.cast("char *", to) + count
    end
    self.at, length = self.at + count, length - count
  end
end

---@param limit integer
---@return any
function Reader:int(limit)
  local value = ZERO
  for shift = 0, 63, 7 do
    self:need(1, limit)
    if self.at == self.source.position then self:refill() end
    local byte = self.buffer[self.at - self.start]
    self.at = self.at + 1
    if shift == 0 and byte < 128 then return byte end
    value = bit.bor(value, bit.lshift(bit.band(byte, 127) + ZERO, shift))
    if byte < 128 then return value > -2 ^ 53 and value < 2 ^ 53 and tonumber(value) or value end
  end
  return self.source:fail("it is damaged: a number at byte %d has no end", self.at)
end

---@param limit integer
---@return number
function Reader:float(limit)
  self:need(4, limit)
  self:read(word, 4)
  -- LuaJIT would take some NaNs for its own tagged values.
  return bit.band(word.bits, 0x7fffffff) > 0x7f800000 and 0 / 0 or word.value
end

--- How many bytes a value of this wire type takes, after reading its length if it has one.
---@param wire integer
---@param limit integer
---@return integer
function Reader:length(wire, limit)
  local length = wire == FIXED32 and 4 or wire == FIXED64 and 8 or nil ---@type number?
  if wire == DELIMITED then length = tonumber(self:int(limit)) end
  if not length then self.source:fail("it is damaged: byte %d starts no field", self.at - 1) end
  self:need(length --[[@as integer]], limit)
  return length --[[@as integer]]
end

---@param value any
---@return string
local function varint(value)
  if value >= 0 and value < 128 then
    return string.char(tonumber(value) --[[@as integer]])
  end
  local bytes, rest = {}, ffi.cast("int64_t", value) --[[@as any]]
  repeat
    local low = tonumber(bit.band(rest, 127))
    rest = bit.rshift(rest, 7)
    bytes[#bytes + 1] = rest == 0 and low or low + 128
  until rest == 0
  return string.char(unpack(bytes))
end

--- The bytes of a packed run of values, or of one value that stands alone.
---@param wire integer
---@param limit integer
---@return luagrad.Tensor
function Reader:bytes(wire, limit)
  local text = wire == VARINT and varint(self:int(limit))
  local length = text and #text or self:length(wire, limit)
  local x = engine.empty({ length }, "uint8")
  if text then
    ffi.copy(x:data(), text, length)
  else
    self:read(x:data(), length)
  end
  return x
end

---@param message table
---@param field table
---@param value any
function Reader:store(message, field, value)
  self.values = self.values + 1
  if self.values > MAX_VALUES then
    self.source:fail("it has over %d values outside its tensors, which is the limit", MAX_VALUES)
  end
  if field.is_list then
    local list = rawget(message, field.name) or {}
    list[#list + 1], value = value, list
  end
  message[field.name] = value
end

---@param message table
---@param field table
---@param wire integer
---@param limit integer
---@param depth integer
function Reader:field(message, field, wire, limit, depth)
  local kind = field.kind
  if kind == "bytes" and (field.is_list or wire == DELIMITED) then
    self:store(message, field, self:bytes(wire, limit))
  elseif wire ~= field.wire and not (field.is_list and wire == DELIMITED) then
    self.source:fail("it is damaged: the %s at byte %d has the wrong type", field.name, self.at)
  elseif wire ~= DELIMITED then
    self:store(message, field, self[kind](self, limit))
  else
    local length = self:length(wire, limit)
    local ending = self.at + length
    if kind == "string" then
      local text = ffi.new("char[?]", length)
      self:read(text, length)
      self:store(message, field, ffi.string(text, length))
    elseif messages[kind] then
      -- A message that is given twice is merged.
      local earlier = not field.is_list and message[field.name] or nil
      self:store(message, field, self:message(kind, ending, depth + 1, earlier))
    end
    while self.at < ending do
      self:store(message, field, self[kind](self, ending))
    end
  end
end

---@param name string
---@param limit integer
---@param depth integer
---@param message? table
---@return table
function Reader:message(name, limit, depth, message)
  if depth > MAX_DEPTH then self.source:fail("it nests over %d messages deep", MAX_DEPTH) end
  local numbered = messages[name].numbered
  message = message or setmetatable({}, messages[name].meta)
  while self.at < limit do
    local tag = tonumber(self:int(limit))
    if tag < 8 then self.source:fail("it is damaged: byte %d starts no field", self.at - 1) end
    local wire, field = tag % 8, numbered[math.floor(tag / 8)]
    if field then
      self:field(message, field, wire, limit, depth)
    elseif wire == VARINT then
      self:int(limit)
    else
      self:read(nil, self:length(wire, limit))
    end
  end
  return message
end

---@param source luagrad.Source
---@return luagrad.onnx.Reader
function Reader.new(source)
  local buffer = ffi.new("uint8_t[?]", math.min(BUFFER_BYTES, source.size))
  local self = setmetatable({ source = source, buffer = buffer, at = 0, values = 0 }, Reader)
  self:refill()
  return self
end

--- Reads all of a source as `count` packed ints, each cut down to an integer dtype.
---@param source luagrad.Source
---@param count integer
---@param dtype luagrad.Dtype
---@return luagrad.Tensor? Nothing if there are more or fewer
function proto.decode_ints(source, count, dtype)
  if count > source.size then return nil end
  local reader, x = Reader.new(source), engine.empty({ count }, dtype)
  local to = x:data()
  for i = 0, count - 1 do
    if reader.at == source.size then return nil end
    to[i] = reader:int(source.size) + ZERO
  end
  return reader.at == source.size and x or nil
end

--- Reads all of a source as one message.
---@param source luagrad.Source
---@param name string Such as "ModelProto"
---@param check_start? fun(start: string) Sees the first bytes before they are parsed
---@return table
function proto.decode(source, name, check_start)
  if source.size > proto.MAX_BYTES then source:fail("it is over protobuf's limit of 2 GiB") end
  local reader = Reader.new(source)
  if check_start then check_start(ffi.string(reader.buffer, math.min(source.size, 64))) end
  return reader:message(name, source.size, 1)
end

--- Appends a message's strings and tensors to `pieces`, and returns how many bytes they make.
---@param name string
---@param message table
---@param pieces (string|luagrad.Tensor)[]
---@return integer
local function append(name, message, pieces)
  local total = 0
  for _, field in ipairs(messages[name].fields) do
    local given, tag = message[field.name], varint(8 * field.number + field.wire)
    for _, value in ipairs(field.is_list and given or { given }) do
      local head, length = #pieces + 1, 0
      pieces[head] = tag
      if field.kind == "int" then
        pieces[head] = tag .. varint(value)
      elseif field.kind == "float" then
        word.value = value
        pieces[head] = tag .. ffi.string(word.bytes, 4)
      else
        if messages[field.kind] then
          length = append(field.kind, value, pieces)
        else
          pieces[head + 1], length = value, type(value) == "string" and #value or raw.length(value)
        end
        pieces[head] = tag .. varint(length)
      end
      total = total + #pieces[head] + length
    end
  end
  return total
end

--- A message's size in bytes, and a function that writes it. Check the size against `MAX_BYTES`.
---@param name string Such as "ModelProto"
---@param message table
---@return integer size
---@return fun(sink: luagrad.Sink) write
function proto.encode(name, message)
  local pieces = {}
  local size = append(name, message, pieces)
  return size,
    function(sink)
      for _, piece in ipairs(pieces) do
        if type(piece) == "string" then
          sink(piece)
        else
          raw.write(piece, sink)
        end
      end
    end
end

return proto
