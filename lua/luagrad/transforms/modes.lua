-- Functions that call another under a mode, and tree_map.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local errors = require("luagrad.internal.errors")
local modes = require("luagrad.internal.modes")
local scope = require("luagrad.internal.scope")
local tree = require("luagrad.internal.tree")

---@class luagrad.Functions
local callers = {}

--- Calls `f(...)` without recording, and returns its results.
--- ```lua
--- local w = lg.ones({ 2 }, { requires_grad = true })
--- lg.no_grad(function() w:mul_(0.5) end)
--- ```
---@param f luagrad.Callable
---@param ... any
---@return any ...
function callers.no_grad(f, ...) return modes.no_grad(check.callable(f, "f"), ...) end

---@param context any
---@param frame luagrad.Frame
local function detect(context, frame)
  engine.context_detect_anomalies(context)
  modes.note_sites(context, frame)
end

--- Calls `f(...)`, and raises at the first NaN or infinity that an op makes in either pass, with
--- the op and the line that called it. It is slow.
--- ```lua
--- print(pcall(lg.detect_anomaly, function() return lg.tensor(-1):sqrt() + 1 end))
--- ```
---@param f luagrad.Callable
---@param ... any
---@return any ...
function callers.detect_anomaly(f, ...) return modes.run(detect, check.callable(f, "f"), ...) end

---@param made luagrad.Scope
---@param ok boolean
---@param ... any
---@return any ...
local function close(made, ok, ...)
  made:close(modes.current().scope, { ... })
  if not ok then error((...), 0) end
  return ...
end

--- Calls `f(...)`, and then frees at once the tensors made in it, except its results and those
--- given to `lg.keep`. Gradients, saved values, and the state of modules and optimizers survive.
--- ```lua
--- print(lg.scope(function() return (lg.ones(1000, 1000) * 2):sum() end))
--- ```
---@param f luagrad.Callable
---@param ... any
---@return any ...
function callers.scope(f, ...)
  check.callable(f, "f")
  local made = scope.new()
  return close(made, pcall(modes.run, function(_, frame) frame.scope = made end, f, ...))
end

--- Lets tensors, or trees of them, outlive every `lg.scope` around this call. Returns them.
--- ```lua
--- local kept; lg.scope(function() kept = lg.keep(lg.ones(2)) end); print(kept)
--- ```
---@param ... luagrad.Tree
---@return any ...
function callers.keep(...)
  if select("#", ...) == 0 then errors.fail("needs a tensor, or a tree of them") end
  tree.leaves({ ... })
  scope.keep({ ... })
  return ...
end

--- A copy of a tree with `f(x, ...)` in place of each tensor `x`, where `...` is what the other
--- trees hold at the same place. Metatables are kept, so a model gives a model. Two places share
--- one result only if, in every tree, they hold the same tensor.
--- ```lua
--- print(lg.tree_map(lg.add, { w = lg.ones(2) }, { w = lg.ones(2) }).w)
--- ```
---@param f luagrad.Callable
---@param first luagrad.Tree
---@param ... luagrad.Tree
---@return luagrad.Tree
function callers.tree_map(f, first, ...)
  check.callable(f, "f")
  if type(first) == "nil" then check.refuse(first, "the tree", "a tensor or a table") end
  local others, count = { ... }, select("#", ...)
  local function variant(path)
    local names = {}
    for i = 1, count do
      names[i] = tree.identity(tree.find(others[i], path))
    end
    return table.concat(names)
  end
  return tree.map(first, function(x, path)
    local found = {}
    for i = 1, count do
      found[i] = tree.at(others[i], path, "tree " .. i + 1)
    end
    return f(x, unpack(found))
  end, count > 0 and variant or nil)
end

define.callers(callers)
