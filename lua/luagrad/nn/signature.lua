-- Lets arguments come by position or by name, as they do in PyTorch.
local check = require("luagrad.internal.check")
local fail = require("luagrad.internal.errors").fail
local pairs = require("luagrad.internal.pairs")

--- The names of a function's arguments. If it takes one more, that is a table of options.
---@class luagrad.Signature
---@field [integer] string
---@field options? string[] Those that may also come by position

---@param value any
---@return boolean
local function is_options(value)
  return type(value) == "table" and getmetatable(value) == nil and #value == 0
end

--- `f`, taking any of its arguments by name in a last table, and refusing extra ones.
---@param f function
---@param names luagrad.Signature
---@return function
return function(f, names)
  local info, count, known = debug.getinfo(f, "u"), #names, {}
  if info.isvararg then return f end
  for _, name in ipairs(names) do
    known[name] = true
  end
  return function(...)
    local arguments, named = { ... }, {}
    local last = table.maxn(arguments)
    if is_options(arguments[last]) then
      for name, value in pairs(arguments[last]) do
        named[name] = value
      end
      last = last - 1
    end
    for i = 1, last do
      local name = names[i] or names.options and names.options[i - count]
      if type(arguments[i]) ~= "nil" then
        if not name and info.nparams > count then
          fail("argument %d must go by its name in a table of options", i)
        end
        if not name then fail("takes at most %d argument%s", count, count == 1 and "" or "s") end
        if type(named[name]) ~= "nil" then fail("%s is given twice", name) end
        named[name] = arguments[i]
      end
    end
    if info.nparams == count then check.options(named, known) end
    for i, name in ipairs(names) do
      arguments[i], named[name] = named[name], nil
    end
    arguments[count + 1] = named
    return f(unpack(arguments, 1, info.nparams))
  end
end
