-- Patterns over a loaded graph, and a pass that puts one node in place of each match. The node
-- keeps the pieces that it replaces, and runs those if the shapes turn out not to suit it.
--
-- A pattern is written as the formula that it finds: `x * (P.Erf(x / math.sqrt(2)) + 1)`. A number
-- matches that constant, and sums and products match in either order.
local analyse = require("luagrad.onnx.import.analyse")
local dtypes = require("luagrad.internal.dtypes")
local op = require("luagrad.onnx.import.op")
local pairs = require("luagrad.internal.pairs")

--- What a search has found so far. Each step makes a new one, so going back undoes nothing.
---@class luagrad.onnx.Match
---@field [string] any The values by their names in the pattern
---@field pieces? { node: luagrad.onnx.Node, rest: table? }
---@field constants? { node: luagrad.onnx.Value, rest: table? }

--- Calls `go_on` with each way in which a value matches, until that gives a result.
---@alias luagrad.onnx.Matcher fun(value: luagrad.onnx.Value, match: table, go_on: function): table?

local rewrite = {}
local Pattern = {}

---@param matcher luagrad.onnx.Matcher
---@return any
local function pattern(matcher) return setmetatable({ matches = matcher }, Pattern) end

---@param match luagrad.onnx.Match
---@param key string
---@param value any
---@return luagrad.onnx.Match
local function with(match, key, value)
  local more = { [key] = value }
  return setmetatable(more, { __index = match })
end

--- The number in a constant of one element, and how precise its dtype is.
---@param value luagrad.onnx.Value
---@return number?
---@return number
function rewrite.number(value)
  local x = (value.origin or value).tensor
  if not x or x.ndim > 1 or x:numel() ~= 1 then return nil, 0 end
  return tonumber(x:item()), 2 ^ (2 - dtypes.traits[x.dtype].digits)
end

--- Any value that passes `test`. Each use of one name must meet the same value.
---@param name string
---@param test? fun(value: luagrad.onnx.Value): any
---@return any
function rewrite.any(name, test)
  return pattern(function(value, match, go_on)
    if match[name] then return match[name] == value and go_on(match) or nil end
    return (not test or test(value)) and go_on(with(match, name, value)) or nil
  end)
end

--- A value that is no parameter once it is matched: one made of shapes and single numbers.
---@param name? string
---@param test? fun(value: luagrad.onnx.Value): any
---@return any
function rewrite.constant(name, test)
  return pattern(function(value, match, go_on)
    if value.varies or value.has_weights or test and not test(value) then return nil end
    match = with(match, "constants", { node = value, rest = match.constants })
    return go_on(name and with(match, name, value) or match)
  end)
end

---@param p any A pattern or a number
---@return luagrad.onnx.Matcher
local function matcher_of(p)
  if type(p) ~= "number" then return p.matches end
  return rewrite.constant(nil, function(value)
    local number, precision = rewrite.number(value)
    return number and math.abs(number - p) <= precision * math.abs(p)
  end).matches
end

--- The first of these patterns that lets the whole match.
---@param ... any
---@return any
function rewrite.either(...)
  local choices = { ... }
  return pattern(function(value, match, go_on)
    for _, choice in ipairs(choices) do
      local found = choice.matches(value, match, go_on)
      if found then return found end
    end
  end)
end

--- `p`, whose value gets a name.
---@param name string
---@param p any
---@return any
function rewrite.named(name, p)
  return pattern(function(value, match, go_on)
    if match[name] then return match[name] == value and go_on(match) or nil end
    return p.matches(value, with(match, name, value), go_on)
  end)
end

---@param name string
---@param ... any Patterns for the first inputs
---@return any
local function call(name, ...)
  local matchers = { ... }
  for i, p in ipairs(matchers) do
    matchers[i] = matcher_of(p)
  end
  return pattern(function(value, match, go_on)
    local node = value.node
    if not (node and node.op.name == name and node.outputs[1] == value) then return nil end
    local function from(i, so_far)
      if not matchers[i] then return go_on(so_far) end
      local input = node.inputs[i]
      return input and matchers[i](input, so_far, function(m) return from(i + 1, m) end) or nil
    end
    return from(1, with(match, "pieces", { node = node, rest = match.pieces }))
  end)
