-- RNN, GRU and LSTM.
local describe = require("luagrad.internal.check").describe
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")

-- The activations that a cell may name, and how many of alpha and beta each takes.
-- stylua: ignore
local ACTIVATIONS = {
  Relu = 0, Tanh = 0, Sigmoid = 0, Softsign = 0, Softplus = 0, LeakyRelu = 1, ThresholdedRelu = 1,
  Elu = 1, HardSigmoid = 2, Affine = 2, ScaledTanh = 2,
}
local OLD_ACTIVATIONS = {
  Affine = function(a, x) return x * (a.alpha or 1) + (a.beta or 0) end,
  ScaledTanh = function(a, x) return (x * (a.beta or 1)):tanh() * (a.alpha or 1) end,
}

--- The functions for every direction's gates, in order. They clip all but an LSTM's state.
---@param a table
---@param names string[]
---@return (fun(x: luagrad.Tensor, is_state?: boolean): luagrad.Tensor)[]
local function activations(a, names)
  local functions, taken = {}, { alpha = 0, beta = 0 }
  for i, name in ipairs(names) do
    local count = ACTIVATIONS[name] or fail("luagrad lacks the activation %s", describe(name))
    local entry, given = op.by_name[name], {}
    for _, key in ipairs(op.part({ "alpha", "beta" }, 1, count)) do
      taken[key] = taken[key] + 1
      given[key] = (a["activation_" .. key] or {})[taken[key]]
        or entry and entry.attributes[key].default
    end
    local convert = OLD_ACTIVATIONS[name] or entry.convert
    functions[i] = function(x, is_state)
      return convert(given, a.clip and not is_state and x:clamp(-a.clip, a.clip) or x)
    end
  end
  return functions
end

--- One direction's tensors.
---@class luagrad.onnx.Cell
---@field w luagrad.Tensor
---@field r luagrad.Tensor
---@field w_bias? luagrad.Tensor
---@field r_bias? luagrad.Tensor
---@field peepholes? luagrad.Tensor[]
---@field state luagrad.Tensor[] h, and for an LSTM c
---@field f function[] Its activations

--- Gives the next state, from the input's share of the gates and the state.
---@alias luagrad.onnx.Step fun(a: table, cell: luagrad.onnx.Cell, ...: luagrad.Tensor): ...

---@type luagrad.onnx.Step
local function rnn_step(_, cell, x, h) return cell.f[1](x + h:linear(cell.r, cell.r_bias)) end

---@type luagrad.onnx.Step
local function gru_step(a, cell, x, h)
  local width = h:size(2)
  local xs, rs = x:split({ 2 * width, width }, 2), cell.r:split({ 2 * width, width })
  local biases = cell.r_bias and cell.r_bias:split({ 2 * width, width }) or {}
  local update, reset = unpack(cell.f[1](xs[1] + h:linear(rs[1], biases[1])):chunk(2, 2))
  local recalled = a.linear_before_reset ~= 0 and reset * h:linear(rs[2], biases[2])
    or (reset * h):linear(rs[2], biases[2])
  return (1 - update) * cell.f[2](xs[2] + recalled) + update * h
end

---@type luagrad.onnx.Step
local function lstm_step(a, cell, x, h, c)
  local gates, f = (x + h:linear(cell.r, cell.r_bias)):chunk(4, 2), cell.f
  local function gate(i)
    return f[1](cell.peepholes and gates[i] + cell.peepholes[i] * c or gates[i])
  end
  local input = gate(1)
  c = (a.input_forget ~= 0 and 1 - input or gate(3)) * c + input * f[2](gates[4])
  return gate(2) * f[3](c, true), c
end

