-- The files that a data set in several parts is made of.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail

local paths = {}

local MAX_FILES = 1e6

---@param pattern string
---@param found string[]
local function expand(pattern, found)
  local before, first, last, after = pattern:match("^(.-){(%d+)%.%.(%d+)}(.*)$")
  if not before then return table.insert(found, pattern) end
  if tonumber(last) < tonumber(first) then fail("the range in %s is empty", pattern) end
  for number = tonumber(first), tonumber(last) do
    if #found >= MAX_FILES or number > 2 ^ 52 then
      fail("%s is over the limit of a million files", pattern)
    end
    local digits = ("%.0f"):format(number)
    local width = first:find("^0") and #first or 0
    expand(before .. ("0"):rep(width - #digits) .. digits .. after, found)
  end
end

--- From a path or a list of them, in which `{000..127}` stands for each of those numbers.
---@param patterns any
---@return string[]
function paths.expand(patterns)
  local found = {}
  if type(patterns) ~= "table" then patterns = { check.string(patterns, "the path") } end
  for _, pattern in ipairs(check.list(patterns, "the paths", check.string)) do
    expand(pattern, found)
  end
  if #found == 0 then fail("the list of paths is empty") end
  return found
end

return paths
