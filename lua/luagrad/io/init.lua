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

---@param options any
---@return string?
local function device_in(options)
  local device = check.options(options, { device = check.string }).device
  convert.device(device, "device")
  return device
end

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
  return loader.require("luagrad.io.reading").run({ device = device_in(options) }, load)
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

--- The tree in the bytes of a safetensors file.
--- ```lua
--- print(lg.decode(lg.encode({ value = lg.ones(3) })).value)
--- ```
---@param bytes string
---@param options? { device?: string }
---@return luagrad.Tree
function functions.decode(bytes, options)
  if type(bytes) ~= "string" then check.refuse(bytes, "bytes", "a string") end
  local source = loader.require("luagrad.io.source").of_string("the string", bytes)
  return loader.require("luagrad.io.safetensors").read(source, device_in(options))
end

define.functions(functions)
