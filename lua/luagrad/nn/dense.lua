-- Linear, Bilinear, Embedding, the dropouts and Flatten.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")

---@class luagrad.nn
local nn = {}

local Linear = layer.class(
  "Linear",
  function(self, x) return lg.linear(x, self.weight, self.bias) end
)

--- `x * weight^T + bias` over the last dimension. `weight` is out_features x in_features, and both
--- start uniform within 1 / sqrt(in_features). `bias = false` leaves the bias out.
--- ```lua
--- print(nn.Linear(4, 2)(lg.randn(5, 4)).shape)
--- ```
---@param in_features integer
---@param out_features integer
---@param options? { bias?: boolean, dtype?: luagrad.Dtype, device?: string }
---@return luagrad.Module
function nn.Linear(in_features, out_features, options)
  local bound = 1 / math.sqrt(layer.size(in_features, "in_features"))
  layer.size(out_features, "out_features")
  options = layer.options(options, { bias = check.boolean })
  local self = layer.new(Linear, options, in_features, out_features)
  self.in_features, self.out_features = in_features, out_features
  self.weight = layer.uniform({ out_features, in_features }, bound, options)
  if options.bias ~= false then self.bias = layer.uniform({ out_features }, bound, options) end
  return self
end

local Bilinear = layer.class(
  "Bilinear",
  function(self, a, b) return lg.bilinear(a, b, self.weight, self.bias) end
)

--- `lg.bilinear`, called as `module(a, b)`. The weight and the bias start uniform within 1 /
--- sqrt(in1_features).
--- ```lua
--- print(nn.Bilinear(2, 3, 4)(lg.randn(5, 2), lg.randn(5, 3)).shape)
--- ```
---@param in1_features integer
---@param in2_features integer
---@param out_features integer
---@param options? { bias?: boolean }|luagrad.Placement
---@return luagrad.Module
function nn.Bilinear(in1_features, in2_features, out_features, options)
  local bound = 1 / math.sqrt(layer.size(in1_features, "in1_features"))
  local sizes = {
    layer.size(out_features, "out_features"),
    in1_features,
    layer.size(in2_features, "in2_features"),
  }
  options = layer.options(options, { bias = check.boolean })
  local self = layer.new(Bilinear, options, in1_features, in2_features, out_features)
  self.weight = layer.uniform(sizes, bound, options)
  if options.bias ~= false then self.bias = layer.uniform({ out_features }, bound, options) end
  return self
end

local Embedding = layer.class("Embedding", function(self, ids)
  local has_options = self.padding_idx or self.sparse
  return lg.embedding(
    ids,
    self.weight,
    has_options and { padding_idx = self.padding_idx, sparse = self.sparse }
  )
end)

--- A table of `count` vectors, looked up by ids that count from 1. They start standard normal. The
--- row `padding_idx` starts at zero and gets no gradient. With `sparse`, the gradient holds only
--- the rows that were looked up, and an optimizer's step changes only those.
--- ```lua
--- print(nn.Embedding(10, 4)(lg.tensor({ 1, 10 }, { dtype = "int64" })).shape)
--- ```
---@param count integer
---@param width integer
---@param options? luagrad.Placement|{ padding_idx?: integer, sparse?: boolean }
---@return luagrad.Module
function nn.Embedding(count, width, options)
  local sizes = { layer.size(count, "count"), layer.size(width, "width") }
  options = layer.options(options, { padding_idx = check.whole, sparse = check.boolean })
  local self = layer.new(Embedding, options, count, width)
  self.weight = require("luagrad.nn.initialise").normal_(layer.filled(sizes, 0, options))
  self.sparse = options.sparse or nil
  handle.sparse[self.weight] = self.sparse
  local padding = options.padding_idx
  if padding then
    if padding == 0 then fail("there is no row 0 for padding_idx: counting starts at 1") end
    check.whole(padding, "padding_idx", -count, count)
    modes.no_grad(function() self.weight[padding]:zero_() end)
    self.padding_idx = padding < 0 and padding + count + 1 or padding
  end
  return self
end

---@param suffix string
---@return fun(p?: number): luagrad.Module
local function dropout(suffix)
  local op = "dropout" .. suffix
  local class = layer.class(
    "Dropout" .. suffix,
    function(self, x) return self.training and lg[op](x, self.p) or x end
  )
  return function(p)
    local self = layer.new(class, nil, check.fraction(p or 0.5, "p"))
    self.p = p or 0.5
    return self
  end
end

local element_dropout, channel_dropouts =
  dropout(""), { dropout("1d"), dropout("2d"), dropout("3d") }

--- In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).
--- ```lua
--- print(nn.Dropout(0.2)(lg.ones(8)))
--- ```
---@param p? number 0.5 unless given
---@return luagrad.Module
function nn.Dropout(p) return element_dropout(p) end

--- `Dropout` of whole channels of batch x channels x length.
--- ```lua
--- print(nn.Dropout1d(0.2)(lg.ones(5, 3, 8)).shape)
--- ```
---@param p? number 0.5 unless given
---@return luagrad.Module
function nn.Dropout1d(p) return channel_dropouts[1](p) end

--- `Dropout` of whole channels of batch x channels x height x width.
--- ```lua
--- print(nn.Dropout2d(0.2)(lg.ones(5, 3, 8, 8)).shape)
--- ```
---@param p? number 0.5 unless given
---@return luagrad.Module
function nn.Dropout2d(p) return channel_dropouts[2](p) end

--- `Dropout` of whole channels of batch x channels x depth x height x width.
--- ```lua
--- print(nn.Dropout3d(0.2)(lg.ones(5, 3, 8, 8, 8)).shape)
--- ```
---@param p? number 0.5 unless given
---@return luagrad.Module
function nn.Dropout3d(p) return channel_dropouts[3](p) end

local Flatten = layer.class(
  "Flatten",
  function(self, x) return lg.flatten(x, self.first, self.last) end
)

--- Merges the dimensions from `first` to `last`: by default, all but the batch's.
--- ```lua
--- print(nn.Flatten()(lg.zeros(5, 3, 4)).shape)
--- ```
---@param first? integer
---@param last? integer
---@return luagrad.Module
function nn.Flatten(first, last)
  local self = layer.new(Flatten, nil, first or last and 2, last)
  self.first, self.last = check.whole(first or 2, "first"), check.whole(last or -1, "last")
  return self
end

layer.publish(nn, {
  Linear = { "in_features", "out_features" },
  Bilinear = { "in1_features", "in2_features", "out_features" },
  Embedding = { "num_embeddings", "embedding_dim" },
  Dropout = { "p" },
  Flatten = { "start_dim", "end_dim" },
})
