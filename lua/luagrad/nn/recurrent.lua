-- Recurrent layers, with PyTorch's weights and order of gates.
local CELLS = require("luagrad.nn.cells")
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local layer = require("luagrad.nn.layer")
local lg = require("luagrad.internal.api")
local padding = require("luagrad.internal.padding")
local shape = require("luagrad.internal.shape")

---@class luagrad.nn
local nn = {}

local MAX_LAYERS = 1000
local CALL_OPTIONS = { lengths = padding.check_lengths }

---@param number integer The layer's, from 1
---@param direction integer
---@return string
local function suffix(number, direction)
  return ("_l%d%s"):format(number - 1, direction == 2 and "_reverse" or "")
end

--- The first state, as a list of tensors that are each layers * directions x batch x width.
---@param self luagrad.Module
---@param x luagrad.Tensor time x batch x width
---@param given any
---@param batched boolean
---@return luagrad.Tensor[]
local function first_state(self, x, given, batched)
  local sizes = { self.num_layers * self.directions, x:size(2), self.hidden_size }
  local count, state = self.cell == "LSTM" and 2 or 1, {}
  if count == 2 and given and (type(given) ~= "table" or #given ~= 2) then
    check.refuse(given, "the state", "a list of two tensors, { h, c }")
  end
  local wanted = shape.new(batched and sizes or { sizes[1], sizes[3] })
  for i = 1, count do
    local part = count == 2 and given and given[i] or given
    if part and check.tensor(part, "the state").shape ~= wanted then
      fail("the state must be %s, not %s", wanted, part.shape)
    end
    state[i] = part and part:reshape(sizes)
      or lg.zeros(sizes, { dtype = x.dtype, device = x.device })
  end
  return state
end

--- Steps an RNN or a GRU through a sequence.
---@param cell string
---@param inputs luagrad.Tensor Already multiplied by the input weights
---@param h luagrad.Tensor
---@param weight luagrad.Tensor
---@param bias? luagrad.Tensor
---@param valid? luagrad.Tensor
---@param reverse boolean
---@return luagrad.Tensor every_h
---@return luagrad.Tensor last_h
local function recur(cell, inputs, h, weight, bias, valid, reverse)
  local next_h = CELLS[cell]
  -- Where a step is not valid, `h` stays.
  local function advance(last, step)
    local advanced = next_h(step.input, lg.linear(last, weight, bias), last)
    if step.valid then advanced = lg.where(step.valid, advanced, last) end
    return advanced, advanced
  end
  local last_h, every_h = lg.scan(
    advance,
    h,
    { input = inputs, valid = valid },
    { reverse = reverse }
  )
  return every_h, last_h
end
recur = autocast.lower_precision(recur)

--- One layer, in one direction.
---@param self luagrad.Module
---@param x luagrad.Tensor
---@param name string The weights' suffix
---@param state luagrad.Tensor[]
---@param reverse boolean
---@param lengths? luagrad.Tensor|integer[]
---@return luagrad.Tensor outputs
---@return luagrad.Tensor[] state
local function sweep(self, x, name, state, reverse, lengths)
  local h, weight, bias = state[1], self["weight_ih" .. name], self["bias_ih" .. name]
  local recurrent_weight, recurrent_bias = self["weight_hh" .. name], self["bias_hh" .. name]
  if self.cell == "LSTM" then
    bias = bias and bias + recurrent_bias
    local outputs, last_h, last_c = lg.lstm(
      x,
      h,
      state[2],
      weight,
      recurrent_weight,
      bias,
      { reverse = reverse, lengths = lengths }
    )
    return outputs, { last_h, last_c }
  end
  local valid = lengths and padding.valid_steps(x, lengths)
  if valid then x = lg.where(valid, x, 0) end
  local every_h, last_h = recur(
    self.cell,
    lg.linear(x, weight, bias),
    h,
    recurrent_weight,
    recurrent_bias,
    valid,
    reverse
  )
  return valid and lg.where(valid, every_h, 0) or every_h, { last_h }
end

---@param self luagrad.Module
---@param x luagrad.Tensor
---@param given? luagrad.Tensor|luagrad.Tensor[]
---@param options? { lengths?: luagrad.Tensor|integer[] }
---@return luagrad.Tensor outputs
---@return luagrad.Tensor|luagrad.Tensor[] state
local function forward(self, x, given, options)
  given, options = check.before_options(given, options, CALL_OPTIONS)
  local sizes = check.tensor(x, "x").shape
  local batched = #sizes == 3
  local swapped = batched and self.batch_first
  if #sizes < 2 or #sizes > 3 or sizes[#sizes] ~= self.input_size then
    fail(
      "takes %s x %d, not %s",
      self.batch_first and "batch x time" or "time x batch",
      self.input_size,
      sizes
    )
  end
  x = not batched and x:unsqueeze(2) or swapped and x:transpose(1, 2) or x
  if x:size(1) == 0 then fail("the sequence of shape %s is empty", sizes) end

  local first, last = first_state(self, x, given, batched), { {}, {} }
  for number = 1, self.num_layers do
    if number > 1 and self.dropout > 0 and self.training then x = lg.dropout(x, self.dropout) end
    local outputs = {}
    for direction = 1, self.directions do
      local row = (number - 1) * self.directions + direction
      local state = { first[1][row], first[2] and first[2][row] }
      outputs[direction], state =
        sweep(self, x, suffix(number, direction), state, direction == 2, options.lengths)
      last[1][row], last[2][row] = state[1], state[2]
    end
    x = outputs[2] and lg.cat(outputs, 3) or outputs[1]
  end

  local state = {}
  for i = 1, #first do
    state[i] = batched and lg.stack(last[i], 1) or lg.cat(last[i], 1)
  end
  x = not batched and x:select(2, 1) or swapped and x:transpose(1, 2) or x
  return x, state[2] and state or state[1]
end

---@class luagrad.RecurrentOptions: luagrad.Placement
---@field num_layers? integer
---@field bidirectional? boolean Outputs are then twice as wide: forwards, then backwards
---@field batch_first? boolean
---@field dropout? number Between layers
---@field bias? boolean
---@field nonlinearity? "tanh"|"relu" Only for RNN

---@param name string
---@param gates integer
---@return fun(input_size: integer, hidden_size: integer, options: any): luagrad.Module
local function recurrent(name, gates)
  local class = layer.composite(name, forward)
  return function(input_size, hidden_size, options)
    layer.size(input_size, "input_size")
    local rows, bound = gates * layer.size(hidden_size, "hidden_size"), 1 / math.sqrt(hidden_size)
    options = layer.options(options, {
      num_layers = function(value, what) return check.whole(value, what, 1, MAX_LAYERS) end,
      bidirectional = check.boolean,
      batch_first = check.boolean,
      dropout = check.fraction,
      bias = check.boolean,
      nonlinearity = name == "RNN" and { "tanh", "relu" } or nil,
    })
    local self = layer.new(class, options, input_size, hidden_size)
    self.cell = name == "RNN" and (options.nonlinearity or "tanh") or name
    self.input_size, self.hidden_size = input_size, hidden_size
    self.num_layers, self.directions = options.num_layers or 1, options.bidirectional and 2 or 1
    self.batch_first, self.dropout = options.batch_first, options.dropout or 0
    for number = 1, self.num_layers do
      local width = number == 1 and input_size or hidden_size * self.directions
      for direction = 1, self.directions do
        local ending = suffix(number, direction)
        self["weight_ih" .. ending] = layer.uniform({ rows, width }, bound, options)
        self["weight_hh" .. ending] = layer.uniform({ rows, hidden_size }, bound, options)
        if options.bias ~= false then
          self["bias_ih" .. ending] = layer.uniform({ rows }, bound, options)
          self["bias_hh" .. ending] = layer.uniform({ rows }, bound, options)
        end
      end
    end
    return self
  end
end

local rnn, lstm, gru = recurrent("RNN", 1), recurrent("LSTM", 4), recurrent("GRU", 3)

--- `h = tanh(W x + U h + b)` along a sequence. It is called as `module(x, h)` on time x batch x
--- input_size, or with no batch, and returns every step's output and the last `h`. That is layers
--- * directions x batch x hidden_size, and starts at zero unless given.
---
--- For a padded batch, a call's option `lengths` gives each sequence's steps, in a list or tensor.
--- Each sequence then gets the same outputs, last `h` and gradients as it would alone. Its outputs
--- in the padding are zeros.
--- ```lua
--- local outputs, h = nn.RNN(4, 8)(lg.randn(10, 2, 4), { lengths = { 10, 7 } })
--- ```
---@param input_size integer
---@param hidden_size integer
---@param options? luagrad.RecurrentOptions
---@return luagrad.Module
function nn.RNN(input_size, hidden_size, options) return rnn(input_size, hidden_size, options) end

--- Long short-term memory. It is called like `RNN`, but its state is a list, `{ h, c }`.
--- ```lua
--- local outputs, state = nn.LSTM(4, 8, { num_layers = 2 })(lg.randn(10, 2, 4))
--- ```
---@param input_size integer
---@param hidden_size integer
---@param options? luagrad.RecurrentOptions
---@return luagrad.Module
function nn.LSTM(input_size, hidden_size, options) return lstm(input_size, hidden_size, options) end

--- A gated recurrent unit. It is called like `RNN`.
--- ```lua
--- local outputs, h = nn.GRU(4, 8, { bidirectional = true })(lg.randn(10, 2, 4))
--- ```
---@param input_size integer
---@param hidden_size integer
---@param options? luagrad.RecurrentOptions
---@return luagrad.Module
function nn.GRU(input_size, hidden_size, options) return gru(input_size, hidden_size, options) end

local SIGNATURE = { "input_size", "hidden_size", options = { "num_layers" } }
layer.publish(nn, { RNN = SIGNATURE, LSTM = SIGNATURE, GRU = SIGNATURE })
