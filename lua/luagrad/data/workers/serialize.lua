-- Carries Lua values, closures included, to another Lua state in this process. A function goes as
-- bytecode, with copies of its upvalues and of the globals that it names. What belongs to luagrad,
-- to Lua itself or to a C module goes by name.
local bit = require("bit")
local check = require("luagrad.internal.check")
local errors = require("luagrad.internal.errors")
local ffi = require("ffi")
local is_tensor = require("luagrad.internal.handle").is_tensor
local loader = require("luagrad.internal.loader")
local pairs = require("luagrad.internal.pairs")
local recipes = require("luagrad.internal.recipes")
local util = require("jit.util") --[[@as table]]

local has_buffer, buffer = pcall(require, "string.buffer")
if not has_buffer then
  errors.fail("workers and lg.share need string.buffer, which LuaJIT has had since 2021")
end

local serialize = {}

local STANDARD = {}
for name in
  ([[_G bit coroutine debug ffi io jit jit.util math os package string string.buffer table
  table.clear table.new]]):gmatch("%S+")
do
  STANDARD[name] = true
end
local PLAIN = { ["nil"] = true, boolean = true, number = true, string = true }
local GET_GLOBAL = bit.band(util.funcbc(function() return _G end, 1), 255)

---@param value any
---@param module string
---@return boolean
local function is_built_in(value, module)
  if type(value) == "function" then return not util.funcinfo(value).bytecodes end
  return type(value) == "userdata" and module ~= "_G"
end

--- The module, and the key in it, at which another state finds each value that goes by name.
---@return table<any, string[]>
local function find_names()
  local names, modules = {}, {}
  -- A host that reloads its scripts clears package.loaded.
  for _, loaded in ipairs({ package.loaded, loader.modules }) do
    for name, module in pairs(loaded) do
      modules[name] = module
    end
  end
  for name, module in pairs(modules) do
    local is_named = type(name) == "string"
      and not PLAIN[type(module)]
      and (STANDARD[name] or name:find("^luagrad") or package.searchpath(name, package.cpath))
    if is_named then names[module] = { name } end
    for key, value in pairs(is_named and type(module) == "table" and module or {}) do
      -- A program adds its own values to Lua's modules, and above all to _G.
      local is_added = STANDARD[name] and not is_built_in(value, name)
      if type(key) == "string" and not (PLAIN[type(value)] or is_tensor(value) or is_added) then
        names[value] = names[value] or { name, key }
      end
    end
  end
  return names
end

--- Adds the globals that a function reads, and that those inside it read, to `found`.
---@param prototype any
---@param found table<string, true>
---@return table<string, true> found
local function find_globals(prototype, found)
  local info = util.funcinfo(prototype)
  for at = 1, info.bytecodes - 1 do
    local instruction = util.funcbc(prototype, at)
    if bit.band(instruction, 255) == GET_GLOBAL then
      found[util.funck(prototype, -bit.rshift(instruction, 16) - 1)] = true
    end
  end
  for i = 1, info.gcconsts do
    local constant = util.funck(prototype, -i)
    -- As in `_G.name`.
    if found._G and type(constant) == "string" then found[constant] = true end
    if type(constant) == "proto" then find_globals(constant, found) end
  end
  return found
end

local function get(holder, key) return holder[key] end

--- Each value that is not plain becomes a node in a flat list. One node refers to another as
--- `{ its position }`, so that cycles and sharing survive.
---@class luagrad.Encoder
---@field references table<any, integer[]>
---@field pending any[] Each value, and then the name of the variable that led to it

