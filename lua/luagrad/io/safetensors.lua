-- safetensors: the length of a JSON header, the header, and then each tensor's elements.
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local dims = require("luagrad.internal.dims")
local dtypes = require("luagrad.internal.dtypes")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local float8 = require("luagrad.io.float8")
local handle = require("luagrad.internal.handle")
local json = require("luagrad.io.json")
local outline = require("luagrad.io.outline")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local shape = require("luagrad.internal.shape")
local stored = require("luagrad.internal.stored")
local tree = require("luagrad.internal.tree")
local zlib = require("luagrad.io.zlib")

local safetensors = {}

local VERSION = "1"
local MAX_HEADER_MIB = 32
-- No check takes a function, so a null is refused wherever it matters.
local function NULL() end

-- The format has no complex128. It is stored as pairs of F64, and has this code in its checksum.
local WIDE_COMPLEX = "C128"

---@param dtype luagrad.Dtype
---@return string
local function code_of(dtype)
  return dtype == "complex128" and WIDE_COMPLEX
    or dtypes.traits[dtype].safetensors
    or fail("safetensors has no %s; use .npz, or convert it", dtype) --[[@as any]]
end

---@param bytes any A string, or a pointer
---@param length? integer
---@param crc? integer Of what came before
---@return integer
local function crc32(bytes, length, crc)
  -- Given NULL, as for an empty tensor, zlib starts afresh.
  if length == 0 then return crc or 0 end
  return tonumber(zlib().crc32_z(crc or 0, bytes, length or #bytes)) --[[@as integer]]
end

--- A tensor's checksum starts with its dtype and shape, as in "F32[2,3]".
---@param code string
---@param sizes integer[]
---@return integer
local function start_checksum(code, sizes)
  local digits = {}
  for i, size in ipairs(sizes) do
    digits[i] = ("%.0f"):format(size)
  end
  return crc32(("%s[%s]"):format(code, table.concat(digits, ",")))
end

---@param tensors table<string, luagrad.Tensor>
---@param tree_text? string
---@return table<string, integer>
local function make_checksums(tensors, tree_text)
  local checksums = { __metadata__ = crc32(tree_text or "") }
  for name, x in pairs(tensors) do
    local start = start_checksum(code_of(x.dtype), x.shape)
    raw.write(x, function(bytes, length) checksums[name] = crc32(bytes, length, start) end)
  end
  return checksums
end

---@param root luagrad.Tree
---@param sink luagrad.Sink
function safetensors.write(root, sink)
  local tensors, described, ties = outline.split(root)
  -- "format" tells readers whose layouts the weights have.
  local metadata = { format = "pt", ["luagrad.version"] = VERSION }
  if described ~= nil then metadata["luagrad.tree"] = json.encode(described) end
  if #tree.keys(ties) > 0 then metadata["luagrad.tied"] = json.encode(ties) end
  metadata["luagrad.checksums"] = json.encode(make_checksums(tensors, metadata["luagrad.tree"]))
  local header, names, ordered, offset = { __metadata__ = metadata }, tree.keys(tensors), {}, 0
  local paired = {}
  -- The widest come first, which leaves every tensor aligned.
  for _, width in ipairs({ 16, 8, 4, 2, 1 }) do
    for _, name in ipairs(names) do
      local x = tensors[name]
      if engine.dtype_size(x.dtype) == width then
        local ends = { offset, offset + raw.length(x) }
        local code, sizes = code_of(x.dtype), x.shape
        if code == WIDE_COMPLEX then
          code, sizes, paired[name] = "F64", dims.join(sizes, { 2 }), true
        end
        header[name] = { dtype = code, shape = sizes, data_offsets = ends }
        ordered[#ordered + 1], offset = x, ends[2]
      end
    end
  end
  if #tree.keys(paired) > 0 then metadata["luagrad.complex"] = json.encode(paired) end
  local text = json.encode(header)
  text = text .. (" "):rep(-#text % 8)
  if #text > MAX_HEADER_MIB * 2 ^ 20 then
    fail("the names and plain values take over %d MiB; put long lists in tensors", MAX_HEADER_MIB)
  end
  sink(ffi.new("int64_t[1]", #text), 8)
  sink(text)
  for _, x in ipairs(ordered) do
    raw.write(x, sink)
  end
end

---@param source luagrad.Source
---@return table
local function read_header(source)
  local start = source:at_most(9)
  if #start > 0 and #start < 9 then source:fail("it is cut short, before its header") end
  local length, first = raw.unsigned(start:sub(1, 8)), start:sub(9)
  local is_too_long = length > MAX_HEADER_MIB * 2 ^ 20
  if first ~= "{" and (is_too_long or not first:find("[ \t\r\n]")) then
    source:refuse("a safetensors file", start .. source:at_most(32))
  end
  if is_too_long then
    source:fail("its header of %.0f bytes is over the limit of %d MiB", length, MAX_HEADER_MIB)
  end
  local text = first .. source:string(length - 1, "the header")
  if not text:find("^%s*{") then source:refuse("a safetensors file", start) end
  return json.decode(source, text, "its header", NULL)
end

---@param source luagrad.Source
---@param name string
---@param fields any
---@return table
local function check_entry(source, name, fields)
  local what = "the tensor " .. check.describe(name)
  local ends = type(fields) == "table" and json.is_list(fields.shape) and fields.data_offsets or {}
  local is_pair = json.is_list(ends) and #ends == 2
  if not is_pair or type(ends[1]) ~= "number" or type(ends[2]) ~= "number" then
    source:fail("%s lacks a shape or two data_offsets", what)
  end
  local dtype = dtypes.from_safetensors[fields.dtype]
    or float8.FROM_SAFETENSORS[fields.dtype]
    or source:fail("%s has the dtype %s, which luagrad lacks", what, check.describe(fields.dtype))
  local length = raw.measure(source, fields.shape, dtype, what)
  if ends[2] - ends[1] ~= length then
    local sizes, given = shape.format(fields.shape), ends[2] - ends[1]
    source:fail(
      "%s of %s %s needs %.0f bytes; its offsets give %.0f",
      what,
      sizes,
      dtype,
      length,
      given
    )
  end
  if ends[1] < 0 or ends[2] > source:left() then
    source:fail("it is cut short or damaged: the offsets of %s lie outside the file", what)
  end
  return {
    name = name,
    what = what,
    dtype = dtype,
    code = fields.dtype,
    sizes = fields.shape,
    unpack(ends),
  }
end

--- The entries in the file's order, once it is sure that they fill it exactly.
---@param source luagrad.Source
---@param header table
---@return table[]
local function list_entries(source, header)
  local entries, offset = {}, 0
  for i, name in ipairs(tree.keys(header)) do
    entries[i] = check_entry(source, name, header[name])
  end
  table.sort(entries, function(a, b) return a[1] < b[1] or a[1] == b[1] and a[2] < b[2] end)
  for i, entry in ipairs(entries) do
    if entry[1] < offset then source:fail("%s overlaps %s", entry.what, entries[i - 1].what) end
    if entry[1] > offset then source:fail("there is a gap before %s", entry.what) end
    offset = entry[2]
  end
  if offset < source:left() then
    source:fail("%.0f bytes follow its last tensor", source:left() - offset)
  end
  return entries
end

---@param source luagrad.Source
---@param text any
---@param what string
---@return any
local function decode_metadata(source, text, what)
  if text == nil then return nil end
  if type(text) ~= "string" then source:fail("%s is damaged", what) end
  return json.decode(source, text, what, NULL)
end

---@param source luagrad.Source
---@param what string
local function refuse_changed(source, what)
  source:fail(
    "it is damaged: %s does not match its checksum; if the file was edited on purpose, "
      .. "remove luagrad.checksums from its metadata",
    what
  )
end

---@param source luagrad.Source
---@param entry table
---@param device? string
---@param checksums? table<string, integer>
---@return luagrad.Tensor
local function read_tensor(source, entry, device, checksums)
  local crc = checksums and start_checksum(entry.code, entry.sizes)
  local summed = Source.new(source.name, source:left(), function(to, length)
    source:read(to, length, entry.what)
    crc = crc and crc32(to, length, crc)
  end)
  local x = raw.read(summed, entry.sizes, entry.dtype, entry.what, { device = device })
  if checksums and crc ~= checksums[entry.name] then refuse_changed(source, entry.what) end
  return x
end

--- For each name that repeats a tensor, the name that came first. The checksums must bear that out,
--- since another tool may have changed one of the two.
---@param source luagrad.Source
---@param text any
---@param checksums? table<string, integer>
---@return table<string, string>
local function read_ties(source, text, checksums)
  local ties = checksums and decode_metadata(source, text, "its list of tied names") or {}
  for name, first in pairs(type(ties) == "table" and ties or { false }) do
    ---@cast checksums -nil
    local agree = checksums[name] and checksums[name] == checksums[first]
    if not agree or ties[first] or first == "__metadata__" or name == "__metadata__" then
      refuse_changed(source, "its list of tied names")
    end
  end
  return ties
end

---@param source luagrad.Source
---@param device? string
---@param reading? luagrad.Reading
---@return luagrad.Tree
function safetensors.read(source, device, reading)
  local header, tensors = read_header(source), {}
  local metadata = type(header.__metadata__) == "table" and header.__metadata__ or {}
  local version, text = metadata["luagrad.version"], metadata["luagrad.tree"]
  if version and version ~= VERSION then
    source:fail("it has format version %s, and needs a newer luagrad", check.describe(version))
  end
  local described = decode_metadata(source, text, "the tree in its metadata")
  local checksums = decode_metadata(source, metadata["luagrad.checksums"], "its list of checksums")
  if checksums ~= nil then
    if type(checksums) ~= "table" or checksums.__metadata__ ~= crc32(text or "") then
      refuse_changed(source, "the tree in its metadata")
    end
    for name in pairs(checksums) do
      if not header[name] then refuse_changed(source, "its list of tensors") end
    end
  end
  header.__metadata__ = nil
  local ties, start = read_ties(source, metadata["luagrad.tied"], checksums), source.position
  local paired = decode_metadata(source, metadata["luagrad.complex"], "its list of complex names")
  for _, entry in ipairs(list_entries(source, header)) do
    local is_paired = type(paired) == "table" and paired[entry.name]
    if is_paired and entry.code == "F64" and entry.sizes[#entry.sizes] == 2 then
      entry.code, entry.dtype, entry.sizes[#entry.sizes] = WIDE_COMPLEX, "complex128", nil
    end
    if reading and reading.is_lazy then
      tensors[entry.name] = stored.new(entry.sizes, function()
        source:seek(start + entry[1])
        return read_tensor(source, entry, device, checksums)
      end)
    else
      tensors[entry.name] = read_tensor(source, entry, device, checksums)
      if ties[entry.name] then handle.drop(tensors[entry.name]) end
    end
  end
  for name, first in pairs(ties) do
    tensors[name] = tensors[first]
  end
  if not text then return tensors end
  return outline.join(source, described, tensors)
end

return safetensors
