-- NumPy's .npy: a magic string, a version, a Python dictionary as text, and the elements.
local check = require("luagrad.internal.check")
local dtypes = require("luagrad.internal.dtypes")
local fail = require("luagrad.internal.errors").fail
local raw = require("luagrad.io.raw")

local npy = {}

local MAGIC = "\147NUMPY"
local MAX_HEADER_BYTES = 2 ^ 20
local LENGTH_BYTES = { ["\1\0"] = 2, ["\2\0"] = 4, ["\3\0"] = 4 }

--- All that comes before the elements.
---@param x luagrad.Tensor
---@return string
function npy.header(x)
  local code = dtypes.traits[x.dtype].numpy
  if not code then
    fail('NumPy has no %s; use .safetensors, or convert with to("float32")', x.dtype)
  end
  ---@cast code string
  local sizes = {}
  for i, size in ipairs(x.shape) do
    sizes[i] = ("%.0f"):format(size)
  end
  local text = ("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }"):format(
    (code:sub(2) == "1" and "|" or "<") .. code,
    table.concat(sizes, ", ") .. (#sizes == 1 and "," or "")
  )
  text = text .. (" "):rep(-(#text + 11) % 64) .. "\n"
  return MAGIC .. string.char(1, 0, #text % 256, math.floor(#text / 256)) .. text
end

---@param x luagrad.Tree
---@param sink luagrad.Sink
function npy.write(x, sink)
  sink(npy.header(check.tensor(x, "what a .npy file holds")))
  raw.write(x, sink)
end

---@param source luagrad.Source
---@return string
local function read_text(source)
  local start = source:at_most(#MAGIC)
  if start == "" or start ~= MAGIC:sub(1, #start) then
    source:refuse("a .npy file", start .. source:at_most(32))
  end
  local version = source:string(2, "the header")
  local width = LENGTH_BYTES[version]
    or source:fail("the .npy version %d.%d is unknown", version:byte(1, 2))
  local length = raw.unsigned(source:string(width, "the header"))
  if length > MAX_HEADER_BYTES then
    source:fail("its header of %.0f bytes is over the limit of 1 MiB", length)
  end
  return (source:string(length, "the header"):gsub("%s+", ""):gsub('"', "'"))
end

--- Reads up to the elements, and checks that they are all there. `shape` is as they are stored.
---@param source luagrad.Source
---@return { dtype: luagrad.Dtype, shape: integer[], is_swapped: boolean, permutation?: integer[] }
function npy.read_header(source)
  local header = read_text(source)
  local function field(name, pattern)
    local at = header:match("[{,]'" .. name .. "':()")
    return at and header:match("^" .. pattern .. "[,}]", at)
      or source:fail("its header is damaged: it has no valid %s", name)
  end
  if header:find("'descr':[", 1, true) then
    source:fail("it holds records with named fields; save each field as an array")
  end
  local order, code = field("descr", "'([^']*)'"):match("^([<>|=]?)(.*)")
  if code:find("^O") then
    source:fail("it holds Python objects in a pickle, which is never loaded: it can run code")
  end
  local dtype = dtypes.from_numpy[code]
    or source:fail("luagrad lacks its dtype %s; convert it with astype", check.describe(code))
  local fortran = field("fortran_order", "(%a+)")
  if fortran ~= "True" and fortran ~= "False" then
    source:fail("its header is damaged: it has no valid fortran_order")
  end
  local sizes, stored, dims = {}, {}, {}
  for size in field("shape", "%(([^)]*)%)"):gmatch("[^,]+") do
    -- Python 2 wrote an L after each.
    sizes[#sizes + 1] = tonumber(size:match("^(%d+)L?$") or "") or size
  end
  for i = 1, #sizes do
    dims[i] = fortran == "True" and #sizes + 1 - i or i
    stored[i] = sizes[dims[i]]
  end
  local extra = source:left() - raw.measure(source, stored, dtype, "the array")
  if extra > 0 then source:fail("%.0f bytes follow the array that its header describes", extra) end
  source:need(source:left() - extra, "the array")
  local permutation = fortran == "True" and #dims > 1 and dims or nil
  return { dtype = dtype, shape = stored, is_swapped = order == ">", permutation = permutation }
end

---@param source luagrad.Source
---@param device? string
---@return luagrad.Tensor
function npy.read(source, device)
  local array = npy.read_header(source)
  local options = { device = device, swapped = array.is_swapped }
  local x = raw.read(source, array.shape, array.dtype, "the array", options)
  return array.permutation and x:permute(array.permutation) or x
end

return npy
