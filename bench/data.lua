-- Inputs and weights that data.py makes too, bit for bit, so that both sides' results can agree.
local ffi = require "ffi"
local lg = require "luagrad"

local PRIME = 1000003

---@class bench.Data
---@field device string
---@field scale integer Multiplies the batch, or the number of elements
local data = { device = "cpu", scale = tonumber(os.getenv("BENCH_SCALE")) or 1 }

---@param name string Picks the sequence.
---@param shape integer[]
---@param dtype string
---@param convert fun(fraction: number): number
---@return luagrad.Tensor
local function generate(name, shape, dtype, convert)
  local start = 0
  for i = 1, #name do
    start = (start * 31 + name:byte(i)) % PRIME
  end
  local x = lg.zeros(shape, { dtype = dtype })
  local values = ffi.cast(dtype == "int64" and "int64_t *" or "float *", x:data())
  for i = 0, x:numel() - 1 do
    local position = (start + i) % PRIME
    values[i] = convert((position * position % PRIME * 7919 + position) % PRIME / PRIME)
  end
  return x:to(data.device)
end

---@param name string
---@param shape integer[]
---@param low number
---@param high number
---@return luagrad.Tensor
function data.uniform(name, shape, low, high)
  return generate(name, shape, "float32", function(u) return low + (high - low) * u end)
end

--- A uniform tensor that requires a gradient.
---@param name string
---@param shape integer[]
---@param low number
---@param high number
---@return luagrad.Tensor
function data.variable(name, shape, low, high)
  local x = data.uniform(name, shape, low, high)
  x.requires_grad = true
  return x
end

--- From 1 here, and from 0 in Python.
---@param name string
---@param shape integer[]
---@param classes integer
---@return luagrad.Tensor
function data.labels(name, shape, classes)
  return generate(name, shape, "int64", function(u) return math.floor(u * classes) + 1 end)
end

--- Gives each parameter values that depend only on its name and shape.
---@param model luagrad.Module
---@return luagrad.Module
function data.initialise(model)
  model:to(data.device)
  for name, parameter in model:named_parameters() do
    local shape = parameter.shape
    local bound = #shape > 1 and 1 / math.sqrt(parameter:numel() / shape[1]) or 0.1
    local centre = #shape == 1 and name:find("weight$") and 1 or 0
    lg.no_grad(lg.copy_, parameter, data.uniform(name, shape, centre - bound, centre + bound))
  end
  return model
end

return data
