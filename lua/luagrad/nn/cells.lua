-- One step of a recurrent layer, for sequences and for trees.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local fused = require("luagrad.internal.fused")
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local namespace = require("luagrad.nn.namespace")

---@class luagrad.nn
local nn = {}

local tanh_cell, relu_cell = fused("RNN", "a b", "tanh(a + b)"), fused("RNN", "a b", "relu(a + b)")
local gru_cell = fused(
  "GRU",
  "xr xz xn hr hz hn h",
  "n = tanh(xn + sigmoid(xr + hr) * hn); n + sigmoid(xz + hz) * (h - n)"
)
local lstm_memory = fused("LSTM", "i f g c", "sigmoid(f) * c + sigmoid(i) * tanh(g)")
local lstm_output = fused("LSTM", "o c", "sigmoid(o) * tanh(c)")

--- The next state, from the input's and the last `h`'s parts of the gates, and the last state.
---@type table<string, fun(...: luagrad.Tensor): luagrad.Tensor, luagrad.Tensor?>
local CELLS = {
  tanh = function(driven, recurrent) return tanh_cell(driven, recurrent) end,
  relu = function(driven, recurrent) return relu_cell(driven, recurrent) end,
  GRU = function(driven, recurrent, h)
    local x, r = driven:split(h:size(-1), -1), recurrent:split(h:size(-1), -1)
    return gru_cell(x[1], x[2], x[3], r[1], r[2], r[3], h)
  end,
  LSTM = function(driven, recurrent, h, c)
    local gates = (driven + recurrent):split(h:size(-1), -1)
    c = lstm_memory(gates[1], gates[2], gates[3], c)
    return lstm_output(gates[4], c), c
  end,
}

