-- Operators that run subgraphs. A predicate that can be read is followed in Lua, so shapes may
-- differ between branches and steps. Under a trace or vmap any other is lg.cond or lg.while_loop.
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local known = require("luagrad.onnx.import.known")
local lg = require("luagrad.internal.api")
local op = require("luagrad.onnx.import.op")
local proto = require("luagrad.onnx.proto")
local types = require("luagrad.onnx.import.types")

local join, part = op.join, op.part

---@param name string
---@param signature string
---@param convert fun(a: table, ...: any): ...
local function control(name, signature, convert) op(name, signature, convert).is_control = true end

---@param x? luagrad.Tensor
---@return boolean
local function can_read(x) return not x or known.is(x) or engine.has_values(x) end

---@param x luagrad.Tensor
---@return number
local function read(x)
  if not lg.is_tensor(x) or x:numel() ~= 1 then
    fail("a condition or a count must be one element")
  end
  return known.list(x)[1]
end

--- A graph's outputs as a plain list, for our own loops and branches. They are copies, because a
--- trace does not see this code read the values around the graph, and so could not return one.
---@param run luagrad.onnx.Run
---@param graph luagrad.onnx.Graph
---@param inputs table
---@return any[]
local function lifted(run, graph, inputs)
  return lg.tree_map(lg.clone, run:lift(run:graph(graph, inputs)))
end

control("If", "condition | then_branch:graph! else_branch:graph!", function(a, condition)
  if can_read(condition) then
    local outputs = a.run:graph(read(condition) ~= 0 and a.then_branch or a.else_branch, {})
    return unpack(outputs, 1, outputs.n)
  end
  local function branch(graph)
    return function() return unpack(lifted(a.run, graph, {})) end
  end
  return lg.cond(condition, branch(a.then_branch), branch(a.else_branch))
end)

--- What stacking no steps gives, by the type that the body declares.
---@param declared table A TypeProto
---@return luagrad.Tensor
local function no_steps(declared)
  local tensor, sizes = declared.tensor_type or {}, { 0 }
  for i, dim in ipairs(tensor.shape and tensor.shape.dim or {}) do
    sizes[i + 1] = tonumber(dim.dim_value or 0)
  end
  local dtype = types.carrier(proto.TYPE_NAMES[tensor.elem_type] or "float32")
  return known.mark(known.outside(lg.zeros, sizes, { dtype = dtype }))
end

--- The rest of a Loop as one node of a graph.
---@param a table
---@param trips? luagrad.Tensor
---@param inputs table The next step's number, condition and carried values
---@param heeds_condition boolean
---@return any ...
local function loop_in_graph(a, trips, inputs, heeds_condition)
  local run = a.run
  local function goes_on(state)
    local going = heeds_condition and state[2]:reshape({})
    local is_short = trips and state[1]:lt(run:lift(trips):reshape({}))
    return going and is_short and going:logical_and(is_short) or going or is_short
  end
  local function step(state)
    local outputs = lifted(run, a.body, state)
    outputs[1] = outputs[1]:reshape(state[2].shape)
    return join({ state[1] + 1 }, outputs)
  end
  return unpack(lg.while_loop(goes_on, step, run:lift(inputs)), 3)
end

