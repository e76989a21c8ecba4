-- The part of a graph between chosen values, as a function.
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local pairs = require("luagrad.internal.pairs")

--- Lists of positions in `points`, by time.
---@param points luagrad.Point[]
---@return table<integer, integer[]>
local function by_time(points)
  local found = {}
  for i, point in ipairs(points) do
    found[point.time] = found[point.time] or {}
    table.insert(found[point.time], i)
  end
  return found
end

--- The times of the checks that can be made from `inputs`. They have no result for an output to
--- depend on, but without them a failure would pass in silence.
---@param nodes luagrad.Nodes
---@param inputs luagrad.Point[]
---@return table<integer, boolean>
local function possible_checks(nodes, inputs)
  local unknown, spoilt, checks, given_at = {}, {}, {}, by_time(inputs)
  for _, point in ipairs(nodes.arguments) do
    unknown[point.index] = true
  end
  for time, step in ipairs(nodes.steps) do
    for _, i in ipairs(given_at[time - 1] or {}) do
      unknown[inputs[i].index], spoilt[inputs[i].memory] = nil, nil
    end
    local is_known = true
    for _, point in ipairs(step.inputs) do
      is_known = is_known and not unknown[point.index] and not spoilt[point.memory]
    end
    for _, point in ipairs(is_known and {} or step.outputs) do
      unknown[point.index], spoilt[point.memory] = true, step.targets[1] and true or nil
    end
    checks[time] = step.is_check and is_known
  end
  return checks
end

--- The values that later steps need, and how many of them lie in each memory.
---@class luagrad.Needs
---@field points table<integer, luagrad.Point>
---@field counts table<integer, integer>

---@param needs luagrad.Needs
---@param point luagrad.Point
---@param is_needed boolean
local function set_need(needs, point, is_needed)
  if not point.value or (needs.points[point.index] ~= nil) == is_needed then return end
  needs.points[point.index] = is_needed and point or nil
  needs.counts[point.memory] = (needs.counts[point.memory] or 0) + (is_needed and 1 or -1)
end

---@param needs luagrad.Needs
---@param step luagrad.Step
---@return boolean
local function gives_any(needs, step)
  for _, point in ipairs(step.outputs) do
    if needs.points[point.index] then return true end
    if step.targets[1] and (needs.counts[point.memory] or 0) > 0 then return true end
  end
  return false
end

--- Walks back from the outputs, and stops at the inputs.
---@param nodes luagrad.Nodes
---@param inputs luagrad.Point[]
---@param outputs luagrad.Point[]
---@return table<integer, boolean> runs By time
---@return table<integer, luagrad.Point> outside What else it starts from
---@return table<integer, integer> last_write The time, by memory
local function find_steps(nodes, inputs, outputs)
  local needs, runs, last_write, has_begun = { points = {}, counts = {} }, {}, {}, false
  local given_at, wanted_at, checks =
    by_time(inputs), by_time(outputs), possible_checks(nodes, inputs)
  for time = #nodes.steps, 0, -1 do
    for _, i in ipairs(wanted_at[time] or {}) do
      set_need(needs, outputs[i], true)
      has_begun = true
    end
    for _, i in ipairs(given_at[time] or {}) do
      set_need(needs, inputs[i], false)
      if last_write[inputs[i].memory] and needs.counts[inputs[i].memory] > 0 then
        fail("input %d shares its memory with another value, and is written to later", i)
      end
    end
    local step = nodes.steps[time]
    runs[time] = step and (gives_any(needs, step) or has_begun and checks[time])
    if runs[time] then
      for i, point in ipairs(step.outputs) do
        set_need(needs, point, false)
        if step.targets[i] then
          set_need(needs, step.targets[i], true)
          last_write[point.memory] = last_write[point.memory] or time
        end
      end
      for _, point in ipairs(step.inputs) do
        set_need(needs, point, true)
      end
    end
  end
  return runs, needs.points, last_write
end

---@param nodes luagrad.Nodes
---@param step luagrad.Step
---@param time integer
---@param tensors table<integer, any> By the index of their value
local function apply(nodes, step, time, tensors)
  local operands = {}
  for i, point in ipairs(step.inputs) do
    operands[i] = tensors[point.index] or 0
  end
  for _, point in ipairs(step.targets) do
    operands[#operands + 1] = tensors[point.index]
  end
  local count = #step.outputs - #step.targets
  for i, y in ipairs(engine.graph_apply_node(nodes.graph, time, operands, count)) do
    tensors[step.outputs[i].index] = y
  end
end

--- Gives a function from tensors for `inputs` to those of `outputs`.
---@param nodes luagrad.Nodes
---@param inputs luagrad.Point[]
---@param outputs luagrad.Point[]
---@return fun(...: luagrad.Tensor): ...
return function(nodes, inputs, outputs)
  local runs, outside, last_write = find_steps(nodes, inputs, outputs)
  for i, point in ipairs(nodes.arguments) do
    if outside[point.index] then
      fail("the outputs also depend on the graph's input %d, which is not among the inputs", i)
    end
  end
  local given_at, wanted_at = by_time(inputs), by_time(outputs)
  local function is_overwritten(point) return (last_write[point.memory] or 0) > point.time end

  return function(...)
    local given, results, tensors = { ... }, {}, {}
    local keys = ffi.new("int64_t[?]", nodes.key_count)
    engine.graph_draw_keys(nodes.graph, keys)
    for index, point in pairs(outside) do
      tensors[index] = point.value.origin == "random key" and keys[point.number]
        or engine.graph_captured_tensor(nodes.graph, index)
    end
    for time = 0, #nodes.steps do
      if runs[time] then apply(nodes, nodes.steps[time], time, tensors) end
      for _, i in ipairs(given_at[time] or {}) do
        tensors[inputs[i].index] = time > 0 and is_overwritten(inputs[i]) and given[i]:clone()
          or given[i]
      end
      for _, i in ipairs(wanted_at[time] or {}) do
        local y = tensors[outputs[i].index]
        results[i] = is_overwritten(outputs[i]) and y:clone() or y
      end
    end
    return unpack(results)
  end
end
