-- Copies a module's tensors out and in by name.
local casts = require("luagrad.internal.casts")
local check = require("luagrad.internal.check")
local define = require("luagrad.internal.define")
local engine = require("luagrad.internal.engine")
local fail = require("luagrad.internal.errors").fail
local handle = require("luagrad.internal.handle")
local members = require("luagrad.nn.members")
local modes = require("luagrad.internal.modes")
local tree = require("luagrad.internal.tree")

local state = {}

local MAX_LISTED = 20

---@param module luagrad.Module
---@return table<string, luagrad.Tensor>
function state.save(module)
  local saved, copies = {}, {}
  for _, member in ipairs((members.find(module))) do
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
---@field name string
---@field target luagrad.Tensor
---@field source luagrad.Tensor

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
  local targets, first = {}, entries[1].target
  for i, entry in ipairs(entries) do
    targets[i] = entry.target
  end
  local copies = engine.copy_together(targets, first.dtype, first.device)
  for i, entry in ipairs(entries) do
    state.write(copies[i], entry.source)
  end
  for i, entry in ipairs(entries) do
    if casts.differ(copies[i], entry.source) then conflicts[#conflicts + 1] = entry.name end
  end
end
find_conflicts = define.op("load_state_dict", find_conflicts)

--- Whatever can fail comes before the first write.
---@param found luagrad.Member[] Those that `saved` has
---@param saved table<string, luagrad.Tensor>
local function copy_in(found, saved)
  local entries, groups, unfit, conflicts = {}, {}, {}, {}
  for _, member in ipairs(found) do
    groups[engine.storage_id(member.value)] = {}
  end
  for i, member in ipairs(found) do
    local name, target, given = member.name, member.value, saved[member.name]
    local source = given.device == "meta" and given or given:to(target.dtype):to(target.device)
    -- One of the model's own tensors may be overwritten before it is read.
    if groups[engine.storage_id(source)] then source = source:clone() end
    local loss =
      casts.loss(given, given.device == "meta" and target or source, members.is_buffer(member))
    if target.device == "meta" and given.device ~= "meta" then
      loss = "is on meta in the model, which holds no values"
    end
    if loss then unfit[#unfit + 1] = name .. " " .. loss end
    entries[i] = { name = name, target = target, source = source }
    table.insert(groups[engine.storage_id(target)], entries[i])
  end
  refuse(problem_line("not loadable", unfit))
  for _, entry in ipairs(entries) do
    local target = entry.target
    local group = groups[engine.storage_id(target)]
    local may_conflict = #group > 1 or not target:is_contiguous()
    if entry == group[1] and may_conflict and engine.has_values(target) then
      find_conflicts(group, conflicts)
    end
  end
  refuse(problem_line("tied in the model, but not in the state", conflicts))
  for _, entry in ipairs(entries) do
    state.write(entry.target, entry.source)
  end
end

---@param module luagrad.Module
---@param saved table
---@param strict boolean
---@return string[] missing
---@return string[] unexpected
function state.load(module, saved, strict)
  local tensors = members.find(module)
  local known, sources, found, missing, unexpected, misshapen = {}, {}, {}, {}, {}, {}
  for _, member in ipairs(tensors) do
    local name, target, source = member.name, member.value, rawget(saved, member.name)
    known[name] = true
    if type(source) ~= "nil" then
      local shape = handle.is_tensor(source) and source.shape or check.describe(source)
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
