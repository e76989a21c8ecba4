-- Saving and loading. Each format's code, and its system library, is loaded at first use.
local check = require("luagrad.internal.check")
local convert = require("luagrad.internal.convert")
local define = require("luagrad.internal.define")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local loader = require("luagrad.internal.loader")

---@class luagrad.Functions
local functions = {}

local WRITTEN = { safetensors = true, npy = true, npz = true }

---@param value any
---@param name string
local function check_device(value, name) convert.device(check.string(value, name), name) end

--- Writes a file, in the format of its extension. `.safetensors` holds any tree of tensors,
--- numbers, strings and booleans; `.npz` tensors by name; `.npy` one tensor. If saving fails or the
--- process is killed, an older file at `path` stays whole.
--- ```lua
--- local path = os.tmpname() .. ".safetensors"
--- lg.save(path, { step = 10, model = nn.Linear(3, 2):state_dict() })
--- os.remove(path)
--- ```
---@param path string
---@param tree luagrad.Tree
function functions.save(path, tree)
  local extension = (check.string(path, "the path"):match("%.(%w+)$") or ""):lower()
  if not WRITTEN[extension] then
    local others = "PyTorch's pickles and Torch7's files are only read"
    fail("%s: the extension must be .safetensors, .npy or .npz; %s", path, others)
  end
  local write = loader.require("luagrad.io." .. extension).write
  loader.require("luagrad.io.replace")(path, function(sink, file) write(tree, sink, file, path) end)
end

--- Reads a `.safetensors`, `.npy` or `.npz` file, PyTorch's `.pt`, `.pth` or `.bin`, or Torch7's
--- `.t7`, and never runs code from it. It also takes the `.json` index of a sharded model, or a
--- published model's folder. A file from `lg.save` or `torch.save` gives its tree back; other
--- safetensors files give their tensors by name.
--- ```lua
--- local path = os.tmpname() .. ".npy"
--- lg.save(path, lg.eye(2))
--- print(lg.load(path))
--- os.remove(path)
--- ```
---@param path string
---@param options? { device?: string } Where the tensors go: the CPU unless given
---@return luagrad.Tree
function functions.load(path, options)
  local function load(reading) return reading:load(path) end
  options = check.options(options, { device = check_device })
  return loader.require("luagrad.io.reading").run({ device = options.device }, load)
end

--- The bytes of the safetensors file that `lg.save` would write, up to 2 GiB.
--- ```lua
--- print(#lg.encode({ name = "ones", value = lg.ones(3) }))
--- ```
---@param tree luagrad.Tree
---@return string
function functions.encode(tree)
  local parts, total = {}, 0
  loader.require("luagrad.io.safetensors").write(tree, function(data, length)
    total = total + (length or #data)
    if total >= 2 ^ 31 - 256 then fail("a Lua string holds under 2 GiB; use lg.save") end
    parts[#parts + 1] = length and ffi.string(data, length) or data
  end)
  return table.concat(parts)
end

--- What `lg.load` gives for a file with these bytes. They are a string, one of LÖVE's Data objects,
--- an FFI array, or a pointer with a `size`. A number in place of the options is the size.
--- `format` is the file's extension: that of a FileData's name, or else "safetensors".
--- ```lua
--- print(lg.decode(lg.encode({ value = lg.ones(3) })).value)
--- ```
---@param bytes luagrad.Bytes
---@param options? { device?: string, format?: string, size?: integer }|integer
---@return luagrad.Tree
function functions.decode(bytes, options)
  local memory = loader.require("luagrad.io.memory")
  options = memory.options(
    bytes,
    options,
    { device = check_device, format = check.string, size = memory.check_size }
  )
  local source, Reading = memory.open(bytes, options.size), loader.require("luagrad.io.reading")
  local format = Reading.format_of(source.name) or "safetensors"
  if options.format then format = Reading.format_of("." .. options.format) end
  if not format or format == "shards" then
    check.refuse(options.format or "json", "format", '"safetensors", "npy", "npz", "pt" or "t7"')
  end
  local read = loader.require("luagrad.io." .. format).read
  local function decode(reading) return read(source, options.device, reading) end
  return Reading.run({ device = options.device }, decode)
end

define.functions(functions)
