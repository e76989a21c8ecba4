-- Activations as modules.
local check = require("luagrad.internal.check")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local tree = require("luagrad.internal.tree")

---@class luagrad.nn
local nn = {}

local classes = {}
local TAKES_DIM = { softmax = true, log_softmax = true, sparsemax = true, glu = true }

---@param name string
---@param op string
---@param argument? any The op's second
---@return luagrad.Module
local function activation(name, op, argument)
  classes[name] = classes[name]
    or layer.class(name, function(self, x) return lg[op](x, self._argument) end)
  local is_options = type(argument) == "table"
  local self = is_options and layer.new(classes[name], argument)
    or layer.new(classes[name], nil, argument)
  self._argument = is_options and tree.map(argument, tostring) or argument
  -- The op checks the argument now, and not at the first call.
  if not TAKES_DIM[op] then
    lg[op](lg.zeros({ 0 }), argument)
  elseif argument then
    check.dim(argument, math.huge)
  end
  return self
end

--- `x` where it is positive, else 0.
--- ```lua
--- print(nn.ReLU()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.ReLU() return activation("ReLU", "relu") end

local ReLU6 = layer.class("ReLU6", function(_, x) return lg.clamp(x, 0, 6) end)

--- `x` kept between 0 and 6, as in MobileNets.
--- ```lua
--- print(nn.ReLU6()(lg.tensor({ -1, 2, 9 })))
--- ```
---@return luagrad.Module
function nn.ReLU6() return layer.new(ReLU6) end

--- The hyperbolic tangent.
--- ```lua
--- print(nn.Tanh()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.Tanh() return activation("Tanh", "tanh") end

--- 1 / (1 + exp(-x)).
--- ```lua
--- print(nn.Sigmoid()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.Sigmoid() return activation("Sigmoid", "sigmoid") end

--- `x * sigmoid(x)`.
--- ```lua
--- print(nn.SiLU()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.SiLU() return activation("SiLU", "silu") end

--- `x * tanh(softplus(x))`.
--- ```lua
--- print(nn.Mish()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.Mish() return activation("Mish", "mish") end

--- The self-normalising form of `ELU`.
--- ```lua
--- print(nn.SELU()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.SELU() return activation("SELU", "selu") end

--- `log(sigmoid(x))`, without overflow.
--- ```lua
--- print(nn.LogSigmoid()(lg.tensor({ -1, 2 })))
--- ```
---@return luagrad.Module
function nn.LogSigmoid() return activation("LogSigmoid", "logsigmoid") end

--- `x` times the normal distribution function at `x`. It takes `lg.gelu`'s options.
--- ```lua
--- print(nn.GELU()(lg.tensor({ -1, 2 })))
--- ```
---@param options? table
---@return luagrad.Module
function nn.GELU(options) return activation("GELU", "gelu", options) end

--- `log(1 + exp(x))`. It takes `lg.softplus`'s options.
--- ```lua
--- print(nn.Softplus()(lg.tensor({ -1, 2 })))
--- ```
---@param options? table
---@return luagrad.Module
function nn.Softplus(options) return activation("Softplus", "softplus", options) end

--- `x` where it is positive, else `alpha * (exp(x) - 1)`.
--- ```lua
--- print(nn.ELU()(lg.tensor({ -1, 2 })))
--- ```
---@param alpha? number 1 unless given
---@return luagrad.Module
function nn.ELU(alpha) return activation("ELU", "elu", alpha) end

--- `x` where it is positive, else `slope * x`.
--- ```lua
--- print(nn.LeakyReLU()(lg.tensor({ -1, 2 })))
--- ```
---@param slope? number 0.01 unless given
---@return luagrad.Module
function nn.LeakyReLU(slope) return activation("LeakyReLU", "leaky_relu", slope) end

--- Probabilities along a dimension.
--- ```lua
--- print(nn.Softmax()(lg.tensor({ -1, 2 })))
--- ```
---@param dim? integer The last unless given
---@return luagrad.Module
function nn.Softmax(dim) return activation("Softmax", "softmax", dim) end

--- Log-probabilities along a dimension.
--- ```lua
--- print(nn.LogSoftmax()(lg.tensor({ -1, 2 })))
--- ```
---@param dim? integer The last unless given
---@return luagrad.Module
function nn.LogSoftmax(dim) return activation("LogSoftmax", "log_softmax", dim) end

--- `lg.sparsemax` along a dimension.
--- ```lua
--- print(nn.Sparsemax()(lg.tensor({ -1, 2 })))
--- ```
---@param dim? integer The last unless given
---@return luagrad.Module
function nn.Sparsemax(dim) return activation("Sparsemax", "sparsemax", dim) end

--- `lg.glu`, which halves a dimension.
--- ```lua
--- print(nn.GLU()(lg.tensor({ -1, 2 })))
--- ```
---@param dim? integer The last unless given
---@return luagrad.Module
function nn.GLU(dim) return activation("GLU", "glu", dim) end

local PReLU = layer.class("PReLU", function(self, x) return lg.prelu(x, self.weight) end)

--- `lg.prelu`, with slopes that are learned. They start at `init`, which is 0.25 unless given.
--- ```lua
--- print(nn.PReLU()(lg.tensor({ -1, 2 })))
--- ```
---@param num_parameters? integer 1 unless given, or else the number of channels
---@param options? { init?: number }|luagrad.Placement
---@return luagrad.Module
function nn.PReLU(num_parameters, options)
  options = layer.options(options, { init = check.number })
  local self = layer.new(PReLU, options, num_parameters)
  self.weight = layer.filled(
    { layer.size(num_parameters or 1, "num_parameters") },
    options.init or 0.25,
    options
  )
  return self
end

layer.publish(nn, {
  Sparsemax = { "dim" },
  GLU = { "dim" },
  PReLU = { "num_parameters", options = { "init" } },
  ELU = { "alpha" },
  LeakyReLU = { "negative_slope" },
  Softmax = { "dim" },
  LogSoftmax = { "dim" },
})
