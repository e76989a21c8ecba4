-- The tensors in a model's file, and in the files of external data beside it.
local C = require("luagrad.io.native")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local proto = require("luagrad.onnx.proto")
local raw = require("luagrad.io.raw")
local shape = require("luagrad.internal.shape")
local types = require("luagrad.onnx.import.types")

-- A few bytes can ask for any amount of memory in these two ways.
local MAX_SPARSE_ELEMENTS, MAX_REREADS = 2 ^ 28, 4

---@class luagrad.onnx.Tensors
---@field source luagrad.Source The model's file
---@field taken table<string, integer> The bytes read from each external file
---@field sparse_elements integer
local Tensors = {}
Tensors.__index = Tensors

---@param source luagrad.Source
---@return luagrad.onnx.Tensors
function Tensors.new(source)
  return setmetatable({ source = source, taken = {}, sparse_elements = 0 }, Tensors)
end

--- The name of an element type that can be loaded.
---@param code any
---@param what string
---@return string
function Tensors:type_name(code, what)
  local name = proto.TYPE_NAMES[code]
  if name and types.carrier(name) then return name end
  return self.source:fail("%s has the type %s, which luagrad lacks", what, name or code or 0)
end

--- A tensor's bytes as a source.
---@param name string
---@param bytes luagrad.Tensor
---@return luagrad.Source
local function source_of(name, bytes)
  local source
  source = Source.new(
    name,
    raw.length(bytes),
    function(to, length)
      ffi.copy(to, ffi.cast("char *", raw.address(bytes)) + source.position, length)
    end
  )
  return source
end

---@param path string
---@return string
local function folder_of(path) return path:match("^.*[/\\]") or "./" end

--- The path with no links or dots in it, or "" if there is no such file.
---@param path string
---@return string
local function resolve(path) return ffi.string(C.lg_real_path(path).text) end

