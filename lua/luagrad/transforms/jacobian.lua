-- Whole matrices of derivatives.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local lg = require("luagrad.internal.api")
local pullback = require("luagrad.internal.pullback")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

local OPTIONS = { mode = { "reverse", "forward" } }

--- One tensor like `x` for each of its elements, which is 1 there and 0 elsewhere.
---@param x luagrad.Tensor
---@return luagrad.Tensor
local function basis(x)
  local identity = lg.eye(x:numel(), { dtype = x.dtype, device = x.device })
  return identity:reshape(dims.join({ x:numel() }, x.shape))
end

---@param f function
---@param ... any
---@return any ...
local function by_rows(f, ...)
  local call = pullback.record(f, ...)
  if type(call.output) ~= "table" then check.tensor(call.output, "the function's first result") end
  local blocks = tree.map(call.output, function(y)
    local function row(seed) return call:pull({ y }, { seed }, true) end
    if y.ndim == 0 then return row(1) end
    return tree.map(
      lg.vmap(row)(basis(y)),
      function(rows) return rows:reshape(dims.join(y.shape, { unpack(rows.shape, 2) })) end
    )
  end)
  return blocks, call:further_results()
end

---@param f function
---@param argument luagrad.Tree
---@param ... any
---@return luagrad.Tree
---@return any ...
local function by_columns(f, argument, ...)
  argument = pullback.tree_of(argument)
  local inputs, columns, rest = tree.leaves(argument), {}, pullback.pack(...)
  if #inputs == 0 then check.tensor(argument, "the argument") end
  local results
  for i, x in ipairs(inputs) do
    local function of_one(moved)
      local leaves = { unpack(inputs) }
      leaves[i] = moved
      return f(tree.rebuild(argument, leaves), unpack(rest, 1, rest.n))
    end
    local function column(tangent) return select(2, lg.jvp(of_one, x, tangent)) end
    results = pullback.pack(lg.vmap(column, { out_dim = -1 })(basis(x)))
    columns[i] = results[1]
  end
  -- Every column has the same further results.
  local further = tree.map(
    { unpack(results, 2, results.n) },
    function(y) return y:select(-1, 1) end
  )
  local jacobians = tree.map(results[1], function(y, path)
    local blocks = {}
    for i, x in ipairs(inputs) do
      local sizes = dims.join({ unpack(y.shape, 1, y.ndim - 1) }, x.shape)
      blocks[i] = tree.at(columns[i], path, "the result"):reshape(sizes)
    end
    return tree.rebuild(argument, blocks)
  end)
  return jacobians, unpack(further, 1, results.n - 1)
end

--- A function that gives every derivative of `f`'s first result by its first argument, in the
--- result's shape followed by the argument's. With trees, each leaf of the result becomes a tree
--- like the argument. The mode "forward" suits few inputs and many outputs.
--- ```lua
--- print(lg.jacobian(lg.cumprod)(lg.tensor({ 3, 0, 5 })))
--- ```
---@param f luagrad.Callable
---@param options? { mode?: "reverse"|"forward" } "reverse" unless given
---@return fun(argument: luagrad.Tree, ...: any): luagrad.Tree, ...
function callers.jacobian(f, options)
  check.callable(f, "f")
  local by = check.options(options, OPTIONS).mode == "forward" and by_columns or by_rows
  return define.caller("jacobian", function(...) return by(f, ...) end)
end

--- A function that gives every second derivative of `f` by its first argument: the Jacobian of its
--- Jacobian.
--- ```lua
--- print(lg.hessian(lg.prod)(lg.tensor({ 3, 0, 5 })))
--- ```
---@param f luagrad.Callable
---@return fun(argument: luagrad.Tree, ...: any): luagrad.Tree, ...
function callers.hessian(f)
  check.callable(f, "f")
  local function first(...) return by_rows(f, ...) end
  return define.caller("hessian", function(...) return by_rows(first, ...) end)
end

define.callers(callers)
