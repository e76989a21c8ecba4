local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local pairs = require("luagrad.internal.pairs")

--- Makes a reader of optional arguments that come in order, by name in a last table, or both, as
--- Python's do. A list is an argument, and any other table holds names.
---@param order string The names that may come in order, between spaces
---@param kinds table As for check.options
---@return fun(...: any): table
return function(order, kinds)
  local names = {}
  for name in order:gmatch("%S+") do
    names[#names + 1] = name
  end
  return function(...)
    local given, count, found = { ... }, select("#", ...), {}
    while count > 0 and type(given[count]) == "nil" do
      count = count - 1
    end
    local last = given[count]
    if type(last) == "table" and #last == 0 and not getmetatable(last) then
      count = count - 1
      for name, value in pairs(last) do
        found[name] = value
      end
    end
    for i = 1, count do
      if type(given[i]) ~= "nil" then
        if not names[i] then check.refuse(given[i], "options", "a table") end
        if type(found[names[i]]) ~= "nil" then fail("%s is given twice", names[i]) end
        found[names[i]] = given[i]
      end
    end
    return check.options(found, kinds)
  end
end
