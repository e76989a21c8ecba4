-- Leads each backward pass that reaches a data-parallel optimizer's parameters.
local Bucket = require("luagrad.distributed.buckets")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local pass = require("luagrad.internal.pass")
local scope = require("luagrad.internal.scope")
local watch = require("luagrad.internal.watch")

--- One optimizer's parameters. It keeps neither them nor the optimizer alive.
---@class luagrad.Reducer
---@field number integer The same in every rank
---@field count integer
---@field bucket_bytes number
---@field parameters table<integer, luagrad.Tensor?>
---@field slots { optimizer: luagrad.Optimizer?, [integer]: luagrad.Slot? }

local WEAK_VALUES = { __mode = "v" }
local made = 0
---@type luagrad.Reducer[]
local reducers = {}

--- Whether the pass reaches any of the parameters. It opens the gates of those that it does.
---@param reducer luagrad.Reducer
---@param running any
---@param is_tracing boolean
---@return boolean
local function is_reached(reducer, running, is_tracing)
  local reached, optimizer = false, reducer.slots.optimizer
  if optimizer then watch.read(optimizer, "_groups") end
  for position, p in pairs(reducer.parameters) do
    -- A trace that has not met a parameter by itself would put a stand-in for it in the arguments.
    if is_tracing then p:detach() end
    if engine.pass_has_leaf(running, p) then
      reached = true
      local slot = reducer.slots[position]
      if slot and slot.gate then slot.gate:fill_(true) end
    end
  end
  return reached
end

---@param buckets luagrad.Bucket[]
---@param running any
---@param advance fun(running: any, create_graph: boolean)
---@param create_graph boolean
local function run_with_buckets(buckets, running, advance, create_graph)
  for _, bucket in ipairs(buckets) do
    engine.pass_pause_after(running, bucket.parameters)
    advance(running, create_graph)
    bucket:send(running, create_graph)
  end
  advance(running, create_graph)
  for _, bucket in ipairs(buckets) do
    bucket:receive()
  end
end

---@param running any
---@param advance fun(running: any, create_graph: boolean)
---@param create_graph boolean
local function lead(running, advance, create_graph)
  local frame, buckets = modes.current(), {}
  for _, reducer in ipairs(reducers) do
    local reached = is_reached(reducer, running, frame.trace ~= nil)
    if reached and not frame.no_sync then Bucket.lay_out(reducer, buckets) end
  end
  if #buckets == 0 then return advance(running, create_graph) end
  if frame.is_averaging then
    fail("cannot average gradients inside a backward pass that averages too; use lg.gradients")
  end
  modes.run(function(context, inner)
    engine.context_set_recording(context, create_graph)
    inner.is_averaging = true
  end, run_with_buckets, buckets, running, advance, create_graph)
end

--- Drops the parameters that a newer reducer takes over, and the reducers that are left with none.
---@param taken table<number, boolean>
local function retire(taken)
  for i = #reducers, 1, -1 do
    local parameters = reducers[i].parameters
    for position, p in pairs(parameters) do
      if taken[handle.key(p)] then parameters[position] = nil end
    end
    if not next(parameters) then table.remove(reducers, i) end
  end
end

--- From now on, the gradients of the optimizer's parameters are averaged.
---@param optimizer luagrad.Optimizer
---@param bucket_bytes number
return function(optimizer, bucket_bytes)
  local parameters, slots, taken = optimizer:parameters(), {}, {}
  for _, p in ipairs(parameters) do
    taken[handle.key(p)] = true
  end
  -- LBFGS has no groups, and takes a missing gradient for zeros.
  for _, group in ipairs(rawget(optimizer, "_groups") or {}) do
    for _, slot in ipairs(group.slots) do
      slots[#slots + 1], slots.optimizer = slot, optimizer
      -- Made now, since one made in a trace would not outlive it.
      slot.spare_gate = scope.keep(lg.tensor(true, { device = slot.parameter.device }))
    end
  end
  retire(taken)
  made = made + 1
  reducers[#reducers + 1] = {
    number = made,
    count = #parameters,
    bucket_bytes = bucket_bytes,
    parameters = setmetatable(table.move(parameters, 1, #parameters, 1, {}), WEAK_VALUES),
    slots = setmetatable(slots, WEAK_VALUES),
  }
  -- A new function, so that backward passes which were traced before are traced again.
  pass.lead = function(...) return lead(...) end
end
