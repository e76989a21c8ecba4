-- Whole matrices of derivatives.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local pullback = require("luagrad.internal.pullback")
local tree = require("luagrad.internal.tree")
local vmap = require("luagrad.transforms.vmap")

---@class luagrad.Functions
local callers = {}

local OPTIONS = { mode = { "reverse", "forward" } }
local BY_COLUMN = { out_dim = -1, shares_draws = true }

--- `count` tensors like `x`: `before` that are zeros, a one-hot one for each element, and then
--- zeros.
---@param x luagrad.Tensor
---@param count integer
---@param before integer
---@return luagrad.Tensor
local function basis(x, count, before)
  if check.is_complex(x) then fail("not defined for complex numbers; use view_as_real") end
  local rows = engine.iota(count, x.device):unsqueeze(2) - before
  local ones = rows:eq(engine.iota(x:numel(), x.device)):to(x.dtype)
  return ones:reshape(dims.join({ count }, x.shape))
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
      lg.vmap(row)(basis(y, y:numel(), 0)),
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
  local inputs, rest = pullback.inputs_of(argument), tree.pack(...)
  -- One call serves every input, so that all columns see the same random numbers and state.
  local starts, count, bases = {}, 0, {}
  for _, x in ipairs(inputs) do
    starts[handle.key(x)], count = count, count + x:numel()
  end
  for i, x in ipairs(inputs) do
    bases[i] = basis(x, count, starts[handle.key(x)])
  end
  local function of_inputs(moved)
    return f(pullback.replace(argument, inputs, moved), unpack(rest, 1, rest.n))
  end
  local function column(tangents) return select(2, lg.jvp(of_inputs, inputs, tangents)) end
  local results = tree.pack(vmap.call(column, BY_COLUMN, bases))
  -- Every column has the same further results.
  local further = tree.map(
    { unpack(results, 2, results.n) },
    function(y) return y:select(-1, 1) end
  )
  local jacobians = tree.map(results[1], function(columns)
    return tree.map(argument, function(x)
      local start = starts[handle.key(x)]
      local sizes = dims.join({ unpack(columns.shape, 1, columns.ndim - 1) }, x.shape)
      if not start then return lg.zeros(sizes, { dtype = x.dtype, device = x.device }) end
      return columns:narrow(-1, start + 1, x:numel()):reshape(sizes)
    end)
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
