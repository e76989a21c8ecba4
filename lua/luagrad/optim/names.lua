-- Pairs saved parameters with an optimizer's own. Their order can differ between two runs, as when
-- a loop over `pairs` has listed them.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail

local names = {}

--- Numbers repeated names in order, to tell them apart.
---@param list string[]
---@return string[] keys
---@return table<string, integer> positions
local function number(list)
  local keys, positions, counts = {}, {}, {}
  for i, name in ipairs(list) do
    counts[name] = (counts[name] or 0) + 1
    keys[i] = counts[name] .. " " .. name
    positions[keys[i]] = i
  end
  return keys, positions
end

--- For each of `own`, its position in `saved`: by name if the names are the same, and else by
--- position, which is also how a state with no names is read.
---@param saved any
---@param own string[]
---@return integer[]
function names.match(saved, own)
  if type(saved) == "nil" then saved = own end
  if #check.list(saved, "the saved names", check.string) ~= #own then
    fail("the state has %d parameters, not %d", #saved, #own)
  end
  local _, positions = number(saved)
  local order, moved, unknown = {}, nil, nil
  for i, key in ipairs((number(own))) do
    order[i] = positions[key] or i
    moved = moved or order[i] ~= i and own[i] ~= "" and i
    unknown = unknown or not positions[key] and i
  end
  if not unknown then return order end
  if moved then
    fail(
      'parameter %d, "%s", was number %d when it was saved, and the state has no "%s"; '
        .. "to pair them by position, set the state's names to nil",
      moved,
      own[moved],
      order[moved],
      own[unknown]
    )
  end
  return names.match(nil, own)
end

return names
