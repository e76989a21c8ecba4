-- One load, of a file or of several, in the format of each extension.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local finally = require("luagrad.internal.finally")
local handle = require("luagrad.internal.handle")
local loader = require("luagrad.internal.loader")
local pairs = require("luagrad.internal.pairs")
local Source = require("luagrad.io.source")
local system = require("luagrad.internal.system")

-- The module for each extension. ".pth.tar" is a common name for one of PyTorch's files.
-- stylua: ignore
local FORMATS = {
  safetensors = "safetensors", npy = "npy", npz = "npz", t7 = "t7", json = "shards",
  pt = "pytorch", pth = "pytorch", bin = "pytorch", ckpt = "pytorch", tar = "pytorch",
}
local CHOICES = ".safetensors, .pt, .pth, .bin, .npy, .npz, .t7 or an index's .json"
-- Where the folder of a published model has its weights.
local WEIGHTS = {
  "model.safetensors",
  "model.safetensors.index.json",
  "pytorch_model.bin",
  "pytorch_model.bin.index.json",
}

---@class luagrad.Reading
---@field device? string
---@field is_lazy? boolean Whether a format may give a StoredTensor for each tensor
---@field storages table<table, luagrad.Tensor> Those that are in memory, for PyTorch's files
---@field private closers function[]
local Reading = {}
Reading.__index = Reading

--- Returns `use(reading)`. Its files stay open until then.
---@param options { device?: string, is_lazy?: boolean }
---@param use fun(reading: luagrad.Reading): ...
---@return any ...
function Reading.run(options, use)
  local self = { device = options.device, is_lazy = options.is_lazy, storages = {}, closers = {} }
  return finally(function()
    self:release()
    while self.closers[1] do
      table.remove(self.closers)()
    end
  end, use, setmetatable(self, Reading))
end

---@param close function
function Reading:defer(close) table.insert(self.closers, close) end

--- Lets go of the storages.
function Reading:release()
  for key, x in pairs(self.storages) do
    self.storages[key] = nil
    handle.drop(x)
  end
end

--- The name of the module that reads a file, if there is one.
---@param path string
---@return string?
function Reading.format_of(path) return FORMATS[(path:match("%.(%w+)$") or ""):lower()] end

---@param path string
---@return string
local function weights_in(path)
  for _, name in ipairs(WEIGHTS) do
    local file = system.open(path .. "/" .. name, "rb")
    if file and file:close() then return path .. "/" .. name end
  end
  return path
end

---@param path any A file, or a folder with a model's weights
---@return luagrad.Tree
function Reading:load(path)
  path = weights_in(check.string(path, "the path"))
  local format = Reading.format_of(path)
    or fail("%s is no folder with %s, and its extension is not %s", path, WEIGHTS[1], CHOICES)
  local source = Source.open(path)
  self:defer(source.close)
  return loader.require("luagrad.io." .. format).read(source, self.device, self)
end

return Reading