---@param encoder luagrad.Encoder
---@param value any
---@param variable string
---@return any
local function refer(encoder, value, variable)
  if PLAIN[type(value)] or ffi.istype("int64_t", value) or ffi.istype("uint64_t", value) then
    return value
  end
  local pending = encoder.pending
  if not encoder.references[value] then
    pending[#pending + 1], pending[#pending + 2] = value, variable
    encoder.references[value] = { #pending / 2 }
  end
  return encoder.references[value]
end

---@param encoder luagrad.Encoder
---@param f function
---@param variable string
---@return table
local function describe_function(encoder, f, variable)
  local node = { code = string.dump(f), upvalues = {}, globals = {} }
  node.label, node.is_op = errors.name_of(f)
  local is_ours = errors.is_ours(debug.getinfo(f, "S").source)
  for i = 1, debug.getinfo(f, "u").nups do
    local name, value = debug.getupvalue(f, i)
    node.upvalues[i] =
      { tostring(debug.upvalueid(f, i)), refer(encoder, value, is_ours and variable or name) }
  end
  for name in pairs(is_ours and {} or find_globals(f, {})) do
    -- A strict environment raises for a global that is not set.
    local is_set, value = pcall(get, getfenv(f), name)
    if is_set then node.globals[name] = refer(encoder, value, name) end
  end
  return node
end

---@param encoder luagrad.Encoder
---@param source table
---@param variable string
---@return table
local function describe_table(encoder, source, variable)
  local keys, values, count = {}, {}, 0
  for key, value in pairs(source) do
    count = count + 1
    keys[count], values[count] = refer(encoder, key, variable), refer(encoder, value, variable)
  end
  local metatable = refer(encoder, debug.getmetatable(source), variable)
  return { keys = keys, values = values, metatable = metatable }
end

local KINDS = {
  cdata = "FFI data",
  ["function"] = "a C function",
  thread = "a coroutine",
  userdata = "a userdata, such as an open file",
}
local REFUSAL = "workers cannot be given %s, which holds %s. Make it inside the function, or in a "
  .. "module that the function requires"
local NOT_PLAIN = "%s holds %s, but only tensors, numbers, strings, booleans and plain tables can "
  .. "be shared; for a module, share its state_dict()"

--- `send(tensor, variable)` gives plain values for a tensor.
---@param root any
---@param what string What to call `root` in an error
---@param send fun(x: luagrad.Tensor, variable: string): any
---@param is_plain? boolean Whether to refuse all but tensors and tables with no metatable
---@return string
function serialize.encode(root, what, send, is_plain)
  local encoder, nodes, names = { references = {}, pending = {} }, {}, nil
  local top = refer(encoder, root, what)
  while encoder.pending[2 * #nodes + 1] do
    local value, variable = unpack(encoder.pending, 2 * #nodes + 1, 2 * #nodes + 2)
    local kind, node = type(value), nil
    -- Only code refers to modules, so a batch needs no names.
    if not names and not is_tensor(value) and (kind ~= "table" or debug.getmetatable(value)) then
      if is_plain then
        errors.fail(NOT_PLAIN, variable, kind == "table" and "an object" or "a " .. kind)
      end
      names = find_names()
    end
    if is_tensor(value) then
      node = { tensor = send(check.tensor(value, variable), variable) }
    elseif names and names[value] then
      node = { name = names[value] }
    elseif recipes[value] then
      node = { recipe = serialize.encode(recipes[value], variable, send) }
    elseif kind == "table" then
      node = describe_table(encoder, value, variable)
    elseif kind == "function" and util.funcinfo(value).bytecodes then
      node = describe_function(encoder, value, variable)
    else
      errors.fail(REFUSAL, variable, KINDS[kind])
    end
    nodes[#nodes + 1] = node
  end
  return buffer.encode({ nodes, top })
end

---@param node table
---@param receive fun(sent: any): luagrad.Tensor
---@return any
local function create(node, receive)
  if node.tensor then return receive(node.tensor) end
  if node.keys then return {} end
  if node.recipe then
    local recipe = serialize.decode(node.recipe, receive)
    return recipe[1](unpack(recipe, 2))
  end
  if node.name then
    local module, key = require(node.name[1]), node.name[2]
    if not key then return module end
    return module[key] or errors.fail("a worker's %s has no %s", node.name[1], key)
  end
  local f = assert(loadstring(node.code))
  if node.label then errors.name(f, node.label, node.is_op) end
  return f
end

--- The globals that functions bring are set in this state.
---@param bytes string
---@param receive fun(sent: any): luagrad.Tensor
---@return any
function serialize.decode(bytes, receive)
  local nodes, top = unpack(buffer.decode(bytes) --[[@as table]], 1, 2)
  local made, owners = {}, {}
  local function resolve(value) return type(value) == "table" and made[value[1]] or value end
  for i, node in ipairs(nodes) do
    made[i] = create(node, receive)
  end
  for i, node in ipairs(nodes) do
    for k, key in ipairs(node.keys or {}) do
      made[i][resolve(key)] = resolve(node.values[k])
    end
    for k, upvalue in ipairs(node.upvalues or {}) do
      local owner = owners[upvalue[1]]
      if owner then debug.upvaluejoin(made[i], k, owner[1], owner[2]) end
      debug.setupvalue(made[i], k, resolve(upvalue[2]))
      owners[upvalue[1]] = owner or { made[i], k }
    end
    for name, value in pairs(node.globals or {}) do
      rawset(_G, name, resolve(value))
    end
    if node.metatable then setmetatable(made[i], resolve(node.metatable)) end
  end
  return resolve(top)
end

return serialize
