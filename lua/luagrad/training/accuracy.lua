-- lg.accuracy.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local shape = require("luagrad.internal.shape")

---@class luagrad.Functions
local functions = {}

-- Wide enough for bfloat16. Labels of several classes at once, or of none, are far past it.
local SUM_TOLERANCE = 0.05

--- The share of `labels` whose class has the highest score, or one of the `top` highest. Classes
--- are in the last dimension of `scores`, or in `dim`, and a row with a NaN counts as wrong. Labels
--- equal to `ignore_index` are left out, and if all are, the share is 0. Probabilities in the shape
--- of `scores`, such as mixup's, stand for their likeliest class.
--- ```lua
--- print(lg.accuracy(lg.tensor({ { 1, 3 }, { 5, 2 } }), lg.tensor({ 2, 2 }, { dtype = "int64" })))
--- ```
---@param scores luagrad.Tensor
---@param labels luagrad.Tensor
---@param options? { top?: integer, ignore_index?: integer, dim?: integer }
---@return luagrad.Tensor share From 0 to 1
function functions.accuracy(scores, labels, options)
  options = check.options(options, { top = true, ignore_index = check.whole, dim = check.whole })
  local top = check.whole(options.top or 1, "top", 1)
  local given, dim = check.tensor(scores, "scores").shape, options.dim
  -- A vector, or a single column, is more likely the logits of a yes or no.
  local has_classes = #given > 1 and scores:size(dim or -1) > 1
  if
    check.tensor(labels, "labels").shape == given
    and check.FLOATS[labels.dtype]
    and has_classes
  then
    local is_several = (labels:sum(dim or -1):to("float32") - 1):abs():gt(SUM_TOLERANCE)
    engine.check_none(is_several, "accuracy", "labels in the shape of scores must add up to 1")
    labels = labels:argmax(dim or -1)
  end
  if dim then scores = scores:movedim(dim, -1) end
  local sizes = scores.shape
  local rows = shape.new({ unpack(sizes, 1, #sizes - 1) })
  if rows ~= labels.shape or #sizes == 0 then
    fail("scores of %s need labels of %s, not %s", given, rows, labels.shape)
  end
  local counted = options.ignore_index and labels:to("int64"):ne(options.ignore_index)
  if counted then labels = lg.where(counted, labels, 1) end
  scores, labels = scores:detach(), labels:unsqueeze(-1)
  local own = scores:gather(-1, labels)
  engine.check_none(labels:lt(0), "accuracy", "a label is negative: counting starts at 1")
  -- Of equal scores the first wins, as in argmax.
  local earlier = lg.range(1, sizes[#sizes], 1, { device = scores.device }):lt(labels)
  local ahead = lg.where(earlier, scores:ge(own), scores:gt(own)):sum(-1)
  local right = ahead:lt(top):logical_and(scores:eq(scores):all(-1))
  if not counted then return right:to("float32"):mean() end
  return right:logical_and(counted):sum():to("float32") / counted:sum():maximum(1)
end

return define.op("accuracy", functions.accuracy)
