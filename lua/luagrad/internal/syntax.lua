-- A tensor's fields and operators.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local gates = require("luagrad.internal.gates")
local handle = require("luagrad.internal.handle")
local hints = require("luagrad.internal.hints")
local indexing = require("luagrad.internal.indexing")
local lazy_ops = require("luagrad.internal.lazy_ops")
local lg = require("luagrad.internal.api")
local loader = require("luagrad.internal.loader")
local shape = require("luagrad.internal.shape")

local metatable, methods, is_tensor = handle.metatable, handle.methods, handle.is_tensor

local getters = {
  dtype = engine.dtype_of,
  device = engine.device_of,
  ndim = engine.ndim,
  requires_grad = engine.requires_grad,
}

---@param x any
---@return luagrad.Shape
function getters.shape(x)
  local sizes = {}
  for i = 1, engine.ndim(x) do
    sizes[i] = tonumber(C.lg_shape(x._pointer)[i - 1])
  end
  return shape.new(sizes)
end

---@param x luagrad.Tensor
---@return any # A tensor, a sparse one, or nil
function getters.grad(x)
  if not engine.has_grad(x) then return nil end
  if engine.has_sparse_grad(x) then return loader.require("luagrad.sparse.gradient").read(x) end
  return engine.grad(x)
end

local setters = {
  requires_grad = define.op("requires_grad", function(x, value)
    engine.set_requires_grad(x, check.boolean(value, "requires_grad"))
    handle.frozen[x] = not value or nil
  end),
  grad = define.op("grad", function(x, value)
    if type(value) == "nil" then return engine.clear_grad(x) end
    local set = type(value) == "table" and loader.require("luagrad.sparse.gradient").write
      or engine.set_grad
    set(x, value)
    gates.open(x)
  end),
}

local read, write = define.op("index", indexing.read), define.op("index", indexing.write)

setmetatable(methods, { __index = loader.on_missing(lazy_ops.methods, hints.on_missing("tensor")) })

function metatable.__index(x, key)
  if type(key) ~= "string" then return read(x, key) end
  local getter = getters[key]
  if getter then return getter(x) end
  return methods[key]
end

function metatable.__newindex(x, key, value)
  if type(key) ~= "string" then return write(x, key, value) end
  if not setters[key] then
    errors.fail("cannot set a tensor's field %q; only grad and requires_grad can be set", key)
  end
  setters[key](x, value)
end

metatable.__add, metatable.__sub, metatable.__mul = lg.add, lg.sub, lg.mul
metatable.__div, metatable.__pow, metatable.__mod = lg.div, lg.pow, lg.remainder

function metatable.__unm(x) return lg.neg(x) end

metatable.__len = define.op("#", function(x, _) return lg.size(x, 1) end)

metatable.__tostring = define.op(
  "tostring",
  function(x) return loader.require("luagrad.internal.format").tensor(x) end
)

function metatable.__concat(a, b)
  return (is_tensor(a) and tostring(a) or a) .. (is_tensor(b) and tostring(b) or b)
end

function metatable.__lt()
  errors.fail(
    "Lua's <, <=, > and >= cannot compare tensors; use lt, le, gt or ge, or item() for a number"
  )
end
metatable.__le = metatable.__lt

function metatable.__eq(a, b)
  if type(a) == "number" or type(b) == "number" then
    errors.fail(
      "Lua's == and ~= cannot compare a tensor with a number; use eq or ne, or item() for a number"
    )
  end
  return rawequal(a, b)
    or is_tensor(a) and is_tensor(b) and a._pointer ~= nil and a._pointer == b._pointer
end

handle.seal()