control("Loop", "trips? condition? carried:any* | body:graph!", function(a, trips, condition, ...)
  local run, carried, stacks = a.run, select("#", ...), {}
  local first = known.scalar(0, "int64")
  local inputs = { n = carried + 2, first, condition or known.scalar(true, "bool"), ... }
  if #a.body.outputs <= carried then fail("its body has too few outputs") end
  if not (trips or condition) then fail("it has no count and no condition, so it never ends") end
  for i = 1, #a.body.outputs - carried - 1 do
    stacks[i] = {}
  end
  for step = 0, math.huge do
    inputs[1] = known.scalar(step, "int64")
    -- The length of what is stacked must be read, whatever that costs.
    if not stacks[1] and not (can_read(trips) and can_read(condition and inputs[2])) then
      return loop_in_graph(a, trips, inputs, condition ~= nil)
    end
    if trips and step >= read(trips) or condition and read(inputs[2]) == 0 then break end
    local outputs = run:graph(a.body, inputs)
    for i = 1, carried + 1 do
      inputs[i + 1] = outputs[i]
    end
    for i, stack in ipairs(stacks) do
      stack[step + 1] = outputs[carried + 1 + i]
    end
  end
  for i, stack in ipairs(stacks) do
    inputs[inputs.n + i] = stack[1] and lg.stack(run:lift(stack))
      or no_steps(a.body.output_types[carried + 1 + i])
  end
  return unpack(inputs, 3, inputs.n + #stacks)
end)

---@param a table
---@param inputs luagrad.Tensor[]
---@return luagrad.Tensor[]
local function scan(a, inputs)
  local count = a.num_scan_inputs
  local carried = #inputs - count
  if count < 1 or carried < 0 or #a.body.outputs < carried then
    fail("num_scan_inputs does not fit it")
  end
  local xs, stacked = part(inputs, carried + 1), #a.body.outputs - carried
  local axes = op.sized(a.scan_input_axes, count, "scan_input_axes", 0)
  for i, is_reversed in
    ipairs(op.sized(a.scan_input_directions or a.directions, count, "the directions", 0))
  do
    xs[i] = xs[i]:movedim(op.dim(axes[i], xs[i].ndim), 1)
    xs[i] = is_reversed ~= 0 and xs[i]:flip(1) or xs[i]
  end
  local last, ys = lg.scan(function(carry, x)
    local outputs = lifted(a.run, a.body, join(carry, x))
    return part(outputs, 1, carried), part(outputs, carried + 1)
  end, part(inputs, 1, carried), xs)
  axes = op.sized(a.scan_output_axes, stacked, "scan_output_axes", 0)
  for i, is_reversed in ipairs(op.sized(a.scan_output_directions, stacked, "the directions", 0)) do
    ys[i] = (is_reversed ~= 0 and ys[i]:flip(1) or ys[i]):movedim(1, op.dim(axes[i], ys[i].ndim))
  end
  return join(last, ys)
end

--- Calls `f` on the entries at each position of some lists, and gives a list for each result.
---@param lists any[] Or tensors, which every call gets whole
---@param outputs integer
---@param f fun(inputs: any[]): any[]
---@return any[][]
local function map(lists, outputs, f)
  local results = {}
  for j = 1, outputs do
    results[j] = {}
  end
  for i = 1, #lists[1] do
    local inputs = {}
    for j, list in ipairs(lists) do
      if type(list) == "table" and #list ~= #lists[1] then
        fail("the sequences differ in length")
      end
      inputs[j] = type(list) == "table" and list[i] or list
    end
    for j, result in ipairs(f(inputs)) do
      results[j][i] = result
    end
  end
  return results
end

control(
  "Scan",
  [[first? rest* | body:graph! num_scan_inputs! directions:list scan_input_axes:list
  scan_input_directions:list scan_output_axes:list scan_output_directions:list]],
  function(a, first, ...)
    if a.opset > 8 then return unpack(scan(a, a.run:lift({ first, ... }))) end
    -- In opset 8 the first input was the lengths, and the others had a batch.
    if first then fail("luagrad lacks sequence_lens") end
    local batches = a.run:lift({ ... })
    for i, x in ipairs(batches) do
      batches[i] = x:unbind()
    end
    local results = map(batches, #a.body.outputs, function(inputs) return scan(a, inputs) end)
    for i, list in ipairs(results) do
      results[i] = lg.stack(list)
    end
    return unpack(results)
  end
)

control("SequenceMap", "list:sequence rest:any* | body:graph!", function(a, ...)
  return unpack(
    map({ ... }, #a.body.outputs, function(inputs) return a.run:graph(a.body, inputs) end)
  )
end)

control(
  "ai.onnx.preview.FlexAttention",
  "q k v | scale score_mod:graph prob_mod:graph softmax_precision:type",
  function(a, ...)
    local q, k, v = unpack(a.run:lift({ ... }))
    local function modified(graph, x) return graph and lifted(a.run, graph, { x })[1] or x end
    local function repeated(x) return x:repeat_interleave(q:size(2) / x:size(2), 2) end
    local dtype = a.softmax_precision or q.dtype == "float64" and q.dtype or "float32"
    local scores = (q * (a.scale or q:size(4) ^ -0.5)):matmul(repeated(k):transpose(3, 4)):to(dtype)
    local weights = modified(a.prob_mod, modified(a.score_mod, scores):softmax())
    return weights:matmul(repeated(v):to(dtype)):to(v.dtype)
  end
)
