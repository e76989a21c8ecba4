-- Files of token ids, read a window at a time.
local Dataset = require("luagrad.data.dataset")
local Source = require("luagrad.io.source")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local npy = require("luagrad.io.npy")
local paths = require("luagrad.data.paths")
local raw = require("luagrad.io.raw")

---@class luagrad.data
local data = {}

local DTYPES = { "uint8", "int16", "uint16", "int32", "uint32", "int64" }
-- llm.c's files start with 256 int32: one of these numbers, a version, and the count of tokens.
local LLM_C_DTYPES, LLM_C_HEADER_BYTES = { [20240520] = "uint16", [20240801] = "uint32" }, 1024
-- How gzip, zip, a pointer of Git LFS, HDF5 and safetensors begin.
local OTHER_FORMATS =
  { "^\31\139\8", "^PK\3\4", "^version http", "^\137HDF\r\n", '^....%z%z%z%z{"[%w_]' }
-- So many digits and separators are no accident.
local TEXT_BYTES = 1024

--- Reads any header, and leaves `source` at the first token.
---@param source luagrad.Source
---@param given? luagrad.Dtype
---@return luagrad.Dtype dtype
---@return boolean? is_swapped
local function read_header(source, given)
  local start = source:at_most(12)
  local dtype = LLM_C_DTYPES[raw.unsigned(start:sub(1, 4))]
  source:seek(0)
  if start:find("^\147NUMPY") then
    local array = npy.read_header(source)
    if array.permutation then source:fail("its array is in Fortran's order") end
    return array.dtype, array.is_swapped
  elseif dtype then
    source:string(LLM_C_HEADER_BYTES, "the header")
    local bytes = raw.unsigned(start:sub(9, 12)) * engine.dtype_size(dtype)
    source:need(bytes, "the tokens")
    if source:left() > bytes then source:fail("it holds more tokens than its header says") end
    return dtype
  end
  for _, pattern in ipairs(OTHER_FORMATS) do
    if start:find(pattern) then source:refuse("a file of tokens", source:at_most(32)) end
  end
  local text = source:at_most(TEXT_BYTES)
  source:seek(0)
  if given ~= "uint8" and text:find("^[%d%s,%[%]]+$") and text:find("%d[%s,]+%d") then
    source:fail("it holds numbers as text; save them as an array, such as with numpy.save")
  end
  return given or source:fail('it has no header, so give its dtype, such as "uint16"')
end

---@param source luagrad.Source
---@param options luagrad.TokenOptions
---@return luagrad.Dataset
local function open(source, options)
  local dtype, is_swapped = read_header(source, options.dtype)
  if not (" " .. table.concat(DTYPES, " ") .. " "):find(" " .. dtype .. " ") then
    source:fail("it holds %s, and not token ids", dtype)
  elseif dtype ~= (options.dtype or dtype) then
    source:fail("it holds %s, not %s", dtype, options.dtype)
  end
  local path, header, width = source.name, source.position, engine.dtype_size(dtype)
  local length, stride, tokens =
    options.length, options.stride or options.length, source:left() / width
  if tokens % 1 ~= 0 then
    source:fail("it is cut short, or is not %s: it ends in the middle of a token", dtype)
  end
  local read = define.op("token_file", function(i)
    local ids = Source.with_file(path, function(file)
      file:seek(header + (i - 1) * stride * width)
      return raw.read(file, { length + 1 }, dtype, "the window", { swapped = is_swapped })
    end):to("int64") + 1
    if ids:min():item() < 1 then fail("%s has a negative id; is it really %s?", path, dtype) end
    return ids:narrow(1, 1, length), ids:narrow(1, 2, length):clone()
  end)
  local count = math.max(math.floor((tokens - length - 1) / stride) + 1, 0)
  local function name(i) return ("%s at token %.0f"):format(path, (i - 1) * stride + 1) end
  return Dataset._new(count, read, name)
end

---@class luagrad.TokenOptions
---@field length integer The tokens in a sample
---@field stride? integer From the start of one window to the next: `length` unless given
---@field dtype? "uint8"|"int16"|"uint16"|"int32"|"uint32"|"int64" For a file with no header

local OPTIONS = { length = true, stride = true, dtype = DTYPES }

--- A data set of the windows of files of token ids, which may be far larger than memory: bare
--- little-endian integers, `.npy`, or llm.c's `.bin`. A sample is `length` ids, and the id that
--- follows each. They are int64 and count from 1, so each is one more than the file's.
--- ```lua
--- lg.save("tokens.npy", lg.range(0, 99, 1, { dtype = "int32" }))
--- print(lg.data.token_file("tokens.npy", { length = 4 }):get(2))
--- ```
---@param path string|string[] `{000..127}` in it stands for each of those numbers
---@param options luagrad.TokenOptions
---@return luagrad.Dataset
function data.token_file(path, options)
  options = check.options(options, OPTIONS)
  check.whole(options.length, "length", 1, 2 ^ 31)
  if type(options.stride) ~= "nil" then check.whole(options.stride, "stride", 1, 2 ^ 52) end
  local files, parts = paths.expand(path), {}
  for i, file in ipairs(files) do
    parts[i] = Source.with_file(file, function(source) return open(source, options) end)
  end
  local windows = Dataset._join(parts)
  if windows.count == 0 then
    fail("%s is too short: a window needs %d tokens and one more", files[1], options.length)
  end
  return windows
end

return define.submodule(data)