---@param self luagrad.Module
---@param x luagrad.Tensor
---@param given? luagrad.Tensor|luagrad.Tensor[]
---@return luagrad.Tensor h
---@return luagrad.Tensor? c
local function step(self, x, given)
  local sizes, count, state = check.tensor(x, "x").shape, self.cell == "LSTM" and 2 or 1, {}
  if #sizes > 2 or sizes[#sizes] ~= self.input_size then
    fail("takes batch x %d, not %s", self.input_size, sizes)
  end
  if count == 2 and given and (type(given) ~= "table" or #given ~= 2) then
    check.refuse(given, "the state", "a list of two tensors, { h, c }")
  end
  sizes[#sizes] = self.hidden_size
  for i = 1, count do
    state[i] = count == 2 and given and given[i]
      or given
      or lg.zeros(sizes, { dtype = x.dtype, device = x.device })
    if check.tensor(state[i], "the state").shape ~= sizes then
      fail("the state must be %s, not %s", sizes, state[i].shape)
    end
  end
  local driven = lg.linear(x, self.weight_ih, self.bias_ih)
  return CELLS[self.cell](driven, lg.linear(state[1], self.weight_hh, self.bias_hh), unpack(state))
end

---@class luagrad.CellOptions: luagrad.Placement
---@field bias? boolean
---@field nonlinearity? "tanh"|"relu" Only for RNNCell

---@param name string
---@param gates integer
---@return fun(input_size: integer, hidden_size: integer, options: any): luagrad.Module
local function cell(name, gates)
  local class = layer.composite(name .. "Cell", step)
  return function(input_size, hidden_size, options)
    layer.size(input_size, "input_size")
    local rows, bound = gates * layer.size(hidden_size, "hidden_size"), 1 / math.sqrt(hidden_size)
    local kinds =
      { bias = check.boolean, nonlinearity = name == "RNN" and { "tanh", "relu" } or nil }
    options = layer.options(options, kinds)
    local self = layer.new(class, options, input_size, hidden_size)
    self.cell = name == "RNN" and (options.nonlinearity or "tanh") or name
    self.input_size, self.hidden_size = input_size, hidden_size
    self.weight_ih = layer.uniform({ rows, input_size }, bound, options)
    self.weight_hh = layer.uniform({ rows, hidden_size }, bound, options)
    if options.bias ~= false then
      self.bias_ih = layer.uniform({ rows }, bound, options)
      self.bias_hh = layer.uniform({ rows }, bound, options)
    end
    return self
  end
end

local rnn_cell, lstm_cell, gated_cell = cell("RNN", 1), cell("LSTM", 4), cell("GRU", 3)

--- One step of `RNN`. It is called as `module(x, h)` on batch x input_size, or with no batch, and
--- returns the next `h`. The state is zeros unless given.
--- ```lua
--- local h = nn.RNNCell(4, 8)(lg.randn(2, 4))
--- ```
---@param input_size integer
---@param hidden_size integer
---@param options? luagrad.CellOptions
---@return luagrad.Module
function nn.RNNCell(input_size, hidden_size, options)
  return rnn_cell(input_size, hidden_size, options)
end

--- One step of `LSTM`: `h, c = module(x, { h, c })`. The state is zeros unless given.
--- ```lua
--- local h, c = nn.LSTMCell(4, 8)(lg.randn(2, 4))
--- ```
---@param input_size integer
---@param hidden_size integer
---@param options? luagrad.CellOptions
---@return luagrad.Module
function nn.LSTMCell(input_size, hidden_size, options)
  return lstm_cell(input_size, hidden_size, options)
end

--- One step of `GRU`. It is called like `RNNCell`.
--- ```lua
--- local h = nn.GRUCell(4, 8)(lg.randn(2, 4), lg.zeros(2, 8))
--- ```
---@param input_size integer
---@param hidden_size integer
---@param options? luagrad.CellOptions
---@return luagrad.Module
function nn.GRUCell(input_size, hidden_size, options)
  return gated_cell(input_size, hidden_size, options)
end

--- The children's cells and outputs, in which one that is absent becomes zeros, and the input's
--- part of the gates.
---@param self luagrad.Module
---@param cs any
---@param hs any
---@param x any
---@return luagrad.Tensor[] cs
---@return luagrad.Tensor[] hs
---@return luagrad.Tensor driven
local function read_node(self, cs, hs, x)
  if #check.list(cs, "cs") ~= #check.list(hs, "hs") then
    fail("there are %d cells, but %d outputs", #cs, #hs)
  end
  local like = x
  for i = 1, #hs do
    like = like or hs[i] or cs[i]
  end
  if not like then fail("a node needs an input or a child") end
  local function zeros(width)
    local as = { dtype = check.tensor(like, "each input").dtype, device = like.device }
    return lg.zeros({ #like, width }, as)
  end
  local cells, outputs, absent = {}, {}, zeros(self.out_size)
  for i = 1, #cs do
    cells[i], outputs[i] = cs[i] or absent, check.tensor(hs[i] or absent, "each of hs")
    if outputs[i].shape ~= absent.shape then
      fail("each of hs must be %s, not %s", absent.shape, outputs[i].shape)
    end
  end
  return cells, outputs, self.W_x(x or zeros(self.in_size))
end

local ChildSum = layer.class("ChildSumTreeLSTM", function(self, cs, hs, x)
  local cells, outputs, driven = read_node(self, cs, hs, x)
  local gates = driven:split({ 3 * self.out_size, self.out_size }, 2)
  if #cells == 0 then return lg.tree_lstm(cells, gates[1]) end
  local children = lg.stack(outputs, 2)
  local forgets = (self.W_h_f(children) + gates[2]:unsqueeze(2)):flatten(2)
  return lg.tree_lstm(cells, lg.cat({ gates[1] + self.W_h_aio(children:sum(2)), forgets }, 2))
end)

local Nary = layer.class("NaryTreeLSTM", function(self, cs, hs, x)
  local cells, outputs, gates = read_node(self, cs, hs, x)
  if #cells == 0 then return lg.tree_lstm(cells, gates:narrow(2, 1, 3 * self.out_size)) end
  if #cells ~= self.n_ary then fail("takes %d children or none, not %d", self.n_ary, #cells) end
  for i, h in ipairs(outputs) do
    gates = gates + self["W_h" .. i](h)
  end
  return lg.tree_lstm(cells, gates)
end)

---@param class luagrad.Module
---@param in_size any
---@param out_size any
---@param gates integer
---@param options table
---@return luagrad.Module
---@return fun(gates: integer): luagrad.Module # Makes a product with a child's output
local function tree_layer(class, in_size, out_size, gates, options)
  local self, placement =
    layer.new(class, options, in_size, out_size), layer.pick(options, "dtype", "device")
  self.in_size, self.out_size = layer.size(in_size, "in_size"), layer.size(out_size, "out_size")
  self.W_x = namespace.Linear(in_size, gates * out_size, placement)
  placement.bias = false
  return self, function(count) return namespace.Linear(out_size, count * out_size, placement) end
end

--- A tree LSTM for any number of children in no order, with Chainer's weights. It is called as
--- `c, h = module(cs, hs, x)`, with lists of the children's `c` and `h`, each batch x out_size. A
--- node with no input leaves out `x`.
--- ```lua
--- local node = nn.ChildSumTreeLSTM(4, 8)
--- local c, h = node({}, {}, lg.randn(1, 4))
--- print(node({ c, c }, { h, h }))
--- ```
---@param in_size integer
---@param out_size integer
---@param options? luagrad.Placement
---@return luagrad.Module
function nn.ChildSumTreeLSTM(in_size, out_size, options)
  local self, product = tree_layer(ChildSum, in_size, out_size, 4, layer.options(options, {}))
  self.W_h_aio = product(3)
  self.W_h_f = product(1)
  return self
end

--- A tree LSTM with weights for each of `n_ary` children, 2 unless given. It is called like
--- `ChildSumTreeLSTM`, with `false` for a child that is absent.
--- ```lua
--- local node = nn.NaryTreeLSTM(4, 8)
--- local c, h = node({}, {}, lg.randn(1, 4))
--- print(node({ c, false }, { h, false }, lg.randn(1, 4)))
--- ```
---@param in_size integer
---@param out_size integer
---@param options? { n_ary?: integer }|luagrad.Placement
---@return luagrad.Module
function nn.NaryTreeLSTM(in_size, out_size, options)
  options = layer.options(options, { n_ary = layer.size })
  local count = options.n_ary or 2
  local self, product = tree_layer(Nary, in_size, out_size, 3 + count, options)
  self.n_ary = count
  for i = 1, count do
    self["W_h" .. i] = product(3 + count)
  end
  return self
end

local SIGNATURE = { "input_size", "hidden_size", options = { "bias", "nonlinearity" } }
layer.publish(nn, {
  RNNCell = SIGNATURE,
  LSTMCell = SIGNATURE,
  GRUCell = SIGNATURE,
  ChildSumTreeLSTM = { "in_size", "out_size" },
  NaryTreeLSTM = { "in_size", "out_size", options = { "n_ary" } },
})

return CELLS
