-- Batches of sequences that are padded at the end to one length. Nothing here reads a length, so
-- all of it can be compiled.
local check = require("luagrad.internal.check")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local lg = require("luagrad.internal.api")

local padding = {}

--- The check of the option `lengths`.
---@param value any
---@param name string
function padding.check_lengths(value, name)
  if type(value) == "table" then
    check.list(value, name, check.whole)
  elseif not check.tensor(value, name).dtype:find("int") then
    fail("%s must be integers, not %s", name, value.dtype)
  end
end

---@param lists table
---@param name string
local function check_whole(lists, name)
  for _, item in ipairs(lists) do
    if type(item) == "table" then
      check_whole(item, name)
    else
      check.whole(item, "each entry of " .. name)
    end
  end
end

--- Lengths or labels as int64 on a device.
---@param value any A tensor on any device, or lists
---@param name string
---@param device string
---@return luagrad.Tensor
function padding.integers(value, name, device)
  if type(value) == "table" then
    local tensor = lg.tensor(value, { dtype = "int64", device = device })
    check_whole(value, name)
    return tensor
  end
  padding.check_lengths(value, name)
  return value:to("int64"):to(device)
end

--- Which steps of `x` are not padding.
---@param x luagrad.Tensor Time x batch x width
---@param lengths luagrad.Tensor|integer[] One for each sequence, on any device
---@return luagrad.Tensor valid Time x batch x 1
---@return luagrad.Tensor lengths As int64, on the device of `x`
function padding.valid_steps(x, lengths)
  local steps, batch, as = x:size(1), x:size(2), { dtype = "int64", device = x.device }
  lengths = padding.integers(lengths, "lengths", x.device)
  if lengths.ndim > 1 or lengths:numel() ~= batch then
    fail("lengths must be {%d}, one for each sequence, not %s", batch, lengths.shape)
  end
  lengths = lengths:reshape(batch)
  local faults = lengths:lt(0):logical_or(lengths:gt(steps))
  engine.check_none(faults, "lengths", "each must be from 0 to the number of steps")
  return lg.range(1, steps, as):reshape(steps, 1, 1):le(lengths:unsqueeze(2)), lengths
end

--- Step `steps[..., b]` of each sequence `b`.
---@param x luagrad.Tensor Time x batch x width
---@param steps luagrad.Tensor ... x batch
---@return luagrad.Tensor rows One for each element of `steps`
local function pick(x, steps)
  local batch = x:size(2)
  local rows = (steps - 1) * batch + lg.range(1, batch, { dtype = "int64", device = x.device })
  return x:flatten(1, 2):index_select(1, rows:flatten())
end

--- Reverses each sequence, and leaves its padding at the end.
---@param x luagrad.Tensor Time x batch x width
---@param lengths luagrad.Tensor
---@return luagrad.Tensor
function padding.reverse(x, lengths)
  local step = lg.range(1, x:size(1), { dtype = "int64", device = x.device }):unsqueeze(2)
  return pick(x, lg.where(step:le(lengths), lengths + 1 - step, step)):reshape(x.shape)
end

--- Each sequence's last step.
---@param x luagrad.Tensor Time x batch x width
---@param lengths luagrad.Tensor
---@param empty luagrad.Operand What a sequence with no step gives
---@return luagrad.Tensor
function padding.last(x, lengths, empty)
  return lg.where(lengths:eq(0):unsqueeze(2), empty, pick(x, lengths:maximum(1)))
end

return padding
