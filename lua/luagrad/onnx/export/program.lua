-- Turns a trace into a program: pure ops, each of which ONNX may have a counterpart for. Writes
-- become new values (functionalization), other ops become their composites, and dead ops go.
local C = require("luagrad.internal.native")
local Trace = require("luagrad.internal.trace")
local composites = require("luagrad.onnx.export.composites")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local lg = require("luagrad.internal.api")
local pairs = require("luagrad.internal.pairs")
local raw = require("luagrad.io.raw")
local read_nodes = require("luagrad.internal.nodes")
local rules = require("luagrad.onnx.export.rules")
local scalars = require("luagrad.onnx.export.scalars")

---@class luagrad.export.Value
---@field shape luagrad.export.Size[]
---@field dtype luagrad.Dtype
---@field op? luagrad.export.Op That makes it

---@class luagrad.export.Op
---@field kind string A kernel's name, "weight" or "constant"
---@field label string The name that users know
---@field source? string
---@field inputs any[] Values and numbers
---@field outputs luagrad.export.Value[]
---@field options table<string, any>
---@field formula? any
---@field tensor? luagrad.Tensor Of a weight or a constant
---@field is_overwritten? boolean Of either
---@field body? luagrad.export.Program

---@class luagrad.export.Program
---@field inputs luagrad.export.Value[]
---@field ops luagrad.export.Op[]
---@field outputs luagrad.export.Value[]

--- One of the engine's tensors: all of some memory, or a view of another.
---@class luagrad.export.Alias
---@field memory { value: any } What the memory holds by now
---@field parent? luagrad.export.Alias
---@field view? fun(x: luagrad.export.Value): luagrad.export.Value
---@field value? luagrad.export.Value The view of `seen`
---@field seen? luagrad.export.Value

-- A constant of this many elements may hold sizes, as lg.tensor(x.shape) does.
local FEW_ELEMENTS = 8
local BODIES = { loop = true, cond = true }
local SAME_VIEWS = { detach = true, view_as_real = true, view_as_complex = true }
local PARTS = { complex64 = "float32", complex128 = "float64" }

