-- The files of torch.save. A pickle gives the containers, and each tensor as a view of a storage.
-- The storages are members of a zip archive or, before PyTorch 1.6, follow the pickle.
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local float8 = require("luagrad.io.float8")
local pairs = require("luagrad.internal.pairs")
local pickle = require("luagrad.io.pickle")
local raw = require("luagrad.io.raw")
local scope = require("luagrad.internal.scope")
local Source = require("luagrad.io.source")
local stored = require("luagrad.internal.stored")
local zip = require("luagrad.io.zip")

local pytorch = {}

local MAX_PICKLE_MIB = 256
-- The older format starts with this number, pickled as text or as bytes.
local MAGIC_TEXT, MAGIC_BYTES = "L119547037146038801333356", "\108\252\156\70\249\32\106\168\80\25"

-- The dtype of each storage class, and of each of torch's dtypes, by the name in a pickle.
local STORAGES, DTYPES = { ["torch.storage.UntypedStorage"] = "uint8" }, {}
-- stylua: ignore
for class, dtype in pairs({
  Bool = "bool", Byte = "uint8", Char = "int8", Short = "int16", Int = "int32", Long = "int64",
  Half = "float16", BFloat16 = "bfloat16", Float = "float32", Double = "float64",
  ComplexFloat = "complex64", ComplexDouble = "complex128",
}) do
  STORAGES[("torch.%sStorage"):format(class)] = dtype
  STORAGES[("torch.cuda.%sStorage"):format(class)] = dtype
end
for _, known in ipairs({ check.DTYPES, float8.FORMATS }) do
  for dtype in pairs(known) do
    DTYPES["torch." .. dtype] = dtype
  end
end

---@class luagrad.pytorch.Storage
---@field what string
---@field dtype string
---@field count integer
---@field read? fun(dtype: string): luagrad.Tensor All of it, once its place in the file is known
---@field as table<string, table> A key to the cache for each dtype that it is read in

--- What is known of one file.
---@class luagrad.pytorch.File
---@field source luagrad.Source
---@field reading luagrad.Reading
---@field storages table<string, luagrad.pytorch.Storage> By key
---@field wholes table<luagrad.StoredTensor, table> The storage and dtype that each stands for
---@field views table<string, luagrad.StoredTensor> By layout, so that tied weights are one tensor
local File = {}
File.__index = File

--- A storage's elements. A lazy reading keeps only the latest.
---@param storage luagrad.pytorch.Storage
---@param dtype string
---@return luagrad.Tensor
function File:elements(storage, dtype)
  storage.as[dtype] = storage.as[dtype] or {}
  local reading, key = self.reading, storage.as[dtype]
  if not reading.storages[key] then
    if reading.is_lazy then reading:release() end
    reading.storages[key] = scope.keep(storage.read(dtype))
  end
  return reading.storages[key]
end

