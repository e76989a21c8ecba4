-- Makes data sets from tensors and functions, joins them, and divides them.
local Dataset = require("luagrad.data.dataset")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local draws = require("luagrad.data.draws")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local order = require("luagrad.data.order")
local scope = require("luagrad.internal.scope")
local tree = require("luagrad.internal.tree")

---@class luagrad.data
local data = {}

--- A data set of the rows of tensors, or of a function from a position, 1 to `count`, to a sample.
--- `name` is a function from a position to what errors should call that sample.
--- ```lua
--- local rows = lg.data.dataset({ lg.randn(10, 3), lg.range(1, 10) })
--- local computed = lg.data.dataset(function(i) return lg.full({ 2 }, i), i end, 10)
--- ```
---@param source luagrad.Tree|fun(position: integer): ...
---@param count? integer
---@param name? fun(position: integer): string
---@return luagrad.Dataset
function data.dataset(source, count, name)
  if type(source) == "function" then
    check.whole(count, "count, the number of samples,", 0, 2 ^ 52)
    return Dataset._of_function(
      count --[[@as integer]],
      source,
      name and check.callable(name, "name")
    )
  end
  if type(count) ~= "nil" or name then fail("only a function takes a count and names") end
  return Dataset._of(source)
end

--- The samples of several data sets, one after another. Those with classes must have the same ones.
--- ```lua
--- print(lg.data.concat({ lg.data.dataset(lg.ones(2, 3)), lg.data.dataset(lg.eye(3)) }).count)
--- ```
---@param datasets luagrad.Dataset[]
---@return luagrad.Dataset
function data.concat(datasets)
  local parts, labels, classes = {}, {}, nil
  for i, source in ipairs(check.list(datasets, "the data sets")) do
    local part = Dataset._of(source)
    parts[i], labels[#labels + 1], classes = part, part.labels, classes or part.classes
    if part.classes and table.concat(part.classes, "/") ~= table.concat(classes, "/") then
      fail("the classes of data set %d differ from those before it; pass them as `classes`", i)
    end
  end
  local joined = Dataset._join(parts)
  if #labels == #parts and classes then
    joined.labels, joined.classes = scope.keep(lg.cat(labels)), classes
  end
  return joined
end

---@class luagrad.SplitOptions
---@field seed? integer Picks the shuffle: 0 unless given, so that every run and rank divides alike
---@field shuffle? boolean False keeps the order, as for a time series or a text
---@field stratify? boolean|luagrad.Tensor|number[] Labels to share out evenly; true for its own

local OPTIONS = { seed = check.whole, shuffle = check.boolean, stratify = true }

--- Spreads the samples of each label evenly along an order, so that any run of it has its share.
---@param visits luagrad.Order
---@param labels luagrad.Tensor
---@return luagrad.Order
local function stratified(visits, labels)
  local positions = visits.positions or lg.range(1, visits.count, 1, { dtype = "int64" })
  local shares, seen, places = order.balance(labels[positions]), {}, {}
  for i, label in ipairs(labels[positions]:totable()) do
    seen[label] = (seen[label] or 0) + 1
    places[i] = (seen[label] - 0.5) * shares[i]
  end
  local sorted = lg.tensor(places, { dtype = "float64" }):argsort()
  return { count = visits.count, positions = positions[sorted] }
end

--- The count of `source`, and a function that gives `length` of its samples in the options' order:
--- those from slot `first` on, or with `is_gap` those on either side of them.
---@param source any
---@param options? luagrad.SplitOptions
---@return integer count
---@return fun(first: integer, length: integer, is_gap?: boolean): any
local function divider(source, options)
  options = check.options(options, OPTIONS)
  local dataset, labels = Dataset._of(source), options.stratify
  local count, is_lazy = dataset.count, rawequal(dataset, source)
  local visits = options.shuffle == false and { count = count }
    or draws.seeded(options.seed or 0, order.shuffled, count, is_lazy and not labels)
  if rawequal(labels, true) then
    labels = dataset.labels or fail("this data has no labels of its own; give them as stratify")
  end
  if labels then visits = stratified(visits, order.vector(labels, "stratify", count)) end
  scope.keep(visits)
  return count,
    function(first, length, is_gap)
      local size = is_gap and count - length or length
      local function locate(i)
        local slot = not is_gap and first + i - 1 or i < first and i or i + length
        return order.position(visits, slot)
      end
      if is_lazy then return dataset:_view(size, locate) end
      local positions = Dataset._list(size, locate)
      return tree.map(source, function(x) return x:index_select(1, positions:to(x.device)) end)
    end
end

--- Divides data at random into parts that share no sample. `sizes` are fractions that add up to 1,
--- or counts that add up to the whole. A data set gives data sets, and tensors give tensors.
--- ```lua
--- local train, valid = lg.data.split({ lg.randn(10, 3), lg.range(1, 10) }, { 0.8, 0.2 })
--- print(#train[1], #valid[1])
--- ```
---@generic T: luagrad.Dataset|luagrad.Tree
---@param source T
---@param sizes number[]
---@param options? luagrad.SplitOptions
---@return T ...
function data.split(source, sizes, options)
  local count, take = divider(source, options)
  local total, are_counts = 0, true
  for _, size in ipairs(check.list(sizes, "sizes", check.amount)) do
    total, are_counts = total + size, are_counts and size % 1 == 0
  end
  if not (are_counts and total == count) and math.abs(total - 1) > 1e-6 then
    fail("sizes must add up to 1, or be counts that add up to %d, but make %s", count, total)
  end
  local parts, sum, before = {}, 0, 0
  for i, size in ipairs(sizes) do
    sum = sum + size
    local last = math.floor(sum * (count / total) + 0.5)
    if size > 0 and last == before then
      fail("part %d would be empty: there are only %d samples", i, count)
    end
    parts[i], before = take(before + 1, last - before), last
  end
  return unpack(parts)
end

--- Cross-validation, for a `for` loop. Each of the `count` iterations gives the data to train on
--- and the data to validate on. Every sample is validated on once.
--- ```lua
--- for train, valid in lg.data.folds({ lg.randn(10, 3), lg.range(1, 10) }, 5) do
---   print(#train[1], #valid[1])
--- end
--- ```
---@generic T: luagrad.Dataset|luagrad.Tree
---@param source T
---@param count integer
---@param options? luagrad.SplitOptions
---@return fun(): T, T
function data.folds(source, count, options)
  local samples, take = divider(source, options)
  if check.whole(count, "the number of folds", 2) > samples then
    fail("cannot make %d folds of %d samples", count, samples)
  end
  local done = 0
  return define.op("folds", function(_, _)
    if done == count then return nil end
    local before = math.floor(samples * done / count)
    local length = math.floor(samples * (done + 1) / count) - before
    done = done + 1
    return take(before + 1, length, true), take(before + 1, length)
  end)
end

return define.submodule(data)
