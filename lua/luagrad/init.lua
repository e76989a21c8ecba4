-- luagrad: tensors and derivatives of any order, on CPU and CUDA.
if not pcall(require, "ffi") then
  error("luagrad needs LuaJIT, for its FFI; this is " .. _VERSION, 0)
end

require("luagrad.internal.old_arm")

---@class luagrad
local lg = require("luagrad.internal.api")
local loader = require("luagrad.internal.loader")

-- Each of these adds its functions to `lg`. Those in ops/lazy do so at their first use.
require("luagrad.internal.elementwise")
require("luagrad.ops.make")
require("luagrad.ops.read")
require("luagrad.ops.write")
require("luagrad.ops.views")
require("luagrad.ops.reduce")
require("luagrad.ops.statistics")
require("luagrad.ops.sorting")
require("luagrad.ops.arrange")
require("luagrad.ops.join")
require("luagrad.ops.triangles")
require("luagrad.ops.positions")
require("luagrad.ops.products")
require("luagrad.ops.network")
require("luagrad.ops.convolution")
require("luagrad.ops.pooling")
require("luagrad.ops.norms")
require("luagrad.ops.sequences")
require("luagrad.ops.losses")
require("luagrad.ops.activations")
require("luagrad.ops.expressions")
require("luagrad.ops.machine")
require("luagrad.transforms.reverse")
require("luagrad.transforms.modes")
require("luagrad.transforms.forward")
require("luagrad.transforms.vmap")
require("luagrad.transforms.jacobian")
require("luagrad.transforms.custom")
require("luagrad.transforms.checkpoint")
require("luagrad.transforms.gradcheck")
require("luagrad.transforms.graph")
require("luagrad.transforms.control")
require("luagrad.inspect.graphs")
require("luagrad.transforms.watching")
require("luagrad.io")
require("luagrad.io.dlpack")
require("luagrad.io.files")

require("luagrad.internal.syntax")
loader.remember()

-- The fields that are loaded at first use, and the module that returns each.
local LAZY = {
  accuracy = "luagrad.training.accuracy",
  autocast = "luagrad.training.autocast",
  data = "luagrad.data",
  distributed = "luagrad.distributed",
  distributions = "luagrad.distributions",
  fft = "luagrad.fft",
  linalg = "luagrad.linalg",
  metrics_log = "luagrad.training.metrics_log",
  nn = "luagrad.nn",
  onnx = "luagrad.onnx",
  optim = "luagrad.optim",
  plot = "luagrad.plot",
  profile = "luagrad.inspect.profile",
  progress = "luagrad.training.progress",
  sparse = "luagrad.sparse",
  tokenizer = "luagrad.tokenizer",
  train = "luagrad.training",
}

-- Were these nil, `{ dtype = lg.float64 }` would give float32 in silence.
local DTYPES = require("luagrad.internal.check").DTYPES
local DTYPE_ALIASES = require("luagrad.internal.spellings").dtype
local on_missing = loader.on_missing(
  require("luagrad.internal.lazy_ops").functions,
  require("luagrad.internal.hints").on_missing("lg")
)

return setmetatable(lg, {
  __index = function(_, name)
    if DTYPES[name] then return name end
    if not LAZY[name] then return DTYPE_ALIASES[name] or on_missing(lg, name) end
    rawset(lg, name, loader.require(LAZY[name]))
    return rawget(lg, name)
  end,
})