--- Where a file of external data is. Download caches link a model and its data to another folder,
--- so the folder that the model really lies in counts as its own too.
---@param location string
---@param what string
---@return string
function Tensors:locate(location, what)
  local model = self.source.name
  local path = folder_of(model) .. location
  if not location:find("^[/\\]") and not location:find("[%z:]") then
    local real = resolve(path)
    if real == "" then
      self.source:fail("%s is in %s, which is missing", what, check.describe(location))
    end
    for _, folder in ipairs({ resolve(folder_of(model)), resolve(folder_of(resolve(model))) }) do
      folder = folder:gsub("[/\\]$", "")
      if real:sub(1, #folder) == folder and real:find("^[/\\]", #folder + 1) then return path end
    end
  end
  return self.source:fail("%s is in %s, outside the model's folder", what, check.describe(location))
end

--- Calls `read` with a source that starts at the tensor's external data.
---@param message table
---@param length integer
---@param what string
---@param read fun(source: luagrad.Source): luagrad.Tensor
---@return luagrad.Tensor
function Tensors:read_external(message, length, what, read)
  local given = {}
  for _, entry in ipairs(message.external_data) do
    given[entry.key or ""] = entry.value
  end
  local offset = tonumber((given.offset or "0"):match("^%d+$") or "")
  if not (offset and given.location) or tonumber(given.length or length) ~= length then
    self.source:fail("it is damaged: the external data of %s has a bad place or length", what)
  end
  local path = self:locate(given.location, what)
  return (
    Source.with_file(path, function(file)
      file.name = ("%s: %s"):format(self.source.name, given.location)
      file:need(offset + length, what)
      local real = resolve(path)
      self.taken[real] = (self.taken[real] or 0) + length
      if self.taken[real] > MAX_REREADS * file.size then
        file:fail("its tensors overlap, to more than %d times its size", MAX_REREADS)
      end
      file:seek(offset --[[@as integer]])
      return read(file)
    end)
  )
end

-- The field that holds each type when there is no raw_data. Others are in int32_data.
-- stylua: ignore
local FIELDS = {
  float32 = "float_data", complex64 = "float_data", float64 = "double_data",
  complex128 = "double_data", int64 = "int64_data", uint32 = "uint64_data",
}
local WORDS = { [1] = "uint8", [2] = "int16", [4] = "int32", [8] = "int64" }

--- The bytes of the elements, as raw_data would hold them.
---@param message table
---@param name string
---@param length integer How many there should be
---@param size integer Of one entry
---@return luagrad.Tensor?
function Tensors:listed_bytes(message, name, length, size)
  local field = FIELDS[name] or "int32_data"
  local runs = message[field]
  local bytes = #runs == 1 and runs[1] or runs[1] and lg.cat(runs) or engine.empty({ 0 }, "uint8")
  if not field:find("int") then return bytes end
  return proto.decode_ints(source_of(self.source.name, bytes), length / size, WORDS[size])
end

--- The values in the bytes of a narrow type, which packs them from the low bits up.
---@param bytes luagrad.Tensor
---@param name string
---@param count integer
---@return luagrad.Tensor
local function widen(bytes, name, count)
  local narrow, rows = types.NARROW[name], {}
  for byte = 0, 255 do
    rows[byte + 1] = {}
    for shift = 0, 7, narrow.bits do
      table.insert(
        rows[byte + 1],
        types.decode(narrow, math.floor(byte / 2 ^ shift) % 2 ^ narrow.bits)
      )
    end
  end
  local values = lg.tensor(rows, { dtype = types.carrier(name) })
  return values:index_select(1, bytes:to("int16") + 1):flatten():narrow(1, 1, count)
end

--- The tensor in a TensorProto, and the name of its type.
---@param message table
---@param what string
---@return luagrad.Tensor
---@return string
function Tensors:read(message, what)
  local source, name = self.source, self:type_name(message.data_type, what)
  if message.tensor then return message.tensor, name end
  local narrow, sizes, dtype = types.NARROW[name], message.dims, name
  if message.segment or narrow and 8 % narrow.bits ~= 0 then
    source:fail(
      "%s is stored %s, which luagrad cannot read",
      what,
      narrow and "as " .. name or "in segments"
    )
  end
  local count = raw.measure(source, sizes, "uint8", what)
  if narrow then
    sizes, dtype = { math.ceil(count * narrow.bits / 8) }, "uint8"
  end
  local length = raw.measure(source, sizes, dtype, what)
  local x
  local function read(from) return raw.read(from, sizes, dtype, what, {}) end
  if message.data_location == 1 then
    x = self:read_external(message, length, what, read)
  else
    local bytes = message.raw_data
      or self:listed_bytes(message, name, length, dtypes.traits[dtype].size)
    if not bytes or raw.length(bytes) ~= length then
      return source:fail(
        "it is damaged: the data of %s does not fill its shape %s",
        what,
        shape.format(message.dims)
      ),
        name
    end
    x = read(source_of(source.name, bytes))
    handle.drop(bytes)
  end
  message.tensor = narrow and widen(x, name, count):reshape(message.dims) or x
  return message.tensor, name
end

--- The dense form of a SparseTensorProto, and the name of its type.
---@param message table
---@param what string
---@return luagrad.Tensor
---@return string
function Tensors:read_sparse(message, what)
  local source, sizes = self.source, message.dims
  local count = raw.measure(source, sizes, "uint8", what)
  self.sparse_elements = self.sparse_elements + count
  if self.sparse_elements > MAX_SPARSE_ELEMENTS then
    source:fail("its sparse tensors stand for over 2^28 elements, which is the limit")
  end
  local values, name = self:read(message.values or {}, what)
  local at = self:read(message.indices or {}, what)
  -- A position is one flat number, or a row of coordinates.
  local bounds = at.ndim == 1 and { count } or sizes
  at = at.ndim == 1 and at:unsqueeze(2) or at
  if
    values.ndim ~= 1
    or at.dtype ~= "int64"
    or not shape.equal(at.shape, { #values, #bounds })
    or at:lt(0):logical_or(at:ge(lg.tensor(bounds, { dtype = "int64" }))):any():item()
  then
    source:fail("it is damaged: the positions of %s do not fit it", what)
  end
  local flat = lg.zeros({ #values }, { dtype = "int64" })
  for i, size in ipairs(bounds) do
    flat = flat * size + at:select(2, i)
  end
  local dense = lg.zeros({ count }, { dtype = values.dtype }):scatter(1, flat + 1, values)
  return dense:reshape(sizes), name
end

return Tensors