--- The plain LSTM runs in our own kernel, whose gates are in another order.
---@param cell luagrad.onnx.Cell
---@param x luagrad.Tensor
---@param options luagrad.LstmOptions
---@return luagrad.Tensor
---@return luagrad.Tensor[]
local function fused_lstm(cell, x, options)
  local function reordered(w)
    local input, output, forget, candidate = unpack(w:chunk(4))
    return lg.cat({ input, forget, candidate, output })
  end
  local bias = cell.w_bias and reordered(cell.w_bias + cell.r_bias)
  local y, h, c =
    lg.lstm(x, cell.state[1], cell.state[2], reordered(cell.w), reordered(cell.r), bias, options)
  return y, { h, c }
end

---@param a table
---@param step luagrad.onnx.Step
---@param cell luagrad.onnx.Cell
---@param x luagrad.Tensor
---@param options luagrad.LstmOptions
---@return luagrad.Tensor
---@return luagrad.Tensor[]
local function run(a, step, cell, x, options)
  local is_valid = options.lengths and op.iota(#x, x.device, 2):lt(op.spread(options.lengths, 1))
  local last, y = lg.scan(function(state, at)
    local new = { step(a, cell, at[1], unpack(state)) }
    local h = at[2] and lg.where(at[2], new[1], 0) or new[1]
    for i, value in ipairs(at[2] and new or {}) do
      new[i] = lg.where(at[2], value, state[i])
    end
    return new, h
  end, cell.state, { x:linear(cell.w, cell.w_bias), is_valid }, { reverse = options.reverse })
  return y, last
end

---@param name string
---@param signature string
---@param defaults string[] Its activations
---@param step luagrad.onnx.Step
local function recurrent(name, signature, defaults, step)
  signature = "x w r bias? lengths? h? "
    .. signature
    .. [[ activations:strings activation_alpha:list
    activation_beta:list clip direction=forward/reverse/bidirectional hidden_size layout=0]]
  op(name, signature, function(a, x, w, r, bias, lengths, h, c, peepholes)
    local function time_first(t) return t and a.layout ~= 0 and t:transpose(1, 2) or t end
    x = time_first(x)
    local directions, count = a.direction == "bidirectional" and 2 or 1, #defaults
    local names = a.activations and a.activations[1] and a.activations
      or op.join(defaults, defaults)
    if #w ~= directions or #names < directions * count then
      fail("it lacks weights or activations for a direction")
    end
    local functions, results = activations(a, names), { {}, {}, {} }
    local zeros = lg.zeros(
      { directions, x:size(2), r:size(3) },
      { dtype = x.dtype, device = x.device }
    )
    h, c = time_first(h) or zeros, name == "LSTM" and (time_first(c) or zeros)
    for d = 1, directions do
      local first, biases = (d - 1) * count + 1, bias and bias[d]:chunk(2) or {}
      local cell = {
        w = w[d],
        r = r[d],
        w_bias = biases[1],
        r_bias = biases[2],
        state = { h[d], c and c[d] or nil },
      }
      cell.f, cell.peepholes =
        op.part(functions, first, d * count), peepholes and peepholes[d]:chunk(3)
      local options = { reverse = d == 2 or a.direction == "reverse", lengths = lengths }
      local is_plain = c
        and not (peepholes or a.clip or lengths)
        and a.input_forget == 0
        and table.concat(names, "", first, d * count) == table.concat(defaults)
      local y, last
      if is_plain then
        y, last = fused_lstm(cell, x, options)
      else
        y, last = run(a, step, cell, x, options)
      end
      results[1][d], results[2][d], results[3][d] = y, last[1], last[2]
    end
    local y = lg.stack(results[1], 2)
    return a.layout ~= 0 and y:movedim(3, 1) or y,
      time_first(lg.stack(results[2])),
      c and time_first(lg.stack(results[3])) or nil
  end)
end

recurrent("RNN", "|", { "Tanh" }, rnn_step)
recurrent("GRU", "| linear_before_reset=0", { "Sigmoid", "Tanh" }, gru_step)
recurrent("LSTM", "c? peepholes? | input_forget=0", { "Sigmoid", "Tanh", "Tanh" }, lstm_step)
