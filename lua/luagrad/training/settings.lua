-- What makes one run another, as flat tables that a checkpoint stores.
local bit = require("bit")
local errors = require("luagrad.internal.errors")
local handle = require("luagrad.internal.handle")
local jit_util = require("jit.util") --[[@as table]]
local members = require("luagrad.nn.members")
local pairs = require("luagrad.internal.pairs")
local tree = require("luagrad.internal.tree")
local world = require("luagrad.distributed.world")

local settings = {}

-- Data is prepared with a little different rounding on another processor.
local DATA_TOLERANCE = 1e-4
local SCALARS = { number = true, string = true, boolean = true }
-- The JIT compiler patches only opcodes that come after this one: those of returns and loops.
local TAIL_CALL = bit.band(jit_util.funcbc(function() return print() end, 2), 255)

---@class luagrad.Settings
---@field exact table<string, any> Both runs must have each of these
---@field shared table<string, any> Compared only if both have it, since releases differ in fields
---@field data table<string, number[]> Sums over the first batch
---@field held_out? table<string, table<string, number[]>> The same for each set to validate on

--- A tensor's sum, weighted by position so that another order shows, and its norm.
---@param x luagrad.Tensor
---@return number[]
local function sums_of_tensor(x)
  local values = x:detach():to("float64"):flatten()
  local finite = values:masked_fill(values:isfinite():logical_not(), 0)
  local weighted = finite * finite:ones_like():cumsum(1):sin()
  return { weighted:sum():item(), finite:square():sum():sqrt():item() }
end

---@param into table<string, any>
---@param name string
---@param value any
---@param depth? integer
local function flatten(into, name, value, depth)
  if SCALARS[type(value)] then
    into[name] = value == value and value or value ~= value and "nan"
  elseif handle.is_tensor(value) then
    into[name] = ("a tensor with the sums %.5g and %.5g"):format(unpack(sums_of_tensor(value)))
  elseif type(value) == "table" then
    tree.check_depth(depth or 1)
    for key, item in pairs(value) do
      if SCALARS[type(key)] then
        flatten(into, ("%s.%s"):format(name, key), item, (depth or 1) + 1)
      end
    end
  end
end

--- A hash of a function's instructions and constants, which its lines and comments do not change.
---@param code any A function, or one of its constants
---@param hash integer
---@return integer
local function hash_of_code(code, hash)
  if type(code) == "table" then
    for _, key in ipairs(tree.keys(code)) do
      if SCALARS[type(code[key])] then hash = hash_of_code(code[key], hash_of_code(key, hash)) end
    end
  elseif type(code) == "function" or type(code) == "proto" then
    local info = jit_util.funcinfo(code)
    for at = 1, (info.bytecodes or 0) - 1 do
      local instruction = jit_util.funcbc(code, at)
      if bit.band(instruction, 255) <= TAIL_CALL then hash = hash_of_code(instruction, hash) end
    end
    for i = -(info.gcconsts or 0), (info.nconsts or 0) - 1 do
      hash = hash_of_code(jit_util.funck(code, i), hash)
    end
  else
    for byte in tostring(code):gmatch(".") do
      hash = world.sign(hash, byte:byte())
    end
  end
  return hash
end

--- The modes and plain fields of the model's layers, and which parameters it trains.
---@param model luagrad.Module
---@return table<string, { holder: any, key: string }>
local function fields_of(model)
  local fields = {}
  local tensors, layers = members.find(model)
  table.insert(layers, { name = "", value = members.uncompiled(model) })
  for _, layer in ipairs(layers) do
    local prefix = layer.name == "" and "model." or ("model.%s."):format(layer.name)
    fields[prefix .. "training"] = { holder = layer.value, key = "training" }
    for key, value in pairs(layer.value) do
      if type(key) == "string" and not key:find("^_") and SCALARS[type(value)] then
        fields[prefix .. key] = { holder = layer.value, key = key }
      end
    end
  end
  for _, member in ipairs(tensors) do
    fields[("model.%s.requires_grad"):format(member.name)] =
      { holder = member.value, key = "requires_grad" }
  end
  return fields
end

--- The settings that a run may itself change as it goes.
---@param run luagrad.Run
---@param optimizer table Its state_dict
---@return table<string, any>
function settings.changing(run, optimizer)
  local values = {}
  for name, field in pairs(fields_of(run.model)) do
    flatten(values, name, field.holder[field.key])
  end
  flatten(values, "optimizer", { lr = optimizer.lr, group = optimizer.groups })
  return values