end

--- `rewrite.ops.Erf(p)` matches the op Erf of `p`.
---@type table<string, fun(...: any): any>
rewrite.ops = setmetatable({}, {
  __index = function(_, name)
    return function(...) return call(name, ...) end
  end,
})

function Pattern.__add(a, b) return rewrite.either(call("Add", a, b), call("Add", b, a)) end
function Pattern.__mul(a, b) return rewrite.either(call("Mul", a, b), call("Mul", b, a)) end
function Pattern.__sub(a, b) return call("Sub", a, b) end
function Pattern.__div(a, b) return call("Div", a, b) end
function Pattern.__pow(a, b) return call("Pow", a, b) end

---@class luagrad.onnx.Rule
---@field pattern any
---@field op luagrad.onnx.Op Its inputs are the pattern's names. It gives nothing to run the pieces
---@field attributes? fun(match: luagrad.onnx.Match): table? Nothing refuses the match

--- The matched nodes in their order, unless something else needs a value between them.
---@param match luagrad.onnx.Match
---@param root luagrad.onnx.Node
---@param places table<luagrad.onnx.Node, integer>
---@return luagrad.onnx.Node[]?
local function pieces_of(match, root, places)
  local pieces, reads, link = {}, {}, match.pieces
  while link do
    local node = link.node
    if not places[node] then return nil end
    if not reads[node] then
      pieces[#pieces + 1], reads[node] = node, true
      for _, input in ipairs(node.inputs) do
        if input then reads[input] = (reads[input] or 0) + 1 end
      end
    end
    link = link.rest
  end
  for _, node in ipairs(pieces) do
    local value = node.outputs[1] --[[@as luagrad.onnx.Value]]
    if node ~= root and value.uses ~= reads[value] then return nil end
  end
  table.sort(pieces, function(a, b) return places[a] < places[b] end)
  return pieces
end

---@param rule luagrad.onnx.Rule
---@param root luagrad.onnx.Node
---@param places table<luagrad.onnx.Node, integer>
---@return luagrad.onnx.Node?
local function apply(rule, root, places)
  local pieces, a
  local match = rule.pattern.matches(root.outputs[1], {}, function(found)
    pieces = pieces_of(found, root, places)
    a = pieces and (rule.attributes or function() return {} end)(found)
    return a and found
  end)
  if not match then return nil end
  local inputs, link = {}, match.constants
  for i, input in ipairs(rule.op.inputs) do
    inputs[i] = match[input.name] or false
  end
  while link do
    analyse.make_constant(link.node)
    link = link.rest
  end
  for name, value in pairs({ opset = root.attributes.opset, outputs = 1, __index = a }) do
    a[name] = value
  end
  local node = { op = rule.op, label = root.label, inputs = inputs, attributes = a, graphs = {} }
  node.outputs, node.pieces = op.part(root.outputs, 1, 1), pieces
  return node
end

--- Offers each node to the rules, from the last, so that the largest pattern wins.
---@param graph luagrad.onnx.Graph
---@param rules luagrad.onnx.Rule[]
function rewrite.run(graph, rules)
  local nodes, places = graph.nodes, {}
  for i, node in ipairs(nodes) do
    places[node] = i
  end
  for i = #nodes, 1, -1 do
    local root = nodes[i]
    for _, inner in ipairs(root.graphs) do
      rewrite.run(inner, rules)
    end
    for _, rule in ipairs(rules) do
      local node = places[root] and root.outputs[1] and apply(rule, root, places)
      nodes[i] = node or nodes[i]
      for _, piece in ipairs(node and node.pieces or {}) do
        places[piece] = nil
      end
    end
  end
end

return rewrite
