-- Losses over a large vocabulary that read only a few rows of its weight (Mikolov et al., 2013).
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local loss = require("luagrad.internal.loss")
local padding = require("luagrad.internal.padding")

---@class luagrad.Ops
local ops = {}

local OPTIONS = { reduction = loss.REDUCTIONS, sparse = check.boolean }
local surprise = fused("logistic", "score code", "where(code == 0, 0, softplus(-code * score))")

---@class luagrad.WordLossOptions
---@field reduction? "mean"|"sum"|"none" The sum unless given
---@field sparse? boolean As for `embedding`

--- The loss of a path through a binary tree: the sum over its nodes of `-logsigmoid(code * x . w)`,
--- where `w` is the node's row of `weight`. `nn.BinaryHierarchicalSoftmax` holds a tree.
--- ```lua
--- print(lg.hierarchical_softmax(lg.randn(1, 4), lg.randn(2, 4), { { 1, 2 } }, { { 1, -1 } }))
--- ```
---@param x luagrad.Tensor Batch x width
---@param weight luagrad.Tensor Nodes x width
---@param paths luagrad.Tensor|integer[][] Batch x depth: nodes, from 1
---@param codes luagrad.Tensor|integer[][] Likewise: 1 for left, -1 for right and 0 for padding
---@param options? luagrad.WordLossOptions
---@return luagrad.Tensor
function ops.hierarchical_softmax(x, weight, paths, codes, options)
  options = check.options(options, OPTIONS)
  local batch, width = unpack(dims.require(x, "x", 2, 2))
  if dims.require(weight, "weight", 2, 2)[2] ~= width then
    fail("the input has shape %s, but the weight %s", x.shape, weight.shape)
  end
  paths, codes =
    padding.integers(paths, "paths", x.device), padding.integers(codes, "codes", x.device)
  if paths.ndim ~= 2 or #paths ~= batch or codes.shape ~= paths.shape then
    fail("paths and codes must be %d x depth, not %s and %s", batch, paths.shape, codes.shape)
  end
  local nodes = lg.where(codes:eq(0), 1, paths)
  local rows = lg.embedding(nodes, weight, options.sparse and { sparse = true } or nil)
  local scores = (floats.widen(rows, "weight", x) * floats.widen(x, "x"):unsqueeze(2)):sum(3)
  return loss.reduce(surprise(scores, codes):sum(2), options.reduction or "sum", x.dtype)
end
ops.hierarchical_softmax = autocast.float32(ops.hierarchical_softmax)

--- The logistic loss of telling each label from some samples of noise, by the products of `x` with
--- their rows of `weight`. `nn.NegativeSampling` draws the samples.
--- ```lua
--- print(lg.negative_sampling(lg.randn(2, 4), { 3, 1 }, lg.randn(9, 4), lg.randint(1, 9, 2, 5)))
--- ```
---@param x luagrad.Tensor Batch x width
---@param labels luagrad.Tensor|integer[] From 1
---@param weight luagrad.Tensor Classes x width
---@param samples luagrad.Tensor|integer[][] Batch x samples: classes, from 1
---@param options? luagrad.WordLossOptions
---@return luagrad.Tensor
function ops.negative_sampling(x, labels, weight, samples, options)
  local batch = dims.require(x, "x", 2, 2)[1]
  labels = padding.integers(labels, "labels", x.device)
  samples = padding.integers(samples, "samples", x.device)
  if labels.ndim ~= 1 or samples.ndim ~= 2 or #labels ~= batch or #samples ~= batch then
    fail("a batch of %d cannot take labels %s and samples %s", batch, labels.shape, samples.shape)
  end
  local codes =
    lg.cat({ dims.constant(labels, { batch, 1 }, 1), dims.constant(labels, samples.shape, -1) }, 2)
  local paths = lg.cat({ labels:unsqueeze(2), samples }, 2)
  return ops.hierarchical_softmax(x, weight, paths, codes, options)
end

define.ops(ops)
