-- Connectionist temporal classification.
local autocast = require("luagrad.internal.autocast")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local dims = require("luagrad.internal.dims")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local floats = require("luagrad.internal.floats")
local fused = require("luagrad.internal.fused")
local lg = require("luagrad.internal.api")
local loss = require("luagrad.internal.loss")
local padding = require("luagrad.internal.padding")

---@class luagrad.Ops
local ops = {}

local CTC_OPTIONS =
  { blank = check.whole, reduction = loss.REDUCTIONS, zero_infinity = check.boolean }

local is_no_label = fused(
  "ctc_loss",
  "label classes blank",
  "logical_not((label >= 1) * (label <= classes) * (label != blank))"
)

--- One row for each sequence, from targets that lie end to end.
---@param targets luagrad.Tensor
---@param lengths luagrad.Tensor
---@param steps integer
---@return luagrad.Tensor
local function split_targets(targets, lengths, steps)
  engine.check_none(
    lengths:sum():ne(#targets),
    "ctc_loss",
    "targets in one dimension must be as many as the sum of target_lengths"
  )
  local longest = #targets
  if engine.has_values(lengths) and #lengths > 0 then longest = lengths:max():item() end
  local starts = (lengths:cumsum(1) - lengths):unsqueeze(2)
  -- A longer target fits no path, whatever its labels.
  local columns = engine.iota(math.min(math.max(longest, 0), #targets, steps + 1), targets.device)
  return engine.index_select(targets, 1, (starts + columns):clamp(1, #targets))
end

--- The log-probability of each target. The states are a blank, a label, a blank, and so on.
---@param log_probs luagrad.Tensor Time x batch x classes
---@param labels luagrad.Tensor Batch x labels, with blanks as padding
---@param lengths luagrad.Tensor How many steps each has
---@param counts luagrad.Tensor How many labels each has
---@param blank integer
---@return luagrad.Tensor
local function sum_over_paths(log_probs, labels, lengths, counts, blank)
  local steps, batch, states = #log_probs, #labels, 2 * labels:size(2) + 1
  local couples = lg.stack({ dims.constant(labels, labels.shape, blank), labels }, 3):flatten(2)
  local padded = couples:pad({ { 0, 0 }, { 2, 1 } }, { value = blank })
  local classes = padded:narrow(2, 3, states)
  local emitted = log_probs:gather(3, classes:expand(steps, batch, states))
  emitted = lg.where((padding.valid_steps(log_probs, lengths)), emitted, 0):transpose(1, 2)
  -- A path may skip the blank between two labels that differ.
  local reached = engine.ctc_paths(emitted, classes:ne(padded:narrow(2, 1, states)))
  return reached:flatten(2):gather(2, (lengths * states + 2 * counts + 1):unsqueeze(2)):squeeze(2)
end

---@class luagrad.CtcOptions
---@field blank? integer The class that stands for no label; 1 unless given
---@field reduction? "mean"|"sum"|"none" The mean divides each loss by its target's length first
---@field zero_infinity? boolean A target that no path can spell costs 0, and not infinity

--- The loss of connectionist temporal classification (Graves et al., 2006): minus the logarithm of
--- the total probability of the paths that spell the target, once repeats are merged and blanks
--- dropped. A target that no path can spell gives no gradient. Padding may hold anything.
--- ```lua
--- local log_probs = lg.randn(6, 2, 4):log_softmax()
--- print(lg.ctc_loss(log_probs, { { 2, 3, 3 }, { 4, 0, 0 } }, { 6, 5 }, { 3, 1 }))
--- ```
---@param log_probs luagrad.Tensor Time x batch x classes; the batch may be left out
---@param targets luagrad.Tensor|table Classes from 1: batch x the longest, or all end to end
---@param input_lengths? luagrad.Tensor|integer[] All of the steps unless given
---@param target_lengths? luagrad.Tensor|integer[] Whole rows unless given
---@param options? luagrad.CtcOptions
---@return luagrad.Tensor
function ops.ctc_loss(log_probs, targets, input_lengths, target_lengths, options)
  if type(target_lengths) == "nil" and type(options) == "nil" then
    input_lengths, options = check.before_options(input_lengths, nil, CTC_OPTIONS)
  end
  target_lengths, options = check.before_options(target_lengths, options, CTC_OPTIONS)
  local is_batch = #dims.require(floats.check(log_probs, "log_probs"), "log_probs", 2, 3) == 3
  local device = log_probs.device
  targets = padding.integers(targets, "targets", device)
  dims.require(targets, "targets", 1, 2)
  if not is_batch then
    log_probs, targets = log_probs:unsqueeze(2), targets:flatten():unsqueeze(1)
  end
  local steps, batch, classes = unpack(log_probs.shape)
  local blank = check.whole(options.blank or 1, "blank, which counts from 1,", 1, classes)
  if steps == 0 then fail("the sequence is empty") end
  local function lengths(given, name, default)
    if type(given) == "nil" and default then return dims.constant(targets, { batch }, default) end
    given = padding.integers(type(given) == "number" and { given } or given, name, device)
    if given.ndim > 1 or given:numel() ~= batch then
      fail("%s must be {%d}, one for each sequence, not %s", name, batch, given.shape)
    end
    return given:reshape(batch)
  end
  local durations = lengths(input_lengths, "input_lengths", steps)
  engine.check_none(
    durations:lt(0):logical_or(durations:gt(steps)),
    "ctc_loss",
    "each of input_lengths must be from 0 to the number of steps, which is the first size"
  )
  local counts = lengths(target_lengths, "target_lengths", targets.shape[2])
  engine.check_none(
    counts:lt(0):logical_or(counts:gt(targets:size(-1))),
    "ctc_loss",
    "each of target_lengths must be from 0 to the targets' length"
  )
  if targets.ndim == 1 then targets = split_targets(targets, counts, steps) end
  if #targets ~= batch then fail("there are %d sequences, but %d targets", batch, #targets) end
  local longest = targets:size(2)
  local is_label = engine.iota(longest, device):le(counts:unsqueeze(2))
  engine.check_none(
    is_no_label(targets, classes, blank):logical_and(is_label),
    "ctc_loss",
    "a target is the blank, or is no class: classes count from 1, and so does the blank"
  )
  local labels = lg.where(is_label, targets, blank)
  local losses = -sum_over_paths(log_probs, labels, durations, counts:clamp(0, longest), blank)
  if options.zero_infinity then losses = lg.where(losses:eq(math.huge), 0, losses) end
  if (options.reduction or "mean") == "mean" then losses = losses / counts:maximum(1) end
  return loss.reduce(is_batch and losses or losses[1], options.reduction, log_probs.dtype)
end
ops.ctc_loss = autocast.float32(ops.ctc_loss)

define.ops(ops)