--- Stands for a view of a storage.
---@param storage luagrad.pytorch.Storage
---@param layout luagrad.Layout
---@param dtype string
---@param flags table Whether it is negated or conjugated
---@return luagrad.StoredTensor
function File:view(storage, layout, dtype, flags)
  local count = math.floor(storage.count * raw.width(storage.dtype) / raw.width(dtype))
  raw.check_layout(self.source, layout, dtype, count)
  local words = { storage.what, dtype, tostring(flags.neg), tostring(flags.conj) }
  for _, numbers in ipairs({ { layout.offset }, layout.sizes, layout.strides }) do
    for _, number in ipairs(numbers) do
      words[#words + 1] = ("%.0f"):format(number)
    end
  end
  local key = table.concat(words, " ")
  self.views[key] = self.views[key]
    or stored.new(layout.sizes, function()
      local x = raw.view(self:elements(storage, dtype), layout)
      if flags.conj then x = x:conj() end
      return flags.neg and -x or x
    end)
  return self.views[key]
end

--- From the persistent id ("storage", class, key, device, count), to a vector of its elements.
---@param unpickler luagrad.Unpickler
---@param id any
---@return luagrad.StoredTensor
function File:storage(unpickler, id)
  local kind, class, key, _, count, part = unpack(id and unpickler:length(id) and id or {}, 1, 6)
  local dtype = STORAGES[class]
  if kind ~= "storage" or not dtype or type(key) ~= "string" or #key > 255 then
    unpickler:damaged("a storage has no class or no key")
  end
  if part then
    self.source:fail("it has views of storages, which PyTorch 0.4 was the last to write")
  end
  if not dtypes.traits[dtype] then self.source:fail("it has %s, which luagrad lacks", dtype) end
  local what = ("the storage %q"):format(key)
  raw.measure(self.source, { count or false }, dtype, what)
  local storage = self.storages[key] or { what = what, dtype = dtype, count = count, as = {} }
  if count > 0 and (storage.dtype ~= dtype or storage.count ~= count) then
    unpickler:damaged(what .. " has two sizes or dtypes")
  end
  self.storages[key] = storage
  local whole = self:view(storage, { offset = 0, sizes = { count }, strides = { 1 } }, dtype, {})
  self.wholes[whole] = { storage = storage, dtype = dtype }
  return whole
end

--- The names that a pickle may use.
---@return table<string, true|function>
function File:globals()
  local globals = setmetatable({ ["torch.Tensor"] = true }, { __index = pickle.GLOBALS })
  for _, names in ipairs({ STORAGES, DTYPES }) do
    for name in pairs(names) do
      globals[name] = true
    end
  end

  local function tensor(unpickler, arguments, dtype, flags)
    local whole = self.wholes[arguments[1]] or unpickler:damaged("a tensor has no storage")
    local function copy(list)
      local length, numbers = unpickler:length(list), {}
      for i = 1, math.min(length, 64) do
        numbers[i] = list[i] or false
      end
      return numbers
    end
    unpickler:spend(16)
    local layout =
      { offset = arguments[2], sizes = copy(arguments[3]), strides = copy(arguments[4]) }
    flags = type(flags) == "table" and { neg = flags.neg == true, conj = flags.conj == true } or {}
    dtype = dtype or whole.dtype
    flags.neg = flags.neg and (dtype ~= "bool" or unpickler:damaged("a mask is negated")) or nil
    flags.conj = flags.conj and dtype:find("^complex") and true or nil
    return self:view(whole.storage, layout, dtype, flags)
  end
  -- After the storage, offset, sizes and strides come requires_grad and hooks, which are left out.
  globals["torch._utils._rebuild_tensor_v2"] = function(unpickler, ...)
    return tensor(unpickler, { ... }, nil, (select(7, ...)))
  end
  globals["torch._utils._rebuild_tensor"] = globals["torch._utils._rebuild_tensor_v2"]
  globals["torch._utils._rebuild_tensor_v3"] = function(unpickler, ...)
    local dtype, flags = select(7, ...)
    return tensor(unpickler, { ... }, DTYPES[dtype] or unpickler:damaged("a dtype is none"), flags)
  end
  globals["torch._utils._rebuild_parameter"] = function(_, x) return x end
  globals["torch._utils._rebuild_parameter_with_state"] = function(_, x) return x end
  -- A tensor with attributes.
  globals["torch._tensor._rebuild_from_type_v2"] = function(unpickler, rebuild, _, arguments)
    if not tostring(rebuild):find("^torch%._utils") then unpickler:damaged("a tensor is broken") end
    return unpickler:call(rebuild, arguments)
  end
  globals["torch.Size"] = pickle.as_list
  globals["torch.device"] = function(unpickler, kind, index)
    if type(kind) ~= "string" or #kind > 255 then unpickler:damaged("a device has no name") end
    return type(index) == "number" and kind .. ":" .. index or kind
  end
  return globals
end

---@param source luagrad.Source
---@return luagrad.Tree
function File:unpickle(source)
  return pickle.read(source, self:globals(), function(...) return self:storage(...) end)
end

--- Reads the storage that `source` has next.
---@param source luagrad.Source
---@param storage luagrad.pytorch.Storage
---@param dtype string
---@param swapped? boolean
---@return luagrad.Tensor
function File:read_storage(source, storage, dtype, swapped)
  local count = math.floor(storage.count * raw.width(storage.dtype) / raw.width(dtype))
  local options = { device = self.reading.device, swapped = swapped }
  return raw.read(source, { count }, dtype, storage.what, options)
end

---@return luagrad.Tree
function File:read_zip()
  local source, archive = self.source, zip.open(self.source, self.reading)
  local folder = archive.entries[1] and archive.entries[1].name:match("^[^/]*/") or ""
  local function contents(name)
    local entry = archive.by_name[folder .. name]
    if entry and entry.size > MAX_PICKLE_MIB * 2 ^ 20 then
      source:fail("its %s is over the limit of %d MiB", name, MAX_PICKLE_MIB)
    end
    return entry and archive:read(entry, function(member) return member:at_most(member.size) end)
  end
  if archive.by_name[folder .. "constants.pkl"] then
    source:fail("it is a TorchScript program; save the model's state_dict(), or export to ONNX")
  end
  local text = contents("data.pkl") or source:fail("it is a zip archive with no data.pkl")
  local root, swapped =
    self:unpickle(Source.of_string(source.name, text)), contents("byteorder") == "big"
  for key, storage in pairs(self.storages) do
    local entry = archive.by_name[folder .. "data/" .. key]
    if not entry or entry.size ~= storage.count * raw.width(storage.dtype) then
      source:fail("it is damaged: %s is missing, or has another size", storage.what)
    end
    function storage.read(dtype)
      local function read(member) return self:read_storage(member, storage, dtype, swapped) end
      return archive:read(entry, read)
    end
  end
  return root
end

--- Five pickles: a magic number, a version, the machine, the value, and the order of the storages.
--- Each storage then has its count and its elements, always little-endian.
---@param start string
---@return luagrad.Tree
function File:read_legacy(start)
  local source = self.source
  if not (start:find(MAGIC_BYTES, 1, true) or start:find(MAGIC_TEXT, 1, true)) then
    source:refuse("a file from torch.save", start)
  end
  for _ = 1, 3 do
    pickle.read(source)
  end
  local root, keys = self:unpickle(source), pickle.read(source)
  for _, key in ipairs(type(keys) == "table" and keys or {}) do
    local storage = self.storages[key]
    if not storage or storage.read or source:number("int64", storage.what) ~= storage.count then
      source:fail("it is damaged: its storages are not those that its pickle has")
    end
    local position, length = source.position, storage.count * raw.width(storage.dtype)
    source:need(length, storage.what)
    source:seek(position + length)
    function storage.read(dtype)
      source:seek(position)
      return self:read_storage(source, storage, dtype)
    end
  end
  for _, storage in pairs(self.storages) do
    if not storage.read then source:fail("it is damaged: %s is missing", storage.what) end
  end
  return root
end

--- Puts the tensors in the places of what stands for them. The tables may nest to any depth.
---@param root luagrad.Tree
---@return luagrad.Tree
local function read_tensors(root)
  local holder, made = { root }, {}
  local pending = { holder }
  while pending[1] do
    local container = table.remove(pending)
    for key, value in pairs(container) do
      if stored.is(value) then
        made[value] = made[value] or value.read()
        container[key] = made[value]
      elseif type(value) == "table" and not made[value] then
        made[value], pending[#pending + 1] = true, value
      end
      if type(key) == "table" and not made[key] then
        made[key], pending[#pending + 1] = true, key
      end
    end
  end
  return holder[1]
end

---@param source luagrad.Source
---@param _ any
---@param reading luagrad.Reading
---@return luagrad.Tree
function pytorch.read(source, _, reading)
  local file = setmetatable(
    { source = source, reading = reading, storages = {}, wholes = {}, views = {} },
    File
  )
  local start = source:at_most(32)
  source:seek(0)
  local root
  if start:find("^PK") then
    root = file:read_zip()
  else
    root = file:read_legacy(start)
  end
  if reading.is_lazy then return root end
  return read_tensors(root)
end

return pytorch
