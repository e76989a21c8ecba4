-- The tape behind a tensor, for Graphviz.
local C = require("luagrad.internal.native")
local check = require("luagrad.internal.check")
local convert = require("luagrad.internal.convert")
local escape = require("luagrad.internal.escape")
local ffi = require("ffi")
local handle = require("luagrad.internal.handle")
local shape = require("luagrad.internal.shape")
local tree = require("luagrad.internal.tree")

local MAX_NODES = 2000
local LEAF, RESULT, CONSTANT =
  ', fillcolor="#dbe9f6"', ', fillcolor="#dff0d8"', ", color=gray65, fontcolor=gray40"

---@class inspect.Edge
---@field node any
---@field key number|false The same for all edges to one node; false for what requires no gradient
---@field type string

---@param raw any An lg_tape_edge
---@return inspect.Edge
local function edge_from(raw)
  local sizes = {}
  for i = 1, raw.ndim do
    sizes[i] = tonumber(raw.shape[i - 1])
  end
  return {
    node = raw.node,
    key = raw.node ~= nil and tonumber(ffi.cast("intptr_t", raw.node)) or false,
    type = convert.dtype_names[tonumber(raw.dtype)] .. " " .. shape.format(sizes),
  }
end

---@param x any
---@return inspect.Edge
local function edge_of(x)
  local raw = ffi.new("lg_tape_edge")
  check.tensor(x, "y")
  C.lg_tape_edge_of(x._pointer, raw)
  return edge_from(raw)
end

--- The tensors that a node was made from.
---@param node any
---@return inspect.Edge[]
local function inputs_of(node)
  local raw = ffi.new("lg_tape_edge") --[[@as any]]
  local inputs = {}
  for i = 1, C.lg_tape_inputs(node) do
    C.lg_tape_input(node, i, raw)
    if not raw.is_number then inputs[#inputs + 1] = edge_from(raw) end
  end
  return inputs
end

---@param named any
---@return table<number, string>
local function names_by_key(named)
  local names = {}
  local function note(x, path)
    local key = edge_of(x).key
    local name = ""
    for _, step in ipairs(path) do
      name = name .. (type(step) == "string" and ".%s" or "[%s]"):format(step)
    end
    if key then names[key] = name:gsub("^%.", "") end
    return x
  end
  tree.map(named, note)
  return names
end

---@param y any
---@param options any
---@return string
return function(y, options)
  local names = names_by_key(check.options(options, { names = check.table }).names or {})
  local lines = {
    "digraph luagrad {",
    '  node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];',
  }
  local queue, numbers, count = {}, {}, 0

  local function place(edge, style)
    if numbers[edge.key] then return numbers[edge.key] end
    local op = edge.key and C.lg_tape_label(edge.node) or nil
    local is_leaf, name = op == nil, names[edge.key]
    local title = not edge.key and "constant"
      or is_leaf and (name or "leaf")
      or (name and name .. " = " or "") .. ffi.string(op)
    count = count + 1
    if not is_leaf and count > MAX_NODES then
      title = title .. " (from more)"
    elseif not is_leaf then
      queue[#queue + 1] = edge
    end
    if edge.key then numbers[edge.key] = count end
    style = not edge.key and CONSTANT or is_leaf and LEAF or style or ""
    lines[#lines + 1] = ('  n%d [label=<%s<br/><font point-size="11">%s</font>>%s];'):format(
      count,
      -- Graphviz would read \N and its like, even when written as entities.
      escape.markup(title:gsub("\\", "\\\\")),
      edge.type,
      style
    )
    return count
  end

  for _, output in ipairs(type(y) == "table" and tree.leaves(y) or { check.tensor(y, "y") }) do
    -- The op holds this copy until it returns, and with it the nodes.
    place(edge_of(handle.copy(check.tensor(output, "y"))), RESULT)
  end
  for _, edge in ipairs(queue) do
    for _, input in ipairs(inputs_of(edge.node)) do
      local from = place(input)
      lines[#lines + 1] = ("  n%d -> n%d;"):format(from, numbers[edge.key])
    end
  end
  return table.concat(lines, "\n") .. "\n}\n"
end