--- ONNX has no complex arithmetic, so each such value becomes a real one with a last size of 2.
---@param nodes luagrad.Nodes
---@return luagrad.Nodes
local function in_pairs(nodes)
  for value in pairs(nodes.points) do
    if type(value) == "table" and PARTS[value.dtype] then
      local node = value.node --[[@as any]]
      local shape = { unpack(value.shape) }
      shape[#shape + 1] = 2
      value.shape, value.dtype = shape, PARTS[value.dtype]
      if node and node.op == "permute" then node.options.dims[#shape] = #shape end
      if node then node.options.has_pairs = true end
    end
  end
  return nodes
end

--- Appends ops to a list, in the name of one node.
---@class luagrad.export.Site
---@field ops luagrad.export.Op[]
---@field label string
---@field source? string
---@field backward? boolean
---@field name_of? fun(x: luagrad.Tensor): string? A tensor with a name is a weight
---@field is_inside? boolean The node is in a body or a composite
local Site = {}
Site.__index = Site

--- Gives the op's first output.
---@param kind string
---@param inputs any[]
---@param types { shape: any, dtype: string }[]
---@param options? table
---@return luagrad.export.Value
---@return luagrad.export.Op
function Site:add(kind, inputs, types, options)
  local op = { kind = kind, inputs = inputs, outputs = {}, options = options or {} }
  op.label, op.source, self.ops[#self.ops + 1] = self.label, self.source, op
  for i, like in ipairs(types) do
    op.outputs[i] = { shape = like.shape, dtype = like.dtype, op = op }
  end
  return op.outputs[1], op
end

---@param kind string
---@param x luagrad.export.Value
---@param shape integer[]
---@param options? table
---@return luagrad.export.Value
function Site:move(kind, x, shape, options)
  return (self:add(kind, { x }, { { shape = shape, dtype = x.dtype } }, options))
end

---@param x luagrad.export.Value
---@return luagrad.export.Value
function Site:flatten(x)
  local count = 1
  for _, size in ipairs(x.shape) do
    count = count * size
  end
  return self:move("reshape", x, { count })
end

---@param alias luagrad.export.Alias
---@return any
local function read(alias)
  if not alias.parent then return alias.memory.value end
  if alias.seen ~= alias.memory.value then
    alias.value, alias.seen = alias.view(read(alias.parent)), alias.memory.value
  end
  return alias.value
end

---@param alias luagrad.export.Alias
---@param whole luagrad.export.Value
---@return luagrad.export.Value
local function view_of(alias, whole)
  return alias.parent and alias.view(view_of(alias.parent, whole)) or whole
end

--- A write to a view scatters to the positions that the same view takes from 1, 2, ...
---@param alias luagrad.export.Alias
---@param value luagrad.export.Value
function Site:write(alias, value)
  local old = alias.memory.value
  if alias.parent then
    local flat = self:flatten(old)
    local all = self:add("iota", {}, { { shape = flat.shape, dtype = "int64" } })
    local positions = self:flatten(view_of(alias, self:move("reshape", all, old.shape)))
    local inputs = { flat, positions, self:flatten(value) }
    flat = self:add("scatter", inputs, { flat }, { dim = 1, joined = 0 })
    value = self:move("reshape", flat, old.shape)
  end
  alias.memory.value = value
end

--- Output `i` of a view, as a function of its input.
---@param node luagrad.GraphNode
---@param kernel string
---@param i integer
---@return fun(x: luagrad.export.Value): luagrad.export.Value
function Site:view(node, kernel, i)
  local y, options = node.outputs[i], node.options
  return function(x)
    if SAME_VIEWS[kernel] then return x end
    if kernel ~= "split" then return self:move(kernel, x, y.shape, options) end
    local dim, shape = options.dim, { unpack(x.shape) }
    shape[dim] = #y.shape < #shape and 1 or y.shape[dim]
    local range = { dim = dim, first = (i - 1) * options.length + 1, step = 1 }
    return self:move("reshape", self:move("slice", x, shape, range), y.shape)
  end
end

--- The value of a tensor that is neither an argument nor made by an op.
---@param graph any
---@param point luagrad.Point
---@return luagrad.export.Value
function Site:outside(graph, point)
  local origin = point.value.origin
  local x = origin == "random key" and lg.zeros({}, { dtype = "int64" })
    or engine.graph_captured_tensor(graph, point.index)
  local name = self.name_of and self.name_of(x) or origin == "gradient" and "grad"
  local value, op = self:add(name and "weight" or "constant", {}, { point.value })
  local identity = ("%a"):format(handle.key(x))
  x = PARTS[x.dtype] and x:detach():view_as_real() or x
  op.tensor = x
  if name then
    op.options.name, op.options.identity = name, identity
  elseif x:numel() <= FEW_ELEMENTS then
    op.options.elements = x:detach():to("cpu"):to("float64"):flatten():totable()
  else
    local plain = raw.on_host(x)
    op.options.identity = ffi.string(raw.address(plain), raw.length(plain))
  end
  return value
end

local inline

--- The values of a node's body or composite.
---@param graph any
---@param time integer
---@param inputs any[]
---@return luagrad.export.Value[]
function Site:open(graph, time, inputs)
  local inner, tensors = ffi.gc(engine.graph_open_node(graph, time), C.lg_graph_free), {}
  for _, x in ipairs(inputs) do
    if type(x) == "table" then tensors[#tensors + 1] = x end
  end
  return inline(in_pairs(read_nodes(inner)), tensors, self)
end

--- The values of a composite that is written in Lua.
---@param f function
---@param inputs luagrad.export.Value[]
---@return luagrad.export.Value[]
function Site:trace(f, inputs)
  local placeholders = {}
  for i, x in ipairs(inputs) do
    placeholders[i] = engine.placeholder(x.shape, x.dtype)
  end
  return inline(read_nodes(Trace.new(f, unpack(placeholders)).graph), inputs, self)
end

---@param graph any
---@param time integer
---@return luagrad.export.Program
function Site:body(graph, time)
  local nodes = in_pairs(read_nodes(ffi.gc(engine.graph_open_node(graph, time), C.lg_graph_free)))
  local body = { inputs = {}, ops = {} }
  for i, point in ipairs(nodes.arguments) do
    body.inputs[i] = { shape = point.value.shape, dtype = point.value.dtype }
  end
  local site =
    { ops = body.ops, label = self.label, source = self.source, backward = self.backward }
  body.outputs = inline(nodes, body.inputs, site)
  return body
end

--- The values that a node gives, or writes.
---@param nodes luagrad.Nodes
---@param time integer
---@param inputs any[]
---@return luagrad.export.Value[]
function Site:apply(nodes, time, inputs)
  local node, step = nodes.list[time], nodes.steps[time]
  local kind, x, y = step.kernel, inputs[1], node.outputs[1]
  local is_copy = step.formula and scalars.is_identity(step.formula) and type(x) == "table"
  if is_copy and x.dtype == y.dtype and not node.writes or kind == "transfer" then return { x } end
  local composite = composites[kind] and composites[kind](node)
  if composite then return self:trace(composite, inputs) end
  local can_open = engine.graph_can_open_node(nodes.graph, time) ~= 0
  if can_open and not rules[kind] then return self:open(nodes.graph, time, inputs) end
  if kind == "complex_map" then
    return self:trace(function(z) return z:to(y.dtype) end, inputs)
  end
  if kind == "a compiled function" then self.label = "the gradient of while_loop" end
  local is_draw = kind == "random" or kind == "attention_kept"
  if is_draw and self.is_inside and self.backward then
    self.label, kind = "a gradient that repeats the random draws of " .. self.label, "redraw"
  elseif is_draw and type(x) ~= "table" then
    self.label, kind = "a random draw after lg.seed", "redraw"
  end
  local _, op = self:add(kind, is_draw and {} or inputs, node.outputs, node.options)
  op.formula, op.body = step.formula, BODIES[kind] and self:body(nodes.graph, time) or nil
  return op.outputs
end

--- Appends the ops of a graph, and gives the values of its results.
---@param nodes luagrad.Nodes
---@param arguments luagrad.export.Value[]
---@param outer table The site of the node that the graph stands for, or only `ops`
---@return luagrad.export.Value[]
function inline(nodes, arguments, outer)
  local aliases, weights, written, draws = {}, {}, {}, {}
  local site = setmetatable({ ops = outer.ops, name_of = outer.name_of, label = "a result" }, Site)
  local function alias_of(point)
    if not aliases[point.index] then
      local value = site:outside(nodes.graph, point)
      weights[#weights + 1] = { op = value.op, memory = point.memory }
      aliases[point.index] = { memory = { value = value } }
    end
    return aliases[point.index]
  end
  for i, point in ipairs(nodes.arguments) do
    aliases[point.index] = { memory = { value = arguments[i] } }
  end

  for time, node in ipairs(nodes.list) do
    local step = nodes.steps[time]
    ---@cast node any
    local first = step.inputs[1]
    site = setmetatable({ ops = outer.ops, name_of = outer.name_of }, Site)
    site.is_inside = outer.label ~= nil
    site.label, site.source = outer.label or node.op, outer.source or node.source
    site.backward = outer.backward or node.backward
    if node.op ~= step.kernel then node.options.variant = not step.formula and node.op or nil end
    if first and step.outputs[1] and not node.writes and step.outputs[1].memory == first.memory then
      local parent = alias_of(first)
      for i, point in ipairs(step.outputs) do
        local view = site:view(node, step.kernel, i)
        aliases[point.index] = { memory = parent.memory, parent = parent, view = view }
      end
    else
      local inputs = {}
      for i, point in ipairs(step.inputs) do
        inputs[i] = point.value and read(alias_of(point)) or point.integer or point.number
      end
      -- A checkpoint repeats its draws with the same keys.
      local key = step.kernel == "random" and first.value and first.value.origin == "random key"
      local values = key and draws[first.number] or site:apply(nodes, time, inputs)
      if key then draws[first.number] = values end
      for i, point in ipairs(step.outputs) do
        if node.writes then
          site:write(alias_of(step.targets[i]), values[i])
          written[point.memory] = true
        else
          aliases[point.index] = { memory = { value = values[i] } }
        end
      end
    end
  end

  local results = {}
  for i, point in ipairs(nodes.results) do
    results[i] = read(alias_of(point))
  end
  for _, weight in ipairs(weights) do
    weight.op.is_overwritten = written[weight.memory]
  end
  return results
end

--- Removes the ops that no output and no check depends on, and the stacks that a scan need not
--- keep.
---@param program luagrad.export.Program
local function prune(program)
  local is_read, kept, has_state = {}, {}, {}
  -- The check of an update to some state, such as running statistics, goes with the update.
  for _, op in ipairs(program.ops) do
    has_state[op] = op.is_overwritten
    for _, x in ipairs(op.inputs) do
      has_state[op] = has_state[op] or type(x) == "table" and has_state[x.op]
    end
  end
  for _, value in ipairs(program.outputs) do
    is_read[value] = true
  end
  for at = #program.ops, 1, -1 do
    local op = program.ops[at]
    local is_live = op.kind == "check" and not has_state[op]
    for i = #op.outputs, 1, -1 do
      is_live = is_live or is_read[op.outputs[i]]
      if op.body and i > (op.options.carries or i) and not is_read[op.outputs[i]] then
        table.remove(op.outputs, i)
        table.remove(op.body.outputs, i)
      end
    end
    if is_live then
      if not rules[op.kind] then
        fail("ONNX has no counterpart for %s%s", op.label, op.source and ", at " .. op.source or "")
      end
      if op.is_overwritten then
        local text =
          "the results depend on %s, which the function overwrites. A file has no state: "
        fail(text .. "make that an input and a result", op.options.name or "an outer tensor")
      end
      if op.body then prune(op.body) end
      for _, x in ipairs(op.inputs) do
        if type(x) == "table" then is_read[x] = true end
      end
      kept[#kept + 1] = op
    end
  end
  program.ops = {}
  for i = #kept, 1, -1 do
    program.ops[#program.ops + 1] = kept[i]
  end
end

---@param nodes luagrad.Nodes
---@param picks integer[] The graph's result for each of the program's outputs
---@param name_of fun(x: luagrad.Tensor): string?
---@return luagrad.export.Program
return function(nodes, picks, name_of)
  local program = { inputs = {}, ops = {}, outputs = {} }
  for _, points in ipairs({ nodes.arguments, nodes.results }) do
    for _, point in ipairs(points) do
      if PARTS[point.value.dtype] then
        fail("a file's inputs and outputs cannot be complex: use view_as_real and view_as_complex")
      end
    end
  end
  in_pairs(nodes)
  for i, point in ipairs(nodes.arguments) do
    program.inputs[i] = { shape = point.value.shape, dtype = point.value.dtype }
  end
  local results = inline(nodes, program.inputs, { ops = program.ops, name_of = name_of })
  for i, pick in ipairs(picks) do
    program.outputs[i] = results[pick]
  end
  prune(program)
  return program
end
