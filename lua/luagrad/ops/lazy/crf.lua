-- A linear-chain conditional random field (Lafferty et al., 2001), under Chainer's names.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local lg = require("luagrad.internal.api")
local loss = require("luagrad.internal.loss")
local padding = require("luagrad.internal.padding")

---@class luagrad.Functions
local functions = {}

---@class luagrad.Chain
---@field cost luagrad.Tensor
---@field xs luagrad.Tensor Time x batch x labels, with zeros as padding
---@field valid luagrad.Tensor Time x batch x 1

---@param cost any
---@param xs any
---@param lengths? luagrad.Tensor|integer[]
---@return luagrad.Chain
local function chain_of(cost, xs, lengths)
  local steps, batch, labels = unpack(dims.require(xs, "xs", 3, 3))
  if check.tensor(cost, "cost").ndim ~= 2 or cost:size(1) ~= labels or cost:size(2) ~= labels then
    fail("scores of shape %s need a cost of {%d, %d}, not %s", xs.shape, labels, labels, cost.shape)
  end
  if steps == 0 or labels == 0 then
    fail("scores of shape %s have no steps or no labels", xs.shape)
  end
  local as = { dtype = "int64", device = xs.device }
  local valid = padding.valid_steps(xs, lengths or lg.full({ batch }, steps, as))
  local scores = lg.where(valid, floats.widen(xs, "xs"), 0)
  return { cost = floats.widen(cost, "cost", xs), xs = scores, valid = valid }
end

--- Carries each label's score along the chain. `merge` reduces dimension 2, the label before.
---@param chain luagrad.Chain
---@param merge fun(scores: luagrad.Tensor): luagrad.Tensor, luagrad.Tensor?
---@return luagrad.Tensor last
---@return luagrad.Tensor? others The second results of `merge`, from the second step on
local function sweep(chain, merge)
  local cost, rest = chain.cost, #chain.xs - 1
  if rest == 0 then return chain.xs[1] end
  local function advance(alpha, step)
    local merged, other = merge(alpha:unsqueeze(3) + cost)
    return lg.where(step.valid, merged + step.x, alpha), other
  end
  local steps = { x = chain.xs:narrow(1, 2, rest), valid = chain.valid:narrow(1, 2, rest) }
  return lg.scan(advance, chain.xs[1], steps, { recompute = true })
end

---@param chain luagrad.Chain
---@param path luagrad.Tensor Time x batch x 1, with any label as padding
---@return luagrad.Tensor
local function score_of(chain, path)
  local score, rest = chain.xs:gather(3, path):sum({ 1, 3 }), #path - 1
  local moves = (path:narrow(1, 1, rest) - 1) * #chain.cost + path:narrow(1, 2, rest)
  local costs = engine.index_select(chain.cost:flatten(), 1, moves)
  return score + lg.where(chain.valid:narrow(1, 2, rest), costs, 0):sum({ 1, 3 })
end

local function sum_over_labels(scores) return scores:logsumexp(2) end
local function best_label(scores) return scores:max(2), scores:argmax(2) end
local function step_back(label, step)
  local before = lg.where(step.valid, step.best:gather(2, label), label)
  return before, before
end

local LOSS_OPTIONS = { lengths = padding.check_lengths, reduction = loss.REDUCTIONS }

--- The negative log-likelihood of each sequence of labels under a linear-chain CRF, averaged over
--- the batch. A path's score is the sum of its labels' scores, and of `cost[i][j]` for each move
--- from label `i` to `j`. A cost of -inf forbids a move.
--- ```lua
--- print(lg.crf1d(lg.randn(3, 3), lg.randn(5, 2, 3), lg.randint(1, 3, 5, 2), { lengths = { 5, 4 }
--- }))
--- ```
---@param cost luagrad.Tensor Labels x labels
---@param xs luagrad.Tensor The scores: time x batch x labels
---@param ys luagrad.Tensor The labels, from 1: time x batch
---@param options? { lengths?: luagrad.Tensor|integer[], reduction?: "mean"|"sum"|"none" }
---@return luagrad.Tensor
function functions.crf1d(cost, xs, ys, options)
  options = check.options(options, LOSS_OPTIONS)
  local chain = chain_of(cost, xs, options.lengths)
  ys = padding.integers(ys, "ys", xs.device)
  if ys.ndim ~= 2 or ys:size(1) ~= xs:size(1) or ys:size(2) ~= xs:size(2) then
    fail("scores of shape %s cannot take labels of shape %s", xs.shape, ys.shape)
  end
  local path = lg.where(chain.valid, ys:unsqueeze(3), 1)
  engine.check_none(path:lt(1), "crf1d", "a label is below 1: counting starts at 1")
  local losses = sweep(chain, sum_over_labels):logsumexp(2) - score_of(chain, path)
  return loss.reduce(lg.where(chain.valid[1]:squeeze(2), losses, 0), options.reduction, xs.dtype)
end
functions.crf1d = autocast.float32(functions.crf1d)

local VITERBI_OPTIONS = { lengths = padding.check_lengths }

--- Viterbi's algorithm: the highest score of each sequence under `crf1d`, and the labels that have
--- it, as time x batch with 0 for padding.
--- ```lua
--- print(lg.argmax_crf1d(lg.randn(3, 3), lg.randn(5, 2, 3), { lengths = { 5, 4 } }))
--- ```
---@param cost luagrad.Tensor Labels x labels
---@param xs luagrad.Tensor The scores: time x batch x labels
---@param options? { lengths?: luagrad.Tensor|integer[] }
---@return luagrad.Tensor scores
---@return luagrad.Tensor labels
function functions.argmax_crf1d(cost, xs, options)
  local chain = chain_of(cost, xs, check.options(options, VITERBI_OPTIONS).lengths)
  local constants = { cost = chain.cost:detach(), xs = chain.xs:detach(), valid = chain.valid }
  local last, best = sweep(constants, best_label)
  local label = last:argmax(2, { keepdim = true })
  local path = label:unsqueeze(1)
  if best then
    local steps = { best = best, valid = chain.valid:narrow(1, 2, #best) }
    path = lg.cat({ select(2, lg.scan(step_back, label, steps, { reverse = true })), path })
  end
  return score_of(chain, path):to(xs.dtype), lg.where(chain.valid, path, 0):squeeze(3)
end
functions.argmax_crf1d = autocast.float32(functions.argmax_crf1d)

define.functions(functions)
