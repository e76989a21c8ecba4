-- The distinct values of a tensor.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fold = require("luagrad.internal.fold")
local selection = require("luagrad.internal.selection")

---@class luagrad.Ops
local ops = {}

---@class luagrad.UniqueOptions
---@field return_inverse? boolean Also give, for each element, its position among the values
---@field return_counts? boolean Also give how often each value occurs
---@field dim? integer Compare whole slices along this dimension
---@field sorted? boolean

local CONSECUTIVE =
  { return_inverse = check.boolean, return_counts = check.boolean, dim = check.whole }
local UNIQUE = {
  return_inverse = check.boolean,
  return_counts = check.boolean,
  dim = check.whole,
  sorted = check.boolean,
}

--- Whether each row but the first differs from the one before.
---@param rows luagrad.Tensor
---@return luagrad.Tensor
local function changes(rows)
  local pairs = math.max(#rows - 1, 0)
  local differs = rows:narrow(1, #rows - pairs + 1, pairs):ne(rows:narrow(1, 1, pairs))
  return rows:size(2) == 1 and differs:select(2, 1) or differs:any(2)
end

--- Sorts by each of the first `width` columns in turn, from the last.
---@param rows luagrad.Tensor
---@param width integer
---@return luagrad.Tensor
local function order_by(rows, width)
  local last = engine.argsort(rows:select(2, width), 1, false, #rows)
  return fold(last, width - 1, function(order, i)
    local column = engine.gather(rows:select(2, width - i), 1, order)
    return engine.gather(order, 1, engine.argsort(column, 1, false, #rows))
  end)
end

--- The lexicographic order of the rows, and the changes in that order. A few columns usually
--- decide.
---@param rows luagrad.Tensor
---@return luagrad.Tensor? order
---@return luagrad.Tensor changes
local function sort_rows(rows)
  local columns, width = rows:size(2), 1
  if columns == 0 then return nil, changes(rows) end
  while true do
    local order, decided = order_by(rows, width), width == columns
    local found = fold(order, 1, function()
      local sorted = engine.index_select(rows, 1, order)
      local differs = changes(sorted)
      decided = decided or differs:equal(changes(sorted:narrow(2, 1, width)))
      return differs
    end)
    if decided then return order, found end
    width = math.min(4 * width, columns)
  end
end

---@param x luagrad.Tensor
---@param options luagrad.UniqueOptions
---@param sorts boolean
---@return luagrad.Tensor ...
local function distinct(x, options, sorts)
  local shape, dim = check.tensor(x, "x").shape, options.dim and dims.one(x, options.dim)
  if not dim or #shape == 0 then x = x:flatten() end
  local slices = x:detach():movedim(dim or 1, 1)
  local count = #slices
  local rows = engine.reshape(slices, { count, dims.count(slices.shape, 2) })
  local order, differs
  if sorts then
    order, differs = sort_rows(rows)
  else
    differs = changes(rows)
  end
  local begins = engine.cat({ dims.constant(differs, { math.min(count, 1) }, true), differs }, 1)
  local starts = selection.trues(begins)
  local results = {}
  results[1] = fold(
    x,
    1,
    function()
      return engine.index_select(x, dim or 1, order and engine.gather(order, 1, starts) or starts)
    end
  )
  if options.return_inverse then
    local groups = engine.cumsum(begins, 1)
    if order then groups = engine.scatter(dims.constant(groups, { count }, 0), 1, order, groups) end
    results[2] = dim and groups or engine.reshape(groups, shape)
  end
  if options.return_counts then
    results[#results + 1] = starts:diff({ append = dims.constant(starts, { 1 }, count + 1) })
  end
  return unpack(results)
end

--- The distinct values in ascending order, and then what the options ask for. Each NaN is distinct.
--- The result's shape depends on the values, so it does not compile.
--- ```lua
--- print(lg.tensor({ 5, 3, 5 }):unique({ return_inverse = true, return_counts = true }))
--- ```
---@param x luagrad.Tensor
---@param options? luagrad.UniqueOptions
---@return luagrad.Tensor values
---@return luagrad.Tensor ... The inverse and the counts
function ops.unique(x, options) return distinct(x, check.options(options, UNIQUE), true) end

--- As `unique`, but nothing is sorted, so only runs of equal values are merged.
--- ```lua
--- print(lg.tensor({ 5, 5, 3, 5 }):unique_consecutive({ return_counts = true }))
--- ```
---@param x luagrad.Tensor
---@param options? luagrad.UniqueOptions
---@return luagrad.Tensor values
---@return luagrad.Tensor ... The inverse and the counts
function ops.unique_consecutive(x, options)
  return distinct(x, check.options(options, CONSECUTIVE), false)
end

define.ops(ops)
