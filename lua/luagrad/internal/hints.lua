-- Adds to an error what to write instead, from spellings.lua.
local errors = require("luagrad.internal.errors")
local loader = require("luagrad.internal.loader")
local spellings = require("luagrad.internal.spellings")

local hints = {}

local PLACES = { "global", "lg", "tensor", "nn", "module", "optim", "data" }

---@param name string
---@param ours string
---@return string
local function advice(name, ours) return ("for %s, write %s"):format(name, ours) end

---@param message string
---@param hint? string
---@return string
local function joined(message, hint) return hint and message .. "\n  hint: " .. hint or message end

--- The hint for a name, wherever it may have been written.
---@param name string
---@return string?
function hints.for_name(name)
  for _, place in ipairs(PLACES) do
    if spellings[place][name] then return advice(name, spellings[place][name]) end
  end
end

--- The `__index` of last resort for the tables of one place. It gives nil, so that code can test
--- for a field, unless there is a hint and the user's line is bound to fail.
---@param place string
---@return fun(self: any, name: any): nil
function hints.on_missing(place)
  local names = spellings[place] --[[@as table<string, string>]]
  return function(_, name)
    if not names[name] then return nil end
    local level = 1
    local frame
    repeat
      level = level + 1
      frame = debug.getinfo(level, "Slf")
    until not frame or frame.what ~= "C" and not errors.is_ours(frame.source)
    if
      frame and loader.require("luagrad.internal.field_use")(frame.func, frame.currentline, name)
    then
      local message = ("attempt to use '%s' (a nil value)"):format(name)
      errors.raise_as(nil, joined(message, advice(name, names[name])))
    end
  end
end

--- The message about an unknown option, and any hint.
---@param message string
---@param name any
---@param known table Has the function's own options as keys
---@return string
function hints.with_option(message, name, known)
  local ours = spellings.option[name]
  return joined(message, known[ours] and advice(name, ours) or nil)
end

--- One of Lua's own messages, and any hint.
---@param message string
---@param source? string The code, if it did not compile
---@return string
function hints.added_to(message, source)
  local global = message:match("global '([%w_]+)' %(a nil value%)$")
  local hint = global and hints.for_name(global)
  local wanted, number = tonumber(message:match(":(%d+): ") or ""), 0
  for line in (source or ""):gmatch("([^\n]*)\n?") do
    number = number + 1
    local code = line:gsub("([\"']).-%1", ""):gsub("%-%-.*", "")
    for _, form in ipairs(number == wanted and spellings.syntax or {}) do
      hint = hint or code:find(form[1]) and "write " .. form[2]
    end
  end
  return joined(message, hint)
end

return hints
