-- Forward mode.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local next = require("luagrad.internal.next")
local pullback = require("luagrad.internal.pullback")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

---@param x luagrad.Tensor
---@param tangent any
---@param path any[]
---@return luagrad.Tensor
local function fitted(x, tangent, path)
  if type(tangent) == "number" and x:numel() == 1 then return lg.full_like(x, tangent) end
  if check.tensor(tangent, "a tangent").shape ~= x.shape then
    local place = tree.format_path(path)
    fail("the tangent at %s has shape %s, not %s", place, tangent.shape, x.shape)
  end
  return tangent:to(x.dtype)
end

--- Gives each floating-point leaf its tangent. Places that share both stay shared.
---@param argument luagrad.Tree
---@param tangents luagrad.Tree
---@return luagrad.Tree
local function attach(argument, tangents)
  local duals = {}
  local attached = tree.map(argument, function(x, path)
    if not check.INEXACT[x.dtype] then return x end
    local tangent = tree.at(tangents, path, "the tree of tangents")
    local tangent_key = handle.is_tensor(tangent) and handle.key(tangent) or tostring(tangent)
    local key = ("%a %s"):format(handle.key(x), tangent_key)
    duals[key] = duals[key] or engine.dual(x, fitted(x, tangent, path))
    return duals[key]
  end, true)
  if not next(duals) then fail("the argument must be a number, or hold a floating-point tensor") end
  return attached
end

---@param f function
---@param argument luagrad.Tree
---@param tangents luagrad.Tree
---@param ... any
---@return any ...
local function push(f, argument, tangents, ...)
  local results = tree.pack(f(attach(argument, tangents), ...))
  results[1] = pullback.tree_of(results[1])
  local tangent = tree.map(results[1], function(y) return engine.tangent(y) end)
  local primals = tree.map(results, function(y) return engine.primal(y) end)
  return primals[1], tangent, unpack(primals, 2, results.n)
end

---@param context any
local function begin(context) engine.context_begin_forward(context) end

--- The Jacobian-vector product. Returns `f(argument, ...)` and its derivative in the direction of
--- `tangents`, a tree shaped like the argument. It keeps no tape. `f`'s further results follow.
--- ```lua
--- print(lg.jvp(lg.exp, lg.tensor({ 0, 1 }), lg.tensor({ 1, 1 })))
--- ```
---@param f luagrad.Callable
---@param argument luagrad.Tree
---@param tangents luagrad.Tree
---@param ... any
---@return luagrad.Tree output
---@return luagrad.Tree tangent
---@return any ...
function callers.jvp(f, argument, tangents, ...)
  check.callable(f, "f")
  return modes.run(begin, push, f, pullback.tree_of(argument), tangents, ...)
end

define.callers(callers)
