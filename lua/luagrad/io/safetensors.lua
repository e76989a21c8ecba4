-- safetensors: the length of a JSON header, the header, and then each tensor's elements.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local json = require("luagrad.io.json")
local outline = require("luagrad.io.outline")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local shape = require("luagrad.internal.shape")
local tree = require("luagrad.internal.tree")

local safetensors = {}

local VERSION = "1"
local MAX_HEADER_MIB = 32
local CODES = {
  bool = "BOOL",
  uint8 = "U8",
  int8 = "I8",
  int16 = "I16",
  int32 = "I32",
  int64 = "I64",
  float16 = "F16",
  bfloat16 = "BF16",
  float32 = "F32",
  float64 = "F64",
}
local DTYPES = {}
for dtype, code in pairs(CODES) do
  DTYPES[code] = dtype
end
-- No check takes a function, so a null is refused wherever it matters.
local function NULL() end

---@param root luagrad.Tree
---@param sink luagrad.Sink
function safetensors.write(root, sink)
  local tensors, described = outline.split(root)
  -- "format" tells readers whose layouts the weights have.
  local metadata = { format = "pt", ["luagrad.version"] = VERSION }
  if described ~= nil then metadata["luagrad.tree"] = json.encode(described) end
  local header, names, ordered, offset = { __metadata__ = metadata }, tree.keys(tensors), {}, 0
  -- The widest come first, which leaves every tensor aligned.
  for _, width in ipairs({ 8, 4, 2, 1 }) do
    for _, name in ipairs(names) do
      local x = tensors[name]
      if engine.dtype_size(x.dtype) == width then
        local ends = { offset, offset + raw.length(x) }
        header[name] = { dtype = CODES[x.dtype], shape = x.shape, data_offsets = ends }
        ordered[#ordered + 1], offset = x, ends[2]
      end
    end
  end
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
  if start:sub(9) ~= "{" then
    if #start > 0 and #start < 9 then source:fail("it is cut short, before its header") end
    source:refuse("a safetensors file", start .. source:at_most(32))
  end
  local length = raw.unsigned(start:sub(1, 8))
  if length > MAX_HEADER_MIB * 2 ^ 20 then
    source:fail("its header of %.0f bytes is over the limit of %d MiB", length, MAX_HEADER_MIB)
  end
  return json.decode(source, "{" .. source:string(length - 1, "the header"), "its header", NULL)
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
  local dtype = DTYPES[fields.dtype]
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
  return { name = name, what = what, dtype = dtype, sizes = fields.shape, unpack(ends) }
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
---@param device? string
---@return luagrad.Tree
function safetensors.read(source, device)
  local header, tensors = read_header(source), {}
  local metadata = type(header.__metadata__) == "table" and header.__metadata__ or {}
  local version, text = metadata["luagrad.version"], metadata["luagrad.tree"]
  if version and version ~= VERSION then
    source:fail("it has format version %s, and needs a newer luagrad", check.describe(version))
  end
  if text and type(text) ~= "string" then source:fail("the tree in its metadata is damaged") end
  local described = text and json.decode(source, text, "the tree in its metadata", NULL)
  header.__metadata__ = nil
  for _, entry in ipairs(list_entries(source, header)) do
    tensors[entry.name] =
      raw.read(source, entry.sizes, entry.dtype, entry.what, { device = device })
  end
  if not text then return tensors end
  return outline.join(source, described, tensors)
end

return safetensors
