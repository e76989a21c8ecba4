-- Copies a module's tensors out and in by name.
local check = require("luagrad.internal.check")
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

---@param module luagrad.Module
---@param saved table
---@param strict boolean
---@return string[] missing
---@return string[] unexpected
function state.load(module, saved, strict)
  local tensors = members.find(module)
  local known, sources, missing, unexpected, misshapen = {}, {}, {}, {}, {}
  for _, member in ipairs(tensors) do
    local name, target, source = member.name, member.value, rawget(saved, member.name)
    known[name] = true
    if type(source) ~= "nil" then
      local found = handle.is_tensor(source) and source.shape or check.describe(source)
      if found ~= target.shape then
        misshapen[#misshapen + 1] = ("%s is %s, not %s"):format(name, found, target.shape)
      end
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
  problems = (problems or "") .. problem_line("misshapen", misshapen)
  if problems ~= "" then
    fail("the state does not fit the model, which is unchanged%s", problems)
  end

  modes.no_grad(function()
    -- Whatever can fail comes before the first write.
    local ready = {}
    for i, member in ipairs(tensors) do
      local target, source = member.value, sources[handle.key(member.value)]
      -- One of the model's own tensors may be overwritten before it is read.
      if source and sources[handle.key(source)] then source = source:clone() end
      ready[i] = source and source:to(target.dtype):to(target.device)
    end
    for i, member in ipairs(tensors) do
      if ready[i] then member.value:copy_(ready[i]) end
    end
  end)
  return missing, unexpected
end

return state