end

---@param batch any[]
---@return table<string, number[]>
local function sums_of(batch)
  local sums = {}
  tree.map(batch, function(x, path)
    sums[tree.format_path(path)] = sums_of_tensor(x)
    return x
  end)
  return sums
end

---@param here table<string, number[]>
---@param there table<string, number[]>
---@return boolean
local function are_alike(here, there)
  for name, sums in pairs(here) do
    local saved = there[name] or { math.huge, math.huge }
    local gap = math.abs(sums[1] - saved[1]) + math.abs(sums[2] - saved[2])
    if gap > DATA_TOLERANCE * sums[2] then return false end
  end
  return true
end

---@param run luagrad.Run
---@param loss any
---@param batch any[] The first of the run
---@return luagrad.Settings
function settings.of(run, loss, batch)
  local optimizer = run.optimizer:state_dict()
  local exact, shared = { optimizer = optimizer.optimizer }, settings.changing(run, optimizer)
  for name, value in pairs(run.settings) do
    -- A schedule gives its rates, as far as the run goes.
    local is_sampled = type(value) == "function"
    flatten(is_sampled and shared or exact, tostring(name), is_sampled and value() or value)
    if is_sampled then exact[name] = "given" end
  end
  local names, tensors, layers = {}, members.find(run.model)
  for _, member in ipairs(tensors) do
    names[handle.key(member.value)] = names[handle.key(member.value)] or member.name
    exact["model." .. member.name] = ("%s %s"):format(member.value.dtype, member.value.shape)
  end
  for _, layer in ipairs(layers) do
    exact["model." .. layer.name] = layer.value._class_name
    shared[("model.%s.arguments"):format(layer.name)] = rawget(layer.value, "_arguments") or "()"
  end
  for i, parameter in ipairs(run.optimizer:parameters()) do
    shared["optimizer.parameter " .. i] = names[handle.key(parameter)] or "outside the model"
  end
  exact.loss = errors.name_of(loss) or "your own"
  if type(loss) == "function" and exact.loss == "your own" then
    shared[("the loss's code, under %s,"):format(jit.version)] = hash_of_code(loss, 0)
  end
  local held_out = {}
  for name, fingerprint in pairs(run._held_out) do
    local taken = fingerprint()
    shared[name .. "samples"], held_out[name] = taken.count, sums_of(taken.first)
  end
  return { exact = exact, shared = shared, data = sums_of(batch), held_out = held_out }
end

---@param value any
---@return string
local function shown(value) return value == nil and "absent" or tostring(value) end

--- How `own` differs from the saved run, as it began and as it was last: one line for each.
---@param own luagrad.Settings
---@param first luagrad.Settings
---@param last table<string, any>
---@return string[]
function settings.differences(own, first, last)
  local lines = {}
  local function compare(name, here, there)
    if here == there then return end
    lines[#lines + 1] = ("%s is %s there, and %s here"):format(name, shown(there), shown(here))
  end
  for name, value in pairs(own.exact) do
    compare(name, value, first.exact[name])
  end
  for name, value in pairs(first.exact) do
    if own.exact[name] == nil then compare(name, nil, value) end
  end
  for name, value in pairs(own.shared) do
    if first.shared[name] ~= nil and value ~= last[name] then
      compare(name, value, first.shared[name])
    end
  end
  table.sort(lines)
  if #lines > 0 then return lines end
  local other = "the first batch %sholds other data; call lg.seed before you draw or split the data"
  if not are_alike(own.data, first.data) then return { other:format("") } end
  for name, sums in pairs(own.held_out) do
    local saved = first.held_out and first.held_out[name]
    if saved and not are_alike(sums, saved) then return { other:format("to validate on ") } end
  end
  return lines
end

--- Repeats the changes that the saved run made to its model, such as unfreezing a layer.
---@param model luagrad.Module
---@param first luagrad.Settings
---@param last table<string, any>
function settings.restore(model, first, last)
  for name, field in pairs(fields_of(model)) do
    local was, is = first.shared[name], last[name]
    if was ~= nil and is ~= nil and was ~= is then field.holder[field.key] = is end
  end
end

return settings
