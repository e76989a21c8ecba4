-- Drives each backward pass that reaches a data-parallel optimizer's parameters.
local Bucket = require("luagrad.distributed.buckets")
local average_sparse = require("luagrad.distributed.sparse")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local gates = require("luagrad.internal.gates")
local modes = require("luagrad.internal.modes")
local pass = require("luagrad.internal.pass")
local statistics = require("luagrad.distributed.statistics")
local world = require("luagrad.distributed.world")

--- One optimizer's parameters, by their gates. It keeps them all for as long as the user holds any,
--- so that no rank's buckets depend on when its collector has run.
---@class luagrad.Reducer
---@field number integer The same in every rank
---@field bucket_bytes number
---@field gates luagrad.Gate[]
---@field statistics luagrad.Statistics

local made, passes_begun = 0, 0
---@type table<integer, luagrad.Reducer?>
local reducers = setmetatable({}, { __mode = "v" })
---@type table<luagrad.Tensor, luagrad.Reducer>
local held_by = setmetatable({}, { __mode = "k" })

--- Whether the pass reaches any of the parameters. It opens the gates of those that it does.
---@param reducer luagrad.Reducer
---@param running any
---@param is_tracing boolean
---@return boolean
local function is_reached(reducer, running, is_tracing)
  local reached = false
  for _, gate in ipairs(reducer.gates) do
    local p = gate.parameter
    -- A trace that has not captured a parameter would replace it by a proxy in the arguments.
    if is_tracing then p:detach() end
    if engine.pass_has_leaf(running, p) then
      reached = true
      gates.open(p)
    end
  end
  return reached
end

---@param buckets luagrad.Bucket[]
---@param running any
---@param advance fun(running: any, create_graph: boolean)
---@param create_graph boolean
local function run_with_buckets(buckets, running, advance, create_graph)
  passes_begun = passes_begun + 1
  local number = passes_begun
  local function go_on()
    advance(running, create_graph)
    -- A custom rule has started another pass, or yielded to one, whose buckets replace ours.
    if passes_begun ~= number then
      fail("another backward pass has averaged gradients in the midst of this one")
    end
  end
  for _, bucket in ipairs(buckets) do
    engine.pass_pause_after(running, bucket.parameters)
    go_on()
    bucket:send(running, create_graph)
  end
  go_on()
  for _, bucket in ipairs(buckets) do
    bucket:receive()
  end
end

---@param running any
---@param advance fun(running: any, create_graph: boolean)
---@param create_graph boolean
local function lead(running, advance, create_graph)
  local frame, buckets, reached = modes.current(), {}, {}
  for number = 1, made do
    local reducer = reducers[number]
    if reducer and is_reached(reducer, running, frame.trace ~= nil) and not frame.no_sync then
      Bucket.lay_out(reducer, buckets)
      reached[#reached + 1] = reducer
    end
  end
  if #reached == 0 then return advance(running, create_graph) end
  local function configure(context) engine.context_set_recording(context, create_graph) end
  modes.run(configure, run_with_buckets, buckets, running, advance, create_graph)
  for _, reducer in ipairs(reached) do
    for position, gate in ipairs(reducer.gates) do
      if gate.is_sparse and gate.parameter.requires_grad then
        modes.run(configure, average_sparse, gate.parameter, world.sign(reducer.number, position))
      end
    end
    statistics.average(reducer.statistics)
  end
end

--- Takes parameters from the reducers that have had them so far.
---@param taken table<luagrad.Gate, boolean>
local function take_over(taken)
  for number = 1, made do
    local reducer, left = reducers[number], {}
    if reducer then
      for _, gate in ipairs(reducer.gates) do
        if not taken[gate] then left[#left + 1] = gate end
      end
      reducer.gates = left
    end
  end
end

--- From now on, the gradients of these parameters are averaged.
---@param parameters luagrad.Tensor[]
---@param bucket_bytes number
---@param found luagrad.Statistics
return function(parameters, bucket_bytes, found)
  local reducer, taken = { number = made + 1, bucket_bytes = bucket_bytes, gates = {} }, {}
  reducer.statistics = found
  for i, p in ipairs(parameters) do
    reducer.gates[i], held_by[p] = gates.attach(p), reducer
    taken[reducer.gates[i]] = true
  end
  take_over(taken)
  made, reducers[reducer.number] = reducer.number, reducer
  -- A new function, so that backward passes which were traced before are traced again.
  pass.lead = function(...) return lead(...) end
end
