-- Last layers that give a loss, with Chainer's names and weights.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local loss = require("luagrad.internal.loss")
local members = require("luagrad.nn.members")
local padding = require("luagrad.internal.padding")

---@class luagrad.nn
local nn = {}

---@param class luagrad.Module
---@param name string
---@param method function
local function add_method(class, name, method)
  class[name] = define.op(name, function(self, ...)
    if not members.is_module(self) then
      check.refuse(self, "self (call it with a colon)", "a module")
    end
    return method(self, ...)
  end)
end

local CRF1d = layer.class(
  "CRF1d",
  function(self, xs, ys, options) return lg.crf1d(self.cost, xs, ys, options) end
)

add_method(
  CRF1d,
  "argmax",
  function(self, xs, options) return lg.argmax_crf1d(self.cost, xs, options) end
)

--- A linear-chain CRF, whose `cost` of each move between labels starts at 0. `module(xs, ys,
--- options)` is `lg.crf1d`, and `module:argmax(xs, options)` is `lg.argmax_crf1d`.
--- ```lua
--- local crf, xs = nn.CRF1d(3), lg.randn(5, 2, 3)
--- print(crf(xs, lg.randint(1, 3, 5, 2)), crf:argmax(xs))
--- ```
---@param n_label integer
---@param options? luagrad.Placement
---@return luagrad.Module
function nn.CRF1d(n_label, options)
  options = layer.options(options, {})
  local self = layer.new(CRF1d, options, layer.size(n_label, "n_label"))
  self.cost = layer.filled({ n_label, n_label }, 0, options)
  return self
end

local CALL_OPTIONS = { reduction = loss.REDUCTIONS }

---@param self luagrad.Module
---@param options any
---@return luagrad.WordLossOptions
local function word_options(self, options)
  return { reduction = check.options(options, CALL_OPTIONS).reduction, sparse = self.sparse }
end

---@param counts any
---@return number[]
local function read_counts(counts)
  if lg.is_tensor(counts) then counts = counts:totable() end
  if #check.list(counts, "counts", check.amount) == 0 then fail("there are no counts") end
  return counts
end

-- Cumulative probabilities are kept as integers out of this, which `to` leaves alone.
local CERTAIN = 2 ^ 52

