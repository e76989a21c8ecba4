-- Copies a module's tensors out and in by name.
local casts = require("luagrad.internal.casts")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local pairs = require("luagrad.internal.pairs")
local stored = require("luagrad.internal.stored")
local tree = require("luagrad.internal.tree")

local state = {}

local MAX_LISTED = 20
-- Values are checked a band at a time, so that the temporaries stay small.
local BAND_ELEMENTS = 2 ^ 16

---@param module luagrad.Module
---@return table<string, luagrad.Tensor>
function state.save(module)
  local saved, copies = {}, {}
  for _, member in ipairs(members.persistent(module)) do
    local key = handle.key(member.value)
    copies[key] = copies[key] or member.value:detach():clone()
    if not rawequal(saved[member.name] or copies[key], copies[key]) then
      fail("two different tensors are named %s", member.name)
    end
    saved[member.name] = copies[key]
  end
  return saved
end

---@param label string
---@param names string[]
---@return string
local function problem_line(label, names)
  if #names == 0 then return "" end
  local rest = #names > MAX_LISTED and (", and %d more"):format(#names - MAX_LISTED) or ""
  local listed = table.concat(names, ", ", 1, math.min(#names, MAX_LISTED))
  return ("\n  %s: %s%s"):format(label, listed, rest)
end

---@param problems string Lines, if there are any
local function refuse(problems)
  if problems ~= "" then
    fail("the state does not fit the model, which is unchanged%s", problems)
  end
end

--- One saved tensor on its way in.
---@class luagrad.Entry
---@field member luagrad.Member
---@field saved luagrad.Tensor|luagrad.StoredTensor

--- Returns `use(tensor, target)`. What it reads from a file, or makes, is gone by then.
---@param entry luagrad.Entry
---@param use fun(given: luagrad.Tensor, target: luagrad.Tensor): any
---@return any
local function with_saved(entry, use)
  local saved = entry.saved --[[@as any]]
  return use(stored.is(saved) and saved.read() or saved, entry.member.value)
end
with_saved = define.op("load_state_dict", with_saved)

--- The first true result of `test`, on bands of `given` and the same bands of `target`.
---@param given luagrad.Tensor
---@param target luagrad.Tensor
---@param test fun(given: luagrad.Tensor, converted: luagrad.Tensor, target: luagrad.Tensor): any
---@return any
function state.any_band(given, target, test)
  if given:numel() <= BAND_ELEMENTS or not engine.has_values(given) then
    return test(given, given:to(target.dtype):to(target.device), target)
  end
  local dim = 1
  while given:size(dim) == 1 do
    dim = dim + 1
  end
  local half = math.ceil(given:size(dim) / 2)
  local givens, targets = given:split(half, dim), target:split(half, dim)
  return state.any_band(givens[1], targets[1], test) or state.any_band(givens[2], targets[2], test)
end
state.any_band = define.op("load_state_dict", state.any_band)

--- As `copy_`, but it also takes an expanded view, into which it writes one slice of the source.
---@param target luagrad.Tensor
---@param source luagrad.Tensor
function state.write(target, source)
  for dim, size in ipairs(target.shape) do
    if size > 1 and engine.strides(target)[dim - 1] == 0 then
      target, source = target:narrow(dim, 1, 1), source:narrow(dim, 1, 1)
    end
  end
  target:copy_(source)
end

--- Tries the writes to one storage on a copy of it, and lists those that others would undo.
---@param entries luagrad.Entry[]
---@param conflicts string[]
local function find_conflicts(entries, conflicts)
  local targets, first = {}, entries[1].member.value
  for i, entry in ipairs(entries) do
    targets[i] = entry.member.value
  end
  local copies = engine.copy_together(targets, first.dtype, first.device)
  for i, entry in ipairs(entries) do
    with_saved(entry, function(given) state.write(copies[i], given) end)
  end
  local function differ(_, converted, copy) return casts.differ(copy, converted) end
  for i, entry in ipairs(entries) do
    if with_saved(entry, function(given) return state.any_band(given, copies[i], differ) end) then
      conflicts[#conflicts + 1] = entry.member.name
    end
  end
end
find_conflicts = define.op("load_state_dict", find_conflicts)

--- Why an entry cannot be loaded, if it cannot.
---@param entry luagrad.Entry
---@return string?
local function find_loss(entry)
  local is_buffer = members.is_buffer(entry.member)
  return with_saved(entry, function(given, target)
    if given.device == "meta" then return casts.loss(given, target) end
    if target.device == "meta" then return "is on meta in the model, which holds no values" end
    local from, to = given.dtype, target.dtype
    -- The write will need this room, and must not be the one to find that there is none.
    if given.device ~= target.device and engine.has_values(target) then
      engine.empty(target.shape, from, target.device)
    end
    if
      from == to
      or check.FLOATS[from]
        and check.FLOATS[to]
        and engine.dtype_size(from) < engine.dtype_size(to)
    then
      return nil
    end
    return state.any_band(given, target, function(x, y) return casts.loss(x, y, is_buffer) end)
  end)
end

--- Whatever can fail comes before the first write, so a file is read twice.
---@param found luagrad.Member[] Those that `saved` has
---@param saved table<string, luagrad.Tensor|luagrad.StoredTensor>
local function copy_in(found, saved)
  local entries, groups, unfit, conflicts = {}, {}, {}, {}
  for _, member in ipairs(found) do
    groups[engine.storage_id(member.value)] = {}
  end
  for i, member in ipairs(found) do
    local given = saved[member.name] --[[@as any]]
    -- One of the model's own tensors may be overwritten before it is read.
    if not stored.is(given) and groups[engine.storage_id(given)] then given = given:clone() end
    entries[i] = { member = member, saved = given }
    local loss = find_loss(entries[i])
    if loss then unfit[#unfit + 1] = member.name .. " " .. loss end
    table.insert(groups[engine.storage_id(member.value)], entries[i])
  end
  refuse(problem_line("not loadable", unfit))
  for _, entry in ipairs(entries) do
    local target = entry.member.value
    local group = groups[engine.storage_id(target)]
    local may_conflict = #group > 1 or not target:is_contiguous()
    if entry == group[1] and may_conflict and engine.has_values(target) then
      find_conflicts(group, conflicts)
    end
  end
  refuse(problem_line("tied in the model, but not in the state", conflicts))
  for _, entry in ipairs(entries) do
    with_saved(entry, function(given, target) state.write(target, given) end)
  end
end

--- The entries whose dotted names start with `prefix`, without it. Nested tables add to a name.
---@param saved table
---@param prefix string
---@param found table
---@return table found
function state.under(saved, prefix, found)
  for key, value in pairs(saved) do
    local name = type(key) == "number" and tostring(key) or key
    if prefix == "" then
      found[key] = value
    elseif type(name) == "string" and name:sub(1, #prefix) == prefix then
      found[name:sub(#prefix + 1)] = value
    elseif
      type(name) == "string"
      and type(value) == "table"
      and not stored.is(value)
      and prefix:sub(1, #name + 1) == name .. "."
    then
      state.under(value, prefix:sub(#name + 2), found)
    end
  end
  return found
end

---@param module luagrad.Module
---@param saved table
---@param strict boolean
---@return string[] missing
---@return string[] unexpected
function state.load(module, saved, strict)
  local tensors = members.persistent(module)
  local known, sources, found, missing, unexpected, misshapen = {}, {}, {}, {}, {}, {}
  for _, member in ipairs(tensors) do
    local name, target, source = member.name, member.value, rawget(saved, member.name)
    known[name] = true
    if type(source) ~= "nil" then
      local shape = (handle.is_tensor(source) or stored.is(source)) and source.shape
        or check.describe(source)
      if shape ~= target.shape then
        misshapen[#misshapen + 1] = ("%s is %s, not %s"):format(name, shape, target.shape)
      end
      if not rawequal(sources[handle.key(target)], source) then found[#found + 1] = member end
      sources[handle.key(target)] = source
    end
  end
  -- Files often hold tied weights under only one of their names.
  for _, member in ipairs(tensors) do
    if not sources[handle.key(member.value)] then missing[#missing + 1] = member.name end
  end
  for _, name in ipairs(tree.keys(saved)) do
    if not known[name] then unexpected[#unexpected + 1] = tostring(name) end
  end
  local problems = strict
    and problem_line("missing", missing) .. problem_line("unexpected", unexpected)
  refuse((problems or "") .. problem_line("misshapen", misshapen))
  modes.no_grad(copy_in, found, saved)
  return missing, unexpected
end

return state
