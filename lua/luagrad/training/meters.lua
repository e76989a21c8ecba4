-- Metrics that add up over batches and ranks. They stay on the device until they are computed.
local check = require("luagrad.internal.check")
local collectives = require("luagrad.distributed.collectives")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local is_tensor = require("luagrad.internal.handle").is_tensor
local lg = require("luagrad.internal.api")
local scope = require("luagrad.internal.scope")
local world = require("luagrad.distributed.world")

---@class luagrad.train
local train = {}

---@param x luagrad.Tensor
---@return luagrad.Tensor
local function over_ranks(x) return world.size > 1 and collectives.all_reduce(x) or x end

--- A weighted mean.
---@class luagrad.Mean
---@field _total number|luagrad.Tensor
---@field _weight number
local Mean = {}

--- Adds a batch's mean, with the number of its samples.
--- ```lua
--- lg.train.Mean():update(lg.tensor(0.25), 32)
--- ```
---@param value number|luagrad.Tensor
---@param weight? number 1 unless given
function Mean:update(value, weight)
  if type(weight) == "nil" then weight = 1 end
  if type(value) ~= "number" and check.tensor(value, "the value"):numel() ~= 1 then
    fail("the value must have one element, and is %s", value.shape)
  end
  if check.amount(weight, "the weight") == 0 then return end
  ---@cast value any
  if is_tensor(value) then value = value:detach():reshape({}):to("float64") end
  self._total, self._weight = self._total + value * weight, self._weight + weight
  scope.keep(self._total)
end

--- This rank's total and weight.
---@return luagrad.Tensor
function Mean:_sums()
  local total = self._total --[[@as any]]
  return lg.tensor(
    { type(total) == "number" and total or total:item(), self._weight },
    { dtype = "float64" }
  )
end

--- The mean so far, over every rank; NaN if there is nothing. Every rank must call it.
--- ```lua
--- print(lg.train.Mean():compute())
--- ```
---@return number
function Mean:compute()
  local sums = over_ranks(self:_sums()):totable()
  return sums[1] / sums[2]
end

define.object(Mean, "_weight")

--- The mean of a metric over batches of any sizes, and over ranks.
--- ```lua
--- local loss = lg.train.Mean()
--- loss:update(1, 30)
--- loss:update(lg.tensor(2), 10)
--- print(loss:compute())
--- ```
---@return luagrad.Mean
function train.Mean() return setmetatable({ _total = 0, _weight = 0 }, { __index = Mean }) end

--- Counts of each pair of a label and a prediction.
---@class luagrad.Confusion
---@field package _classes integer
---@field package _ignored? integer
---@field package _dim integer
---@field package _counts luagrad.Tensor
local Confusion = {}

--- Counts a batch. `predictions` are classes, or scores with the classes in the matrix's `dim`.
--- ```lua
--- lg.train.Confusion(3):update(lg.randn(8, 3), lg.randint(1, 3, { 8 }))
--- ```
---@param predictions luagrad.Tensor
---@param labels luagrad.Tensor
function Confusion:update(predictions, labels)
  local classes, given = self._classes, check.tensor(predictions, "predictions").shape
  local has_scores = predictions.ndim == check.tensor(labels, "labels").ndim + 1
  if has_scores and predictions:size(self._dim) == classes then
    predictions = predictions:detach():argmax(self._dim)
  end
  if predictions.shape ~= labels.shape then
    fail(
      "labels of %s need classes of that shape, or %d scores for each, not %s",
      labels.shape,
      classes,
      given
    )
  end
  local counted = self._ignored and labels:to("int64"):ne(self._ignored)
    or lg.ones_like(labels, { dtype = "bool" })
  local function checked(x, name)
    if check.FLOATS[x.dtype] or x.dtype == "bool" then
      fail("%s must be whole numbers, not %s", name, x.dtype)
    end
    x = lg.where(counted, x:to("int64"), 1):flatten()
    local problem = ("%s must be from 1 to %d: counting starts at 1"):format(name, classes)
    engine.check_none(x:lt(1):logical_or(x:gt(classes)), "update", problem)
    return x
  end
  local cells = (checked(labels, "labels") - 1) * classes + checked(predictions, "predictions")
  local counts = self._counts:to(cells.device)
  self._counts = scope.keep(counts:scatter_add(1, cells, counted:flatten():to("int64")))
end

--- The confusion matrix so far, over every rank, and what follows from it: `matrix`, `accuracy`,
--- `precision`, `recall` and `f1`. The last three are means over the classes that occur, and
--- `by_class` has them for each class, with `support`. Every rank must call it.
--- ```lua
--- print(lg.train.Confusion(3):compute().matrix)
--- ```
---@return table
function Confusion:compute()
  local matrix = over_ranks(self._counts:to("cpu")):reshape(self._classes, -1):clone()
  local wide = matrix:to("float64")
  local right, labelled, predicted = wide:diagonal(), wide:sum(2), wide:sum(1)
  local by_class = {
    precision = right / predicted:maximum(1),
    recall = right / labelled:maximum(1),
    f1 = 2 * right / (labelled + predicted):maximum(1),
    support = matrix:sum(2),
  }
  local occurring = math.max((labelled + predicted):gt(0):sum():item(), 1)
  return {
    matrix = matrix,
    by_class = by_class,
    accuracy = right:sum():item() / math.max(labelled:sum():item(), 1),
    precision = by_class.precision:sum():item() / occurring,
    recall = by_class.recall:sum():item() / occurring,
    f1 = by_class.f1:sum():item() / occurring,
  }
end

define.object(Confusion, "_counts")

--- A confusion matrix with precision, recall and F1, over batches of any sizes, and over ranks.
--- Labels equal to `ignore_index` are not counted. Scores have their classes in the last dimension,
--- or in `dim`.
--- ```lua
--- local confusion = lg.train.Confusion(3)
--- confusion:update(lg.randn(8, 3), lg.randint(1, 3, { 8 }))
--- print(confusion:compute().f1)
--- ```
---@param classes integer
---@param options? { ignore_index?: integer, dim?: integer }
---@return luagrad.Confusion
function train.Confusion(classes, options)
  options = check.options(options, { ignore_index = check.whole, dim = check.whole })
  return setmetatable({
    _classes = check.whole(classes, "classes", 1, 2 ^ 15),
    _ignored = options.ignore_index,
    _dim = options.dim or -1,
    _counts = scope.keep(lg.zeros({ classes * classes }, { dtype = "int64" })),
  }, { __index = Confusion })
end

return train
