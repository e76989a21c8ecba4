-- Batching.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local modes = require("luagrad.internal.modes")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}
local vmap = {}

---@param value any
---@param name string
local function check_dim(value, name)
  if check.whole(value, name) == 0 then fail("%s cannot be 0: counting starts at 1", name) end
end

---@param value any
---@param name string
local function check_in_dims(value, name)
  if type(value) == "number" then return check_dim(value, name) end
  check.list(value, name, function(dim, entry)
    if not rawequal(dim, false) then check_dim(dim, entry) end
  end)
end

local OPTIONS = { in_dims = check_in_dims, out_dim = check_dim }

--- The dimension of each argument, and the size that they share.
---@param arguments table
---@param in_dims integer|(integer|false)[]
---@return (integer|false)[]
---@return integer
local function survey(arguments, in_dims)
  if type(in_dims) == "table" and #in_dims ~= arguments.n then
    fail("in_dims has %d entries, for %d arguments", #in_dims, arguments.n)
  end
  local dims, size = {}, nil
  for i = 1, arguments.n do
    local dim = type(in_dims) == "number" and in_dims or in_dims[i]
    dims[i] = dim
    for _, x in ipairs(dim and tree.leaves(arguments[i]) or {}) do
      ---@cast dim integer
      if math.abs(dim) > x.ndim then
        fail("cannot map over dimension %d of shape %s, in argument %d", dim, x.shape, i)
      end
      size = size or x:size(dim)
      if x:size(dim) ~= size then
        fail("the mapped sizes differ: %d, then shape %s in argument %d", size, x.shape, i)
      end
    end
  end
  if not size then fail("no argument holds a tensor to map over") end
  return dims, size
end

---@param f function
---@param arguments table
---@param dims (integer|false)[]
---@param out_dim integer
---@return any ...
local function call_on_examples(f, arguments, dims, out_dim)
  for i, dim in ipairs(dims) do
    if dim then
      arguments[i] = tree.map(arguments[i], function(x) return engine.batch_in(x, dim) end)
    end
  end
  local results = tree.pack(f(unpack(arguments, 1, arguments.n)))
  results = tree.map(results, function(y) return engine.batch_out(y, out_dim) end)
  return unpack(results, 1, results.n)
end

--- Calls `f` on the examples of its arguments.
---@param f function
---@param options luagrad.VmapOptions|{ shares_draws?: boolean }
---@param ... any
---@return any ...
function vmap.call(f, options, ...)
  local arguments = tree.pack(...)
  local dims, size = survey(arguments, options.in_dims or 1)
  local function begin(context, frame)
    engine.context_begin_batch(context, size, options.shares_draws or false)
    frame.under_vmap = true
  end
  return modes.run(begin, call_on_examples, f, arguments, dims, options.out_dim or 1)
end

---@class luagrad.VmapOptions
---@field in_dims? integer|(integer|false)[] Each argument's batch dimension; false for none
---@field out_dim? integer The results' batch dimension. Both are 1 unless given

--- Turns `f`, written for one example, into a function of a batch, and stacks the results.
--- It runs `f` once, on batched kernels. Each example draws its own random numbers.
--- ```lua
--- local dot = lg.vmap(lg.matmul, { in_dims = { 1, false } })
--- print(dot(lg.ones(4, 3), lg.tensor({ 1, 2, 3 })))
--- ```
---@param f luagrad.Callable
---@param options? luagrad.VmapOptions
---@return function
function callers.vmap(f, options)
  check.callable(f, "f")
  options = check.options(options, OPTIONS)
  options = { in_dims = options.in_dims, out_dim = options.out_dim }
  return define.caller("vmap", function(...) return vmap.call(f, options, ...) end)
end

define.callers(callers)

return vmap