local NegativeSampling = layer.composite("NegativeSampling", function(self, x, labels, options)
  local sizes = { #check.tensor(x, "x"), self.sample_size }
  local draws = lg.randint(1, CERTAIN, sizes, { device = x.device })
  local samples = self.cumulative:searchsorted(draws)
  return lg.negative_sampling(x, labels, self.W, samples, word_options(self, options))
end)

--- `lg.negative_sampling`, as in word2vec. It is called as `module(x, labels, options)`, and draws
--- `sample_size` classes for each example, in proportion to `counts ^ power`. The weight `W` starts
--- at 0. `power` is 0.75 unless given, and `sparse` is as for `Embedding`.
--- ```lua
--- print(nn.NegativeSampling(4, { 50, 20, 5 }, 2)(lg.randn(2, 4), { 3, 1 }))
--- ```
---@param in_size integer
---@param counts number[]|luagrad.Tensor How often each class occurs
---@param sample_size integer
---@param options? { power?: number, sparse?: boolean }|luagrad.Placement
---@return luagrad.Module
function nn.NegativeSampling(in_size, counts, sample_size, options)
  options = layer.options(options, { power = check.amount, sparse = check.boolean })
  local weights = lg.tensor(read_counts(counts), { dtype = "float64" })
  if weights:max():item() == 0 then fail("all the counts are 0") end
  local running = ((weights / weights:max()) ^ (options.power or 0.75)):cumsum(1)
  local self = layer.new(NegativeSampling, options, in_size, #weights, sample_size)
  self.sample_size, self.sparse = layer.size(sample_size, "sample_size"), options.sparse
  self.W = layer.filled({ #weights, layer.size(in_size, "in_size") }, 0, options)
  self.cumulative = (running / running[-1] * CERTAIN):to("int64"):to(self.W.device)
  return self
end

--- Huffman's tree for `BinaryHierarchicalSoftmax`, in which common classes have short paths.
--- ```lua
--- print(nn.huffman_tree({ 50, 20, 5 })[2])
--- ```
---@param counts number[]|luagrad.Tensor How often each class occurs
---@return table|integer
function nn.huffman_tree(counts)
  local leaves, joined, next_leaf, next_joined = {}, {}, 1, 1
  for class, count in ipairs(read_counts(counts)) do
    leaves[class] = { count = count, tree = class }
  end
  table.sort(
    leaves,
    function(a, b) return a.count < b.count or a.count == b.count and a.tree < b.tree end
  )
  -- Both lists are in order, so the rarest is at the front of one.
  local function take()
    local leaf, node = leaves[next_leaf], joined[next_joined]
    local is_leaf = leaf and (not node or leaf.count <= node.count)
    next_leaf, next_joined = next_leaf + (is_leaf and 1 or 0), next_joined + (is_leaf and 0 or 1)
    return is_leaf and leaf or node
  end
  for i = 1, #leaves - 1 do
    local left = take()
    local right = take()
    joined[i] = { count = left.count + right.count, tree = { left.tree, right.tree } }
  end
  return take().tree
end

--- For each class, the nodes and the turns from its leaf to the root. Nodes are numbered in
--- preorder.
---@param tree any
---@return integer[][] paths
---@return integer[][] codes
local function trace_paths(tree)
  local pending, leaves, seen, count, depth = { { tree = tree, depth = 0 } }, {}, {}, 0, 0
  while #pending > 0 do
    local at = table.remove(pending)
    if seen[at.tree] then fail("the tree holds %s twice", check.describe(at.tree)) end
    if type(at.tree) ~= "table" then
      leaves[check.whole(at.tree, "each leaf", 1)], depth = at, math.max(depth, at.depth)
    elseif #check.list(at.tree, "each node") == 2 then
      count, at.number = count + 1, count + 1
      for side = 2, 1, -1 do
        table.insert(
          pending,
          { tree = at.tree[side], depth = at.depth + 1, parent = at, code = 3 - 2 * side }
        )
      end
    else
      fail("each node must have 2 children, not %d", #at.tree)
    end
    seen[at.tree] = true
  end
  local paths, codes = {}, {}
  for class = 1, count + 1 do
    ---@type any
    local at = leaves[class] or fail("the tree has %d leaves, but no class %d", count + 1, class)
    paths[class], codes[class] = {}, {}
    for i = 1, depth do
      paths[class][i], codes[class][i] = at.parent and at.parent.number or 1, at.code or 0
      at = at.parent or at
    end
  end
  return paths, codes
end

local Hierarchical = layer.composite("BinaryHierarchicalSoftmax", function(self, x, labels, options)
  labels = padding.integers(labels, "labels", check.tensor(x, "x").device)
  engine.check_none(
    labels:lt(1),
    "BinaryHierarchicalSoftmax",
    "a label is below 1: counting starts at 1"
  )
  local paths, codes = self.paths:index_select(1, labels), self.codes:index_select(1, labels)
  return lg.hierarchical_softmax(x, self.W, paths, codes, word_options(self, options))
end)

add_method(Hierarchical, "log_probs", function(self, x)
  local scores, codes = engine.index_select(lg.linear(x, self.W), -1, self.paths), self.codes
  return lg.where(codes:eq(0), 0, (scores * codes):logsigmoid()):sum(-1)
end)

--- A softmax over the leaves of a binary tree (Morin and Bengio, 2005), whose loss costs one path.
--- `module(x, labels, options)` is `lg.hierarchical_softmax`, and `module:log_probs(x)` gives batch
--- x classes. The weight `W` has a row for each node, and starts uniform within 1.
--- ```lua
--- local softmax = nn.BinaryHierarchicalSoftmax(4, { 1, { 2, 3 } })
--- print(softmax(lg.randn(2, 4), { 3, 1 }), softmax:log_probs(lg.randn(2, 4)):exp())
--- ```
---@param in_size integer
---@param tree table Nested pairs, whose leaves are the classes from 1. See `nn.huffman_tree`
---@param options? { sparse?: boolean }|luagrad.Placement
---@return luagrad.Module
function nn.BinaryHierarchicalSoftmax(in_size, tree, options)
  options = layer.options(options, { sparse = check.boolean })
  local paths, codes = trace_paths(check.table(tree, "tree"))
  local self = layer.new(Hierarchical, options, layer.size(in_size, "in_size"), #paths)
  self.W, self.sparse = layer.uniform({ #paths - 1, in_size }, 1, options), options.sparse
  self.paths = lg.tensor(paths, { dtype = "int32", device = options.device })
  self.codes = lg.tensor(codes, { dtype = "int8", device = options.device })
  return self
end

layer.publish(nn, {
  CRF = { "n_label" },
  NegativeSampling = { "in_size", "counts", "sample_size", options = { "power" } },
  huffman_tree = { "counts" },
  BinaryHierarchicalSoftmax = { "in_size", "tree" },
})
