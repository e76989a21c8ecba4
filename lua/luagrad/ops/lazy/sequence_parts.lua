-- Parts of models of sequences and trees.
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local shapes = require("luagrad.internal.shape")

---@class luagrad.Functions
local functions = {}

local PAD_OPTIONS =
  { batch_first = check.boolean, padding_value = check.operand, padding_side = { "right", "left" } }

---@class luagrad.PadSequenceOptions
---@field batch_first? boolean
---@field padding_value? number|boolean 0 unless given
---@field padding_side? "right"|"left" After the steps unless given

--- Stacks tensors whose first sizes differ, padded to the longest, as time x batch x the rest.
--- ```lua
--- print(lg.pad_sequence({ lg.ones(3), lg.ones(1) }, { batch_first = true }))
--- ```
---@param sequences luagrad.Tensor[]
---@param options? luagrad.PadSequenceOptions
---@return luagrad.Tensor
function functions.pad_sequence(sequences, options)
  options = check.options(options, PAD_OPTIONS)
  if #check.list(sequences, "sequences", check.tensor) == 0 then fail("there are no sequences") end
  local first, longest, parts = sequences[1], 0, {}
  local step = { unpack(first.shape, 2) }
  for _, x in ipairs(sequences) do
    if not shapes.equal(step, { unpack(dims.require(x, "each sequence", 1), 2) }) then
      fail("shapes %s and %s differ in more than their first size", first.shape, x.shape)
    end
    longest = math.max(longest, #x)
  end
  local filler = dims.constant(first, dims.join({ longest }, step), options.padding_value or 0)
  for _, x in ipairs(sequences) do
    parts[#parts + 1] = x
    local place = options.padding_side == "left" and #parts or #parts + 1
    if #x < longest then table.insert(parts, place, filler:narrow(1, 1, longest - #x)) end
  end
  local batch = dims.reshape(engine.cat(parts, 1), 1, 1, { #sequences, longest })
  return options.batch_first and batch or batch:transpose(1, 2)
end

local first_cell = fused("tree_lstm", "a i", "tanh(a) * sigmoid(i)")
local add_child = fused("tree_lstm", "c f child", "c + sigmoid(f) * child")
local output = fused("tree_lstm", "o c", "sigmoid(o) * tanh(c)")

--- The cell of a tree LSTM (Tai et al., 2015), as in Chainer. `gates` holds, side by side and
--- before their activations, the candidate, the input and output gates, and a forget gate for each
--- child.
--- ```lua
--- local c, h = lg.tree_lstm({ lg.randn(1, 4), lg.randn(1, 4) }, lg.randn(1, 20))
--- ```
---@param cells luagrad.Tensor[] Each child's `c`: batch x width. A leaf has none
---@param gates luagrad.Tensor Batch x ((3 + children) * width)
---@return luagrad.Tensor c
---@return luagrad.Tensor h
function functions.tree_lstm(cells, gates)
  local count, shape =
    3 + #check.list(cells, "cells", check.tensor), dims.require(gates, "gates", 2)
  if shape[2] % count ~= 0 then fail("gates of shape %s do not split into %d", shape, count) end
  local parts = floats.widen(gates, "gates"):chunk(count, 2)
  local c = first_cell(parts[1], parts[2])
  for i, child in ipairs(cells) do
    if child.shape ~= c.shape then fail("each cell must be %s, not %s", c.shape, child.shape) end
    c = add_child(c, parts[3 + i], child)
  end
  return c:to(gates.dtype), output(parts[3], c):to(gates.dtype)
end

define.functions(functions)

---@class luagrad.Ops
local ops = {}

local ROTARY_OPTIONS = {
  base = function(value, name) check.number(value, name, 1) end,
  frequencies = floats.check,
  interleaved = check.boolean,
  width = check.whole,
}
local turn = fused("rotary_embedding", "a b c s", "a * c + b * s")

---@class luagrad.RotaryOptions
---@field base? number Pair `i` from 0 turns by `base ^ (-2 * i / width)` a step; 10000 unless given
---@field frequencies? luagrad.Tensor Those angles themselves, as for a scaled context
---@field interleaved? boolean Pair neighbours, as GPT-J does, and not the two halves, as Llama does
---@field width? integer How many of the first columns turn; all unless given

--- Rotary position embedding (Su et al., 2021), for queries and keys: it turns pairs of columns by
--- angles that grow with the position. Position 1 does not turn.
--- ```lua
--- print(lg.rotary_embedding(lg.randn(2, 4, 5, 8)).shape)
--- ```
---@param x luagrad.Tensor ... x time x width
---@param positions? integer|luagrad.Tensor|luagrad.RotaryOptions The first step's, 1 unless given;
--- or each step's, as time or batch x time
---@param options? luagrad.RotaryOptions
---@return luagrad.Tensor
function ops.rotary_embedding(x, positions, options)
  positions, options = check.before_options(positions, options, ROTARY_OPTIONS)
  local shape, frequencies = dims.require(x, "x", 2), options.frequencies
  local steps, columns = unpack(shape, #shape - 1)
  local width = options.width or frequencies and 2 * frequencies:numel() or columns
  if width % 2 ~= 0 or width < 0 or width > columns then
    fail("cannot turn %.0f of %d columns in pairs", width, columns)
  end
  if frequencies and (frequencies.ndim ~= 1 or #frequencies ~= width / 2) then
    fail("frequencies must be {%d}, not %s", width / 2, frequencies.shape)
  end
  local function from_zero(count) return engine.iota(count, x.device):to("float64") - 1 end
  ---@type any
  local at = check.operand(type(positions) == "nil" and 1 or positions, "positions")
  if not lg.is_tensor(at) or at.ndim == 0 then
    at = from_zero(steps) + at
  elseif at:size(-1) ~= steps or at.ndim > math.min(2, #shape - 1) then
    fail("positions must be time or batch x time for shape %s, not %s", shape, at.shape)
  elseif at.ndim == 2 then
    at = dims.append(at, #shape - 3):movedim(2, -1)
  end
  -- In float32, an angle far into a long context would have few digits left.
  frequencies = frequencies
    or (from_zero(width / 2) * (-2 * math.log(options.base or 10000) / width)):exp()
  local angles = (at:to("float64") - 1):unsqueeze(-1) * frequencies
  local wide = floats.widen(x, "x")
  local cos, sin = angles:cos():to(wide.dtype), angles:sin():to(wide.dtype)
  local side = options.interleaved and -1 or -2
  local couples =
    wide:narrow(-1, 1, width):unflatten(-1, side == -1 and { width / 2, 2 } or { 2, width / 2 })
  local y = turn(
    couples,
    dims.reverse(couples, #shape + 2 + side),
    cos:unsqueeze(side),
    lg.stack({ -sin, sin }, side)
  )
  y = y:flatten(-2):to(x.dtype)
  if y:size(1) ~= x:size(1) then fail("a batch of %d cannot take %d rows of positions", #x, #y) end
  return width == columns and y or lg.cat({ y, x:narrow(-1, width + 1, columns - width) }, -1)
end

define.ops(ops)
