-- Operators along axes: reductions, running totals and softmax.
local FLOATS = require("luagrad.internal.check").FLOATS
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local types = require("luagrad.onnx.import.types")

local dim = op.dim
local KEEP = { keepdim = true }

--- The largest or the least, which of no elements is the far end of the dtype.
---@param reduce function
---@param sign integer
---@return fun(x: luagrad.Tensor, dims: integer[], options: table): luagrad.Tensor
local function extreme(reduce, sign)
  return function(x, dims, options)
    if x:numel() > 0 then return reduce(x, dims, options) end
    local sums = x:sum(dims, options)
    if x.dtype == "bool" then return lg.full_like(sums, sign < 0, { dtype = "bool" }) end
    if FLOATS[x.dtype] then return lg.full_like(sums, -sign * math.huge) end
    -- One under the least integer wraps to the greatest, which a Lua number may not hold.
    return lg.full_like(sums, (types.range(x.dtype))) - (sign < 0 and 1 or 0)
  end
end

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function as_float(x) return FLOATS[x.dtype] and x or x:to("float64") end

---@param name string
---@param reduce fun(x: luagrad.Tensor, dims: integer[], options: table): luagrad.Tensor
local function reduction(name, reduce)
  op("Reduce" .. name, "x axes:list? | axes:list keepdims=1 noop_with_empty_axes=0", function(a, x)
    local axes = a.axes and a.axes[1] and a.axes
    if x.ndim == 0 or not axes and a.noop_with_empty_axes ~= 0 then
      return reduce(x:unsqueeze(1), { 1 }, {}):to(x.dtype)
    end
    return reduce(x, op.dims(axes, x.ndim), { keepdim = a.keepdims ~= 0 }):to(x.dtype)
  end)
end

reduction("Sum", lg.sum)
reduction("Prod", lg.prod)
reduction("Max", extreme(lg.max, 1))
reduction("Min", extreme(lg.min, -1))
reduction("Mean", function(x, ...) return as_float(x):mean(...) end)
reduction("L1", function(x, ...) return x:abs():sum(...) end)
reduction("L2", function(x, ...) return as_float(x):norm(...) end)
reduction("SumSquare", function(x, ...) return x:square():sum(...) end)
reduction("LogSum", function(x, ...) return as_float(x):sum(...):log() end)
reduction("LogSumExp", function(x, ...) return as_float(x):logsumexp(...) end)

for name, find in ("ArgMax=argmax ArgMin=argmin"):gmatch("(%w+)=(%w+)") do
  op(name, "x | axis=0 keepdims=1 select_last_index=0", function(a, x)
    local d, options = dim(a.axis, x.ndim), { keepdim = a.keepdims ~= 0 }
    if a.select_last_index == 0 then return lg[find](x, d, options) - 1 end
    return x:size(d) - lg[find](x:flip(d), d, options)
  end)
end

---@param name string
---@param running function
---@param identity integer
local function cumulative(name, running, identity)
  op(name, "x axis:number | exclusive=0 reverse=0", function(a, x)
    local d = dim(a.axis, x.ndim)
    local y = a.reverse ~= 0 and x:flip(d) or x
    if a.exclusive ~= 0 and x:size(d) > 0 then
      local widths = op.repeated({ 0, 0 }, x.ndim)
      widths[d] = { 1, -1 }
      y = y:pad(widths, { value = identity })
    end
    y = running(y, d):to(x.dtype)
    return a.reverse ~= 0 and y:flip(d) or y
  end)
end

cumulative("CumSum", lg.cumsum, 0)
cumulative("CumProd", lg.cumprod, 1)
op("LogCumSumExp", "x | axis=0", function(a, x) return x:logcumsumexp(dim(a.axis, x.ndim)) end)

---@param name string
---@param along fun(x: luagrad.Tensor, dim: integer): luagrad.Tensor
local function softmax(name, along)
  op(name, "x | axis", function(a, x)
    if a.opset >= 13 then return along(x, dim(a.axis or -1, x.ndim)) end
    -- Before opset 13 it ran over all the axes from `axis` on.
    return along(x:flatten(dim(a.axis or 1, x.ndim)), -1):reshape(x.shape)
  end)
end

softmax("Softmax", lg.softmax)
softmax("LogSoftmax", lg.log_softmax)
softmax("Hardmax", function(x, d)
  if x:numel() == 0 then return x end
  local at = x:argmax(d, KEEP)
  return lg.zeros_like(x):scatter(d, at, lg.ones_like(at, { dtype = x.dtype }))
end)
